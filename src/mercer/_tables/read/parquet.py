"""The batches of a Parquet file, or of a folder of Parquet parts."""

import copy
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mercer._tables.cells.names import distinct_names
from mercer._tables.read.grid import MAX_COLUMNS, chunk_rows
from mercer._tables.read.source import damage_reported
from mercer._utils.checks import require
from mercer._utils.messages import DataError, listed

_INDEX = "__index_level_"  # pandas stores an unnamed index under this prefix
_DASK_INDEX = "__null_dask_index__"
# Those of Delta Lake, Iceberg, Hudi and Spark's streams. Only the log says which rows are current.
_LOGS = "_delta_log", "metadata/*.metadata.json*", ".hoodie", "_spark_metadata"


class ParquetPart(NamedTuple):
    name: str
    source: Any  # a path, or a stream that can seek
    keys: dict[str, Any]  # the columns that its folders name, as in year=2024/
    first: int = 0  # the number of rows before it


def _library(module: str = "") -> Any:
    return require(f"pyarrow{module}", "parquet", "Reading a Parquet file")


def parts_in(folder: str) -> list[ParquetPart]:
    """Return the parts in the order of their numbers. Names that start with _ or . are not parts."""
    datasets, root, parts = _library(".dataset"), Path(folder).resolve(), []
    logs = [log for pattern in _LOGS for log in root.rglob(pattern)]
    while root.name == "data" or "=" in root.name:  # it may be a part of such a table
        root = root.parent
        logs += [log for pattern in _LOGS for log in root.glob(pattern)]
    if logs:
        raise DataError(
            f"{folder} has a table's log, {logs[0]}, so its files may hold rows that were deleted "
            "or replaced. Export the current rows as plain Parquet."
        )
    with damage_reported(folder, "a folder, but not a readable one of Parquet parts"):
        dataset = datasets.dataset(os.path.abspath(folder), format="parquet", partitioning="hive")
        for each in dataset.get_fragments():
            name = os.path.join(folder, os.path.relpath(each.path, folder))
            keys = datasets.get_partition_keys(each.partition_expression)
            parts.append(ParquetPart(name, each.path, keys))
    if not parts:
        raise DataError(f"{folder} is a folder with no Parquet files in it.")
    # Dask does not pad its numbers, so part.10 would come before part.2.
    return sorted(parts, key=lambda part: re.sub("[0-9]+", lambda n: n[0].zfill(20), part.name))


class Parquet:
    """A column of vectors of one length also gives the columns `name[0]`, `name[1]` and so on."""

    has_header = True

    def __init__(self, parts: list[ParquetPart], known: Collection[str]) -> None:
        self.parts, self._rows_read, self.rows = list[ParquetPart](), 0, 0
        self._stored, lengths = list[str](), dict[str, set[int]]()
        for part in parts:
            with _opened(part) as file:
                named = [name for name in file.schema_arrow.names if not name.startswith(_INDEX)]
                stored = [name for name in named if name != _DASK_INDEX or name in known]
                stored += [key for key in part.keys if key not in stored]
                self._stored = self._stored or stored
                if odd := sorted(set(stored) ^ set(self._stored)):
                    raise DataError(
                        f"{parts[0].name} and {part.name} are not parts of one table: only one of "
                        f"them has {listed(odd)}."
                    )
                self.parts.append(part._replace(first=self.rows))
                self.rows += file.metadata.num_rows
                for column, found in _vector_lengths(file):
                    lengths.setdefault(column, set()).update(found)
        self.own_names = distinct_names(self._stored)
        self.vectors: dict[str, list[str]] = {}
        for column, own in zip(self._stored, self.own_names, strict=True):
            if len(found := lengths.get(column, set())) == 1 and 0 < min(found) <= MAX_COLUMNS:
                self.vectors[own] = [f"{own}[{at}]" for at in range(min(found))]
        names = (each for own in self.own_names for each in self.vectors.get(own, [own]))
        self.names = distinct_names(names)

    def share_read(self) -> float | None:
        return self._rows_read / self.rows if self.rows else None

    def each_part(self) -> list["Parquet"]:
        """Return a reader of each part alone, whose rows keep their numbers in the whole."""
        readers = [copy.copy(self) for _ in self.parts]
        for reader, part in zip(readers, self.parts, strict=True):
            reader.parts = [part]
        return readers

    def tables(self) -> Iterator[Any]:
        size = chunk_rows(len(self.names))
        for part in self.parts:
            with _opened(part) as file:
                done, columns = part.first, sorted({*self._stored} & {*file.schema_arrow.names})
                for batch in file.iter_batches(size, columns=columns, use_threads=False):
                    table = self._table(batch, part)
                    table.index = pd.RangeIndex(done + 1, done + 1 + len(table), name="row")
                    self._rows_read = done = done + len(table)
                    yield table

    def _table(self, batch: Any, part: ParquetPart) -> Any:
        # With a null among them, integers would become floats and lose their last digits.
        table = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
        table = table.assign(**{key: part.keys[key] for key in part.keys if key not in table})
        pieces = [table[self._stored].set_axis(self.own_names, axis="columns")]
        for column, own in zip(self._stored, self.own_names, strict=True):
            if names := self.vectors.get(own):
                pieces.append(pd.DataFrame(_matrix(batch[column], len(names)), columns=names))
        return pd.concat(pieces, axis="columns")


@contextmanager
def _opened(part: ParquetPart) -> Iterator[Any]:
    open_file = _library(".parquet").ParquetFile
    # By default an INT96 time is read in nanoseconds, which wrap round beyond the year 2262.
    with (
        damage_reported(part.name, "a damaged parquet file"),
        open_file(part.source, pre_buffer=False, coerce_int96_timestamp_unit="us") as file,
    ):
        yield file


def _vector_lengths(file: Any) -> Iterator[tuple[str, set[int]]]:
    """Yield each column that holds lists of numbers, with the lengths that occur in it."""
    types = _library().types
    numeric = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    lists = (types.is_list, types.is_large_list, types.is_fixed_size_list)
    for field in file.schema_arrow:
        is_list = any(is_kind(field.type) for is_kind in lists)
        if not (is_list and any(is_kind(field.type.value_type) for is_kind in numeric)):
            continue
        if types.is_fixed_size_list(field.type):
            yield field.name, {field.type.list_size}
            continue
        for batch in file.iter_batches(1024, columns=[field.name], use_threads=False):
            yield field.name, set(batch[0].value_lengths().drop_null().unique().to_pylist())


def _matrix(vectors: Any, width: int) -> Any:
    """Return a row for each vector, of NaN where that is null."""
    present = vectors.is_valid().to_numpy(zero_copy_only=False)
    values = vectors.flatten().cast("float64", safe=False).to_numpy(zero_copy_only=False)
    matrix = np.full((len(vectors), width), np.nan)
    matrix[present] = values.reshape(-1, width)
    return matrix
