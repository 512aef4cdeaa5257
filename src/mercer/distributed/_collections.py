"""Compute X, y and the weights in one graph, so that a random step gives all of them the same rows."""

import uuid
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any

from mercer._samples import count, stacked_points
from mercer._training.checkpoint import fingerprint
from mercer.distributed._cluster import Cluster, dask, is_collection


def whole_rows(X: Any) -> Any:
    """Return a Dask collection whose partitions each have all the columns."""
    is_array = hasattr(X, "rechunk") and X.ndim > 1
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if is_array else X


class Partitions:
    """`futures[i]` maps each collection's name to its partition i, if it has that many."""

    def __init__(self, cluster: Cluster, collections: Mapping[str, Any]) -> None:
        self._cluster = cluster
        self._collections = {name: whole_rows(each) for name, each in collections.items()}
        # Not optimised: Dask would give each collection its own copy of the steps that they share.
        self._graphs = {name: each.__dask_graph__() for name, each in self._collections.items()}
        self._keys = {
            name: list(dask.core.flatten(each.__dask_keys__()))
            for name, each in self._collections.items()
        }
        suspects = [name for name in collections if self._may_differ_from_X(name)]
        # From the same inputs, a suspect's own steps must give the same values twice.
        shared = self._compute(suspects, {}, list(set().union(*map(self._shared_inputs, suspects))))
        earlier = {name: cluster.gather(self._each(fingerprint, [name])) for name in suspects}
        self.futures = self._each(partial(_bundle, list(collections)), list(collections))
        sizes = cluster.gather([cluster.submit(_sizes, bundle) for bundle in self.futures])
        self.sizes = {name: [each[name] for each in sizes if name in each] for name in collections}
        cluster.release(shared)
        for name, digests in earlier.items():
            self._warn_if_changed(name, digests)

    def _each(self, function: Callable[..., Any], names: list[str]) -> list[Any]:
        """Return a future of the function of these collections' partitions i, for each i."""
        label = f"partitions-{uuid.uuid4().hex}"
        rows = zip_longest(*(self._keys[name] for name in names))
        tasks = {(label, i): (function, *keys) for i, keys in enumerate(rows)}
        return self._compute(names, tasks, list(tasks))

    def _compute(self, names: list[str], tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
        if not keys:
            return []
        graph = dask.highlevelgraph.HighLevelGraph.merge(*map(self._graphs.get, names), tasks)
        return list(self._cluster.hold(self._cluster.client.get(graph, keys, sync=False)))

    def _may_differ_from_X(self, name: str) -> bool:
        """`to_dask_array`, `values` and `persist` optimise, so a shared step may be copied already."""
        if name == "X" or "X" not in self._collections:
            return False
        frames = all(hasattr(self._collections[each], "map_partitions") for each in ("X", name))
        return not frames or self._graphs[name].keys().isdisjoint(self._graphs["X"].keys())

    def _shared_inputs(self, name: str) -> set[Any]:
        """Return the keys of X's graph from which this collection's own steps start."""
        of_X, inputs = (
            dask.optimization.cull(dict(self._graphs[each]), self._keys[each])[1]
            for each in ("X", name)
        )
        own_steps: set[Any] = inputs.keys() - of_X.keys()
        return set(self._keys[name]).union(*map(inputs.get, own_steps)) - own_steps

    def _warn_if_changed(self, name: str, digests: list[str]) -> None:
        cluster, bundles = self._cluster, self.futures[: len(digests)]
        if digests != cluster.gather([cluster.submit(_digest, each, name) for each in bundles]):
            warnings.warn(
                f"{name} has a random step that X does not share, so their rows may not belong "
                "together. If both come from one DataFrame, pass its columns as they are, without "
                "to_dask_array, values or persist; or persist the DataFrame before splitting it.",
                stacklevel=8,
            )


def in_memory(cluster: Cluster, columns: dict[str, Any]) -> list[Any]:
    """Return the columns, with those that are Dask collections computed together."""
    lazy = {name: values for name, values in columns.items() if is_collection(values)}
    bundles = cluster.gather(Partitions(cluster, lazy).futures)
    for name in lazy:
        columns[name] = stacked_points([bundle[name] for bundle in bundles if name in bundle])
    return list(columns.values())


def _bundle(names: list[str], *parts: Any) -> dict[str, Any]:
    return {name: part for name, part in zip(names, parts, strict=True) if part is not None}


def _sizes(bundle: dict[str, Any]) -> dict[str, int]:
    return {name: count(part) for name, part in bundle.items()}


def _digest(bundle: dict[str, Any], name: str) -> str:
    return fingerprint(bundle[name])
