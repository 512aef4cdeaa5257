"""Dates in their usual spellings, rewritten as ISO 8601 for `datetime` to check and convert."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from mercer._utils.arrays import Floats, Indices, Mask

FIRST_YEAR = 1969  # of the hundred that a two-digit year means in POSIX
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_OF = {name: number for number, name in enumerate(_MONTHS.split(), 1)}
_MONTH_OF |= {name[:3]: number for name, number in _MONTH_OF.items()} | {"sept": 9}

_YEAR = r"(?P<y>\d{4}|\d\d)"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?"
_NAME = r"(?P<m>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +| at )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d{1,9})?)?) ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME, re.ASCII)
    for date in (
        r"(?P<y>\d{4})(?P<gap>[-/.])(?P<m>\d\d?)(?P=gap)(?P<d>\d\d?)",
        rf"(?P<a>\d\d?)(?P<gap>[-/])(?P<b>\d\d?)(?P=gap){_YEAR}",
        # 1.2.10 is more often a version, so a short year needs two digits in each part.
        rf"(?=\d\d\.\d\d\.|.{{3,7}}\.? ?\d{{4}})(?P<d>\d\d?)\. ?(?P<m>\d\d?)\. ?{_YEAR}",
        rf"{_DAY}[- /]?{_NAME},?[- /]?{_YEAR}",
        rf"{_NAME}[- /]{_DAY},?[- /]{_YEAR}",
        r"(?P<y>\d{4})[- /](?P<m>[a-z]{3,9})[- /](?P<d>\d\d?)",
        rf"{_NAME},?[- ](?P<y>\d{{4}})",
        r"(?P<y>[12]\d{3})[-/](?P<m>0[1-9]|1[0-2])",
        r"(?P<y>[12]\d{3})(?P<m>[01]\d)(?P<d>[0-3]\d)",
    )
]


def read_dates(texts: list[str]) -> Floats:
    """Return a row of days since 1970 if the day comes first, and one if the month does; else NaN."""
    pairs = [as_iso(text) for text in texts]
    days = {iso: _days(iso) for iso in {iso for pair in pairs for iso in pair}}
    return np.array([(days[dmy], days[mdy]) for dmy, mdy in pairs]).reshape(-1, 2).T


def days_of(stamps: Any) -> Floats:
    """Return the days since 1970-01-01 UTC. A time with no zone counts as UTC."""
    index = pd.DatetimeIndex(stamps).as_unit("us")
    return np.where(index.isna(), np.nan, index.asi8 / 86_400e6)


def stamps_of(days: Floats) -> Any:
    millis = np.round(np.nan_to_num(days) * 86_400e3).astype(np.int64).astype("datetime64[ms]")
    return np.where(np.isnan(days), np.datetime64("NaT", "ms"), millis)


def in_century(days: Floats, first_year: int) -> Floats:
    """Move each date by whole centuries into the hundred years from `first_year`."""
    months = stamps_of(np.nan_to_num(days)).astype("datetime64[M]")
    moved = months - 1200 * ((_years(days) - first_year) // 100)
    return days + (moved.astype("datetime64[D]") - months).astype(np.float64)  # type: ignore[no-any-return]


def century_together(days: Floats, short: Mask) -> int:
    """Return the first year of the century that has its ends in the widest gap between the years."""
    years = _years(days)
    ring = np.unique(FIRST_YEAR + (years - FIRST_YEAR) % 100)
    gaps = np.diff(ring, append=ring[0] + 100)
    # POSIX's own gap is kept unless another is twice as wide.
    latest = ring[-1 if 2 * gaps[-1] >= gaps.max() else gaps.argmax()]
    inside = latest if short.all() else int(np.median(years[~short]))
    return int(inside - (inside - (latest + 1)) % 100)


def century_around(days: Floats) -> int:
    """Return the first year of a century in which later dates fall near these."""
    years = _years(days)
    low, high = int(years.min()), int(years.max())
    if low >= FIRST_YEAR + 10 and high < FIRST_YEAR + 90:
        return FIRST_YEAR
    return ((low + high + 1) // 2 if high - low < 100 else int(np.median(years))) - 50


def _years(days: Floats) -> Indices:
    return 1970 + stamps_of(np.nan_to_num(days)).astype("datetime64[Y]").astype(np.intp)  # type: ignore[no-any-return]


def _days(iso: str) -> float:
    # pandas 2 would parse to nanoseconds, which reach only from 1677 to 2262.
    try:
        stamp = datetime.fromisoformat(iso)
    except ValueError:
        return np.nan
    return (stamp.replace(tzinfo=stamp.tzinfo or UTC) - _EPOCH) / timedelta(days=1)


def as_iso(text: str) -> tuple[str, str]:
    text = " ".join(text[:80].lower().split())
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if match is None:
        return "", ""
    parts = match.groupdict()
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year = FIRST_YEAR + (year - FIRST_YEAR) % 100
    time = ""
    if parts["hour"]:
        hour = int(parts["hour"])
        if parts["half"] and hour <= 12:
            hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
        time = f"T{hour:02}{parts['rest'][:13]}{parts['zone'] or ''}"
    if "a" in parts:
        a, b = int(parts["a"]), int(parts["b"])
        return f"{year:04}-{b:02}-{a:02}{time}", f"{year:04}-{a:02}-{b:02}{time}"
    month = int(parts["m"]) if parts["m"].isdigit() else _MONTH_OF.get(parts["m"], 0)
    iso = f"{year:04}-{month:02}-{int(parts.get('d', 1)):02}{time}"
    return iso, iso
