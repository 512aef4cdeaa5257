"""Turn data into shards on the workers."""

from typing import Any

import numpy as np

from mercer._arrays import Samples, spans
from mercer._estimators.base import BaseSVM
from mercer._samples import count, stacked_points, take
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import Partitions
from mercer.distributed._shard import Shard, needs_target


def load(
    cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any, groups: Any
) -> list[Any]:
    """Return futures of the shards. The groups stay here, and are only checked against them."""
    if not needs_target(estimator):
        y = None
    elif y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but it is None.")
    if not is_collection(X):
        return _of_memory(cluster, estimator, X, y, weights)
    columns = {k: v for k, v in (("y", y), ("sample_weight", weights)) if v is not None}
    partitions = Partitions(cluster, {"X": X, **columns, "groups": groups})
    return _of_collection(cluster, estimator, partitions, columns)


def _of_collection(
    cluster: Cluster, estimator: BaseSVM, partitions: Partitions, columns: dict[str, Any]
) -> list[Any]:
    """Make a shard of each partition of X. Those of y and the weights may end elsewhere."""
    lazy = [name for name, values in columns.items() if is_collection(values)]
    total = sum(partitions.sizes["X"])
    _check_not_empty(total)
    for name in lazy:
        _check_shape(name, (sum(partitions.sizes[name]),), total)
    local = {name: _column(columns[name], name, total) for name in columns.keys() - lazy}
    shards, first = [], 0
    for number, size in enumerate(partitions.sizes["X"]):
        if size:
            rows, bundle = slice(first, first + size), partitions.futures[number]
            pieces = {name: [values[rows]] for name, values in local.items()}
            pieces |= {name: _pieces(cluster, partitions, name, number, rows) for name in lazy}
            shard = cluster.submit(_from_partition, estimator, first, bundle, pieces)
            shards.append(shard)
        first += size
    return shards


def _pieces(
    cluster: Cluster, partitions: Partitions, name: str, home: int, rows: slice
) -> list[Any]:
    bounds, pieces = np.cumsum([0, *partitions.sizes[name]]), []
    starts, stops = bounds[:-1].clip(min=rows.start), bounds[1:].clip(max=rows.stop)
    for number in np.flatnonzero(starts < stops):
        part = slice(int(starts[number] - bounds[number]), int(stops[number] - bounds[number]))
        bundle = partitions.futures[number]
        piece = part if number == home else cluster.submit(_piece, bundle, name, part)
        pieces.append(piece)
    return pieces


def _of_memory(cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> list[Any]:
    """Give each of the cluster's threads a shard."""
    total = count(X)
    _check_not_empty(total)
    X = X.tocsr() if hasattr(X, "tocsr") else X
    weights = _column(1.0 if weights is None else weights, "sample_weight", total)
    y = weights if y is None else _column(y, "y", total)
    data, slots = cluster.share((X, y, weights)), cluster.slots()
    parts = spans(total, -(-total // len(slots)))
    return [
        cluster.submit(_from_slice, estimator, data, part, near=w)
        for part, w in zip(parts, slots, strict=False)
    ]


def _check_shape(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape[:1] != (rows,):
        raise ValueError(f"X has {rows} rows, but {name} has the shape {shape}.")


def _check_not_empty(rows: int) -> None:
    if not rows:
        raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")


def _column(values: Any, name: str, rows: int) -> Any:
    """Return y or the weights, given in memory, as an array."""
    is_uniform = name == "sample_weight" and np.isscalar(values)
    values = np.full(rows, values) if is_uniform else np.asarray(values)
    _check_shape(name, values.shape, rows)
    return values


def _from_slice(estimator: BaseSVM, data: tuple[Samples, Any, Any], part: slice) -> Shard:
    X, y, weights = data
    return Shard.checked(estimator, part.start, take(X, part), y[part], weights[part])


def _piece(bundle: dict[str, Any], name: str, rows: slice) -> Any:
    return take(bundle[name], rows)


def _from_partition(
    estimator: BaseSVM, first: int, bundle: dict[str, Any], pieces: dict[str, list[Any]]
) -> Shard:
    """A piece of y or the weights is values, or a slice of those that were computed with this X."""
    columns = {}
    for name, parts in pieces.items():
        values = [_piece(bundle, name, p) if isinstance(p, slice) else p for p in parts]
        columns[name] = stacked_points(values)
    return Shard.checked(
        estimator, first, bundle["X"], columns.get("y"), columns.get("sample_weight")
    )
