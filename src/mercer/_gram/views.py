"""The Gram matrix among the rows that a solver is working on, with or without a cache."""

import numpy as np

from mercer._arrays import Array, Floats, Indices, frozen, padded
from mercer._embedding.base import Embedding
from mercer._embedding.tiling import bands, fill_block, weights_of
from mercer._gram.source import Gram, Workspace
from mercer._loops.rows import combine_rows, gather

WORTH_CACHING = 1.5  # nanoseconds per value; a cheaper one is as soon computed as fetched


class View:
    """K[samples, samples], computed afresh at each use. Arguments are positions in `samples`."""

    def __init__(self, gram: Gram, embedding: Embedding, samples: Indices, workspace: Workspace):
        self.gram, self.embedding = gram, embedding
        self.samples, self.workspace = samples, workspace

    @property
    def is_roomy(self) -> bool:
        """Whether every row asked for so far has been kept, so that fewer rows would save nothing."""
        return False

    def square(self, block: Indices) -> Array:
        return self.gram.square(self.embedding, self.samples[block], self.workspace)

    def product(self, block: Indices, coef: Floats) -> Floats:
        return self.gram.product(self.embedding, self.samples, self.samples[block], coef)


class CachedView(View):
    """Keeps whole rows, and gives up those that have gone unused the longest."""

    def __init__(self, gram: Gram, embedding: Embedding, samples: Indices, workspace: Workspace):
        super().__init__(gram, embedding, samples, workspace)
        capacity = _capacity(gram, embedding, samples.size)
        self._rows = workspace.array("rows", (capacity, padded(samples.size)), embedding.dtype)
        self._slot = np.full(samples.size, -1)
        self._owner = np.full(capacity, -1)
        self._last_use = np.zeros(capacity, np.intp)
        self._clock = self._taken = 0
        self._overflowed = False

    @property
    def is_roomy(self) -> bool:
        return not self._overflowed

    def square(self, block: Indices) -> Array:
        if not self._fetch(block):
            return super().square(block)
        out = self.workspace.array("square", (block.size, padded(block.size)), self._rows.dtype)
        rows, slots = frozen(self._rows), self._slot[block]
        self.gram.threads.map(
            lambda band: gather(rows, slots[band], block, out[band], 0),
            bands(block.size, block.size),
        )
        out[:, block.size :] = 0
        return out

    def product(self, block: Indices, coef: Floats) -> Floats:
        used, weights = weights_of(coef)
        missing = np.count_nonzero(self._slot[block[used]] < 0)
        if self._taken + missing > len(self._rows) or (missing and self._overflowed):
            return super().product(block, coef)
        if missing:
            self._fetch(block[used])
        slots = self._slot[block[used]]
        out, rows = np.zeros((len(coef), self.samples.size)), frozen(self._rows)
        combine_rows(rows, slots, 0, weights, out)
        return out

    def _fetch(self, block: Indices) -> bool:
        """Bring the block's rows in, and return whether they fit."""
        capacity, slots = len(self._rows), self._slot[block]
        missing = block[slots < 0]
        self._overflowed |= self._taken + missing.size > capacity
        if block.size > capacity:
            return False
        self._clock += 1
        self._last_use[slots[slots >= 0]] = self._clock
        if self._overflowed:
            places = np.argsort(self._last_use, kind="stable")[: missing.size]
            evicted = self._owner[places]
            self._slot[evicted[evicted >= 0]] = -1
            shape = (missing.size, self._rows.shape[1])
            self._rows[places] = self._compute(
                missing, self.workspace.array("square", shape, self._rows.dtype)
            )
        else:
            places = np.arange(self._taken, self._taken + missing.size)
            self._compute(missing, self._rows[self._taken : self._taken + missing.size])
            self._taken += missing.size
        self._slot[missing] = places
        self._owner[places] = missing
        self._last_use[places] = self._clock
        return True

    def _compute(self, missing: Indices, out: Array) -> Array:
        embedding, samples = self.embedding, self.samples
        fill_block(embedding, samples, embedding, samples[missing], out, self.gram.threads)
        return out


def _capacity(gram: Gram, embedding: Embedding, size: int) -> int:
    row = padded(size) * np.dtype(embedding.dtype).itemsize
    return min(size, int(0.75 * gram.memory) // row)


def is_worth_caching(gram: Gram, embedding: Embedding, size: int) -> bool:
    per_byte = embedding.cost * 4 / np.dtype(embedding.dtype).itemsize
    costly = per_byte > WORTH_CACHING and not embedding.has_normal
    return costly and _capacity(gram, embedding, size) >= min(256, size)


def open_view(gram: Gram, embedding: Embedding, samples: Indices, workspace: Workspace) -> View:
    """Return a view of these samples: the last one, with its rows, if that was of the same."""
    if not is_worth_caching(gram, embedding, samples.size):
        return View(gram, embedding, samples, workspace)
    kept = workspace.kept
    if not (
        isinstance(kept, CachedView)
        and kept.embedding is embedding
        and np.array_equal(kept.samples, samples)
    ):
        kept = workspace.kept = CachedView(gram, embedding, samples, workspace)
    return kept
