"""Deal out the rows by place, so that each shard's tiles are as compact as one machine's."""

from functools import partial

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from mercer._arrays import Samples, spans
from mercer._evaluators.locality import FEWEST_POINTS, LARGEST_SHARE
from mercer._samples import take
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

CELL, MOST_CELLS = 512, 8192  # rows round each centre; a shard has many cells, to even out the work
CHUNK = 2**15  # rows


def place_rows(shards: Shards, kernel: Kernel) -> None:
    """Give each of the cluster's threads some Voronoi cells, if the kernel is narrow."""
    slots = shards.cluster.slots()
    if shards.count == 1 or shards.rows < FEWEST_POINTS * len(slots):
        return
    cells = int(np.clip(shards.rows // CELL, 16 * len(slots), max(MOST_CELLS, len(slots))))
    centres = shards.points(np.random.default_rng(0).choice(shards.rows, cells, replace=False))
    local = evaluator_for(kernel, centres).locality
    if local is not None and local.space.sampled_share(local.floor) <= LARGEST_SHARE:
        shards.regroup(partial(_split, kernel, centres, len(slots)), slots)


def _split(kernel: Kernel, centres: Samples, parts: int, shard: Shard) -> list[Shard]:
    evaluator, nearest = evaluator_for(kernel, centres), []
    for span in spans(shard.rows.size, CHUNK):
        own, other = evaluator.for_queries(take(shard.X, span)).locality, evaluator.locality
        assert own is not None
        assert other is not None
        nearest.append(pairwise_distances_argmin(own.space.scaled(), other.space.scaled()))
    homes = np.concatenate(nearest) % parts
    return [shard.part(np.flatnonzero(homes == part)) for part in range(parts)]
