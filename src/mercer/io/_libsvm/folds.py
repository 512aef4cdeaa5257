"""The folds that LIBSVM draws on Linux, so that a cross-validation can be compared with its own."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from mercer._arrays import Array, Indices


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
