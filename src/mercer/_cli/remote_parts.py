"""Train on a folder of Parquet parts that the cluster's workers read. The command sees a sample."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from mercer._arrays import Array, Indices
from mercer._cli.files import Dataset
from mercer._cli.options import TrainOptions
from mercer._cli.validation import read_weights
from mercer._extras import require
from mercer._messages import COMMAND_LINE, DataError, counted, listed, notice, place
from mercer._samples import count, stacked_points
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.targets import MAX_CLASSES
from mercer._tables.read.parquet import Parquet, parts_in
from mercer._tables.read.tables import TableFile

SAMPLE = 100_000  # rows


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    with require("distributed", "dask", "--scheduler").Client(scheduler) as client:
        yield client


class RemoteParts:
    def __init__(self, scheduler: str, seed: int) -> None:
        self._scheduler, self._seed = scheduler, seed % 2**32
        self._rare = pd.Index([])
        self.rows, self.filled = 0, Counter[str]()  # of the last `collections`

    @classmethod
    def if_possible(cls, path: str, options: TrainOptions) -> Self | None:
        if (scheduler := options.long_fit.scheduler) is None or not os.path.isdir(path):
            return None
        how, settings = options.validation, options.settings
        needs_rows = {
            "--tune": options.tune,
            "--threshold": options.decision.threshold,
            "--cv": how.cv,
            "--group": how.group,
            "--time": how.time,
            "--checkpoint": options.long_fit.checkpoint,
            "crammer-singer": (settings.multi_class or "").startswith("crammer"),
            "-C inf": np.inf == settings.C,
        }
        reason = next((f"{flag} needs them" for flag, given in needs_rows.items() if given), None)
        if reason is None:
            source = parts_in(path)[0].source
            with connected(scheduler) as client:
                if client.submit(os.path.exists, source, pure=False).result():
                    return cls(scheduler, how.seed)
            reason = "the workers find no such folder"
        notice(f"The rows of {path} are read here and sent to the cluster, since {reason}.")
        return None

    def sample(self, file: TableFile, targets: list[str]) -> list[Any]:
        """Return some of the rows, among which each class is."""
        whole = file.reader
        assert isinstance(whole, Parquet)
        self._parts, share = whole.each_part(), SAMPLE / max(whole.rows, 1)
        tasks = [partial(_sample, part, share, targets[:1], self._seed) for part in self._parts]
        with connected(self._scheduler) as client:
            found = client.gather([client.submit(task, pure=False) for task in tasks])
        drawn, firsts = ([table for each in found for table in each[at]] for at in range(2))
        if share < 1:
            notice(
                f"The preprocessing, the notes and any score come from a sample of about "
                f"{SAMPLE:,} of the {whole.rows:,} rows."
            )
        if not firsts:
            return drawn
        rare = pd.concat(firsts).drop_duplicates(targets[0])
        rare = rare[~rare[targets[0]].isin(pd.concat(table[targets[0]] for table in drawn))]
        self._rare = rare.index
        return drawn + [rare] * (0 < len(rare) <= MAX_CLASSES)

    def at_random(self, data: Dataset, ys: list[Any]) -> list[Any]:
        """Drop the rows that were added for their target. If it is a number, they are its outliers."""
        kept = ~data.X.index.isin(self._rare)
        data.X = data.X[kept]
        return [y[kept] for y in ys]

    def bind(self, data: Dataset, targets: list[Array], reader: CellReader, estimator: Any) -> None:
        """Take the sample as it was read, so that the workers read the other rows alike."""
        supervised = is_classifier(estimator) or is_regressor(estimator)
        labels, self._numbers = None, data.X.index.to_numpy()
        if is_classifier(estimator):
            cells = data.ys[0].dropna().astype(object).drop_duplicates()
            places = data.X.index.get_indexer(cells.index)  # -1 for a word that means "missing"
            labels = pd.Index(cells, object), places, targets[0]
        self._reading = _Reading(
            data.ys[0].name if supervised else None,
            labels,
            data.roles.get("weight"),
            reader,
            getattr(estimator.kernel, "input_kind", "numbers"),
        )

    def collections(self, client: Any, learnt: Preprocessing, kept: Indices) -> tuple[Any, ...]:
        """Return X, y and the weights of all rows but those of the sample that are not `kept`."""
        read = partial(self._reading.encoded, learnt, np.delete(self._numbers, kept))
        shared = client.submit(partial(_same, read), pure=False)
        parts = [client.submit(partial(_apply, part), shared, pure=False) for part in self._parts]
        found = client.gather([client.submit(itemgetter(3), part, pure=False) for part in parts])
        sizes, filled, unseen = zip(*found, strict=True)
        self.rows, self.filled = sum(sizes), sum(filled, Counter())
        if (strays := sum(unseen, Counter[str]())) and kept.size == self._numbers.size:
            notice(
                f"In {listed(strays)}, {counted(strays.total(), 'cell')} outside the sample have a "
                "category that it lacks. These match none of the known ones."
            )
        array = import_module("dask.array")

        def column(at: int) -> Any:
            """Its blocks may be matrices or tables, so it is declared as one of whole samples."""
            own = (client.submit(itemgetter(at), part, pure=False) for part in parts)
            return array.concatenate(
                [array.from_delayed(f, (n,), object) for f, n in zip(own, sizes, strict=True) if n]
            )

        return column(0), column(1), column(2)


def _same(thing: Any) -> Any:
    return thing


def _apply(part: Parquet, read: Any) -> Any:
    COMMAND_LINE.append("train")  # so that a worker's error names flags, and not Python's arguments
    try:
        return read(part)
    finally:
        del COMMAND_LINE[-1:]  # a command in this same process may have ended, and cleared it


def _sample(part: Parquet, share: float, target: list[str], seed: int) -> tuple[list[Any], ...]:
    """Return a share of the rows, and the first with each target while those are few."""
    drawn, firsts = [], list[Any]()
    for table in part.tables():
        random = np.random.default_rng([seed, table.index[0]])
        drawn.append(table[random.random(len(table)) < share])
        if target and share < 1 and sum(map(len, firsts)) <= MAX_CLASSES:
            firsts = [pd.concat([*firsts, table]).drop_duplicates(target)]
    return drawn, firsts if sum(map(len, firsts)) <= MAX_CLASSES else []


@dataclass(frozen=True)
class _Reading:
    target: str | None
    labels: tuple[Any, Indices, Array] | None  # the distinct cells, their places in these labels
    weight: str | None
    reader: CellReader
    input_kind: str

    def encoded(self, learnt: Preprocessing, left_out: Indices, part: Parquet) -> tuple[Any, ...]:
        """Return X, y, the weights, and the counts of the rows and of the cells that were filled."""
        encoder, pieces = Encoder(learnt.columns, self.input_kind, self.reader), []
        for whole in part.tables():
            y, known = self._targets(whole, learnt)
            if (used := known & ~whole.index.isin(left_out)).any():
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
            where = place(column, int(unknown.argmax()))
            raise DataError(f"{where}: the target has over {MAX_CLASSES:,} distinct values.")
        return labels[places[at]], given & (places[at] >= 0)
