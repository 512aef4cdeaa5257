"""A learnt kernel's coordinates as a graph, which takes each category as its position."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer._model.expansion import Expansion
from mercer._utils.arrays import Floats
from mercer.io._onnx.graph import Value
from mercer.kernels import Learned


def has_categories(kernel: Any) -> bool:
    return isinstance(kernel, Learned) and not all(column["knots"] for column in kernel.columns)


def on_positions(expansion: Expansion) -> Expansion:
    """Return the same functions of numbers alone, given those of a TableModel's cells."""
    kernel, points = expansion.kernel, expansion.points.copy()
    assert isinstance(kernel, Learned)
    columns = []
    for column in kernel.columns:
        if column["knots"]:
            columns.append(column)
            continue
        cells = points[column["name"]].array
        *weights, other, empty = column["level_weights"] or [0, 0]
        points[column["name"]] = cells.codes
        positions = cells.categories.get_indexer([*column["levels"], ""]).tolist()
        known = sorted(
            each for each in zip(positions, [*weights, empty], strict=True) if each[0] >= 0
        )
        levels, weights = [at for at, _ in known], [*(weight for _, weight in known), other, other]
        columns.append({**column, "knots": [0.0], "levels": levels, "level_weights": weights})
    numeric = Learned(columns, kernel.rough, kernel.smooth, kernel.rate)
    return replace(expansion, kernel=numeric, points=points)


def along_curves(columns: list[Any], key: str, x: Value) -> Value:
    """Return the (rows, curves) shapes or trends: each is a sum of ramps between two knots."""
    used = [at for at, column in enumerate(columns) if len(column[key]) > 1]
    knots, heights = ([np.array(columns[at][name]) for at in used] for name in ("knots", key))
    cells = x.take(used)
    cells = cells.op("IsNaN").where(np.array([float(columns[at]["median"]) for at in used]), cells)
    starts = _stacked([each[:-1] for each in knots], 0)
    x.graph.holds(starts.size)
    ramps = (cells.op("Unsqueeze", [2]) - starts) / _stacked([*map(np.diff, knots)], 1)
    rises = ramps.op("Max", 0.0).op("Min", 1.0) * _stacked([*map(np.diff, heights)], 0)
    return rises.sum(2) + np.array([float(each[0]) for each in heights])


def levels_of(columns: list[Any], x: Value) -> tuple[Value, Value]:
    """Return the (rows, columns with levels) weights and codes."""
    used = [at for at, column in enumerate(columns) if column["level_weights"]]
    cells, others = x.take(used), np.array([float(len(columns[at]["levels"])) for at in used])
    levels = _stacked([columns[at]["levels"] for at in used], np.nan)
    x.graph.holds(levels.size)
    matches = cells.op("Unsqueeze", [2]).op("Equal", levels).cast(np.float64)
    codes = (matches * (np.arange(levels.shape[1]) - others[:, None])).sum(2) + others
    codes = codes + cells.op("IsNaN").cast(np.float64)
    weights = np.concatenate([columns[at]["level_weights"] for at in used], dtype=np.float64)
    places = (codes + (np.cumsum(others + 2) - others - 2)).cast(np.int64)
    return x.graph.constant(weights).take(places, axis=0), codes


def _stacked(rows: list[Any], fill: float) -> Floats:
    out = np.full((len(rows), max(1, *map(len, rows))), float(fill))
    for line, row in zip(out, rows, strict=True):
        line[: len(row)] = row
    return out
