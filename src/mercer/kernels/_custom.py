"""Kernels that the user supplies: as a function, or as values."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import StoredEvaluator
from mercer._evaluators.composite import ConstantEvaluator, ConvertedEvaluator
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.checks import refuse
from mercer._utils.samples import as_numbers, as_pandas, count, dense
from mercer.kernels import _maps
from mercer.kernels._base import Kernel
from mercer.kernels._docstrings import PSD_KERNEL
from mercer.kernels._maps import Features, Labels
from mercer.kernels._numbers import linear_evaluator


class _Function(Kernel):
    """A kernel around a function of two arguments, whose author may vouch for it."""

    input_kind = "objects"
    is_psd: bool | None = None

    def __init__(self, function: Callable[[Any, Any], Any], *, is_psd: bool | None = None) -> None:
        self.function, self.is_psd = function, is_psd
        if not callable(function):
            raise refuse(self, "function", "callable", function)
        if is_psd is not None and not isinstance(is_psd, bool):
            raise refuse(self, "is_psd", "True, False or None", is_psd)


class BlockFunction(_Function):
    """K(X, Y) = function(X, Y), for a function that takes two sets of samples and returns a matrix.

    This is what a plain callable means as an estimator's `kernel`.

    Parameters
    ----------
    function : callable
        Takes X and Y, and returns an array of shape (n_samples_X, n_samples_Y). It is called on parts
        of the data, perhaps on several threads at once.
    is_psd : bool or None, default=None
        Whether every Gram matrix is positive semidefinite. With None, a fit tests that on a sample.

    Examples
    --------
    >>> BlockFunction(lambda X, Y: X @ Y.T, is_psd=True)([[1.0, 2.0]], [[3.0, 4.0]])
    array([[11.]])
    """

    def block(self, X: Samples, Y: Samples) -> Floats:
        return self.function(X, Y)  # type: ignore[no-any-return]

    def _convert(self, X: Samples) -> Samples:
        return _as_batch(X)


class PairFunction(_Function):
    """K(x, z) = function(x, z), for a function that takes any two objects and returns a number.

    Parameters
    ----------
    function : callable
        Takes two samples, and returns a number. It is called on each pair, which suits small data.
    is_psd : bool or None, default=None
        Whether every Gram matrix is positive semidefinite. With None, a fit tests that on a sample.

    Examples
    --------
    >>> PairFunction(lambda a, b: len(a & b))([{"ant", "bee"}, {"bee"}])
    array([[2., 1.],
           [1., 1.]])
    """

    _block_cost = 1000.0

    def block(self, X: Samples, Y: Samples) -> Floats:
        values = [self.function(x, y) for x in X for y in Y]
        try:
            return np.array(values, np.float64).reshape(len(X), len(Y))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The function of {self} must return one number for two samples; its first value "
                f"was {values[0]!r:.60}. BlockFunction takes one that returns a matrix."
            ) from error

    def _convert(self, X: Samples) -> Samples:
        if hasattr(X := as_pandas(X), "iterrows"):
            return [row for _, row in X.iterrows()]
        return list(X.tocsr() if sparse.issparse(X) else X)

    def _support(self, X: Samples, rows: Indices) -> Samples:
        points = super()._support(X, rows)  # a table's rows carry their labels, but not a Series'
        is_series = hasattr(points, "iloc") and points.ndim == 1
        return points.reset_index(drop=True) if is_series else points


@PSD_KERNEL.documented
class FeatureFunction(Kernel):
    """K(X, Y) = function(X) @ function(Y).T, for a function that maps samples to rows of features.

    The function is called once on a whole set, and its result trains like a linear kernel.

    Parameters
    ----------
    function : callable
        Takes a set of samples, and returns a dense or sparse matrix with a row for each.

    Examples
    --------
    >>> FeatureFunction(lambda words: [[len(w), w.count("a")] for w in words])(["banana"], ["bar"])
    array([[21.]])
    """

    input_kind = "objects"
    is_psd = True

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function
        if not callable(function):
            raise refuse(self, "function", "callable", function)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        if count(X) == 0:  # a model without support vectors: there is nothing to call it on
            return ConstantEvaluator(0.0, 0)
        return ConvertedEvaluator(linear_evaluator(self._convert(X), self), self._convert)

    def _convert(self, X: Samples) -> Samples:
        features = self.function(_as_batch(X))
        try:
            features = as_numbers(features, self)
        except ValueError as error:
            raise ValueError(
                f"The function of {self} must return a matrix of numbers. {error.__cause__}"
            ) from error
        if count(features) != count(X):
            raise ValueError(
                f"The function of {self} returned {count(features)} rows for {count(X)} samples."
            )
        return features

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.given(self._convert(X), self)


def _as_batch(X: Samples) -> Samples:
    """Return rows of numbers as an array or a CSR matrix, and anything else as it is."""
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
    """The kernel of `kernel="precomputed"`: each sample is its row of values against the training set.

    So `fit` takes the square Gram matrix, and `predict` a matrix of shape
    (n_samples, n_training_samples). It has no parameters.

    Attributes
    ----------
    is_psd : bool or None
        None, for not known.

    Examples
    --------
    >>> import numpy as np
    >>> from mercer import SVC
    >>> SVC(kernel=Precomputed()).fit(np.eye(2), ["a", "b"]).predict([[0.1, 0.9]]).tolist()
    ['b']
    """

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        if np.ndim(X) == 1:  # the column numbers that `_support` returned
            return StoredEvaluator(np.zeros((0, 0)), X)
        check_square(X := as_numbers(dense(X), self))
        return StoredEvaluator(X, np.arange(len(X)))

    def _support(self, X: Samples, rows: Indices) -> Samples:
        return rows


def check_square(X: Samples) -> None:
    if X.shape[0] != X.shape[1]:
        shape = f"{X.shape[0]}x{X.shape[1]}"
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {shape} matrix.")
