"""Match categories and labels that are spelled a little differently."""

import unicodedata
from collections import Counter
from typing import Any

from mercer._messages import DataError, kind_option, notice, option, quoted
from mercer._tables.cells.numbers import FACTORS, read_number
from mercer._tables.cells.reader import MISSING, TRUTH, CellReader, Distinct, text_of

_RARE = 0.2  # of the usual spelling's rows
_MAY_BE_LABELS = MISSING - {"?", "NaN", "nan", "#N/A", "<NA>", "\\N"}


def loose_key(text: str) -> str | float:
    """What 'Yes.' shares with 'yes', '007' with '7.0', and 'TRUE' with '1'."""
    value, _, unit = read_number(text)
    if abs(value) < 2**53 and not unit and text[-1] not in FACTORS:
        return value
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return TRUTH.get(key, key or text)


def merge_spellings(name: str, cells: Distinct, classes: bool = False) -> list[str]:
    """Return the texts, with each typo, such as one 'Male' among many 'male', corrected."""
    counts, groups = Counter[str](), dict[str | float, list[str]]()
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        counts[text] += count
    del counts[""]
    for text, _ in counts.most_common():
        groups.setdefault(loose_key(text), []).append(text)
    rarest = min((counts[usual] for usual, *_ in groups.values()), default=0)
    common, typos = max(5, min(rarest / 2, counts.total() / 20)), dict[str, str]()
    for key, (usual, *others) in groups.items():
        # In short codes, such as AA and Aa or mg and Mg, the case tends to carry meaning.
        if not (others and (key == "no" or (len(usual) > 2 and any(map(str.isalpha, usual))))):
            continue
        if (count := counts[others[0]]) < common and count <= _RARE * counts[usual]:
            typos |= dict.fromkeys(others, usual)
        elif classes:
            raise DataError(
                f"The target {name!r} has both {quoted(usual)} and {quoted(others[0])}. Spell them "
                f"alike, or use {kind_option(name, 'category')} if they are different classes."
            )
    if typos:
        typo, usual = next(iter(typos.items()))
        more = f", and likewise {len(typos) - 1:,} more" if len(typos) > 1 else ""
        notice(
            f"Column {name!r}: took {quoted(typo)} for {quoted(usual)}{more}. "
            f"{kind_option(name, 'category')} keeps every spelling."
        )
    return [typos.get(text, text) for text in cells.texts]


def check_empty_labels(column: Any, reader: CellReader) -> None:
    """Refuse an 'NA' that would be dropped though as common as a class, or kept though rarer."""
    if reader.missing is not None and ("" in reader.missing or not reader.missing):
        return
    counts = column.astype(object).value_counts().groupby(text_of).sum()
    classes = counts.drop(["", *MISSING, *(reader.missing or ())], errors="ignore")
    for text in sorted(MISSING.intersection(counts.index) - (reader.missing or set())):
        is_common = text in _MAY_BE_LABELS and counts[text] >= max(classes.median() / 3, 5)
        is_dropped = reader.missing is None
        if (is_dropped and is_common) or not (is_dropped or is_common):
            raise DataError(
                f"The target {str(column.name)!r} is {text!r} in {counts[text]:,} of {len(column):,} "
                f"rows. Use {reader.advice_if_empty(text)} if that stands for no value, or "
                f"{option('missing', ['', *sorted(reader.missing or ())])} if it is a class."
            )
