"""The one place that chooses folds, for searches, thresholds, conformal rules and the command."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold, TimeSeriesSplit, check_cv
from sklearn.utils import check_random_state

from mercer._folds.units import Found, Units, each_row
from mercer._utils.arrays import Indices, Mask, Samples
from mercer._utils.messages import counted, for_reader
from mercer._utils.samples import count

FOLDS = 5
FEWEST_HELD_OUT, MOST_HELD_OUT = 20, 20_000  # rows, of a `quick_split`


class Split(NamedTuple):
    train: Indices
    test: Indices

    @classmethod
    def holding_out(cls, held: Mask) -> "Split":
        return cls(np.flatnonzero(~held), np.flatnonzero(held))


class OneOut(Sequence[Split]):
    """The splits of leave-one-out, made on request: together they are n x n."""

    def __init__(self, size: int) -> None:
        self._rows = np.arange(size)

    def __len__(self) -> int:
        return self._rows.size

    def __getitem__(self, row: int) -> Split:  # type: ignore[override]
        return Split(np.delete(self._rows, row), self._rows[[row]])


def is_count(cv: Any) -> bool:
    """Whether `cv` is a number of folds, or None for the default number."""
    return cv is None or isinstance(cv, int | np.integer)


def folds_for(
    cv: Any,
    units: Units | None,
    X: Samples,
    y: Any,
    labels: Indices | None,
    groups: Any = None,
    seed: Any = 0,
) -> Sequence[Split]:
    """Return a splitter's own splits, or for a number or None folds that keep the units whole.

    `labels` number any classes. X, y and `groups` are as a splitter takes them. With no units and a
    seed of None, the folds are `GridSearchCV`'s.
    """
    size = count(X)
    if type(cv) is LeaveOneOut:
        return OneOut(size)
    if is_count(cv):
        folds = FOLDS if cv is None else KFold(cv).n_splits  # which checks it
        sizes = np.array([size]) if labels is None else np.bincount(labels)
        if labels is not None and np.count_nonzero(sizes > 1) < 2:
            raise ValueError("Cross-validation needs two classes with two rows each. Add rows.")
        # scikit-learn warns of a class with fewer rows than folds, and refuses if all are such.
        has_tiny_class = (sizes.max() if seed is None else sizes.min()) < folds
        if units is not None or (labels is not None and has_tiny_class):
            if cv is None:  # each fold is to score two rows, or two classes
                folds = min(folds, max(size // 2 if labels is None else np.sort(sizes)[-2], 2))
            return folds_of(units or each_row(size), folds, labels, seed or 0)
        kind = KFold if labels is None else StratifiedKFold
        cv, groups = kind(folds, shuffle=seed is not None, random_state=seed), None
    rows, groups = np.arange(size), None if isinstance(groups, Found) else groups
    splits = [Split(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)]
    if not splits or not all(split.train.size and split.test.size for split in splits):
        raise ValueError(f"cv={cv!r} must give at least one split, with rows on both its sides.")
    return splits


def folds_of(units: Units, folds: int, labels: Indices | None, seed: Any) -> list[Split]:
    """Return up to so many folds. One that would leave a single class to fit on is left out."""
    if units.kind == "time":
        splits = forward_folds(units, folds)
    else:
        fold_of = dealt(units, folds, labels, check_random_state(seed))
        splits = [Split.holding_out(fold_of == fold) for fold in range(fold_of.max() + 1)]
    splits = [each for each in splits if each.train.size and _has_two_classes(labels, each.train)]
    if not splits:
        found = counted(units.size, units.noun)
        lacking = "rows" if labels is None else "two classes"
        shuffle = for_reader("a splitter as cv", "--shuffle") if units.kind != "row" else ""
        raise ValueError(
            f"The rows cannot be cross-validated: with {found}, no fold has {lacking} to fit on. "
            + (f"Add rows, or use {shuffle}." if shuffle else "Add rows.")
        )
    return splits


def dealt(units: Units, folds: int, labels: Indices | None, random: Any) -> Indices:
    """Return each row's fold. The units are dealt like cards, so that each class is spread evenly."""
    fold_of = np.empty(units.size, np.intp)
    fold_of[_in_order(units, labels, random)] = np.arange(units.size) % folds
    return fold_of[units.codes]


def hold_out(units: Units, share: float, labels: Indices | None, seed: Any = 0) -> Split:
    """Hold out the latest rows, or else each unit with the same chance, evenly over the classes."""
    if units.kind == "time":
        later = np.cumsum(np.bincount(units.codes)[:0:-1])
        last = np.abs(later - share * units.codes.size).argmin() if later.size else 0
        return Split.holding_out(units.codes >= max(units.size - 1 - last, 1))
    random, held = check_random_state(seed), np.zeros(units.size, bool)
    wanted = min(max(round(share * units.size), 1), units.size - 1)
    places = (np.arange(wanted) + random.random()) * units.size / max(wanted, 1)
    held[_in_order(units, labels, random)[places.astype(np.intp)]] = True
    return Split.holding_out(held[units.codes])


def quick_split(splits: Sequence[Split], size: int) -> Split:
    """Return the one split to use where there is no time for all: the last, with few test rows."""
    train, test = splits[len(splits) - 1]
    if test.size < FEWEST_HELD_OUT <= size // FOLDS:  # such as one of leave-one-out
        train, test = hold_out(each_row(size), 1 / FOLDS, None)
    return Split(train, np.sort(np.random.default_rng(0).permutation(test)[:MOST_HELD_OUT]))


def forward_folds(times: Units, folds: int) -> list[Split]:
    """Each fold fits on the past and scores the next period."""
    if (folds := min(folds, times.size - 1)) < 2:
        return [Split.holding_out(times.codes > 0)] if folds else []
    return [
        Split(np.flatnonzero(times.codes <= past[-1]), np.flatnonzero(np.isin(times.codes, future)))
        for past, future in TimeSeriesSplit(folds).split(np.arange(times.size))
    ]


def _in_order(units: Units, labels: Indices | None, random: Any) -> Indices:
    """Order the units by their rarest class, then from large to small, and then at random."""
    order, classes = random.permutation(units.size), np.zeros(units.size, np.intp)
    if labels is not None:
        rarest_last = np.argsort(-np.bincount(labels)[labels], kind="stable")
        classes[units.codes[rarest_last]] = labels[rarest_last]
    return np.asarray(order[np.lexsort((-np.bincount(units.codes)[order], classes[order]))])


def _has_two_classes(labels: Indices | None, rows: Indices) -> bool:
    return labels is None or bool(np.ptp(labels[rows]) > 0)
