"""What a split must keep whole: groups, the rows of one time, or copies that chance does not explain."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.messages import for_reader
from mercer._utils.samples import as_pandas, count, dense, is_table, joined

FEWEST_COPIES = 0.01  # of a class's rows; fewer cannot move a score
FEWEST_DISTINCT = 30  # rows; fewer are the cells of a design, in which new rows will fall too
BY_CHANCE = 0.1  # equal rows expected beside a repeated one, from which on chance explains them
PROBED, COMPARED, MOST_COLUMNS = 50, 2000, 256
_EMPTY = -(math.e**np.pi)  # stands for NaN, which equals nothing


def row_keys(X: Samples) -> Floats:
    """Return a number for each row of a matrix, the same for equal rows and seldom for others."""
    if sparse.issparse(X):
        terms = X.data * np.sqrt(X.indices + np.pi)
        return np.asarray(sparse.csr_array((terms, X.indices, X.indptr), X.shape).sum(axis=1))
    # Not by BLAS, which may round equal rows differently.
    return np.asarray(np.einsum("ij,j->i", X, np.sqrt(np.arange(X.shape[1]) + np.pi)))


def comparable_cells(X: Samples) -> Any:
    """Return numbers that are equal where the cells are, or None for samples that have no cells."""
    if sparse.issparse(X):
        return X.tocsr()
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        return X
    try:
        if not (hasattr(X, "__len__") and (cells := _cells(X)).ndim == 2 and cells.size):
            return None
        return np.column_stack([_numbered(column) for column in cells.T])
    except TypeError:  # cells that cannot be hashed
        return None


def _cells(X: Samples) -> Array:
    if is_table(X) or isinstance(next(iter(X)), list | tuple | np.ndarray):
        rows = [list(row) for row in as_pandas(X).to_numpy(object)] if is_table(X) else X
        same_width = len({len(row) for row in rows}) == 1
        return np.array(rows, object) if same_width else np.zeros(0)
    samples = (frozenset(each.items()) if isinstance(each, dict) else each for each in X)
    return np.fromiter(samples, object, len(X))[:, None]


def _numbered(cells: Array) -> Indices:
    numbers: dict[Any, int] = {}
    # An empty cell is a float that differs from itself.
    keys = (_EMPTY if isinstance(cell, float) and cell != cell else cell for cell in cells)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def copies_in(X: Samples, y: Array, has_classes: bool) -> Indices | None:
    """Number the rows so that copies share a number; or return None if there are none to mind.

    `y` has numbers, or the positions of classes. A copy has the same sample. Where chance explains
    that, it must have the same target too.
    """
    if (X := comparable_cells(X)) is None:
        return None
    if np.isnan(keys := row_keys(X)).any() and not sparse.issparse(X):
        keys = row_keys(X := np.nan_to_num(X, nan=_EMPTY))
    classes = y if has_classes else np.zeros(y.size, np.intp)
    sizes = np.bincount(classes)
    # One column cannot show how coarse it is, since distinct rows never agree in it.
    for target in [np.zeros(y.size), y] if X.shape[1] > 1 else [y]:
        _, codes, counts = np.unique(
            keys + math.e * target, return_inverse=True, return_counts=True
        )
        firsts = np.empty(counts.size, np.intp)
        firsts[codes] = np.arange(codes.size)
        copies = sizes - np.bincount(classes[firsts], minlength=sizes.size)
        if (copies < np.maximum(FEWEST_COPIES * sizes, 2)).all():
            return None
        is_design = firsts.size < FEWEST_DISTINCT
        if not is_design and _expected_by_chance(X, target, firsts, firsts[counts > 1]) < BY_CHANCE:
            return codes
    return None


def _expected_by_chance(X: Any, y: Array, distinct: Indices, repeated: Indices) -> float:
    """Estimate how many rows would equal a typical repeated row, if none were copied.

    Another row would have equalled it, had it drawn this row's value in each column where they
    differ. The chance of that is the product of those values' frequencies, which is tiny unless the
    columns are coarse.
    """
    random, found = np.random.default_rng(0), []
    others = random.permutation(distinct)[:COMPARED]
    table = X[others]
    for row in random.permutation(repeated)[:PROBED]:
        own = np.ravel(dense(X[[row]]))
        columns = np.flatnonzero((own != 0) | (own.size <= MOST_COLUMNS))[:MOST_COLUMNS]
        same = np.column_stack([dense(table[:, columns]) == own[columns], y[others] == y[row]])
        same = same[others != row]
        chances = np.where(same, 1, same.mean(axis=0)).prod(axis=1)
        found.append(chances.sum() * distinct.size / others.size)
    return float(np.median(found))


def check_unseen(points: Samples, rows: Samples) -> None:
    """Refuse calibration rows that equal a model's points more often than they equal each other."""
    if not count(points) or (both := comparable_cells(joined(points, rows))) is None:
        return
    # A step's `fit_transform` and `transform` may differ by rounding.
    codes = np.unique(row_keys(both.astype(np.float32)), return_inverse=True)[1]
    parts = np.split(codes, [count(points)])
    fitted, given = (np.bincount(part, minlength=codes.max() + 1) for part in parts)
    size, matches = given.sum(), int(given[fitted > 0].sum())
    # Few rows may well have no equal pair. The points then tell the chance, unless they are copies.
    chance = max(_equal_pairs(given), min(_equal_pairs(fitted), _equal_pairs(given, more=4)))
    is_excess = fitted @ given > 3 * chance * size * count(points) + 2
    if is_excess and max(matches / size, np.mean(given[parts[0]] > 0)) > 0.02:
        name = for_reader("calibration rows", "rows of --calibration")
        raise ValueError(
            f"At least {matches:,} of the {size:,} {name} are rows that the model was fitted on, "
            "so the coverage would not hold on new rows. Give rows that it has not seen."
        )


def _equal_pairs(counts: Indices, more: int = 0) -> float:
    """Return the share of pairs that are equal, given how often each row occurs."""
    return float((counts @ (counts - 1) + 2 * more) / max(counts.sum() * (counts.sum() - 1), 1))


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
    if (values := np.asarray(groups)).shape not in (y.shape, (y.size, 1)):
        raise ValueError(f"groups has shape {np.shape(groups)}; expected {y.shape}, one per row.")
    if values.dtype == object:  # perhaps of mixed types. Empty cells make a group, to be safe.
        values = values.astype(str)
    names, codes = np.unique(values.ravel(), return_inverse=True)
    if isinstance(groups, Times):
        return Units("time", codes)
    return Units("group" if names.size < codes.size else "row", codes)
