"""The base of every kernel."""

import copy
import inspect
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from sklearn.gaussian_process.kernels import Kernel as SklearnKernel

from mercer import kernels  # what is built on Kernel, looked up only when called
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import ByDifferences, CallbackEvaluator
from mercer._evaluators.compiled import KernelFormula, compiled_evaluator
from mercer._evaluators.device import placed
from mercer._evaluators.tiling import whole_block
from mercer._loops.formulas import RATIO
from mercer._pickles import PickledByName
from mercer._utils.arrays import Floats, Indices, Mask, Samples
from mercer._utils.checks import refuse
from mercer._utils.messages import for_reader
from mercer._utils.samples import (
    as_numbers,
    as_strings,
    blanked,
    check_same_columns,
    column_names,
    count,
    in_order,
    take,
)
from mercer._utils.threads import threads_for
from mercer.kernels import _maps
from mercer.kernels._docstrings import COMMON, RETURNS_SELF
from mercer.kernels._maps import Features, NoFeatureMapError

InputKind = Literal["numbers", "strings", "objects", "cells"]  # the last is `Learned`'s
# (T, g) with K(x, z) = exp(g(x)) T(x, z) exp(g(z)), where T stays small however large K grows.
Factored = tuple["Kernel", Callable[[Samples], Any]]


@cache
def _parameters(constructor: Any) -> dict[str, Any]:
    """Return the constructor's parameters, with their defaults."""
    listed = list(inspect.signature(constructor).parameters.values())[1:]
    return {p.name: p.default for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class Kernel(PickledByName):
    """The base class of the kernels K(x, z).

    `k(X, Y)` is the matrix of values between two sets of samples, and `k(X)` the Gram matrix. The
    operators `+`, `*` and `**` combine kernels with each other and with positive numbers.

    To write a kernel, store each parameter of `__init__` under its own name and define `block`.
    `check_kernel` tests the result.

    Attributes
    ----------
    is_psd : bool or None
        Whether every Gram matrix is positive semidefinite. The default is None, for not known.
    input_kind : {"numbers", "strings", "objects"}
        What `block` is given: a float64 array or CSR matrix (the default), a list of strings, or
        the samples as they are.

    Examples
    --------
    >>> import numpy as np
    >>> class Brownian(Kernel):
    ...     is_psd = True
    ...     def __init__(self, scale=1.0):
    ...         self.scale = scale
    ...     def block(self, X, Y):
    ...         return self.scale * np.minimum(X[:, :1], Y[:, 0])
    >>> Brownian(2.0)([[1.0], [3.0]])
    array([[2., 2.],
           [2., 6.]])
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel
    _is_normalized = False  # whether K(x, x) is always 1, or else 0 along with its whole row
    _block_cost = 10.0  # estimated nanoseconds for each value of `block`
    _precedence = 4  # of its printed form: 1 for +, 2 for *, 3 for **

    @property
    def is_psd(self) -> bool | None:
        """Whether every Gram matrix is positive semidefinite; None where that is not known."""
        return None

    @property
    def input_kind(self) -> InputKind:
        """What `block` is given: a float64 matrix, a list of strings, or the samples as they are."""
        return "numbers"

    def block(self, X: Samples, Y: Samples) -> Floats:
        """Compute K(x, y) for each x in X and y in Y. A subclass defines this.

        It may run on several threads at once, and a value must not depend on the other samples.

        Parameters
        ----------
        X, Y : samples
            Two sets of samples, in the form that `input_kind` names.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Y)
        """
        if type(self)._make_evaluator is Kernel._make_evaluator:
            raise NotImplementedError(f"{type(self).__name__} must define block(X, Y).")
        return self(X, Y)

    @COMMON.documented
    def __call__(self, X: Samples, Y: Samples = None) -> Floats:
        """Return the matrix K(X, Y), or the Gram matrix of X.

        Parameters
        ----------
        Y : samples like X
            The samples of the columns. None means X.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Y)
        """
        check_same_columns(column_names(X), column_names(Y), self)
        X = in_order(X, column_names(Y))
        right = self._make_evaluator(X if Y is None else Y)
        with threads_for(None) as threads:
            block = whole_block(right if Y is None else right.for_queries(X), right, threads).T
        return without_overflow(block, self)

    @COMMON.documented
    def diag(self, X: Samples) -> Floats:
        """Return K(x, x) for each sample.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._make_evaluator(X).diagonal

    @COMMON.documented
    def feature_map(self, X: Samples) -> Floats:
        """Return the matrix Phi(X) with Phi(X) @ Phi(Y).T = K(X, Y), where it has finite width.

        `Linear`, `Polynomial`, `Spectrum`, `Constant` and `FeatureFunction` have such a map, and so
        has any expression of those.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)

        Raises
        ------
        ValueError
            If the kernel has no finite real map, or the result would not fit in memory.

        Examples
        --------
        >>> from mercer.kernels import Polynomial
        >>> Polynomial(2, coef0=0).feature_map([[1.0, 2.0]]).round(3)
        array([[1.   , 4.   , 2.828]])
        """
        return _maps.values_of(self._features(X, _maps.labels_of(X)), count(X), self)

    @COMMON.documented
    def feature_names(self, X: Samples) -> list[str]:
        """Name the columns of `feature_map(X)`, after X's own columns or else x0, x1, ...

        Returns
        -------
        list of str

        Examples
        --------
        >>> from mercer.kernels import Polynomial
        >>> Polynomial(2).feature_names([[1.0, 2.0]])
        ['x0^2', 'x1^2', 'sqrt(2) x0 x1', 'sqrt(2) x0', 'sqrt(2) x1', '1']
        """
        return _maps.names_of(self._features(X, _maps.labels_of(X)), self)

    def section(self, x: Any) -> "kernels.RKHSFunction":
        """Return the function K(x, .) of one sample x.

        Parameters
        ----------
        x : one sample
            Such as a row of numbers or a string.

        Returns
        -------
        RKHSFunction
        """
        return kernels.RKHSFunction._section(self, x)

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Real):
            other = kernels.Constant(other)
        return kernels.Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: float) -> "Kernel":
        if not isinstance(other, Real):
            return NotImplemented
        if other == 0:  # where sum() starts
            return self
        return kernels.Sum(kernels.Constant(other), self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return kernels.Product(self, other) if isinstance(other, Kernel) else self.__rmul__(other)

    def __rmul__(self, other: float) -> "Kernel":
        if not isinstance(other, Real):
            return NotImplemented
        return kernels.Scaled(self, other)

    def __pow__(self, exponent: int) -> "Kernel":
        return kernels.Power(self, exponent)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the kernel's parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of inner kernels, under names such as `k1__gamma`.

        Returns
        -------
        dict
            The value of each parameter, by name.
        """
        params = {name: getattr(self, name) for name in _parameters(type(self).__init__)}
        for name, inner in list(params.items()):
            if deep and isinstance(inner, Kernel):
                params |= {f"{name}__{key}": value for key, value in inner.get_params().items()}
        return params

    @RETURNS_SELF.documented
    def set_params(self, **params: Any) -> Self:
        """Change parameters in place. If one is refused, none is changed.

        Parameters
        ----------
        **params : dict
            The new values, under the names that `get_params` gives.
        """
        values, nested = self.get_params(deep=False), dict[str, dict[str, Any]]()
        for key, value in params.items():
            name, _, rest = key.partition("__")
            if name not in values:
                raise ValueError(
                    f"Invalid parameter {name!r} for the kernel {self}. "
                    f"Valid parameters are: {sorted(self.get_params())}."
                )
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        for name, inner in nested.items():
            if not isinstance(values[name], Kernel):
                raise ValueError(f"The {name!r} parameter of {self} has no parameters of its own.")
            # A copy, because one object may stand in two places of an expression.
            values[name] = copy.copy(values[name]).set_params(**inner)
        self.__dict__ = vars(type(self)(**values))
        return self

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or not isinstance(other, Kernel):
            return NotImplemented
        ours, theirs = self.get_params(deep=False), other.get_params(deep=False)
        return all(same_value(ours[key], theirs[key]) for key in ours)

    def __hash__(self) -> int:
        return hash(type(self))  # parameters can change, and need not be hashable

    def __repr__(self) -> str:
        defaults = _parameters(type(self).__init__)
        shown = (
            f"{name}={value.tolist() if isinstance(value, np.generic | np.ndarray) else value!r}"
            for name, value in self.get_params(deep=False).items()
            if not same_value(value, defaults[name])
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        """Prepare points for tiles. Built-in kernels replace this instead of `block`."""
        return CallbackEvaluator(self, self._convert, X, self._block_cost)

    def _convert(self, X: Samples) -> Samples:
        if self.input_kind == "strings":
            return as_strings(X, self)
        return as_numbers(X, self) if self.input_kind == "numbers" else X

    @property
    def _kinds(self) -> set[InputKind]:
        """The kinds of input that it needs inside an expression."""
        return {self.input_kind}

    def _features(self, X: Samples, labels: _maps.Labels) -> Features:
        """Describe the feature map of X, whose columns are called `labels`, without computing it."""
        if type(self).feature_map is not Kernel.feature_map:
            return _maps.given(self.feature_map(X), self)
        raise NoFeatureMapError(
            f"{self} has no finite feature map to offer: its space is infinite, or not known in advance. "
            "MercerExpansion(kernel, n_components) estimates the leading features from a sample."
        )

    def _factor_out_exponent(self) -> Factored | None:
        """Split off what grows exponentially, if anything does, so that normalising cannot overflow."""
        return None

    def _support(self, X: Samples, rows: Indices) -> Samples:
        """Return what a model must keep of these training rows."""
        return redacted(self, take(X, rows))

    def _reads(self, names: list[Any]) -> Mask:
        """Mark the columns, of a table with these, that its values can depend on."""
        return np.ones(len(names), bool)

    @property
    def _reads_index(self) -> bool:
        """Whether Python code gets to see the index of a pandas object."""
        return self.input_kind == "objects"


# KernelPCA, KernelRidge and the like call any other callable on each pair of rows, not on blocks.
SklearnKernel.register(Kernel)


class CompiledKernel(Kernel):
    """A function of a sum over the columns. The tiles, PyTorch and ONNX all read its one formula."""

    def _formula(self) -> KernelFormula:
        raise NotImplementedError

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        evaluator = compiled_evaluator(self._formula(), X)
        if evaluator.rounds_differences:
            return CallbackEvaluator(ByDifferences(self._formula()), self._convert, X, 10.0)
        return evaluator


@cache
def built_in_kernels() -> dict[str, type[Kernel]]:
    """Return the classes that a model file or a command may name: those that the package exports."""
    exported = {name: getattr(kernels, name) for name in kernels.__all__}
    return {
        name: kind
        for name, kind in exported.items()
        if isinstance(kind, type) and issubclass(kind, Kernel) and kind is not Kernel
    }


def parts_of(owner: Any) -> list[Kernel]:
    """Return every kernel in an expression or in an estimator's parameters, the outermost first."""
    return [part for part in (owner, *owner.get_params().values()) if isinstance(part, Kernel)]


def formula_of(kernel: CompiledKernel) -> KernelFormula:
    return kernel._formula()


def needs_nonnegative(owner: Any) -> bool:
    return any(each.needs_nonnegative for each in _formulas_in(owner))


def compares_amounts(owner: Any) -> bool:
    """Whether a kernel in it needs zero to stay zero, so that its input must not be centred."""
    return any(f.needs_nonnegative or f.formula.link == RATIO for f in _formulas_in(owner))


def _formulas_in(owner: Any) -> list[KernelFormula]:
    return [part._formula() for part in parts_of(owner) if isinstance(part, CompiledKernel)]


def check_is_kernel(owner: object, name: str, value: object) -> None:
    if not isinstance(value, Kernel):
        hint = for_reader(" (BlockFunction wraps a function)", "")
        raise refuse(owner, name, f"a kernel object{hint}", value)


def without_overflow(values: Floats, kernel: Kernel) -> Floats:
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        raise ValueError(f"{kernel} overflows on these samples. Scale them.")
    return values


def evaluator_for(kernel: Kernel, X: Samples, device: str = "cpu") -> KernelEvaluator:
    return placed(kernel._make_evaluator(X), device, kernel)


def support_of(kernel: Kernel, X: Samples, rows: Indices) -> Samples:
    return kernel._support(X, rows)


def features_of(kernel: Kernel, X: Samples, labels: _maps.Labels) -> Features:
    return kernel._features(X, labels)


def columns_read(kernel: Kernel, X: Samples) -> Mask:
    return kernel._reads(column_names(X) or list(range(X.shape[1])))


def redacted(kernel: Kernel, points: Samples) -> Samples:
    """Blank whatever the kernel does not read, so that a stored model cannot disclose it."""
    if any(isinstance(part, kernels.Columns) or is_per_column(part) for part in parts_of(kernel)):
        listed = isinstance(points, list | tuple)
        table = np.array(points, object) if listed else points
        if len(getattr(table, "shape", ())) == 2:
            table = blanked(table, ~columns_read(kernel, table))
            points = table.tolist() if listed else table
    keeps_index = kernel._reads_index or not hasattr(points, "iloc")
    return points if keeps_index else points.reset_index(drop=True)


def has_user_code(kernel: Kernel) -> bool:
    """Whether any part of it is Python code that is not ours."""
    parts = kernel.get_params(deep=False).values()
    return not type(kernel).__module__.startswith("mercer.") or any(
        has_user_code(part) if isinstance(part, Kernel) else callable(part) for part in parts
    )


def snapshot(kernel: Kernel) -> Kernel:
    """Return an equal kernel that `set_params` on the original, or on its parts, leaves alone."""
    duplicate = copy.copy(kernel)
    inner = {name: part for name, part in vars(kernel).items() if isinstance(part, Kernel)}
    vars(duplicate).update({name: snapshot(part) for name, part in inner.items()})
    if isinstance(kernel, CompiledKernel):  # whose widths may be the user's own list
        vars(duplicate).update(copy.deepcopy(vars(kernel)))
    return duplicate


def is_per_column(kernel: Kernel) -> bool:
    return isinstance(kernel, CompiledKernel) and formula_of(kernel).stretch is not None


def same_value(left: Any, right: Any) -> bool:
    if hasattr(left, "__array__") or hasattr(right, "__array__"):
        return bool(np.array_equal(left, right))
    if isinstance(left, partial) and isinstance(right, partial):  # they compare by identity
        parts = [(p.func, *p.args, *p.keywords, *p.keywords.values()) for p in (left, right)]
        return len(parts[0]) == len(parts[1]) and all(map(same_value, *parts))
    return bool(left == right)
