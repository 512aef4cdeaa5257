"""Find columns by name, whatever their order, letter case or padding."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mercer._messages import DataError, listed
from mercer._samples import as_pandas, dense
from mercer._tables.cells.reader import text_of

_GAPS = re.compile(r"[\s_-]+")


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
