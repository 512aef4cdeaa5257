"""LIBSVM's probabilities, and the folds that it draws on Linux, so that results can be compared."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import clone
from sklearn.utils import column_or_1d

from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_samples
from mercer._model.output import CLOSEST_TO_CERTAIN
from mercer._utils.arrays import Array, Floats, Indices, Samples, class_pairs
from mercer._utils.messages import notice
from mercer._utils.samples import count, take
from mercer.io._libsvm.format import MARKS
from mercer.kernels import Precomputed

_FOLDS = 5
_OUTLYING = 5 * math.sqrt(2)  # five standard deviations of a Laplace distribution, in its scales


def class_order(y: Array) -> Array:
    """Return the labels as LIBSVM lists them: as they first appear, but +1 before a lone -1."""
    labels = y[np.sort(np.unique(y, return_index=True)[1])]
    return labels[::-1] if labels.tolist() == [-1, 1] else labels


def splits(y: Array, folds: int, stratified: bool) -> Iterator[tuple[Indices, Indices]]:
    """Yield the training rows and the held-out rows of each fold that has both."""
    groups, draws, folds = [np.arange(y.size)], _unseeded_rand(), min(folds, y.size)
    if stratified and folds < y.size:
        groups = [np.flatnonzero(y == label) for label in class_order(y)]
    shuffled = [_shuffled(rows.tolist(), draws) for rows in groups]
    parts = [
        np.concatenate([g[fold * g.size // folds : (fold + 1) * g.size // folds] for g in shuffled])
        for fold in range(folds)
    ]
    for fold, part in enumerate(parts):
        if 0 < part.size < y.size:
            yield np.concatenate(parts[:fold] + parts[fold + 1 :]), part


def _shuffled(rows: list[int], draws: Iterator[int]) -> Indices:
    for here in range(len(rows)):
        there = here + next(draws) % (len(rows) - here)
        rows[here], rows[there] = rows[there], rows[here]
    return np.array(rows, np.intp)


def _unseeded_rand() -> Iterator[int]:
    """The GNU C library's sequence: r[i] = r[i - 3] + r[i - 31], started from powers of 16807."""
    start = [pow(16807, power, 2**31 - 1) for power in range(31)]
    recent, warming = deque(start + start[:3], maxlen=31), 310
    while True:
        recent.append((recent[-3] + recent[0]) % 2**32)
        if (warming := warming - 1) < 0:
            yield recent[-1] >> 1


def laplace_scale(estimator: BaseSVM, X: Samples, y: Any) -> float:
    """Return the mean size of the out-of-fold errors, leaving out the wild ones."""
    X = checked_samples(estimator, estimator.kernel_, X, fitting=False)
    if y is None or (y := column_or_1d(y, dtype=np.float64)).size != count(X):
        raise ValueError(
            f"A regressor's probabilities need y, with a value for each of {count(X):,} rows."
        )
    if y.size < 2:
        raise ValueError("Probabilities for regression need at least two training rows.")
    sizes = np.empty(y.size)
    for train, test in splits(y, _FOLDS, stratified=False):
        seen = X[:, train] if isinstance(estimator.kernel_, Precomputed) else X
        fold = clone(estimator).fit(take(seen, train), y[train])
        sizes[test] = np.abs(y[test] - fold.predict(take(seen, test)))
    return float(sizes[sizes <= _OUTLYING * sizes.mean()].mean())


def density_marks(estimator: BaseSVM, X: Samples) -> Floats | None:
    """Cut the training rows' values into fifths on each side of zero, and return the midpoints."""
    values, half = np.sort(estimator.decision_function(X)), MARKS // 2
    outside, inside = values[values < 0], values[values >= 0]
    if min(outside.size, inside.size) < half:
        notice(
            f"The model gets no probabilities: they need {half} training rows on each side of the "
            f"boundary, and it has {outside.size:,} outside and {inside.size:,} inside."
        )
        return None
    lower = outside[np.arange(half) * outside.size // half]
    upper = inside[np.arange(1, half + 1) * inside.size // half - 1]
    edges = np.concatenate([lower, [0.0], upper])
    return np.asarray((edges[:-1] + edges[1:]) / 2)


def inlier_probabilities(marks: Floats, values: Floats) -> Floats:
    """Return the share of the marks that each value reaches, kept away from 0 and 1."""
    return (np.searchsorted(marks, values, "right") / MARKS).clip(0.001, 0.999)


def class_probabilities(sigmoids: tuple[Floats, Floats], values: Floats, classes: int) -> Floats:
    """Turn (rows, pairs) values into (rows, classes) probabilities.

    This is the iteration of Wu, Lin and Weng (2004), stopped where LIBSVM stops it so that the digits
    agree. `predict_proba` solves the same problem exactly.
    """
    with np.errstate(over="ignore"):
        probabilities = special.expit(-(sigmoids[0] * values + sigmoids[1]))
    probabilities = probabilities.clip(CLOSEST_TO_CERTAIN, 1 - CLOSEST_TO_CERTAIN)
    if classes == 2:
        return np.hstack([probabilities, 1 - probabilities])
    first, second = class_pairs(classes)
    wins = np.zeros((len(values), classes, classes))
    wins[:, first, second], wins[:, second, first] = probabilities, 1 - probabilities
    Q = np.eye(classes) * (wins**2).sum(axis=1)[:, None] - wins * wins.transpose(0, 2, 1)
    p = np.full((len(values), classes), 1 / classes)
    rows: Indices = np.arange(len(values))
    for _ in range(max(100, classes)):
        slopes = np.einsum("nij,nj->ni", Q, p[rows])
        level = np.einsum("ni,ni->n", slopes, p[rows])
        unsettled = np.abs(slopes - level[:, None]).max(axis=1) >= 0.005 / classes
        if not unsettled.any():
            break
        rows, Q = rows[unsettled], Q[unsettled]
        p[rows] = _sweep(Q, p[rows], slopes[unsettled])
    return p


def _sweep(Q: Floats, p: Floats, slopes: Floats) -> Floats:
    """Move each class in turn to where its slope (Q p) equals p.Q.p, and rescale to a sum of 1."""
    for t in range(p.shape[1]):
        step = (np.einsum("ni,ni->n", slopes, p) - slopes[:, t]) / Q[:, t, t]
        p[:, t] += step
        total = 1 + step[:, None]
        p, slopes = p / total, (slopes + step[:, None] * Q[:, t]) / total
    return p
