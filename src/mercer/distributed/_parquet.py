"""Train on a folder of Parquet parts that the cluster's workers read. The command sees a sample."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.structure import Structure
from mercer._tables.preprocess.targets import MAX_CLASSES, read_weights
from mercer._tables.read.parquet import Parquet, parts_in
from mercer._tables.read.tables import TableFile
from mercer._utils.arrays import Array, Indices
from mercer._utils.messages import Audience, DataError, addressing, counted, listed, notice
from mercer._utils.samples import count, stacked_points
from mercer.distributed._cluster import Cluster, WorkerLostError, distributed, unpacked

SAMPLE = 100_000  # rows
Firsts = dict[Any, int]  # the distinct cells of a column, each with its first row


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """Yield a client. Whatever goes wrong with the cluster ends the command in one line."""
    logging.disable()  # Dask, Tornado and asyncio log tracebacks for each connection that is lost
    try:
        with distributed.Client(scheduler) as client:
            yield client
    except (WorkerLostError, distributed.KilledWorker) as error:
        raise ConnectionError(str(error)) from None
    finally:
        logging.disable(logging.NOTSET)


def _results(client: Any, tasks: Sequence[tuple[Any, ...]], max_time: float | None) -> list[Any]:
    with Cluster(client, max_time) as cluster:
        return cluster.gather([cluster.submit(*task) for task in tasks])


class _HeldOut(NamedTuple):
    """Rows of the sample, and the period or the groups that they stand for."""

    rows: Indices
    span: tuple[float, float] = (np.inf, np.inf)  # of row numbers
    column: str | None = None
    groups: Any = ()

    def among(self, table: Any) -> Array:
        numbers, (first, last) = table.index.to_numpy(), self.span
        held: Array = np.isin(numbers, self.rows) | ((first <= numbers) & (numbers <= last))
        return (
            held if self.column is None else held | table[self.column].isin(self.groups).to_numpy()
        )


class RemoteParts:
    def __init__(self, scheduler: str, seed: int, max_time: float | None) -> None:
        self._scheduler, self._seed, self._max_time = scheduler, seed, max_time
        self.rare = set[int]()  # rows that the sample has only for their target
        self.rows, self.filled = 0, Counter[str]()  # of the last `collections`

    def are_at(self, path: str) -> bool:
        """Whether the workers find the same files in this folder."""
        sizes = partial(_file_sizes, [part.source for part in parts_in(path)])
        with connected(self._scheduler) as client:
            return _results(client, [(sizes,)], self._max_time) == [sizes()]

    def sample(self, file: TableFile, targets: list[str], categories: list[str]) -> list[Any]:
        """Return some of the rows, among which each class and category is, and each column varies."""
        whole = file.reader
        assert isinstance(whole, Parquet)
        self._parts, share = whole.each_part(), SAMPLE / max(whole.rows, 1)
        categories = targets + categories
        tasks = [(partial(_sample, part, share, categories, self._seed),) for part in self._parts]
        with connected(self._scheduler) as client:
            found = _results(client, tasks, self._max_time)
            drawn = [table for tables, _ in found for table in tables]
            if share >= 1:
                return drawn
            sample, firsts = file.whole(drawn), [firsts for _, firsts in found]
            lacking = {name: _lacking(sample[name], firsts, categories) for name in whole.names}
            rare = set().union(*(lacking.pop(name) for name in targets))
            for_columns = set().union(*lacking.values())
            self.rare, wanted = rare - for_columns, rare | for_columns
            fetches = [(partial(_rows, part, wanted),) for part in self._parts if wanted]
            added = _results(client, fetches, self._max_time)
        notice(
            f"The preprocessing, the notes and any score come from a sample of about "
            f"{SAMPLE:,} of the {whole.rows:,} rows."
        )
        return drawn + [table for tables in added for table in tables if len(table)]

    def bind(
        self,
        X: Any,
        ys: list[Any],
        targets: list[Array],
        weight: str | None,
        reader: CellReader,
        estimator: Any,
    ) -> None:
        """Take the sample as it was read, so that the workers read the other rows alike."""
        supervised = is_classifier(estimator) or is_regressor(estimator)
        labels, self._sample = None, X
        if is_classifier(estimator):
            cells = ys[0].dropna().astype(object).drop_duplicates()
            places = X.index.get_indexer(cells.index)  # -1 for a word that means "missing"
            labels = pd.Index(cells, object), places, targets[0]
        self._reading = _Reading(
            ys[0].name if supervised else None,
            labels,
            weight,
            reader,
            getattr(estimator.kernel, "input_kind", "numbers"),
        )

    def collections(
        self, client: Any, learnt: Preprocessing, kept: Indices, structure: Structure
    ) -> tuple[Any, ...]:
        """Return X, y and the weights of all rows but those that go with the sample's held-out ones."""
        read = partial(self._reading.encoded, learnt, self._held_out(kept, structure))
        shared = client.submit(partial(unpacked, read), pure=False)
        parts = [client.submit(partial(_apply, part), shared, pure=False) for part in self._parts]
        found = _results(client, [(itemgetter(3), part) for part in parts], self._max_time)
        sizes, filled, unseen = zip(*found, strict=True)
        self.rows, self.filled = sum(sizes), sum(filled, Counter())
        if (strays := sum(unseen, Counter[str]())) and kept.size == len(self._sample):
            notice(
                f"In {listed(strays)}, the sample lacks the category of {counted(strays.total(), 'cell')}. "
                "The model treats all such categories alike, here and when it predicts."
            )
        array = import_module("dask.array")

        def column(at: int) -> Any:
            """Its blocks may be matrices or tables, so it is declared as one of whole samples."""
            own = (client.submit(itemgetter(at), part, pure=False) for part in parts)
            return array.concatenate(
                [array.from_delayed(f, (n,), object) for f, n in zip(own, sizes, strict=True) if n]
            )

        return column(0), column(1), column(2)

    def _held_out(self, kept: Indices, structure: Structure) -> _HeldOut:
        held = self._sample.drop(self._sample.index[kept])
        rows, (units, column) = held.index.to_numpy(), structure
        if rows.size and units.kind == "time":  # the rows are in its order, either way round
            is_rising = units.codes[0] < units.codes[-1]
            return _HeldOut(rows, (rows.min(), np.inf) if is_rising else (-np.inf, rows.max()))
        if units.kind == "group":
            return _HeldOut(rows, column=column, groups=held[column].dropna().unique())
        return _HeldOut(rows)


def _file_sizes(paths: list[str]) -> list[int | None]:
    return [os.path.getsize(path) if os.path.exists(path) else None for path in paths]


def _apply(part: Parquet, read: Any) -> Any:
    with addressing(Audience.COMMAND):  # so that a worker's error names flags too
        return read(part)


def _sample(
    part: Parquet, share: float, categories: list[str], seed: int
) -> tuple[list[Any], dict[str, Firsts]]:
    """Return a share of the rows, and each column's classes or categories, or two of its numbers."""
    drawn, firsts = [], {name: Firsts() for name in part.names if share < 1}
    for table in part.tables():
        random = np.random.default_rng([seed, table.index[0]])
        drawn.append(table[random.random(len(table)) < share])
        for name, known in firsts.items():
            if len(known) <= (MAX_CLASSES if _is_category(name, known, categories) else 1):
                firsts[name] = _firsts(table[name], name in categories) | known
    return drawn, {name: known for name, known in firsts.items() if len(known) <= MAX_CLASSES}


def _firsts(column: Any, is_category: bool) -> Firsts:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in ("mixed", "unknown-array"):  # lists or records
        return {}
    cells = column.drop_duplicates()
    cells = cells if is_category or kind in ("string", "categorical") else cells.head(2)
    return dict(zip(cells.astype(object).where(cells.notna(), None), cells.index, strict=True))


def _is_category(name: str, cells: Firsts, categories: list[str]) -> bool:
    return name in categories or any(isinstance(cell, str) for cell in cells)


def _lacking(column: Any, parts: list[dict[str, Firsts]], categories: list[str]) -> list[int]:
    """Return a row for each category that the sample lacks, or one that makes its column vary."""
    name, seen = column.name, _firsts(column, column.name in categories)
    firsts = {cell: row for part in parts for cell, row in part.get(name, {}).items()}
    rows = [row for cell, row in firsts.items() if cell not in seen]
    if _is_category(name, firsts, categories):
        return rows if len(rows) <= MAX_CLASSES else []
    return rows[:1] if len(seen) == 1 else []


def _rows(part: Parquet, numbers: set[int]) -> list[Any]:
    return [table[table.index.isin(numbers)] for table in part.tables()]


@dataclass(frozen=True)
class _Reading:
    target: str | None
    labels: tuple[Any, Indices, Array] | None  # the distinct cells, their places in these labels
    weight: str | None
    reader: CellReader
    input_kind: str

    def encoded(self, learnt: Preprocessing, held_out: _HeldOut, part: Parquet) -> tuple[Any, ...]:
        """Return X, y, the weights, and the counts of the rows and of the cells that were filled."""
        encoder, pieces = Encoder(learnt.columns, self.input_kind, self.reader), []
        for whole in part.tables():
            y, known = self._targets(whole, learnt)
            if (used := known & ~held_out.among(whole)).any():
                table, weights = whole[used], np.ones(used.sum())
                if self.weight is not None:
                    weights = read_weights(table[self.weight], self.reader)
                pieces.append((encoder.encode(table), y[used], weights))
        columns = [stacked_points(each) for each in zip(*pieces, strict=True)] or [[]] * 3
        return *columns, (count(columns[0]), encoder.filled, encoder.unseen)

    def _targets(self, table: Any, learnt: Preprocessing) -> tuple[Array, Array]:
        if self.target is None:
            return np.ones(len(table)), np.ones(len(table), bool)
        column = table[self.target]
        if self.labels is None:
            values = (self.reader.numbers(column) - learnt.target.mean) / learnt.target.scale
            return values, ~np.isnan(values)
        (cells, places, labels), given = self.labels, column.notna().to_numpy()
        at = cells.get_indexer(column.astype(object))
        if (unknown := given & (at < 0)).any():
            where = self.reader.place(column, int(unknown.argmax()))
            raise DataError(f"{where}: the target has over {MAX_CLASSES:,} distinct values.")
        return labels[places[at]], given & (places[at] >= 0)
