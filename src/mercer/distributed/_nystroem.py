"""A fixed basis on rows that stay in their shards: each pass is a sum over them."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._training.nystroem.stream import RemoteRows, Stream
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import take
from mercer._utils.threads import Threads, threads_for
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

MOST_KEPT = 2**24  # numbers of the rows that the driver keeps


class ShardedRows(RemoteRows):
    def __init__(self, shards: Shards, width: int | None, device: str) -> None:
        self.shards, self.device, self._width = shards, device, width or 100
        self.shape = (shards.rows,)
        self._kept: tuple[Indices, Samples] = np.zeros(0, np.intp), None
        self._last: tuple[Indices | None, Any] = None, None

    def keep(self, rows: Indices) -> None:
        if rows.size * self._width <= MOST_KEPT:
            places = np.full(self.shards.rows, -1, np.int32)
            places[rows] = np.arange(rows.size)
            self._kept = places, self.shards.points(rows)

    def kept(self, rows: Indices) -> tuple[Samples, Indices] | None:
        """Return the rows on the driver and the places of these among them, if it has them all."""
        places, X = self._kept
        if X is None or (places[rows[:16]] < 0).any() or ((at := places[rows]) < 0).any():
            return None
        return X, at.astype(np.intp)

    def take(self, rows: Indices) -> Samples:
        return take(*kept) if (kept := self.kept(rows)) else self.shards.points(rows)

    def by_shard(self, rows: Indices) -> dict[int, tuple[Indices, Indices]]:
        """Return, for each shard with any of the rows, their places among these and in the shard."""
        if (last := self._last)[0] is rows:
            return dict(last[1])
        firsts = self.shards.firsts
        homes = (np.searchsorted(firsts, rows, "right") - 1).astype(np.min_scalar_type(firsts.size))
        ends = np.cumsum(np.bincount(homes, minlength=firsts.size))
        found = {
            number: (at, (rows[at] - firsts[number]).astype(np.uint32))
            for number, at in enumerate(np.split(np.argsort(homes, kind="stable"), ends[:-1]))
            if at.size
        }
        if last[0] is None or rows.size >= last[0].size:  # the passes over all rows come again
            self._last = rows, found
        return found

    def stream(
        self, kernel: Kernel, points: Samples, evaluator: KernelEvaluator, threads: Threads
    ) -> Stream:
        return ShardedStream((kernel, points), evaluator, np.arange(evaluator.size), self, threads)


class ShardedStream(Stream):
    def __init__(self, source: tuple[Kernel, Samples], *stream: Any) -> None:
        super().__init__(*stream)
        self._source = source

    def on(self, cols: Indices) -> Self:
        return type(self)(self._source, self.evaluator, cols, self.X, self.threads)

    def at_hand(self, rows: Indices) -> tuple[Stream, Indices]:
        X, at = self.X.kept(rows) or (self.X.take(rows), np.arange(rows.size))
        return Stream(self.evaluator, self.cols, X, self.threads), at

    def block(self, rows: Indices) -> Floats:
        return Stream.block(*self.at_hand(rows))

    def values(self, rows: Indices, coef: Floats, float32: bool = False) -> Floats:
        out = np.empty((len(coef), rows.size))
        for at, found in self._each(Stream.values, rows, lambda _: (coef, float32)):
            out[:, at] = found
        return out

    def sums(self, rows: Indices, coef: Floats, float32: bool = False) -> Floats:
        found = self._each(Stream.sums, rows, lambda at: (coef[:, at], float32))
        return sum((sums for _, sums in found), np.zeros((len(coef), self.cols.size)))

    def both_ways(self, rows: Indices, col_coef: Floats, row_coef: Floats) -> tuple[Floats, Floats]:
        values, sums = np.empty(rows.size), np.zeros(self.cols.size)
        for at, found in self._each(Stream.both_ways, rows, lambda at: (col_coef, row_coef[at])):
            values[at], sums = found[0], sums + found[1]
        return values, sums

    def nearest(self, rows: Indices, diagonal: Floats) -> Floats:
        found = self._each(Stream.nearest, rows, lambda _: (diagonal,))
        return np.asarray(np.min([least for _, least in found], axis=0))

    def _each(
        self, method: Callable[..., Any], rows: Indices, arguments: Callable[[Any], tuple[Any, ...]]
    ) -> list[tuple[Any, Any]]:
        """Return the method's result on each part of the rows, with that part's places."""
        self.threads.check()
        if kept := self.X.kept(rows):
            here = Stream(self.evaluator, self.cols, kept[0], self.threads)
            return [(slice(None), method(here, kept[1], *arguments(slice(None))))]
        parts, stream = self.X.by_shard(rows), (*self._source, self.X.device, self.cols)
        calls = {n: (stream, method, own, *arguments(at)) for n, (at, own) in parts.items()}
        found = self.X.shards.call_some(_on_shard, calls)
        return [(at, each) for (at, _), each in zip(parts.values(), found, strict=True)]


def _on_shard(
    shard: Shard, stream: tuple[Any, ...], method: Callable[..., Any], rows: Indices, *args: Any
) -> Any:
    kernel, points, device, cols = stream
    with threads_for(1) as threads:
        here = Stream(evaluator_for(kernel, points, device), cols, shard.X, threads)
        return method(here, rows.astype(np.intp), *args)
