"""A TableModel's preprocessing as a graph, with one input for each column."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import MISSING, CellReader
from mercer._tables.preprocess.columns import (
    UNSEEN,
    CategoryColumn,
    DateColumn,
    NumberColumn,
    width_of,
)
from mercer._tables.preprocess.encoding import Lookup, TableStep
from mercer.io._onnx.graph import Graph, Value

_ABOUT = {
    NumberColumn: "A number; NaN if empty.",
    DateColumn: "Days since 1970-01-01 UTC; NaN if empty.",
    CategoryColumn: "A category; '' if empty.",
}


def input_types(table: TableStep) -> list[type]:
    """Return the type in which a graph takes each column."""
    for column in table.preprocessing.columns:
        if type(column) not in _ABOUT:
            raise ValueError(
                f"Column {column.name!r} cannot be exported to ONNX: it is text. "
                "Fit again with that column ignored."
            )
    return [object if isinstance(c, CategoryColumn) else float for c in table.preprocessing.columns]


def declared_columns(graph: Graph, table: TableStep) -> Iterator[Value]:
    """Declare an input for each column, and return them as matrices of one column."""
    typed = zip(table.preprocessing.columns, input_types(table), strict=True)
    inputs = [graph.input(each.name, dtype, (), _ABOUT[type(each)]) for each, dtype in typed]
    return (each.op("Unsqueeze", [1]) for each in inputs)


def read_columns(table: TableStep, inputs: Iterable[Value]) -> Value:
    """Return (rows, columns): each number scaled, and each category's position or -1."""
    reader, parts = table.reader(), list[Value]()
    for column, cells in zip(table.preprocessing.columns, inputs, strict=True):
        read: Any = _positions if isinstance(column, CategoryColumn) else _scaled
        parts.append(read(column, cells, reader))
    return parts[0].op("Concat", *parts[1:], axis=1)


def one_hot(table: TableStep, compact: Value) -> Value:
    """Return the table's features, given what `read_columns` returned."""
    columns = table.preprocessing.columns
    coded = [isinstance(column, CategoryColumn) for column in columns]
    if not any(coded):
        return compact
    widths = [width_of(column) for column in columns]
    spread = compact.take(np.repeat(np.arange(len(widths)), widths))
    matches = spread.op("Equal", np.concatenate([np.arange(float(width)) for width in widths]))
    return compact.graph.node("Where", np.repeat(coded, widths), matches.cast(np.float64), spread)


def _scaled(column: NumberColumn | DateColumn, cells: Value, reader: CellReader) -> Value:
    empty = cells.op("IsNaN")
    for marker in sorted(reader.missing or ()):
        if isinstance(column, NumberColumn) and not math.isnan(number := read_number(marker).point):
            empty = empty.op("Or", cells.op("Equal", number))
    return (empty.where(float(column.fill), cells) - float(column.mean)) / column.scale


def _positions(column: CategoryColumn, cells: Value, reader: CellReader) -> Value:
    # A graph can only look strings up, so list the usual spellings that the model would accept.
    spellings = {"", *(MISSING if reader.missing is None else reader.missing)}
    for name in column.categories:
        spellings |= {name, name.lower(), name.upper(), name.title(), name.capitalize()}
        if not math.isnan(number := read_number(name).point):
            spellings |= {repr(number), repr(number).removesuffix(".0")}
    keys, lookup = sorted(spellings), Lookup(column.categories)
    positions = [lookup.find(text) for text in reader.texts(pd.Series(keys, dtype=object))]
    unseen = lookup.find(UNSEEN)
    positions = [unseen if at < 0 else at for at in positions]
    table = {"keys_strings": keys, "values_int64s": positions, "default_int64": unseen}
    return cells.op("LabelEncoder", domain="ai.onnx.ml", **table).cast(np.float64)
