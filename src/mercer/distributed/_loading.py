"""Turn data into shards on the workers, and check it from a summary of each."""

from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact
from mercer._estimators.inputs import checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._loops.compile_clock import clock
from mercer._training.executor import Problem
from mercer._utils.arrays import spans
from mercer._utils.samples import count, stacked_points, take
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import Partitions
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard, Summary, needs_target
from mercer.distributed._sharded import obstacle


def shards_in_memory(cluster: Cluster, problem: Problem) -> list[Any]:
    """Return futures of the shards: one for each of the cluster's threads."""
    targets, total, slots = problem.layout.targets, count(problem.X), cluster.slots()
    y = targets.classes[targets.y] if targets.classes.size else targets.y
    whole = cluster.share(Shard(np.arange(total), problem.X, y, targets.weights, problem.columns))
    parts = zip(spans(total, -(-total // len(slots))), slots, strict=False)
    return [cluster.submit(Shard.part, whole, rows, near=worker) for rows, worker in parts]


def shards_of_collection(
    cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any, groups: Any
) -> list[Any]:
    """Return futures of the shards: one for each partition of X.

    The partitions of y and the weights may end elsewhere. The groups are only checked against X.
    """
    if not needs_target(estimator):
        y = None
    elif y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but it is None.")
    columns = {k: v for k, v in (("y", y), ("sample_weight", weights)) if v is not None}
    partitions = Partitions(cluster, {"X": X, **columns, "groups": groups})
    lazy = [name for name, values in columns.items() if is_collection(values)]
    if not (total := sum(partitions.sizes["X"])):
        raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
    for name in lazy:
        _check_shape(name, (sum(partitions.sizes[name]),), total)
    local = {name: _column(columns[name], name, total) for name in columns.keys() - lazy}
    shards, first = [], 0
    for number, size in enumerate(partitions.sizes["X"]):
        if size:
            rows, bundle = slice(first, first + size), partitions.futures[number]
            pieces = {name: [values[rows]] for name, values in local.items()}
            pieces |= {name: _pieces(cluster, partitions, name, number, rows) for name in lazy}
            shards.append(cluster.submit(_from_partition, estimator, first, bundle, pieces))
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
        pieces.append(part if number == home else cluster.submit(_piece, bundle, name, part))
    return pieces


def _check_shape(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape[:1] != (rows,):
        raise ValueError(f"X has {rows} rows, but {name} has the shape {shape}.")


def _column(values: Any, name: str, rows: int) -> Any:
    """Return y or the weights, given in memory, as an array."""
    is_uniform = name == "sample_weight" and np.isscalar(values)
    values = np.full(rows, values) if is_uniform else np.asarray(values)
    _check_shape(name, values.shape, rows)
    return values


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


def checked_collection(
    cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any, groups: Any
) -> Problem:
    """Return what `checked_problem` would, for a Dask collection."""
    began, formulation, unfitted = clock(), formulation_of(estimator), clone(estimator)
    kernel = given_kernel(estimator.kernel)
    if reason := obstacle(formulation, kernel):
        raise needs_memory(reason)
    if is_collection(groups):
        raise ValueError("Beside rows in a Dask collection, give groups as an array in memory.")
    shards = Shards(cluster, shards_of_collection(cluster, unfitted, X, y, weights, groups))
    summaries: list[Summary] = shards.call(Shard.summary, unfitted)
    columns = _common_columns(summaries)
    if is_exact(estimator) and not hasattr(estimator, "predict_proba"):
        # Each shard stands in as one row for each of its classes, or one with its mean target.
        y = np.concatenate([summary.labels for summary in summaries])
        weights = np.concatenate([summary.totals for summary in summaries])
    else:
        y, weights = shards.targets(None)
    targets = checked_targets(estimator, y, checked_weights(weights, weights.size))
    layout = formulation.layout(with_units(estimator, None, targets, groups))
    moments = [summary.moments for summary in summaries if summary.moments]
    kernel = kernel or kernel_for(estimator, columns["n_features"], moments)
    rows = ShardedRows(shards, columns["n_features"], estimator.device)
    return Problem(kernel, rows, formulation, layout, columns, began, shards.digests)


def needs_memory(reason: str) -> ValueError:
    return ValueError(
        f"Rows can stay on the workers with any estimator, but not with {reason}. "
        "Pass X.compute() to share the work among them."
    )


def _common_columns(summaries: list[Summary]) -> dict[str, Any]:
    """Dask does not always hold a partition to the columns that its collection declares."""
    first, *others = (
        each["n_features"] if each["feature_names"] is None else list(each["feature_names"])
        for each, *_ in summaries
    )
    for other in others:
        if other != first:
            raise ValueError(
                f"The partitions of X differ in their columns: one has {first!s:.200}, and another "
                f"{other!s:.200}. They must be the same, in the same order."
            )
    return summaries[0].columns
