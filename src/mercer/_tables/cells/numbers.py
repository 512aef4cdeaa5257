"""Numbers as people type them: 1,234.5  1.234,5  1 234,5  (12)  12-  $3  40%  12 kg  8.6M."""

import math
import re
import unicodedata
from typing import NamedTuple

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿]|(?:USD|EUR|GBP|CHF|JPY) ?)"
_CELL = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<sign2>[-+])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,]|[ '’](?=[0-9]))*)"
    r"(?P<power>[eE][-+]?[0-9]+|[kKMB](?![\w/]))?(?P<minus>-)?"
    rf" ?(?P<after>{_CURRENCY}|[%‰°]|°?[^\W\d_]{{1,12}}(?:/[^\W\d_]{{1,6}})?(?:(?<=m)[23])?)?"
    r"(?(open)\))"
)
FACTORS = {"k": "e3", "K": "e3", "M": "e6", "B": "e9"}  # after a space they are units, as in 300 K
_MARKS = ((".", ","), (",", "."))  # each decimal mark, with the one that groups digits beside it
# A group of two is the Indian way: 12,34,567.
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{group} '’])(?:(?:[0-9]{{3}}\1)*|(?:[0-9]{{2}}\1)+)[0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?"
    )
    for mark, group in _MARKS
}
_NO_GROUPS = {mark: str.maketrans(mark, ".", f"{group} '’") for mark, group in _MARKS}
is_currency = re.compile(_CURRENCY).fullmatch
_LONGEST = 400  # characters; the largest float64 has 309 digits


class Reading(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma; NaN where neither fits."""

    point: float
    comma: float
    unit: str


NO_NUMBER = Reading(math.nan, math.nan, "")


def read_number(text: str) -> Reading:
    if len(text) > _LONGEST:
        return NO_NUMBER
    if not text.isascii():
        if any(unicodedata.category(c) == "No" for c in text.removesuffix("m²").removesuffix("m³")):
            return NO_NUMBER  # folding would turn 10² into 102
        text = unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")
    if not (cell := _CELL.fullmatch(text)):
        if text.lstrip("+-").lower() not in ("inf", "infinity", "∞"):
            return NO_NUMBER
        value = -math.inf if text[0] == "-" else math.inf
        return Reading(value, value, "")
    signs = [sign for sign in cell.group("open", "sign", "sign2", "minus") if sign]
    if len(signs) > 1 or (cell["before"] and cell["after"]):
        return NO_NUMBER
    sign = "-" if signs and signs != ["+"] else ""
    power = FACTORS.get(cell["power"], cell["power"] or "")
    point, comma = (
        float(sign + cell["digits"].translate(_NO_GROUPS[mark]) + power)
        if _DIGITS[mark].fullmatch(cell["digits"])
        else math.nan
        for mark in ".,"
    )
    return Reading(point, comma, (cell["before"] or cell["after"] or "").strip())
