"""The Gram matrix among the rows that a solver is working on, with or without a cache."""

import numpy as np

from mercer._arrays import Array, Floats, Indices, Mask, aligned_empty, frozen, padded, spans
from mercer._embedding.base import TILE, Embedding
from mercer._embedding.tiling import bands, fill_block, weights_of
from mercer._gram.source import Gram, Workspace
from mercer._loops.rows import combine_rows, gather

WORTH_CACHING = 1.5  # nanoseconds per value; a cheaper one is as soon computed as fetched
WORTH_COPYING = 12.0  # the same, for a value that must be gathered from down a column


class View:
    """K[samples, samples], computed afresh at each use. Arguments are positions in `samples`."""

    def __init__(self, gram: Gram, embedding: Embedding, samples: Indices, workspace: Workspace):
        self.gram, self.embedding = gram, embedding
        self.samples, self.workspace = samples, workspace

    @property
    def is_roomy(self) -> bool:
        """Whether rows are seldom computed twice, so that fewer samples would save nothing."""
        return False

    def lacks(self, block: Indices) -> int:
        """Return how many of these rows would have to be computed."""
        return block.size

    def narrowed(self, keep: Mask) -> "View":
        """Return a view of these samples only, which takes this one's place."""
        return open_view(self.gram, self.embedding, self.samples[keep], self.workspace)

    def square(self, block: Indices) -> Array:
        return self.gram.square(self.embedding, self.samples[block], self.workspace)

    def product(self, block: Indices, coef: Floats) -> Floats:
        return self.gram.product(self.embedding, self.samples, self.samples[block], coef)


class CachedView(View):
    """Keeps whole rows, and gives up those that have gone unused the longest.

    Of a block that is too large for it, it keeps what fits, and the rest is computed at each use.
    """

    def __init__(self, gram: Gram, embedding: Embedding, samples: Indices, workspace: Workspace):
        super().__init__(gram, embedding, samples, workspace)
        capacity = _capacity(gram, embedding, samples.size)
        self._rows = workspace.array("rows", (capacity, padded(samples.size)), embedding.dtype)
        self._slot = np.full(samples.size, -1)
        self._owner = np.full(capacity, -1)
        self._last_use = np.zeros(capacity, np.intp)
        self._was_computed = np.zeros(samples.size, bool)
        self._clock = self._taken = self._repeats = 0

    @property
    def is_roomy(self) -> bool:
        return self._repeats <= len(self._rows) // 4

    def lacks(self, block: Indices) -> int:
        return int(np.count_nonzero(self._slot[block] < 0))

    def narrowed(self, keep: Mask) -> View:
        view = open_view(self.gram, self.embedding, self.samples[keep], self.workspace)
        if isinstance(view, CachedView) and view is not self:
            slots, places = np.sort(self._slot[keep & (self._slot >= 0)]), np.cumsum(keep) - 1
            # Both views use the same memory, where each value moves towards the start.
            gather(frozen(self._rows), slots, np.flatnonzero(keep), view._rows, 0)
            view._enter(places[self._owner[slots]], np.arange(slots.size))
        return view

    def square(self, block: Indices) -> Array:
        self._fetch(block)
        slots, samples = self._slot[block], self.samples[block]
        out = self.workspace.array("square", (block.size, padded(block.size)), self._rows.dtype)
        rows = frozen(self._rows)
        self.gram.threads.map(
            lambda band: gather(rows, slots[band].clip(0), block, out[band], 0),
            bands(block.size, block.size),
        )
        absent = np.flatnonzero(slots < 0)
        for part in spans(absent.size, TILE):
            out[absent[part]] = self._compute(samples, samples[absent[part]])
        out[:, block.size :] = 0
        return out

    def product(self, block: Indices, coef: Floats) -> Floats:
        moved = coef.any(axis=0)
        self._fetch(block[moved])
        held = self._slot[block] >= 0
        out = super().product(block, np.where(held, 0, coef))
        used, weights = weights_of(np.where(held, coef, 0))
        rows, slots = frozen(self._rows), self._slot[block[used]]

        def add(band: slice) -> None:
            part = np.zeros((len(coef), band.stop - band.start))
            combine_rows(rows, slots, band.start, weights, part)
            out[:, band] += part

        self.gram.threads.map(add, bands(self.samples.size, weights.values.size / 8))
        return out

    def _fetch(self, block: Indices) -> None:
        """Bring in as many of the block's rows as fit."""
        slots = self._slot[block]
        self._clock += 1
        self._last_use[slots[slots >= 0]] = self._clock
        missing = block[slots < 0]
        self._repeats += int(np.count_nonzero(self._was_computed[missing]))
        self._was_computed[missing] = True
        missing = missing[: len(self._rows) - np.count_nonzero(slots >= 0)]
        places = np.arange(self._taken, min(self._taken + missing.size, len(self._rows)))
        if places.size:
            fresh = self._rows[places[0] : places[-1] + 1]
            self._compute_rows(missing[: places.size], fresh)
            self._enter(missing[: places.size], places)
        if (missing := missing[places.size :]).size:
            places = np.argsort(self._last_use, kind="stable")[: missing.size]
            self._slot[self._owner[places]] = -1
            shape = (missing.size, self._rows.shape[1])
            spare = self.workspace.array("square", shape, self._rows.dtype)
            self._rows[places] = self._compute(self.samples, self.samples[missing], spare)
            self._enter(missing, places)

    def _compute_rows(self, missing: Indices, out: Array) -> None:
        """By symmetry, the rows that are held already have some of the new rows' values."""
        known = self._slot >= 0
        if self.embedding.cost < WORTH_COPYING or np.count_nonzero(known) < known.size / 8:
            self._compute(self.samples, self.samples[missing], out)
            return
        others = np.flatnonzero(~known)
        held = self._owner[: self._taken]
        values = np.empty((missing.size, known.size), out.dtype)
        values[:, : others.size] = self._compute(self.samples[others], self.samples[missing])[
            :, : others.size
        ]
        values[:, others.size :] = self._rows[: self._taken].take(missing, axis=1).T
        order = np.argsort(np.concatenate([others, held]))
        gather(frozen(values), np.arange(missing.size), order, out, 0)
        out[:, known.size :] = 0

    def _enter(self, owners: Indices, places: Indices) -> None:
        self._slot[owners], self._owner[places] = places, owners
        self._last_use[places], self._was_computed[owners] = self._clock, True
        self._taken = min(self._taken + places.size, len(self._rows))

    def _compute(self, along: Indices, samples: Indices, out: Array | None = None) -> Array:
        """Return K[samples, along], with padded rows."""
        if out is None:
            out = aligned_empty((samples.size, padded(along.size)), self._rows.dtype)
        fill_block(self.embedding, along, self.embedding, samples, out, self.gram.threads)
        return out


def _capacity(gram: Gram, embedding: Embedding, size: int) -> int:
    row = padded(size) * np.dtype(embedding.dtype).itemsize
    return min(size, int(0.75 * gram.memory) // row)


def is_worth_caching(gram: Gram, embedding: Embedding, size: int) -> bool:
    per_byte = embedding.cost * 4 / np.dtype(embedding.dtype).itemsize
    # Weight vectors make products cheap, but not the blocks, which wide data has the most of.
    costly = per_byte > WORTH_CACHING and (not embedding.has_normal or 4 * embedding.width > size)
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
