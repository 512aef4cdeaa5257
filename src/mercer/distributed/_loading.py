"""Turn data into shards on the workers, and check it from a summary of each.

X, y and the weights are computed in one graph, which tells where their rows do not belong together.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, combinations, zip_longest
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact
from mercer._estimators.inputs import checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import given_kernel, kernel_for, learns_kernel
from mercer._loops.compile_clock import clock
from mercer._training.checkpoint import fingerprint
from mercer._training.executor import Problem
from mercer._utils.arrays import Array, spans
from mercer._utils.samples import count, stacked_points, take
from mercer.distributed._cluster import Cluster, dask, is_collection
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard, Summary, needs_target
from mercer.distributed._sharded import obstacle


class IndexDigest(NamedTuple):
    """Of a pandas index. The sums are modulo 2^64."""

    size: int
    labels: int  # the sum of the labels' hashes
    order: int  # the sum of each hash times its position
    numbering: tuple[float, float] | None  # the first and last label, if they count up or restart

    @classmethod
    def of(cls, part: Any) -> Self | None:
        if not isinstance(index := getattr(part, "index", None), pd.Index):
            return None
        numbering = None
        # A hash depends on the label's type and unit.
        if isinstance(index, pd.DatetimeIndex):
            index = index.as_unit("us")
        elif index.size and index.dtype.kind in "iuf":
            index = index.astype(np.float64)
            if np.all((np.diff(index) == 1) | (index[1:] == 0)):
                numbering = index[0], index[-1]
        hashes = _hashes(index)
        order = hashes @ np.arange(index.size, dtype=np.uint64)
        return cls(index.size, int(hashes.sum()), int(order), numbering)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return that of the whole index, which is a numbering only if it starts at 0."""
        size, labels, order, last, is_numbering = 0, 0, 0, -1.0, True
        for part in parts:
            labels, order = labels + part.labels, order + part.order + size * part.labels
            size += part.size
            if part.numbering and part.numbering[0] in (0, last + 1):
                last = part.numbering[1]
            elif part.size:
                is_numbering = False
        return cls(size, labels % 2**64, order % 2**64, (0, last) if is_numbering else None)


def check_indexes(digests: Mapping[str, Sequence[IndexDigest | None]]) -> None:
    """An index that only numbers its rows, as a new one does, says nothing of other labels."""
    indexes = {
        name: IndexDigest.joined([part for part in parts if part])
        for name, parts in digests.items()
        if all(parts)
    }
    for (name, own), (other_name, other) in combinations(indexes.items(), 2):
        same_labels = own.labels == other.labels
        differ = own.order != other.order if same_labels else not (own.numbering or other.numbering)
        if differ and own.size == other.size:  # other sizes have an error of their own
            how = "the same labels in another order" if same_labels else "different labels"
            raise ValueError(
                f"{name} and {other_name} do not line up: rows are paired by position, and their "
                f"indexes have {how}. Take both from one DataFrame. If the positions are right, "
                "call reset_index(drop=True) on both."
            )


def row_hashes(part: Any) -> Array:
    if sparse.issparse(part):
        part = part @ np.sqrt(np.arange(2.0, part.shape[1] + 2))
    if isinstance(part, np.ndarray):
        part = part.reshape(len(part), math.prod(part.shape[1:]))
    table = pd.DataFrame(pd.Series(part) if isinstance(part, list) else part)
    objects = table.dtypes.to_numpy() == np.dtype(object)  # such as lists, which pandas cannot hash
    return _hashes(table.loc[:, ~objects]) + _hashes(table.loc[:, objects].map(fingerprint))


def have_moved(earlier: Array, part: Any) -> bool:
    """Whether a partition has rows that it had elsewhere before. Random noise moves none."""
    later = row_hashes(part)
    return earlier.size != later.size or bool(np.isin(later[later != earlier], earlier).any())


def _hashes(values: Any) -> Array:
    return np.asarray(pd.util.hash_pandas_object(values, index=False, categorize=False))


def whole_rows(X: Any) -> Any:
    """Return a Dask collection whose partitions each have all the columns."""
    is_array = hasattr(X, "rechunk") and X.ndim > 1
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if is_array else X


class Partitions:
    """`futures[i]` maps each Dask collection's name to its partition i, if it has that many.

    The other columns, which are in memory, are only checked against them.
    """

    def __init__(self, cluster: Cluster, columns: Mapping[str, Any]) -> None:
        self._cluster = cluster
        given = {k: v for k, v in columns.items() if v is not None and not np.isscalar(v)}
        lazy = {name: whole_rows(each) for name, each in given.items() if is_collection(each)}
        # To make a graph, as for set_index, Dask may wait for a worker, and with no limit.
        cluster.gather([cluster.submit(int)])
        # Not optimised: Dask would give each collection its own copy of the steps that they share.
        self._graphs = {name: each.__dask_graph__() for name, each in lazy.items()}
        self._keys = {name: list(dask.core.flatten(v.__dask_keys__())) for name, v in lazy.items()}
        # to_dask_array, values, persist and compute each copy the steps before them. So from the
        # inputs that all share, each collection's own steps must give the same order twice. One
        # partition does for X, which is long to read, and for DataFrames, whose indexes are compared.
        frames = all(hasattr(each, "map_partitions") for each in given.values())
        suspects = {k: keys[:1] if frames or k == "X" else keys for k, keys in self._keys.items()}
        inputs = self._shared_inputs(suspects) if len(lazy) == len(given) else []
        shared = self._compute(list(lazy), {}, inputs)
        earlier = {name: self._each(row_hashes, {name: keys}) for name, keys in suspects.items()}
        cluster.gather([cluster.submit(len, each) for each in chain(*earlier.values())])
        self.futures = self._each(partial(_bundle, list(lazy)), self._keys)
        found = cluster.gather([cluster.submit(_describe, bundle) for bundle in self.futures])
        cluster.release(shared)
        for name, hashes in earlier.items():
            self._check_order(name, hashes)
        self.sizes = {name: [each[name][0] for each in found if name in each] for name in lazy}
        check_indexes(
            {name: [IndexDigest.of(each)] for name, each in given.items()}
            | {name: [each[name][1] for each in found if name in each] for name in lazy}
        )

    def _each(self, function: Callable[..., Any], keys: dict[str, list[Any]]) -> list[Any]:
        """Return a future of the function of each collection's key i, for each i."""
        label = f"partitions-{uuid.uuid4().hex}"
        tasks = {(label, i): (function, *own) for i, own in enumerate(zip_longest(*keys.values()))}
        return self._compute(list(keys), tasks, list(tasks))

    def _compute(self, names: list[str], tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        if not keys:
            return []
        graph = dask.highlevelgraph.HighLevelGraph.merge(*map(self._graphs.get, names), tasks)
        return list(self._cluster.hold(self._cluster.client.get(graph, keys, sync=False)))

    def _shared_inputs(self, wanted: dict[str, list[Any]]) -> list[Any]:
        """Return the keys that all collections need, from which their own steps to these start."""
        graphs, cull = {k: dict(v) for k, v in self._graphs.items()}, dask.optimization.cull
        common = set.intersection(*(set(cull(graphs[k], v)[0]) for k, v in self._keys.items()))
        needed = set(chain(*wanted.values()))
        for name, keys in wanted.items():
            inputs = cull(graphs[name], keys)[1]
            needed.update(*map(inputs.get, inputs.keys() - common))
        return list(common & needed)

    def _check_order(self, name: str, earlier: list[Any]) -> None:
        cluster, pairs = self._cluster, zip(earlier, self.futures, strict=False)
        moved = cluster.gather([cluster.submit(partial(_moved, name), *pair) for pair in pairs])
        cluster.release(earlier)
        if any(moved):
            raise ValueError(
                f"The rows do not line up: {name} has a random step of its own, which gives them in "
                "another order each time. If all come from one DataFrame, pass its columns as they "
                "are, without to_dask_array, values, persist or compute. Or persist the DataFrame "
                "before you split it."
            )


def in_memory(cluster: Cluster, columns: dict[str, Any]) -> list[Any]:
    """Return the columns, with those that are Dask collections computed together."""
    if lazy := [name for name, values in columns.items() if is_collection(values)]:
        bundles = cluster.gather(Partitions(cluster, columns).futures)
        for name in lazy:
            columns[name] = stacked_points([bundle[name] for bundle in bundles if name in bundle])
    return list(columns.values())


def _bundle(names: list[str], *parts: Any) -> dict[str, Any]:
    return {name: part for name, part in zip(names, parts, strict=True) if part is not None}


def _describe(bundle: dict[str, Any]) -> dict[str, tuple[int, IndexDigest | None]]:
    return {name: (count(part), IndexDigest.of(part)) for name, part in bundle.items()}


def _moved(name: str, earlier: Array, bundle: dict[str, Any]) -> bool:
    return have_moved(earlier, bundle[name])


def shards_in_memory(cluster: Cluster, problem: Problem) -> list[Any]:
    """Return futures of the shards: one for each of the cluster's threads."""
    targets, total, slots = problem.layout.targets, count(problem.X), cluster.slots()
    y = targets.classes[targets.y] if targets.classes.size else targets.y
    whole = cluster.share(Shard(np.arange(total), problem.X, y, targets.weights, problem.columns))
    parts = zip(spans(total, -(-total // len(slots))), slots, strict=False)
    return [cluster.submit(Shard.part, whole, rows, near=worker) for rows, worker in parts]


def _shards_of_collection(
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
    if learns_kernel(estimator):
        raise needs_memory("kernel='learned', unless it is learnt on a sample first")
    if is_collection(groups):
        raise ValueError("Beside rows in a Dask collection, give groups as an array in memory.")
    shards = Shards(cluster, _shards_of_collection(cluster, unfitted, X, y, weights, groups))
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
