"""Turn data into shards on the workers, and carry updates to them."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from mercer._arrays import Samples, spans
from mercer._estimators.base import BaseSVM
from mercer._samples import count, stacked_points, take
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import Partitions
from mercer.distributed._shard import Reply, Shard, Update


def _check_shape(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape[:1] != (rows,):
        raise ValueError(f"X has {rows} rows, but {name} has the shape {shape}.")


def _column(values: Any, name: str, rows: int) -> Any:
    """Return y or the weights, given in memory, as an array."""
    is_uniform = name == "sample_weight" and np.isscalar(values)
    values = np.full(rows, values) if is_uniform else np.asarray(values)
    _check_shape(name, values.shape, rows)
    return values


def _from_slice(estimator: BaseSVM, data: tuple[Samples, Any, Any], part: slice) -> Shard:
    X, y, weights = data
    return Shard(estimator, part.start, take(X, part), y[part], weights[part])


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
    return Shard(estimator, first, bundle["X"], columns["y"], columns.get("sample_weight"))


def _call(shard: Shard, digest: str, method: str, *args: Any) -> Any:
    if shard.digest != digest:
        raise RuntimeError(
            "A worker was lost, and Dask computed other rows for one of its partitions, or the same "
            "in another order. Seed the collection's random steps, or store it and read it back."
        )
    return getattr(shard, method)(*args)


class Shards:
    def __init__(self, cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> None:
        self._cluster, self._number = cluster, 0
        if y is None:
            raise ValueError(f"{type(estimator).__name__} requires y to be passed, but it is None.")
        make_shards = self._of_collection if is_collection(X) else self._of_memory
        self._futures = make_shards(estimator, X, y, weights)
        self._homes: list[str | None] = [None] * len(self._futures)
        digests = [cluster.submit(attrgetter("digest"), shard) for shard in self._futures]
        self.digests: list[str] = cluster.gather(digests)

    def call(self, method: str, *args: Any) -> list[Any]:
        """Return what each shard answers to a call that changes nothing."""
        numbers = range(len(self._futures))
        return self._cluster.gather([self._submit(number, method, *args) for number in numbers])

    def _submit(self, number: int, method: str, *args: Any) -> Any:
        shard, digest = self._futures[number], self.digests[number]
        return self._cluster.submit(_call, shard, digest, method, *args, near=self._homes[number])

    def apply_update(self, update: Update, rebuilding: Callable[[], Update]) -> list[Reply]:
        """Return each shard's reply. One that has lost its state, with its worker, is rebuilt."""
        cluster, replies = self._cluster, dict[int, Reply]()
        self._number += 1
        for attempt in range(2):  # a rebuild needs no state, so it cannot be missed
            sent = cluster.share(replace(rebuilding() if attempt else update, number=self._number))
            numbers = [number for number in range(len(self._futures)) if number not in replies]
            answers = cluster.gather([self._submit(n, "apply_update", sent) for n in numbers])
            cluster.release([sent])
            replies |= {n: reply for n, reply in zip(numbers, answers, strict=True) if reply}
            if len(replies) == len(self._futures):
                break
        self._homes = [replies[number].worker for number in range(len(replies))]
        return [replies[number] for number in range(len(replies))]

    def _of_collection(self, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> list[Any]:
        """Make a shard of each partition of X. Those of y and the weights may end elsewhere."""
        columns = {"y": y} | ({} if weights is None else {"sample_weight": weights})
        lazy = {name: values for name, values in columns.items() if is_collection(values)}
        partitions = Partitions(self._cluster, {"X": X} | lazy)
        self.rows = sum(partitions.sizes["X"])
        if not self.rows:
            raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
        for name in lazy:
            _check_shape(name, (sum(partitions.sizes[name]),), self.rows)
        local = {name: _column(columns[name], name, self.rows) for name in columns.keys() - lazy}
        shards, first = [], 0
        for number, size in enumerate(partitions.sizes["X"]):
            if size:
                rows, bundle = slice(first, first + size), partitions.futures[number]
                pieces = {name: [values[rows]] for name, values in local.items()}
                pieces |= {name: self._pieces(partitions, name, number, rows) for name in lazy}
                shard = self._cluster.submit(_from_partition, estimator, first, bundle, pieces)
                shards.append(shard)
            first += size
        return shards

    def _pieces(self, partitions: Partitions, name: str, home: int, rows: slice) -> list[Any]:
        bounds, pieces = np.cumsum([0, *partitions.sizes[name]]), []
        starts, stops = bounds[:-1].clip(min=rows.start), bounds[1:].clip(max=rows.stop)
        for number in np.flatnonzero(starts < stops):
            part = slice(int(starts[number] - bounds[number]), int(stops[number] - bounds[number]))
            bundle = partitions.futures[number]
            piece = part if number == home else self._cluster.submit(_piece, bundle, name, part)
            pieces.append(piece)
        return pieces

    def _of_memory(self, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> list[Any]:
        """Give each of the cluster's threads a shard."""
        cluster, self.rows = self._cluster, count(X)
        X = X.tocsr() if hasattr(X, "tocsr") else X
        weights = _column(1.0 if weights is None else weights, "sample_weight", self.rows)
        data = cluster.share((X, _column(y, "y", self.rows), weights))
        cluster.workers()
        threads = cluster.client.nthreads()
        slots = [worker for worker in threads for _ in range(threads[worker])]
        parts = spans(self.rows, -(-self.rows // len(slots)))
        return [
            cluster.submit(_from_slice, estimator, data, part, near=w)
            for part, w in zip(parts, slots, strict=False)
        ]
