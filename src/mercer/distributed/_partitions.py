"""Turn data into shards on the workers, and carry updates to them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import getitem
from typing import Any

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples, spans
from mercer._estimators.base import BaseSVM
from mercer._samples import count, stacked_points, take
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import Partitions
from mercer.distributed._messages import Coefficients, Rebuild, Reply, Update
from mercer.distributed._scores import apply_update
from mercer.distributed._shard import Shard, needs_target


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


def _call(digest: str, function: Callable[..., Any], args: Any, shard: Shard, *more: Any) -> Any:
    if shard.digest != digest:
        raise RuntimeError(
            "A worker was lost, and Dask computed other rows for one of its partitions, or the same "
            "in another order. Seed the collection's random steps, or store it and read it back."
        )
    return function(shard, *args, *more)


def _describe(shard: Shard) -> tuple[str, Indices]:
    return shard.digest, shard.rows[:1]


class Shards:
    def __init__(self, cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> None:
        self.cluster, self._number = cluster, 0
        self._shared: tuple[Any, Any] = None, None  # the last large thing sent, and its future
        self._homes: list[str | None] = []  # where each shard last answered from
        if not needs_target(estimator):
            y = None
        elif y is None:
            raise ValueError(f"{type(estimator).__name__} requires y to be passed, but it is None.")
        make_shards = self._of_collection if is_collection(X) else self._of_memory
        self._adopt(make_shards(estimator, X, y, weights))

    @property
    def count(self) -> int:
        return len(self._futures)

    def call(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return what the function gives on each shard."""
        return self.call_some(function, dict.fromkeys(range(self.count), args))

    def call_some(
        self, function: Callable[..., Any], args: dict[int, tuple[Any, ...]]
    ) -> list[Any]:
        """Take the arguments for each shard that is asked, by its number."""
        return self.cluster.gather([self._submit(n, function, own) for n, own in args.items()])

    def points(self, rows: Indices) -> Samples:
        return self._fetch(("X",), rows)[0]

    def targets(self, rows: Indices | None) -> tuple[Array, Floats]:
        """Return y and the weights at these rows, or at all."""
        y, weights = self._fetch(("y", "weights"), rows)
        return y, weights

    def regroup(self, split: Callable[[Shard], list[Shard]], homes: list[str | None]) -> None:
        """Split each shard into a part for each of these workers, and join the parts there."""
        cluster, old = self.cluster, self._futures
        lists = [self._submit(number, split, ()) for number in range(self.count)]
        parts = [[cluster.submit(getitem, own, at) for own in lists] for at in range(len(homes))]
        new = [
            cluster.submit(Shard.joined, *own, near=w) for own, w in zip(parts, homes, strict=True)
        ]
        cluster.release([*old, *lists, *chain(*parts)])
        self._adopt(new)

    def shared(self, thing: Any) -> Any:
        """Return a future of it. What was sent last is not sent again."""
        if thing is not self._shared[0]:
            self.cluster.release([self._shared[1]] if self._shared[1] else [])
            self._shared = thing, self.cluster.share(thing)
        return self._shared[1]

    def apply_update(
        self,
        update: Update,
        terms: Coefficients | None,
        rebuilding: Callable[[], tuple[Rebuild, Coefficients]],
    ) -> list[Reply]:
        """Return each shard's reply. One that has lost its scores, with its worker, is rebuilt."""
        cluster, replies = self.cluster, dict[int, Reply]()
        self._number += 1
        while numbers := [number for number in range(self.count) if number not in replies]:
            sent = cluster.share(replace(update, number=self._number))
            given = sent, None if terms is None else self.shared(terms)
            answers = cluster.gather(
                [self._submit(n, apply_update, (self._futures[n].key,), *given) for n in numbers]
            )
            cluster.release([sent])
            replies |= {n: reply for n, reply in zip(numbers, answers, strict=True) if reply}
            if len(replies) < self.count:  # a rebuild needs no scores, so it cannot be missed
                action, terms = rebuilding()
                update = replace(update, action=action)
        self._homes = [replies[number].worker for number in range(self.count)]
        return [replies[number] for number in range(self.count)]

    def _adopt(self, futures: list[Any]) -> None:
        found = self.cluster.gather([self.cluster.submit(_describe, shard) for shard in futures])
        kept = [number for number, (_, first) in enumerate(found) if first.size]
        self._futures, self.digests = [futures[n] for n in kept], [found[n][0] for n in kept]
        self.firsts = np.concatenate([first for _, first in found])  # each shard's first row
        self._homes = [None] * len(kept)

    def _submit(self, number: int, function: Callable[..., Any], args: Any, *futures: Any) -> Any:
        call = partial(_call, self.digests[number], function, args)  # not searched for Dask's tasks
        return self.cluster.submit(call, self._futures[number], *futures, near=self._homes[number])

    def _fetch(self, names: tuple[str, ...], rows: Indices | None) -> list[Samples]:
        parts = zip(*self.call(Shard.fetch, names, rows), strict=True)
        found, *columns = map(stacked_points, parts)
        order = np.argsort(found)
        at = order if rows is None else order[np.searchsorted(found[order], rows)]
        return [take(column, at) for column in columns]

    def _of_collection(self, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> list[Any]:
        """Make a shard of each partition of X. Those of y and the weights may end elsewhere."""
        columns = {k: v for k, v in (("y", y), ("sample_weight", weights)) if v is not None}
        lazy = {name: values for name, values in columns.items() if is_collection(values)}
        partitions = Partitions(self.cluster, {"X": X} | lazy)
        self.rows = sum(partitions.sizes["X"])
        _check_not_empty(self.rows)
        for name in lazy:
            _check_shape(name, (sum(partitions.sizes[name]),), self.rows)
        local = {name: _column(columns[name], name, self.rows) for name in columns.keys() - lazy}
        shards, first = [], 0
        for number, size in enumerate(partitions.sizes["X"]):
            if size:
                rows, bundle = slice(first, first + size), partitions.futures[number]
                pieces = {name: [values[rows]] for name, values in local.items()}
                pieces |= {name: self._pieces(partitions, name, number, rows) for name in lazy}
                shard = self.cluster.submit(_from_partition, estimator, first, bundle, pieces)
                shards.append(shard)
            first += size
        return shards

    def _pieces(self, partitions: Partitions, name: str, home: int, rows: slice) -> list[Any]:
        bounds, pieces = np.cumsum([0, *partitions.sizes[name]]), []
        starts, stops = bounds[:-1].clip(min=rows.start), bounds[1:].clip(max=rows.stop)
        for number in np.flatnonzero(starts < stops):
            part = slice(int(starts[number] - bounds[number]), int(stops[number] - bounds[number]))
            bundle = partitions.futures[number]
            piece = part if number == home else self.cluster.submit(_piece, bundle, name, part)
            pieces.append(piece)
        return pieces

    def _of_memory(self, estimator: BaseSVM, X: Any, y: Any, weights: Any) -> list[Any]:
        """Give each of the cluster's threads a shard."""
        cluster, self.rows = self.cluster, count(X)
        _check_not_empty(self.rows)
        X = X.tocsr() if hasattr(X, "tocsr") else X
        weights = _column(1.0 if weights is None else weights, "sample_weight", self.rows)
        y = weights if y is None else _column(y, "y", self.rows)
        data, slots = cluster.share((X, y, weights)), cluster.slots()
        parts = spans(self.rows, -(-self.rows // len(slots)))
        return [
            cluster.submit(_from_slice, estimator, data, part, near=w)
            for part, w in zip(parts, slots, strict=False)
        ]
