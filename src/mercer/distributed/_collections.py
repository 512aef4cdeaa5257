"""Compute X, y and the weights in one graph, so that a random step gives all of them the same rows."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from mercer._arrays import Array
from mercer._samples import count, stacked_points
from mercer.distributed._alignment import IndexDigest, check_indexes, have_moved, row_hashes
from mercer.distributed._cluster import Cluster, dask, is_collection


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
