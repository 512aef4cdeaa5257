"""Share the Gram source, the memory and the threads among the problems of one fit."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from mercer._arrays import Indices, padded
from mercer._embedding.base import Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer._embedding.tiling import whole_block
from mercer._gram.source import Gram
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._solver.solve import is_small
from mercer._threads import Threads

Result = TypeVar("Result")

SHARES = 4  # of the memory. A constant, because the model must not depend on the number of threads.
BATCH_VARIABLES = 2**16
BATCH_WORK = 1e6  # squared problem sizes: about a millisecond


def open_gram(embedding: Embedding, sizes: Indices, memory: int, threads: Threads) -> Gram:
    """Return the Gram source for problems of these sizes, storing it if they are small but slow."""
    quick = is_small(sizes, embedding.row_source()).all()
    if not quick and sizes.max() <= FINISHED_EXACTLY and 8 * embedding.size**2 <= memory:
        matrix = np.ascontiguousarray(whole_block(embedding, embedding, threads))
        embedding = StoredEmbedding(matrix, np.arange(embedding.size))
    return Gram(embedding, threads, memory // min(sizes.size, SHARES))


def in_batches(
    task: Callable[[Indices], Result], sizes: Indices, gram: Gram, memory: int
) -> list[Result]:
    """Run the task on the problems' numbers: large ones alone and first, small ones together."""
    small = is_small(sizes, gram.exact.row_source())
    order = np.argsort(-sizes, kind="stable")
    batches = [order[i : i + 1] for i in np.flatnonzero(~small[order])]
    if (rest := order[small[order]]).size:
        work = np.cumsum(sizes[rest] * (sizes[rest] + 200.0))
        count = max(min(work[-1] // BATCH_WORK, 32), sizes[rest].sum() // BATCH_VARIABLES, 1)
        cuts = np.unique(np.searchsorted(work, work[-1] * np.arange(1, count) / count))
        batches += np.split(rest, cuts[cuts > 0])
    need = min(gram.memory, 8 * padded(int(sizes.max()) + 1) ** 2)
    return gram.threads.map(task, batches, limit=max(memory // max(need, 1), 1))
