"""Turn data into shards on the workers, and carry orders to them."""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from mercer._arrays import Samples, spans
from mercer._estimators.base import Machine
from mercer._samples import count, take
from mercer.distributed._cluster import Cluster, dask, is_collection
from mercer.distributed._shard import Order, Reply, Shard


def whole_rows(X: Any) -> Any:
    """Return a Dask collection whose partitions each have all the columns."""
    return X.rechunk({1: -1}) if hasattr(X, "rechunk") and X.ndim == 2 else X


def _column(values: Any, size: int, name: str) -> Any:
    """Return y or the weights as something that can be sliced by row."""
    if hasattr(values, "to_dask_array"):
        values = values.to_dask_array(lengths=True)
    elif is_collection(values) and np.isnan(values.shape[0]):
        values = values.copy().compute_chunk_sizes()
    elif not is_collection(values):
        values = np.asarray(values)
    if values.shape[:1] != (size,):
        raise ValueError(f"X has {size} rows, but {name} has the shape {values.shape}.")
    return values


def _weights(weights: Any, size: int) -> Any:
    return _column(
        np.full(size, weights) if np.isscalar(weights) else weights, size, "sample_weight"
    )


def _from_slice(machine: Machine, data: tuple[Samples, Any, Any], part: slice) -> Shard:
    X, y, weights = data
    return Shard(machine, part.start, take(X, part), y[part], weights[part])


class Shards:
    def __init__(self, cluster: Cluster, machine: Machine, X: Any, y: Any, weights: Any) -> None:
        self._cluster, self._number = cluster, 0
        if y is None:
            raise ValueError(f"{type(machine).__name__} requires y to be passed, but it is None.")
        self._futures = (self._of_collection if is_collection(X) else self._of_memory)(
            machine, X, y, weights
        )
        self._homes: list[str | None] = [None] * len(self._futures)

    def call(self, method: str, *args: Any) -> list[Any]:
        """Return what each shard answers to a call that changes nothing."""
        cluster = self._cluster
        return cluster.gather(
            [cluster.submit(methodcaller(method, *args), shard) for shard in self._futures]
        )

    def obey(self, order: Order, rebuilding: Callable[[], Order]) -> list[Reply]:
        """Return each shard's reply. One that has lost its state, with its worker, is rebuilt."""
        cluster, replies = self._cluster, dict[int, Reply]()
        self._number += 1
        for attempt in range(2):  # a rebuild needs no state, so it cannot be missed
            sent = cluster.share(replace(rebuilding() if attempt else order, number=self._number))
            places = [place for place in range(len(self._futures)) if place not in replies]
            futures = [
                cluster.submit(Shard.obey, self._futures[p], sent, near=self._homes[p])
                for p in places
            ]
            answers = cluster.gather(futures)
            cluster.release([sent])
            replies |= {place: reply for place, reply in zip(places, answers, strict=True) if reply}
            if len(replies) == len(self._futures):
                break
        self._homes = [replies[place].worker for place in range(len(replies))]
        return [replies[place] for place in range(len(replies))]

    def _of_collection(self, machine: Machine, X: Any, y: Any, weights: Any) -> list[Any]:
        cluster = self._cluster
        parts = cluster.hold(
            cluster.client.compute(list(np.ravel(np.array(whole_rows(X).to_delayed(), object))))
        )
        sizes = cluster.gather([cluster.submit(count, part) for part in parts])
        self.rows, firsts = sum(sizes), np.cumsum([0, *sizes]).tolist()
        if not self.rows:
            raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
        y = _column(y, self.rows, "y")
        weights = None if weights is None else _weights(weights, self.rows)
        shards = [
            dask.delayed(Shard, pure=False)(
                machine, first, part, y[rows], None if weights is None else weights[rows]
            )
            for part, first, size in zip(parts, firsts, sizes, strict=False)
            for rows in [slice(first, first + size)]
            if size
        ]
        return list(cluster.hold(cluster.client.compute(shards)))

    def _of_memory(self, machine: Machine, X: Any, y: Any, weights: Any) -> list[Any]:
        """Give each of the cluster's threads a shard."""
        cluster, self.rows = self._cluster, count(X)
        X = X.tocsr() if hasattr(X, "tocsr") else X
        weights = _weights(1.0 if weights is None else weights, self.rows)
        data = cluster.share((X, _column(y, self.rows, "y"), weights))
        cluster.workers()
        slots = [
            worker for worker, threads in cluster.client.nthreads().items() for _ in range(threads)
        ]
        parts = spans(self.rows, -(-self.rows // len(slots)))
        return [
            cluster.submit(_from_slice, machine, data, part, near=w)
            for part, w in zip(parts, slots, strict=False)
        ]
