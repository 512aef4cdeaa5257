"""Points that are turned into other points before a kernel sees them."""

from collections.abc import Callable

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._embedding.base import Embedding
from mercer._loops.batch import RowSource
from mercer._loops.points import Weights


class ConvertedEmbedding(Embedding):
    """K(convert(x), convert(z)), given the embedding of points that are converted already."""

    def __init__(self, inner: Embedding, convert: Callable[[Samples], Samples]) -> None:
        self.inner, self.convert = inner, convert
        self.size, self.width, self.cost = inner.size, inner.width, inner.cost
        self.dtype, self.has_normal, self.peak = inner.dtype, inner.has_normal, inner.peak

    def like(self, X: Samples) -> "ConvertedEmbedding":
        return ConvertedEmbedding(self.inner.like(self.convert(X)), self.convert)

    def fill(self, rows: Indices, other: Embedding, cols: Indices, out: Array, at: int) -> None:
        assert isinstance(other, ConvertedEmbedding)
        self.inner.fill(rows, other.inner, cols, out, at)

    def apply(self, rows: Indices, other: Embedding, cols: Indices, weights: Weights) -> Floats:
        assert isinstance(other, ConvertedEmbedding)
        return self.inner.apply(rows, other.inner, cols, weights)

    def folds(self, weights: Weights) -> bool:
        return self.inner.folds(weights)

    def row_source(self) -> RowSource | None:
        return self.inner.row_source()

    def _diagonal(self) -> Floats:
        return self.inner.diagonal

    def _rough(self) -> Embedding | None:
        return self.inner.rough  # a twin is never asked to convert anything
