"""Rows that are alike in sample and target share one variable, whose bounds are the sums of theirs."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mercer._folds.units import comparable_cells, row_keys
from mercer._solver.problem import AnyProblems, Solutions
from mercer._utils.arrays import Array, Floats, Indices, Samples, spans, sums_by

FEWEST_ROWS = 2048
FEWEST_REPEATS = 0.05  # of the rows
COMPARED_AT_ONCE = 2**20  # values


def first_alike(X: Samples, y: Array) -> Indices | None:
    """Return the first row that equals each row, if enough of them repeat."""
    if y.size < FEWEST_ROWS or not _are_plain(X):
        return None
    keys = row_keys(X := comparable_cells(X))
    if np.count_nonzero(np.diff(np.sort(keys)) == 0) < FEWEST_REPEATS * y.size:
        return None
    samples = np.unique(keys, return_inverse=True)[1]
    firsts, owners = _groups(samples * y.size + np.unique(y, return_inverse=True)[1])
    alike: Indices = firsts[owners]
    repeats = np.flatnonzero(alike != np.arange(y.size))
    for part in spans(repeats.size, COMPARED_AT_ONCE * y.size // max(X.size, 1) + 1):
        rows = repeats[part]  # different rows may have one key
        differ = rows[np.ravel((X[rows] != X[alike[rows]]).sum(axis=1)) > 0]
        alike[differ] = differ
    return alike


def _groups(keys: Indices) -> tuple[Indices, Indices]:
    """Return np.unique's index and inverse, without the stable sort that it would take."""
    distinct, owners = np.unique(keys, return_inverse=True)
    firsts = np.full(distinct.size, keys.size)
    np.minimum.at(firsts, owners, np.arange(keys.size))
    return firsts, owners


def _are_plain(X: Samples) -> bool:
    """Whether they are numbers or texts. A kernel may tell other samples apart that compare equal."""
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2):
        return X.dtype.kind in "biuf"
    return isinstance(X, list | np.ndarray) and all(isinstance(sample, str) for sample in X)


class Merged(NamedTuple):
    """Problems with one variable for all alike rows, beside the problems as they were stated."""

    stated: AnyProblems
    problems: AnyProblems
    owners: Indices  # the merged variable of each stated one
    solutions: Solutions

    @classmethod
    def of(cls, stated: AnyProblems, start: Solutions, alike: Indices) -> "Merged":
        firsts, owners = _groups(stated.constraint_index() * alike.size + alike[stated.samples])
        coef = np.array([sums_by(owners, channel, firsts.size) for channel in start.coef])
        problems = stated.merged(firsts, owners)
        problems.make_feasible(coef)
        return cls(stated, problems, owners, Solutions(coef, np.zeros_like(coef), start.table))

    def stated_coef(self) -> Floats:
        """Fill the alike rows one after another, so that few of them are support vectors."""
        return self.stated.spread(self.solutions.coef, self.owners)

    def write_to(self, solutions: Solutions) -> None:
        solutions.coef[:] = self.stated_coef()
        solutions.scores[:] = self.solutions.scores[:, self.owners]
