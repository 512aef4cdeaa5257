"""What a split must keep whole: groups, copies of a row, or the rows of one time."""

from typing import Any, Literal, NamedTuple

import numpy as np

from mercer._arrays import Array, Indices, Samples
from mercer._folds.copies import copies_in


class Found(np.ndarray[Any, Any]):
    """Groups that a table has found by itself, and passes on as `groups`. A splitter overrides them.

    As an array, they reach the folds through any wrapper or pipeline that takes some of the rows.
    """


class Times(Found):
    """The same for the rows' times, which make the folds go forward."""


class Units(NamedTuple):
    kind: Literal["row", "group", "copy", "time"]
    codes: Indices  # each row's unit, from 0; times are in their order

    @property
    def size(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def noun(self) -> str:
        return "distinct row" if self.kind == "copy" else self.kind

    def take(self, rows: Indices) -> "Units":
        return Units(self.kind, np.unique(self.codes[rows], return_inverse=True)[1])

    def as_groups(self, seed: int = 0) -> Found:
        """Return the `groups` that give these units. Each seed leads to other folds."""
        if self.kind == "time":
            return self.codes.view(Times)
        return np.random.default_rng(seed).permutation(self.size)[self.codes].view(Found)


def each_row(size: int) -> Units:
    return Units("row", np.arange(size))


def units_of(X: Samples, y: Array, has_classes: bool, groups: Any = None) -> Units | None:
    """Return the groups if there are any, or else the copies. None means independent rows."""
    if groups is None:
        copies = copies_in(X, y, has_classes)
        return None if copies is None else Units("copy", copies)
    if np.shape(groups) != y.shape:
        raise ValueError(f"groups has shape {np.shape(groups)}; expected {y.shape}, one per row.")
    names, codes = np.unique(np.asarray(groups), return_inverse=True)
    if isinstance(groups, Times):
        return Units("time", codes)
    return Units("group" if names.size < codes.size else "row", codes)
