"""Functions in a kernel's reproducing kernel Hilbert space."""

import copy
import math
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import dual_coef_of, product
from mercer._pickles import PickledByName
from mercer._utils.arrays import Floats, Samples
from mercer._utils.messages import counted
from mercer._utils.samples import (
    as_numbers,
    check_same_columns,
    column_names,
    count,
    in_order,
    is_table,
    joined,
)
from mercer._utils.threads import threads_for
from mercer.kernels._base import Kernel, check_is_kernel, snapshot, without_overflow
from mercer.kernels._custom import Precomputed


class RKHSFunction(PickledByName):
    """A function h(x) = sum_i coef[i] kernel(points[i], x) in a reproducing kernel Hilbert space.

    Functions of the same kernel add and subtract, and any can be multiplied or divided by a number.

    Parameters
    ----------
    kernel : Kernel
        The reproducing kernel.
    points : samples
        Of the kind that the kernel takes.
    coef : array-like of shape (n_points,)
        The coefficient of each point.

    Attributes
    ----------
    kernel : Kernel
        A copy of the one given.
    points : samples
        The points, which for a kernel on numbers are a float64 matrix.
    coef : ndarray of shape (n_points,)
        The coefficients.

    Examples
    --------
    >>> from mercer.kernels import Polynomial
    >>> k = Polynomial(2)
    >>> h = RKHSFunction(k, [[0.0, 1.0], [1.0, 1.0]], [2.0, -1.0])
    >>> h([3.0, 2.0]), h.inner(k.section([3.0, 2.0])), (2 * h).norm()
    (-18.0, -18.0, 6.0)
    """

    __array_ufunc__ = None  # so that a NumPy number times a function is a function

    def __init__(self, kernel: Kernel, points: Samples, coef: ArrayLike) -> None:
        check_is_kernel(self, "kernel", kernel)
        self.kernel, self.coef = snapshot(kernel), np.array(coef, np.float64)
        self._names = column_names(points)
        if not isinstance(kernel, Precomputed) and kernel.input_kind != "objects":
            points = Kernel._convert(kernel, points)
        self.points = points
        if self.coef.shape != (count(points),):
            raise ValueError(
                f"coef has shape {self.coef.shape}; expected ({count(points)},), one per point."
            )
        if not np.isfinite(self.coef).all():
            raise ValueError("coef contains NaN or infinity.")

    @classmethod
    def _section(cls, kernel: Kernel, x: Any) -> "RKHSFunction":
        points = copy.copy(_alone(kernel, x))  # x is often a view of a larger array
        if count(points) != 1:
            raise ValueError(f"A section is taken at one sample, but got {count(points)}.")
        return cls(kernel, points, [1.0])

    def __call__(self, X: Samples) -> Any:
        """Return the value at each sample, or a number for one sample on its own.

        Parameters
        ----------
        X : samples, or one sample
            Of the kind that the kernel takes.

        Returns
        -------
        ndarray of shape (n_samples,), or float
        """
        if self._is_one_sample(X):
            return float(self._values(_alone(self.kernel, X))[0])
        return self._values(X)

    def inner(self, other: "RKHSFunction") -> float:
        """Return <h, g> = sum_ij h.coef[i] g.coef[j] kernel(h.points[i], g.points[j]).

        Parameters
        ----------
        other : RKHSFunction
            The function g, of the same kernel, which must not be precomputed.

        Returns
        -------
        float
        """
        self._check_space(other)
        if isinstance(self.kernel, Precomputed):
            raise ValueError(
                "A function of a precomputed kernel does not hold the Gram matrix K. Its inner "
                "product is h.coef @ K[np.ix_(h.points, g.points)] @ g.coef."
            )
        return float(other.coef @ self._values(other.points)) if other.coef.size else 0.0

    def norm(self) -> float:
        """Return sqrt(<h, h>).

        Returns
        -------
        float

        Raises
        ------
        ValueError
            If <h, h> is negative, as it can be under a kernel that is not positive semidefinite.
        """
        square = self.inner(self)
        if square < 0 and not self.kernel.is_psd:
            size = np.abs(self.coef) @ np.sqrt(np.abs(self._evaluator.diagonal))
            if square < -1e-10 * size**2:
                raise ValueError(
                    f"This function has no norm: <h, h> = {square:.3g}, because {self.kernel} is "
                    "not positive semidefinite."
                )
        return math.sqrt(max(square, 0))

    def __add__(self, other: "RKHSFunction") -> "RKHSFunction":
        if not isinstance(other, RKHSFunction):
            return NotImplemented
        self._check_space(other)
        if other.points is self.points:
            return self._with(self.coef + other.coef)
        coef = np.concatenate([self.coef, other.coef])
        points = joined(self.points, other.points)
        return named_function(self.kernel, points, coef, self._names or other._names)

    def __radd__(self, other: int) -> "RKHSFunction":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __sub__(self, other: "RKHSFunction") -> "RKHSFunction":
        return self + -other if isinstance(other, RKHSFunction) else NotImplemented

    def __mul__(self, factor: float) -> "RKHSFunction":
        if not isinstance(factor, Real):
            return NotImplemented
        return self._with(float(factor) * self.coef)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "RKHSFunction":
        if not isinstance(divisor, Real):
            return NotImplemented
        return self * (1 / float(divisor))

    def __neg__(self) -> "RKHSFunction":
        return self._with(-self.coef)

    def __repr__(self) -> str:
        return f"<RKHSFunction of {self.kernel} on {counted(self.coef.size, 'point')}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_evaluator"}

    @cached_property
    def _evaluator(self) -> KernelEvaluator:
        return self.kernel._make_evaluator(self.points)

    def _values(self, X: Samples) -> Floats:
        check_same_columns(self._names, column_names(X), self.kernel)
        if self.coef.size == 0:
            return np.zeros(count(X))
        query = self._evaluator.for_queries(in_order(X, self._names))
        rows, terms = np.arange(query.size), dual_coef_of(self.coef[None])
        with threads_for(None) as threads:
            values = product(query, rows, self._evaluator, *terms, threads)
        return without_overflow(values[0], self.kernel)

    def _with(self, coef: Floats) -> "RKHSFunction":
        function = named_function(self.kernel, self.points, coef, self._names)
        function.points = self.points  # the very same, so that sums need not repeat them
        return function

    def _check_space(self, other: object) -> None:
        if not isinstance(other, RKHSFunction):
            raise TypeError(f"Expected an RKHSFunction, got {type(other).__name__}.")
        if other.kernel != self.kernel:
            raise ValueError(
                f"Functions of different kernels do not mix: {self.kernel} and {other.kernel}."
            )
        check_same_columns(self._names, other._names, self.kernel)

    def _is_one_sample(self, X: Samples) -> bool:
        if not isinstance(X, list | tuple) and getattr(X, "shape", ()) == ():
            return True
        of_rows = len(getattr(self.points, "shape", ())) == 2
        if not (of_rows or isinstance(self.kernel, Precomputed)):
            return False
        return len(X.shape) == 1 if hasattr(X, "shape") else len(X) > 0 and np.isscalar(X[0])


def named_function(
    kernel: Kernel, points: Samples, coef: ArrayLike, names: list[Any] | None
) -> RKHSFunction:
    """For points that came from a table, but may have lost its column names since."""
    function = RKHSFunction(kernel, points, coef)
    function._names = names or function._names
    return function


def _alone(kernel: Kernel, x: Any) -> Samples:
    """Return a collection of the one sample x, which may be a table's row."""
    if sparse.issparse(x):
        return x.reshape(1, -1).tocsr() if x.ndim == 1 else x.tocsr()
    if is_table(x):
        return x
    if hasattr(x, "to_frame"):
        return x.to_frame().T.infer_objects()
    if kernel.input_kind == "numbers":
        return as_numbers(np.atleast_2d(x), kernel)
    return x[None] if isinstance(x, np.ndarray) else [x]
