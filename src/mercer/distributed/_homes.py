"""Choose the worker that keeps each shard."""

from collections import Counter
from collections.abc import Sequence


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
