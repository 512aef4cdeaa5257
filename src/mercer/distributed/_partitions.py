"""The driver's handle on the shards, which carries calls and updates to them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import getitem
from typing import Any

import numpy as np

from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.samples import stacked_points, take
from mercer.distributed._cluster import Cluster, WorkerLostError, dask, distributed
from mercer.distributed._shard import Coefficients, Rebuild, Reply, Shard, Update, apply_update


def balanced_homes(
    sizes: Sequence[int], homes: Sequence[str | None], slots: Sequence[str | None]
) -> list[str | None]:
    """Give each thread about as many rows. A shard stays if it can, since moving rebuilds it."""
    threads, chosen = Counter(slots), list(homes)
    loads, share = dict.fromkeys(threads, 0), sum(sizes) / len(slots)
    leaving = []
    for number in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        home, size = homes[number], sizes[number]
        if home in loads and loads[home] + min(size, share) / 2 < share * threads[home]:
            loads[home] += size
        else:
            leaving.append(number)
    for number in leaving:
        chosen[number] = min(loads, key=lambda worker: loads[worker] / threads[worker])
        loads[chosen[number]] += sizes[number]
    return chosen


def _call(digest: str, function: Callable[..., Any], args: Any, shard: Shard, *more: Any) -> Any:
    if shard.digest != digest:
        raise WorkerLostError(
            "A worker was lost, and Dask computed other rows for one of its partitions, or the same "
            "in another order. Seed the collection's random steps, or store it and read it back."
        )
    return function(shard, *args, *more)


def _describe(shard: Shard) -> tuple[str, Indices, int, str]:
    return shard.digest, shard.rows[:1], shard.rows.size, distributed.get_worker().address


class Shards:
    _homes: list[str | None]  # each shard's worker
    _slots: list[str | None]  # for which the homes were chosen
    _unsettled: set[int]  # shards that may be, or have a copy, away from their home

    def __init__(self, cluster: Cluster, futures: list[Any]) -> None:
        self.cluster, self._number = cluster, 0
        self._shared: tuple[Any, Any] = None, None  # the last large thing sent, and its future
        self._adopt(futures)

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
        cluster = self.cluster
        return cluster.gather(
            [cluster.submit(*self._task(n, function, a)) for n, a in args.items()]
        )

    def points(self, rows: Indices) -> Samples:
        return self._fetch(("X",), rows)[0]

    def targets(self, rows: Indices | None) -> tuple[Array, Floats]:
        """Return y and the weights at these rows, or at all."""
        y, weights = self._fetch(("y", "weights"), rows)
        return y, weights

    def regroup(self, split: Callable[[Shard], list[Shard]], homes: list[str | None]) -> None:
        """Split each shard into a part for each of these workers, and join the parts there."""
        cluster, old = self.cluster, self._futures
        lists = [cluster.submit(*self._task(number, split, ())) for number in range(self.count)]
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
        replies, numbers = dict[int, Reply](), list(range(self.count))
        self._number += 1
        # Each attempt has new tasks, so Dask's own count of the workers that one kills starts again.
        for _ in range(attempts := dask.config.get("distributed.scheduler.allowed-failures") + 2):
            answers = self._send(replace(update, number=self._number), terms, numbers)
            replies |= {n: reply for n, reply in zip(numbers, answers, strict=True) if reply}
            if not (numbers := [number for number in numbers if number not in replies]):
                return [replies[number] for number in range(self.count)]
            self._unsettled.update(numbers)
            action, terms = rebuilding()
            update = replace(update, action=action)
        raise WorkerLostError(
            f"A shard's worker died or stayed paused {attempts} times in one round, most likely for "
            "lack of memory. Give the workers more memory, or use smaller partitions."
        )

    def _send(self, update: Update, terms: Coefficients | None, numbers: list[int]) -> list[Any]:
        """The scores are only at a shard's home, so Dask must not run an update anywhere else."""
        self._settle()
        cluster, sent = self.cluster, self.cluster.share(update)
        given = sent, None if terms is None else self.shared(terms)
        tasks = [(*self._task(n, apply_update, (self._futures[n].key,)), *given) for n in numbers]
        answers = cluster.run_on([self._homes[number] for number in numbers], tasks)
        cluster.release([sent])
        return answers

    def _settle(self) -> None:
        """Even out the rows if the workers have changed, and bring the shards to their homes."""
        if (slots := self.cluster.slots()) != self._slots:
            old, self._slots = self._homes, slots
            self._homes = balanced_homes(self._sizes, old, slots)
            self._unsettled.update(n for n in range(self.count) if self._homes[n] != old[n])
        for number in self._unsettled:
            self._futures[number] = self.cluster.move(self._futures[number], self._homes[number])
        self._unsettled.clear()

    def _adopt(self, futures: list[Any]) -> None:
        found = self.cluster.gather([self.cluster.submit(_describe, shard) for shard in futures])
        kept = [(shard, *own) for shard, own in zip(futures, found, strict=True) if own[1].size]
        self._futures, self.digests, firsts, self._sizes, self._homes = map(
            list, zip(*kept, strict=True)
        )
        self.rows, self.firsts = sum(self._sizes), np.concatenate(firsts)  # each shard's first row
        self._slots, self._unsettled = [], set(range(self.count))

    def _task(self, number: int, function: Callable[..., Any], args: Any) -> tuple[Any, Any]:
        call = partial(_call, self.digests[number], function, args)  # not searched for Dask's tasks
        return call, self._futures[number]

    def _fetch(self, names: tuple[str, ...], rows: Indices | None) -> list[Samples]:
        parts = zip(*self.call(Shard.fetch, names, rows), strict=True)
        found, *columns = map(stacked_points, parts)
        order = np.argsort(found)
        at = order if rows is None else order[np.searchsorted(found[order], rows)]
        return [take(column, at) for column in columns]
