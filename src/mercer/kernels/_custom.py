"""Kernels that the user supplies: as a function, or as values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Indices, Samples
from mercer._checks import refuse
from mercer._embedding.base import Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer.kernels._base import Kernel


class BlockFunction(Kernel):
    """K(X, Y) = function(X, Y), for a function that takes two sets of samples and returns a matrix.

    This is what a plain callable means as an estimator's `kernel`.
    """

    input_kind = "objects"

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function
        if not callable(function):
            raise refuse(self, "function", "callable", function)

    def block(self, X: Samples, Y: Samples) -> Floats:
        return self.function(X, Y)  # type: ignore[no-any-return]

    def _convert(self, X: Samples) -> Samples:
        if sparse.issparse(X):
            return X.tocsr()
        if isinstance(X, list | tuple) and len(X) and isinstance(X[0], list | np.ndarray):
            try:
                numbers = np.array(X)
            except ValueError:  # ragged
                return X
            return numbers if numbers.dtype.kind in "biuf" else X
        return X


class Precomputed(Kernel):
    """The kernel of `kernel="precomputed"`: each sample is its row of values against the training set."""

    def _embed(self, X: Samples) -> Embedding:
        if X.ndim == 1:  # the column numbers that `_support` returned
            return StoredEmbedding(np.zeros((0, 0)), X)
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} "
                "matrix."
            )
        return StoredEmbedding(X, np.arange(len(X)))

    def _support(self, X: Samples, rows: Indices) -> Samples:
        return rows
