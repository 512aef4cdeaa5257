"""Give a saved model the rows of a file, a few thousand at a time."""

import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_outlier_detector

from mercer._cli.files import FEATURE, cell_reader, chunks_with_progress, column_called, opened
from mercer._cli.options import ReadOptions
from mercer._estimators.fitting import model_of
from mercer._estimators.predictor import predictor_of
from mercer._tables.cells.kinds import typed
from mercer._tables.cells.names import find_columns
from mercer._tables.preprocess.columns import (
    KIND_OF,
    Column,
    NumberColumn,
    SparseColumns,
    TextColumn,
)
from mercer._tables.preprocess.encoding import Encoder, mention_filled, shared_mark
from mercer._tables.preprocess.targets import Answers, TrueLabels, read_weights
from mercer._tables.read.grid import Grid
from mercer._tables.read.header import Expected, are_made_up, written
from mercer._tables.read.libsvm import LibsvmRows, first_index, with_width
from mercer._tables.read.tables import LABEL, DataFile, LibsvmFile, TableFile
from mercer._utils.arrays import Array, Floats, Samples
from mercer._utils.messages import DataError, counted, listed, notice
from mercer._utils.samples import count, joined, take
from mercer.kernels import Learned, Precomputed


class RowBatch(NamedTuple):
    features: Samples  # as the estimator takes them
    cells: Any  # as the file has them, with the model's names: a DataFrame or a sparse matrix
    chunk: Any  # all of a table's columns, with the file's names


class WholeFile(NamedTuple):
    gathered: Any
    targets: list[str]  # a table's own names for them
    truths: list[Array]  # of each output, if they were read
    weights: Floats | None


class BatchReader:
    """Works for a table model, and for a bare estimator, whose numbers are taken as they are."""

    def __init__(self, model: Any, reading: ReadOptions) -> None:
        self.model, self._reading = model, reading
        self.predictor = predictor_of(model)
        table, self.estimator = self.predictor.table, self.predictor.outputs[0].estimator
        if isinstance(self.estimator.kernel_, Precomputed):
            raise ValueError("The model has a precomputed kernel, so it cannot read rows of data.")
        self.reader = cell_reader(reading, table)
        self._names = [str(name) for name in getattr(model, "feature_names_in_", ())]
        self._columns: Sequence[Column] = table.preprocessing.columns if table else ()
        self._targets = [
            one.target.name for one in self.predictor.outputs if table and one.target.name
        ]
        self.is_by_column = bool(self._columns and self._names)
        used = [column.name for column in self._columns]
        self._needed = used if self.is_by_column else self._names

    def open(self, path: str) -> AbstractContextManager[DataFile]:
        words = [word for column in self._columns for word in getattr(column, "categories", ())]
        for one in self.predictor.outputs:
            words += map(str, getattr(one.estimator, "classes_", ()))
        # Made-up names alone say that training had no header, so the written ones come first.
        header = [*self._names, *self._targets]
        names = written(self._needed) or written(header) or self._needed
        return opened(path, self._reading, Expected(names, words, self._knows_libsvm, header))

    @property
    def _knows_libsvm(self) -> bool:
        """Whether the model has the columns that `mercer train` makes of LIBSVM text."""
        if not self.is_by_column:
            return bool(self._columns)  # a table model of sparse data
        numbered = all(re.fullmatch(rf"{FEATURE}\d+", name) for name in self._names)
        return numbered and self._targets in ([LABEL], [])

    def read_all(
        self,
        path: str,
        gather: Callable[[Iterator[RowBatch]], Any],
        answers: Literal["no", "if any", "needed"] = "no",
        targets: list[str] | None = None,
        anomaly: str | None = None,
        weight: str | None = None,
    ) -> WholeFile:
        """`gather` keeps what is wanted of the batches. The other arguments are options' values."""
        with self.open(path) as file:
            names = self._target_columns(file, targets, answers == "needed")
            is_labelled = bool(names) or isinstance(file, LibsvmFile)
            truth = self._answers(anomaly) if answers != "no" and is_labelled else None
            if weight is not None:
                if isinstance(file, LibsvmFile):
                    raise DataError(
                        f"{file.name} is LIBSVM text, which has no column for --weight."
                    )
                weight = column_called(weight, file)
            weights = []

            def batches() -> Iterator[RowBatch]:
                batch = None
                for batch in self.batches(file, f"Reading {file.name}", names, truth):
                    if weight is not None:
                        weights.append(read_weights(batch.chunk[weight], self.reader))
                    yield batch
                if batch is None:
                    raise DataError(
                        f"{file.name} has no rows {'with a target' if truth else 'of data'}."
                    )

            gathered = gather(batches())
        truths = truth.all() if truth else []
        return WholeFile(gathered, names, truths, np.concatenate(weights) if weights else None)

    def rows(self, path: str, most: int | None = None, **how: Any) -> tuple[Any, Any]:
        """Return a file's rows, or `most` of them, and any targets, as the model's methods take them."""

        def gather(batches: Iterator[RowBatch]) -> Samples:
            parts = (batch.cells if self.is_by_column else batch.features for batch in batches)
            return _stacked([*parts]) if most is None else sample_of(parts, most)

        X, names, truths, _ = self.read_all(path, gather, **how)
        if self.is_by_column:
            kinds = {column.name: KIND_OF[type(column)] for column in self._columns}
            X = X[list(find_columns(kinds, X).values())].set_axis(list(kinds), axis="columns")
            X = typed(X, self.reader, kinds)
        ys = [
            pd.Series(y, name=name, dtype=y.dtype).infer_objects()
            for name, y in zip_longest(names, truths)
            if truths
        ]
        return X, pd.concat(ys, axis="columns") if len(ys) > 1 else next(iter(ys), None)

    def _target_columns(self, file: DataFile, asked: list[str] | None, needed: bool) -> list[str]:
        """Return a table's own names for the targets, in the order of the model's outputs."""
        outputs = len(self.predictor.outputs)
        if isinstance(file, LibsvmFile):
            if needed and outputs > 1:
                raise DataError(f"{file.name} has one target, and the model has {outputs}.")
            return []
        if asked:
            names = list(dict.fromkeys(column_called(name, file) for name in asked))
            if len(names) != outputs:
                raise DataError(
                    f"The model has {counted(outputs, 'target')}, and --target names {len(names)}."
                )
            return self._targets if set(names) == set(self._targets) else names
        if not self._targets and needed:
            raise DataError("The model does not know its target's name. Give it with --target.")
        try:
            found = file.find(self._targets)
            return [found[name] for name in self._targets]
        except DataError as error:
            if needed:
                advice = "Name the column with the answers with --target."
                raise DataError(f"{error} {advice}") from None
            return []

    def _answers(self, anomaly: str | None = None) -> Answers:
        mark, table = shared_mark(self._columns), self.predictor.table
        anomaly = anomaly or (table.preprocessing.anomaly if table else None) or None
        anomaly = anomaly if is_outlier_detector(self.estimator) else None
        labels = [one.model.output.labels for one in self.predictor.outputs]
        return Answers(
            [TrueLabels(each, self.reader, mark, anomaly) for each in labels], self.reader
        )

    def batches(
        self, file: DataFile, title: str, targets: Sequence[str] = (), truth: Answers | None = None
    ) -> Generator[RowBatch]:
        """`targets` are the file's own names for columns that are not features. `truth` gathers them.

        As in training, the rows where all are empty are not read, since they may be notes.
        Without `truth`, every row of the table counts, so that results line up with the file.
        """
        self.reader.origin = file.origin
        with closing(chunks_with_progress(file, title)) as chunks:
            if isinstance(file, LibsvmFile):
                batches = self._from_libsvm(file, chunks, truth)
            else:
                batches = self._from_table(file, targets, chunks, truth)
            yield from (batch for batch in batches if count(batch.features))

    def _columns_called(self, names: Sequence[str]) -> Sequence[Column]:
        """Return the model's columns, or for a bare estimator ones that change nothing."""
        if self.is_by_column:
            return self._columns
        if self.estimator.kernel_.input_kind == "strings":
            return [TextColumn(names[0])]
        if isinstance(kernel := self.estimator.kernel_, Learned):
            return [
                NumberColumn(name, math.nan, 0, 1) if column["knots"] else TextColumn(name)
                for name, column in zip(names, kernel.columns, strict=True)
            ]
        points = model_of(self.estimator).expansion.points
        worded = set(points.select_dtypes(exclude="number")) if hasattr(points, "iloc") else ()
        return [TextColumn(n) if n in worded else NumberColumn(n, math.nan, 0, 1) for n in names]

    def _encoder(self, names: Sequence[str]) -> Encoder:
        kind = self.estimator.kernel_.input_kind
        framed = not self._columns and self._names and kind not in ("strings", "cells")
        return Encoder(self._columns_called(names), "objects" if framed else kind, self.reader)

    def _from_table(
        self, file: TableFile, targets: Sequence[str], chunks: Iterator[Any], truth: Answers | None
    ) -> Iterator[RowBatch]:
        names, renaming = self._match(file, [name for name in file.names if name not in targets])
        encoder = self._encoder(names)
        if isinstance(file.reader, Grid):
            file.reader.keeps_rows = truth is None
        for chunk in chunks:
            if truth is not None:
                chunk = chunk[truth.add([chunk[name] for name in targets])]
            cells = chunk[list(renaming)].set_axis(names, axis="columns") if renaming else chunk
            yield RowBatch(encoder.encode(cells), cells, chunk)
        encoder.report_unseen()
        mention_filled(encoder.filled)

    def _match(self, file: TableFile, present: list[str]) -> tuple[list[str], list[str]]:
        """Return the model's names, and the file's columns in their order if they go by position."""
        names = self._names
        width = len(names) or getattr(self.model, "n_features_in_", 1)
        for name, elements in file.vectors.items():  # other columns may be added, but no element
            if 0 < (trained := len(set(elements) & set(names))) < len(elements):
                raise DataError(
                    f"{file.name}: column {name!r} has vectors of {len(elements):,} numbers, but the "
                    f"model was trained on {trained:,}."
                )
        made_up = are_made_up(names)
        with_target = (
            made_up
            and not file.has_header
            and len(file.names) == width + len(self.predictor.outputs)
        )
        if names and (file.has_header or with_target):
            try:
                file.find(self._needed)
                if with_target and len(present) > width:
                    notice(
                        f"{file.name} is taken to have the training file's columns, target and all."
                    )
                return names, []
            except DataError:
                if not (made_up or names[0].startswith(FEATURE)) or len(present) != width:
                    raise
        if len(present) != width:
            order = f": {listed(names)}" if names else ""
            why = "has no header" if names else "goes to a model that knows no column names"
            raise DataError(
                f"{file.name} {why}, so it must have exactly the {counted(width, 'column')} of "
                f"training, in order{order}. It has {len(present)}."
            )
        is_guessed = file.has_header and file.takes_header and self._reading.header is None
        if is_guessed and self.estimator.kernel_.input_kind == "strings":
            raise DataError(
                f"{file.name} may start with a name or a row. Say --header or --no-header."
            )
        if file.has_header:
            notice(f"{file.name}: the model lacks these names, so the columns are taken in order.")
        elif names and not made_up:
            notice(f"{file.name}: the columns are taken, in order, as {listed(names)}.")
        return names or present, present

    def _from_libsvm(
        self, file: LibsvmFile, chunks: Iterator[LibsvmRows], truth: Answers | None
    ) -> Iterator[RowBatch]:
        source, names, first, beyond = file.name, self._names, None, 0
        width = len(names) or getattr(self.model, "n_features_in_", 0)
        columns = self._columns_called(names or ["x"]) if width else ()
        numeric = width and all(isinstance(column, NumberColumn) for column in columns)
        if not (numeric or (names and names[0].startswith(FEATURE))):
            raise DataError(f"{source} is LIBSVM text, but the model needs a table.")
        encoder = self._encoder(names) if names else None
        for rows in chunks:
            if first is None:
                first = self._first_index(rows, source, width)
            first_index(rows, source, zero_based=first == 0)  # an index 0 may turn up late
            beyond += int((rows.features.data[rows.features.indices >= first + width] != 0).sum())
            cells = features = with_width(rows.features, width, first)
            if encoder is not None:
                cells = file.table(cells, names, rows)
                features = encoder.encode(cells)
            if truth is not None:
                kept = np.flatnonzero(truth.add([file.labels(rows)]))
                features, cells = take(features, kept), take(cells, kept)
            yield RowBatch(features, cells, None)
        if beyond:
            notice(
                f"{source}: left out {counted(beyond, 'value')} of features not seen in training."
            )

    def _first_index(self, rows: LibsvmRows, source: str, width: int) -> int:
        """Return the index of the model's first feature: as the options say, or as in training."""
        if self._reading.zero_based is not None:
            return 0 if self._reading.zero_based else 1
        if width == 1 and not rows.features.nnz:
            raise DataError(
                f"{source} has one number a line. Say --delimiter none if they are the feature's "
                "values, or --one-based if they are LIBSVM labels."
            )
        column = self._columns[0] if self._columns else None
        trained = column.first_index if isinstance(column, SparseColumns) else 1
        trained = 0 if self._names[:1] == [f"{FEATURE}0"] else trained
        looks_one_based = width in rows.features.indices and 0 not in rows.features.indices
        is_known = bool(self._columns)  # a bare estimator has no record of its training file
        if (is_known and trained == 0 and looks_one_based) or not (is_known or looks_one_based):
            raise DataError(
                f"{source} may count features from 0 or 1. Say --zero-based or --one-based."
            )
        return trained


def _stacked(parts: list[Samples]) -> Samples:
    """A table keeps its lines, by which a message names a cell."""
    return pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else joined(*parts)


def sample_of(batches: Iterable[Samples], most: int) -> Samples:
    """Return rows drawn evenly from all, in bounded memory: those with the lowest random keys."""
    random, parts, keys = np.random.default_rng(0), list[Samples](), np.zeros(0)
    for batch in batches:
        parts.append(batch)
        if (keys := np.append(keys, random.random(count(batch)))).size > 2 * most:
            kept = np.sort(np.argsort(keys)[:most])
            parts, keys = [take(_stacked(parts), kept)], keys[kept]
    return take(_stacked(parts), np.sort(np.argsort(keys)[:most]))
