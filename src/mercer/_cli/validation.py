"""Split the rows as the data calls for: shuffled by class, in whole groups, or past from future."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection

from mercer._arrays import Array, Floats, Indices
from mercer._cli.files import Dataset
from mercer._cli.scores import Sample
from mercer._messages import DataError, counted, notice, quoted
from mercer._tables.cells.kinds import kind_of
from mercer._tables.cells.labels import merge_spellings
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.task import read_weights, require_all

FOLDS = 5
BLOCKS = 20  # of consecutive times, which a confidence interval takes as independent
Split = tuple[Indices, Indices]


class ForwardInTime:
    """`TimeSeriesSplit` over the distinct times, so that rows may come in any order, and tie."""

    def __init__(self, n_splits: int, times: Indices, labels: Sequence[Array] = ()) -> None:
        """A fold is left out if any of `labels` has only one class in its past."""
        self.n_splits, self._times = n_splits, np.unique(times, return_inverse=True)[1]
        self._labels = labels

    def split(self, *_: Any) -> Iterator[Split]:
        steps = np.arange(self._times.max() + 1)
        for past, future in model_selection.TimeSeriesSplit(self.n_splits).split(steps):
            before = self._times <= past[-1]
            if all(np.unique(each[before]).size > 1 for each in self._labels):
                yield np.flatnonzero(before), np.flatnonzero(~before & (self._times <= future[-1]))


@dataclass(frozen=True)
class Validation:
    size: int
    seed: int
    labels: Indices | None  # to be spread evenly over the folds
    groups: Indices | None
    times: Indices | None  # their ranks
    weights: Floats | None

    @classmethod
    def of(cls, data: Dataset, reader: CellReader, labels: list[Any], seed: int) -> "Validation":
        columns = {role: data.X[name] for role, name in data.roles.items()}
        groups = _groups(columns["group"], reader) if "group" in columns else None
        times = _times(columns["time"], reader, data) if "time" in columns else None
        weights = read_weights(columns["weight"], reader) if "weight" in columns else None
        if weights is not None and not weights.any():
            raise DataError(f"The weight {data.roles['weight']!r} is zero in every row.")
        codes = _rarest_labels(labels) if labels else None
        return cls(data.X.shape[0], seed, codes, groups, times, weights)

    @property
    def kind(self) -> str:
        return "time" if self.times is not None else "shuffled" if self.groups is None else "group"

    def holdout(self, share: float) -> list[Split]:
        """Return the rows to fit on and to hold out, if there are enough."""
        if not share:
            return []
        if (units := self._units) is None:
            held = shuffled_share(self.size, self.labels, share, self.seed)
        else:
            counts = np.bincount(units)
            order = np.arange(counts.size)[::-1]
            if self.times is None:
                order = np.random.default_rng(self.seed).permutation(order)
            last = np.abs(np.cumsum(counts[order[:-1]]) - share * self.size).argmin()
            held = np.isin(units, order[: last + 1])
        if held.sum() < 2 or (~held).sum() < 4:
            rows = counted(self.size, "row")
            notice(f"There is no held-out score, because {rows} leave too few to spare.")
            return []
        return [self._checked(np.flatnonzero(~held), np.flatnonzero(held))]

    def outer_folds(self, count: int) -> list[Split]:
        rows, noun = np.arange(self.size), "row" if self.kind == "shuffled" else self.kind
        if count > (most := self._most_folds(rows)):
            raise DataError(
                f"--cv {count} is too many: these {noun}s allow {counted(most, 'fold')}."
            )
        # With more folds than a class has rows, there is nothing to spread.
        stratified = self.labels is not None and bool(np.bincount(self.labels).max() >= count)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splits = self._splitter(rows, count, stratified).split(rows, self.labels, self.groups)
            return [self._checked(*split) for split in splits]

    def inner_splitter(self, rows: Indices, classes: list[Array], purpose: str) -> Any:
        """Return the `cv` of a search or a calibration on these rows. `classes` are the targets'."""
        # Each fold needs rows of two classes to fit on, or two rows for R^2.
        second = [sorted([0, *np.unique(y[rows], return_counts=True)[1]])[-2] for y in classes]
        count = int(min(FOLDS, self._most_folds(rows), *(second or [rows.size // 2])))
        if count < 2:
            units = counted(self._most_folds(rows) + (self.kind == "time"), self.kind)
            what = f"{rows.size} rows" + ("" if self.kind == "shuffled" else f" in {units}")
            raise DataError(f"{what} are too few for {purpose} to cross-validate on.")
        if self.times is None:
            return self._splitter(rows, count, bool(classes))
        forward = ForwardInTime(count, self.times[rows], [y[rows] for y in classes])
        if not next(forward.split(), None):
            raise DataError(
                f"A second class comes too late in time for {purpose} to learn from it."
            )
        return forward

    def units(self, rows: Indices) -> Indices | None:
        """Number these rows by group, or by block of consecutive times."""
        if self._units is None:
            return None
        units: Indices = np.unique(self._units[rows], return_inverse=True)[1]
        if self.times is None:
            return units
        return units * BLOCKS // (units.max() + 1) if units.any() else None

    def sample(self, rows: Indices) -> Sample:
        return Sample.of(rows.size, some(self.weights, rows), self.units(rows))

    @property
    def _units(self) -> Indices | None:
        return self.groups if self.times is None else self.times

    def _most_folds(self, rows: Indices) -> int:
        distinct = rows.size if self._units is None else np.unique(self._units[rows]).size
        return distinct - (self.times is not None)

    def _splitter(self, rows: Indices, count: int, stratified: bool) -> Any:
        if self.times is not None:
            return ForwardInTime(count, self.times[rows])
        name = f"{'Stratified' * stratified}{'Group' * (self.groups is not None)}KFold"
        return getattr(model_selection, name)(count, shuffle=True, random_state=self.seed % 2**32)

    def _checked(self, kept: Indices, held: Indices) -> Split:
        if not held.size:
            raise DataError("A fold has no rows, as the groups are too uneven. Use a smaller --cv.")
        if self.weights is not None and not self.weights[kept].any():
            raise DataError("Every row that a split leaves to fit on has a weight of zero.")
        return kept, held


def _rarest_labels(labels: list[Any]) -> Indices:
    """Number the rows by their label, or of several targets by their rarest one."""
    codes = np.array([pd.factorize(each)[0] for each in labels])
    rarest = np.argmin([np.bincount(each)[each] for each in codes], axis=0)
    return np.asarray(pd.factorize(codes[rarest, np.arange(rarest.size)] * len(codes) + rarest)[0])


def shuffled_share(size: int, labels: Indices | None, share: float, seed: int) -> Array:
    """Mark a share of each class's rows, but never its last."""
    order = np.random.default_rng(seed).permutation(size)
    classes = np.zeros(size, np.intp) if labels is None else labels[order]
    counts, ranks = np.bincount(classes), np.empty(size, np.intp)
    ranks[np.argsort(classes, kind="stable")] = np.arange(size)
    ranks -= (np.cumsum(counts) - counts)[classes]
    held = np.empty(size, bool)
    held[order] = ranks < np.minimum(np.round(share * counts), counts - 1)[classes]
    return held


def some(values: Any, rows: Indices) -> Any:
    return None if values is None else values.take(rows)


def _groups(column: Any, reader: CellReader) -> Indices:
    cells = reader.distinct(column)
    require_all(cells.present[cells.codes], column, reader, "the group is empty")
    names = np.array(merge_spellings(str(column.name), cells))
    return _several(pd.factorize(names[cells.codes])[0], column, "group")


def _times(column: Any, reader: CellReader, data: Dataset) -> Indices:
    given = data.given.get(column.name)
    kind = given if given in ("date", "number") else kind_of(column, reader)
    if kind not in ("date", "number"):
        raise DataError(
            f"--time needs dates or numbers, and {quoted(column.name)} holds "
            f"{quoted(column.iloc[0])}."
        )
    times = reader.dates(column) if kind == "date" else reader.numbers(column)
    require_all(~np.isnan(times), column, reader, "the time is empty")
    return _several(np.unique(times, return_inverse=True)[1], column, "time")


def _several(codes: Indices, column: Any, role: str) -> Indices:
    if not codes.any():
        raise DataError(f"The {role} {quoted(column.name)} is the same in every row.")
    return codes
