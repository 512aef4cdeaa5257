"""Compute X, y and the weights in one graph, and tell where their rows do not belong together."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain, combinations, zip_longest
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._training.checkpoint import fingerprint
from mercer._utils.arrays import Array
from mercer._utils.samples import count, stacked_points
from mercer.distributed._cluster import Cluster, dask, is_collection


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
