"""The steps before the estimator as a graph: a Pipeline's, or a TableModel's with an input for each column.

skl2onnx is given one transformer at a time. Given them all, it would go on in float32 after an
encoder, ignore the order of a selection of all columns, and not say which step it fails on.
"""

import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from mercer._estimators.predictor import NamedStep, flattened
from mercer._tables.cells.names import Lookup
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import MISSING, CellReader
from mercer._tables.preprocess.columns import (
    UNSEEN,
    CategoryColumn,
    DateColumn,
    NumberColumn,
    width_of,
)
from mercer._tables.preprocess.encoding import TableStep
from mercer.io._onnx.graph import Graph, Value
from mercer.io._onnx.steps import ColumnBlock, Conversion, checked_conversion, refusal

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
        if table.input_kind == "cells" and isinstance(column, NumberColumn | DateColumn):
            parts.append(_scaled(replace(column, fill=np.nan, mean=0.0, scale=1.0), cells, reader))
        else:
            read: Any = _positions if isinstance(column, CategoryColumn) else _scaled
            parts.append(read(column, cells, reader))
    return parts[0].op("Concat", *parts[1:], axis=1)


def one_hot(table: TableStep, compact: Value) -> Value:
    """Return the table's features, given what `read_columns` returned."""
    columns = table.features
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


class Column(NamedTuple):
    block: ColumnBlock | None  # None for the pipeline's input
    position: int


def with_steps(branches: Sequence[Sequence[NamedStep]], last: Any) -> Any:
    """Return the ModelProto that applies each branch's steps, and `last` to all their features."""
    name, first = next(steps[0] for steps in branches if steps)
    if isinstance(first, TableStep):
        width = len(names := first.preprocessing.names)
    elif hasattr(first, "n_features_in_"):
        width, names = first.n_features_in_, [*getattr(first, "feature_names_in_", ())]
    else:
        raise refusal(name, first, "it has no n_features_in_, so its input is not known.")
    route, columns, after = _Route(), list[Column](), dict[tuple[int, ...], list[Column]]()
    for steps in branches:
        own = [Column(None, at) for at in range(width)]
        for at, (name, step) in enumerate(steps):
            if (key := tuple(id(each) for _, each in steps[: at + 1])) not in after:
                after[key] = route.follow(name, step, own)  # once, for the steps that they share
            own = after[key]
        columns += own

    graph = Graph([each.name for each in last.graph.output])
    properties = {e.key: e.value for e in last.metadata_props if e.key != "features"}
    types, tensors = route.input_types(columns), _Tensors()
    if (names and route.picks_by_name) or object in types.values():
        for at, dtype in sorted(types.items()):
            vector = graph.input(names[at] if names else f"x{at}", dtype)
            tensors.add_input(vector.op("Unsqueeze", [1]), dtype, [at])
    else:
        tensors.add_input(graph.input("X", float, [width]), float, range(width))
        properties |= {"features": json.dumps(names)} if names else {}
    for conversion, selections in route.stages:
        pairs = zip(selections, conversion.inputs, strict=True)
        results = conversion.apply([tensors.gather(chosen, block.dtype) for chosen, block in pairs])
        tensors.values.update(zip(conversion.outputs, results, strict=True))
    outputs = graph.embed(last, [tensors.gather(columns, float)])
    for declared in last.graph.output:
        graph.output_like(declared, outputs[declared.name])
    return graph.finish(f"{last.doc_string} It is the end of a pipeline.", properties)


class _Route:
    """The converted transformers in order, each with the columns for each of its inputs."""

    def __init__(self) -> None:
        self.stages: list[tuple[Conversion, list[list[Column]]]] = []
        self.picks_by_name = False

    def follow(self, name: str, step: Any, columns: list[Column]) -> list[Column]:
        """Return the columns that a step makes of these."""
        if step == "drop" or not columns:
            return []
        if step == "passthrough" or (type(step) is FunctionTransformer and step.func is None):
            return columns
        if isinstance(step, TableStep):
            return self._read_table(name, step, columns)
        if isinstance(step, Pipeline):
            for inner, each in flattened(step.steps, f"{name}__"):
                columns = self.follow(inner, each, columns)
            return columns
        if type(step) is FeatureUnion:
            parts = [(inner, each, columns) for inner, each in step.transformer_list]
        elif type(step) is ColumnTransformer:
            parts = [
                (n, each, self._pick(step, key, columns)) for n, each, key in step.transformers_
            ]
        else:
            strings = [block is not None and block.dtype is object for block, _ in columns]
            return self._add(checked_conversion(name, step, strings), columns)
        joined = []
        for inner, each, chosen in parts:
            made = self.follow(f"{name}__{inner}", each, chosen)
            weight = (step.transformer_weights or {}).get(inner)
            joined += made if weight is None or not made else self._weigh(made, weight)
        return joined

    def input_types(self, result: list[Column]) -> dict[int, type]:
        """Return the type of each input column in use, by its position."""
        uses: list[tuple[list[Column], type]] = [(result, float)]
        for conversion, selections in self.stages:
            uses += zip(selections, [block.dtype for block in conversion.inputs], strict=True)
        uses.sort(key=lambda use: (int, float, object).index(use[1]))  # the most general wins
        return {at: dtype for chosen, dtype in uses for block, at in chosen if block is None}

    def _pick(self, step: Any, key: Any, columns: list[Column]) -> list[Column]:
        ends = [key.start, key.stop] if isinstance(key, slice) else np.ravel(key)
        if any(isinstance(each, str) for each in ends):
            self.picks_by_name = True
        places = pd.DataFrame(
            [range(len(columns))], columns=getattr(step, "feature_names_in_", None)
        )
        return [columns[at] for at in np.ravel(_safe_indexing(places, key, axis=1))]

    def _read_table(self, name: str, step: TableStep, columns: list[Column]) -> list[Column]:
        table = step.preprocessing
        by_name = dict(zip(table.names, columns, strict=True))
        used = [by_name[column.name] for column in table.columns]
        blocks = [ColumnBlock(dtype, 1) for dtype in input_types(step)]
        for column, (given, _), wanted in zip(table.columns, used, blocks, strict=True):
            if given is not None and given.dtype is not wanted.dtype:
                reason = f"it parses the column {column.name!r}, which an earlier step makes."
                raise refusal(name, step, reason)
        self.picks_by_name |= any(given is None for given, _ in used)

        def apply(cells: list[Value]) -> list[Value]:
            return [one_hot(step, read_columns(step, cells))]

        features = ColumnBlock(float, step.get_feature_names_out().size)
        return self._add(Conversion(blocks, [features], apply), used)

    def _weigh(self, columns: list[Column], weight: float) -> list[Column]:
        before, after = ColumnBlock(float, len(columns)), ColumnBlock(float, len(columns))
        return self._add(Conversion([before], [after], lambda x: [x[0] * weight]), columns)

    def _add(self, conversion: Conversion, columns: list[Column]) -> list[Column]:
        remaining = iter(columns)
        selections = [[*itertools.islice(remaining, block.width)] for block in conversion.inputs]
        self.stages.append((conversion, selections))
        return [Column(block, at) for block in conversion.outputs for at in range(block.width)]


class _Tensors:
    """Where each column lies in the graph."""

    def __init__(self) -> None:
        self._inputs: dict[int, tuple[ColumnBlock, int]] = {}  # by the input column's position
        self.values: dict[ColumnBlock, Value] = {}

    def add_input(self, matrix: Value, dtype: type, positions: Sequence[int]) -> None:
        block = ColumnBlock(dtype, len(positions))
        self._inputs |= {position: (block, at) for at, position in enumerate(positions)}
        self.values[block] = matrix

    def gather(self, columns: list[Column], dtype: type) -> Value:
        places = [self._inputs[at] if block is None else (block, at) for block, at in columns]
        parts: list[Value] = []
        for block, run in itertools.groupby(places, lambda place: place[0]):
            part, positions = self.values[block], [at for _, at in run]
            part = part if positions == [*range(block.width)] else part.take(positions)
            parts.append(block.cast(part, dtype))
        return parts[0].op("Concat", *parts[1:], axis=1) if parts[1:] else parts[0]
