"""Match columns' names, categories and labels that are spelled a little differently."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.numbers import FACTORS, read_number
from mercer._tables.cells.reader import MISSING, TRUTH, CellReader, Distinct, text_of
from mercer._utils.messages import DataError, kind_option, listed, notice, option, quoted
from mercer._utils.samples import as_pandas, dense

_RARE = 0.2  # of the usual spelling's rows
_MAY_BE_LABELS = MISSING - {"?", "NaN", "nan", "#N/A", "<NA>", "\\N"}
_GAPS = re.compile(r"[\s_-]+")


def loose_key(text: str) -> str | float:
    """What 'Yes.' shares with 'yes', '007' with '7.0', and 'TRUE' with '1'."""
    value, _, unit = read_number(text)
    if abs(value) < 2**53 and not unit and text[-1] not in FACTORS:
        return value
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return TRUTH.get(key, key or text)


class Lookup:
    """Finds texts in a list: exactly, or failing that by a loose key that only one entry has."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._exact = {entry: at for at, entry in enumerate(entries)}
        self._loose: dict[str | float, int] | None = None

    def find(self, text: str) -> int:
        """Return the position, or -1."""
        if text in self._exact:
            return self._exact[text]
        if self._loose is None:
            self._loose = {}
            for entry, at in self._exact.items():
                key = loose_key(entry)
                self._loose[key] = -1 if key in self._loose else at
        return self._loose.get(loose_key(text), -1)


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


def loose(name: str) -> str:
    return _GAPS.sub(" ", text_of(name).casefold())


def find_columns(wanted: Iterable[str], table: Any, source: str = "The table") -> dict[str, str]:
    """Return the table's own name for each wanted one. `table` may be just a list of names."""
    names, wanted = list(table), list(wanted)
    exact, taken, alike = set(names), set(wanted), defaultdict(list)
    if not taken <= exact:
        for name in sorted(exact - taken):
            alike[loose(name)].append(name)
    found = {name: [name] if name in exact else alike[loose(name)] for name in wanted}
    if absent := [name for name, matches in found.items() if not matches]:
        close = difflib.get_close_matches(absent[0], [n for n in names if n not in taken], 1, 0.7)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(names, 20)}."
        raise DataError(f"{source} has no column {listed(absent)}. {hint}")
    for name, matches in found.items():
        if len(matches) > 1:
            raise DataError(f"{source}: {name!r} could be any of the columns {listed(matches)}.")
    return {name: matches[0] for name, matches in found.items()}


def as_table(X: Any, trained_names: Sequence[str] = ()) -> Any:
    """Return a DataFrame whose names are distinct strings. Columns with no names go by position."""
    is_frame = isinstance(X := as_pandas(X), pd.DataFrame)
    if not is_frame:
        X = dense(X)
        if isinstance(X, str | bytes) or np.isscalar(X) or X is None:
            raise TypeError(f"Expected a DataFrame or rows of values, got {type(X).__name__}.")
        X = pd.DataFrame(X).infer_objects()
    names, trained = [text_of(name) for name in X.columns], list(trained_names)
    if trained and all(isinstance(name, Integral) for name in X.columns):
        # A frame's numbers can be names, but pandas' own 0, 1, 2, ... are only positions.
        positions = [str(at) for at in range(len(trained))]
        are_positions = trained == positions and names[: len(trained)] == positions
        if not is_frame or are_positions or not set(names) >= set(trained):
            if len(names) != len(trained):
                raise DataError(
                    f"X has {len(names)} columns with no names, but the model was trained on "
                    f"{len(trained)}: {listed(trained)}."
                )
            names = trained
    return X if distinct_names(names) == list(X.columns) else X.set_axis(names, axis="columns")


def distinct_names(columns: Iterable[str]) -> list[str]:
    counts = Counter(map(text_of, columns))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise DataError(f"More than one column is called {listed(repeated)}. Rename them.")
    return list(counts)
