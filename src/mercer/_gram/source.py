"""The Gram matrix of the training set, computed on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from mercer._arrays import Array, Floats, Indices, aligned_empty, padded
from mercer._embedding.base import Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer._embedding.tiling import STRIP, fill_block, product, symmetric_product, weights_of
from mercer._threads import Threads

WORTH_MIRRORING = 0.8  # nanoseconds per value; a cheaper one is as soon computed as read again


class Workspace:
    """Memory that one solver uses again and again, since fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self.kept: object = None  # whatever has kernel rows in the buffer "rows"
        self.stored: StoredEmbedding | None = None  # the Gram matrix of a batch of small problems

    def array(self, name: str, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        """Return an uninitialised array, in the place of the last one of that name."""
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            # Room to grow is free until it is written.
            self._buffers[name] = aligned_empty((max(size + size // 2, 2**22),), np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)


@dataclass
class Gram:
    """Kernel values in float64 (`exact`) and, where that is worth having, in float32 (`rough`)."""

    exact: Embedding
    threads: Threads
    memory: int  # bytes that each solver may hold
    _idle: list[Workspace] = field(default_factory=list)

    @property
    def rough(self) -> Embedding | None:
        return self.exact.rough

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        yield workspace
        workspace.kept = workspace.stored = None  # which task is next must not matter
        self._idle.append(workspace)

    def square(self, embedding: Embedding, samples: Indices, workspace: Workspace) -> Array:
        """Return K[samples, samples], with padded rows."""
        out = workspace.array("square", (samples.size, padded(samples.size)), embedding.dtype)
        fill_block(embedding, samples, embedding, samples, out, self.threads)
        return out

    def product(self, embedding: Embedding, rows: Indices, cols: Indices, coef: Floats) -> Floats:
        """Return coef @ K[cols, rows], at the cost of the columns whose coefficients are not zero."""
        used, weights = weights_of(coef)
        costly = embedding.cost > WORTH_MIRRORING and not embedding.has_normal
        if costly and len(coef) == 1 and used.size > 2 * STRIP and np.array_equal(rows, cols[used]):
            return symmetric_product(embedding, rows, weights.values, self.threads)[None]
        return product(embedding, rows, embedding, cols[used], weights, self.threads)
