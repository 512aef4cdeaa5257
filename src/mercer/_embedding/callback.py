"""Points under a kernel that is Python code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Array, Floats, Indices, Samples, spans
from mercer._embedding.base import TILE, Embedding
from mercer._embedding.compiled import LARGEST_VALUE
from mercer._samples import count, take


class CallbackEmbedding(Embedding):
    """Calls `owner.block` a tile at a time, on samples that `convert` has checked."""

    def __init__(self, owner: Any, convert: Callable[[Samples], Samples], X: Samples, cost: float):
        self.owner, self.convert, self.cost = owner, convert, cost
        self.samples = convert(X)
        self.size = count(self.samples)

    def like(self, X: Samples) -> "CallbackEmbedding":
        return CallbackEmbedding(self.owner, self.convert, X, self.cost)

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        assert isinstance(other, CallbackEmbedding)
        for band in spans(rows.size, TILE):
            X = take(self.samples, rows[band])
            for part in spans(cols.size, TILE):
                tile = self._tile(X, take(other.samples, cols[part]))
                out[part, at + band.start : at + band.stop] = tile.T

    def _diagonal(self) -> Floats:
        # Small blocks: all but their diagonals is wasted.
        step = 32 if self.cost < 100 else 1
        parts = (take(self.samples, np.arange(p.start, p.stop)) for p in spans(self.size, step))
        return np.concatenate([np.zeros(0), *(self._tile(X, X).diagonal() for X in parts)])

    def _tile(self, X: Samples, Y: Samples) -> Floats:
        values = self.owner.block(X, Y)
        tile = np.asarray(values.toarray() if sparse.issparse(values) else values, np.float64)
        if tile.shape != (expected := (count(X), count(Y))):
            raise ValueError(
                f"The kernel {self.owner} returned shape {tile.shape} for {expected[0]} and "
                f"{expected[1]} samples; expected {expected}."
            )
        if not -LARGEST_VALUE <= tile.min() <= tile.max() <= LARGEST_VALUE:
            raise ValueError(
                f"The kernel {self.owner} returned NaN, infinity or a value beyond "
                f"{LARGEST_VALUE:g}. Check its input for missing values, and its scale."
            )
        return tile
