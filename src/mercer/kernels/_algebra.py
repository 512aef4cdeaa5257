"""Kernels made of others: by `+`, `*` and `**`, by normalising, and by choosing columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mercer._evaluators import composite
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import within_limit
from mercer._utils.arrays import Floats, Mask, Samples
from mercer._utils.checks import check_integer, check_number, refuse
from mercer._utils.samples import columns_of, count, dense
from mercer.kernels import _maps
from mercer.kernels._base import (
    Factored,
    InputKind,
    Kernel,
    check_is_kernel,
    parts_of,
    without_overflow,
)
from mercer.kernels._custom import Precomputed
from mercer.kernels._docstrings import KERNEL_WRAPPER, PSD_KERNEL
from mercer.kernels._maps import Features, Labels


@PSD_KERNEL.documented
class Constant(Kernel):
    """K(x, z) = value, for samples of any kind. `kernel + 1` adds one.

    Parameters
    ----------
    value : float
        The constant, above 0.
    """

    input_kind = "objects"
    is_psd = True
    _reads_index = False

    def __init__(self, value: float = 1.0) -> None:
        self.value = value
        check_number(self, "value", above=0, at_most=1e150)

    @property
    def _kinds(self) -> set[InputKind]:
        return set()

    def _reads(self, names: list[Any]) -> Mask:
        return np.zeros(len(names), bool)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        return composite.ConstantEvaluator(float(self.value), count(X))

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.scaled(_maps.ones(count(X)), float(self.value))


class _Expression(Kernel):
    """A kernel made of others."""

    @property
    def input_kind(self) -> InputKind:
        kinds = self._kinds
        return next(iter(kinds)) if len(kinds) == 1 else "objects"

    def _reads(self, names: list[Any]) -> Mask:
        return np.asarray(np.any([part._reads(names) for part in self._operands], axis=0))

    @property
    def _reads_index(self) -> bool:
        return any(part._reads_index for part in self._operands)

    @property
    def _operands(self) -> list[Kernel]:
        return [part for part in self.get_params(deep=False).values() if isinstance(part, Kernel)]

    def _check_operand(self, name: str) -> None:
        check_is_kernel(self, name, operand := getattr(self, name))
        if isinstance(operand, Precomputed):
            allowed = "a kernel of samples (combine Gram matrices in NumPy)"
            raise refuse(self, name, allowed, operand)


class _Pair(_Expression):
    def __init__(self, k1: Kernel, k2: Kernel) -> None:
        self.k1, self.k2 = k1, k2
        self._check_operand("k1")
        self._check_operand("k2")

    @property
    def is_psd(self) -> bool | None:
        # An indefinite operand settles nothing: the other may make up for it.
        return True if self.k1.is_psd and self.k2.is_psd else None

    @property
    def _kinds(self) -> set[InputKind]:
        return self.k1._kinds | self.k2._kinds

    def _factored_operands(self) -> tuple[Factored, Factored] | None:
        first, second = self.k1._factor_out_exponent(), self.k2._factor_out_exponent()
        if first is None and second is None:
            return None
        return first or (self.k1, _no_growth), second or (self.k2, _no_growth)


class _Wrapper(_Expression):
    """A kernel made of one other."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._check_operand("kernel")

    @property
    def is_psd(self) -> bool | None:
        return self.kernel.is_psd

    @property
    def _kinds(self) -> set[InputKind]:
        return self.kernel._kinds


class Sum(_Pair):
    """K(x, z) = k1(x, z) + k2(x, z), written `k1 + k2`.

    Parameters
    ----------
    k1, k2 : Kernel
        The two terms.

    Attributes
    ----------
    is_psd : bool or None
        True if both kernels are positive semidefinite, and otherwise None, for not known.
    """

    _precedence = 1

    def __repr__(self) -> str:
        left, right = _operand(self.k1, 1), _operand(self.k2, 2)
        if isinstance(self.k2, Constant):
            right = _number(self.k2.value)
        elif isinstance(self.k1, Constant):
            left = _number(self.k1.value)
        return f"{left} + {right}"

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        return composite.SumEvaluator.of(self.k1._make_evaluator(X), self.k2._make_evaluator(X))

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.side_by_side(self.k1._features(X, labels), self.k2._features(X, labels))

    def _factor_out_exponent(self) -> Factored | None:
        if (operands := self._factored_operands()) is None:
            return None
        (k1, g1), (k2, g2) = operands

        def growth(X: Samples) -> Any:
            return np.maximum(g1(X), g2(X))

        first = _Rescaled(k1, lambda _, X: np.exp(g1(X) - growth(X)))
        return first + _Rescaled(k2, lambda _, X: np.exp(g2(X) - growth(X))), growth


class Product(_Pair):
    """K(x, z) = k1(x, z) k2(x, z), written `k1 * k2`.

    Parameters
    ----------
    k1, k2 : Kernel
        The two factors.

    Attributes
    ----------
    is_psd : bool or None
        True if both kernels are positive semidefinite, and otherwise None, for not known.
    """

    _precedence = 2

    def __repr__(self) -> str:
        return f"{_operand(self.k1, 2)} * {_operand(self.k2, 3)}"

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        parts = [self.k1._make_evaluator(X), self.k2._make_evaluator(X)]
        return within_limit(composite.ProductEvaluator(parts, [1.0, 1.0]), self)

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.pairwise(self.k1._features(X, labels), self.k2._features(X, labels))

    def _factor_out_exponent(self) -> Factored | None:
        if (operands := self._factored_operands()) is None:
            return None
        (k1, g1), (k2, g2) = operands
        return k1 * k2, lambda X: g1(X) + g2(X)


@KERNEL_WRAPPER.documented
class Scaled(_Wrapper):
    """K(x, z) = factor kernel(x, z), written `factor * kernel`.

    Parameters
    ----------
    kernel : Kernel
        The kernel to multiply.
    factor : float
        The multiplier, above 0.
    """

    _precedence = 2

    def __init__(self, kernel: Kernel, factor: float) -> None:
        super().__init__(kernel)
        self.factor = factor
        check_number(self, "factor", above=0)

    def __repr__(self) -> str:
        return f"{_number(self.factor)} * {_operand(self.kernel, 3)}"

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        inner = self.kernel._make_evaluator(X)
        return within_limit(composite.SumEvaluator.of(inner, factor=float(self.factor)), self)

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.scaled(self.kernel._features(X, labels), float(self.factor))

    def _factor_out_exponent(self) -> Factored | None:
        factored = self.kernel._factor_out_exponent()
        return None if factored is None else (self.factor * factored[0], factored[1])


class Power(_Wrapper):
    """K(x, z) = kernel(x, z)^exponent for a whole exponent, written `kernel ** exponent`.

    Parameters
    ----------
    kernel : Kernel
        The base.
    exponent : int
        The power, at least 0.

    Attributes
    ----------
    is_psd : bool or None
        True if `kernel` is positive semidefinite or the exponent is 0. Otherwise it is None, for not
        known, from an exponent of 2.
    """

    _precedence = 3

    def __init__(self, kernel: Kernel, exponent: int) -> None:
        super().__init__(kernel)
        self.exponent = exponent
        check_integer(self, "exponent", at_least=0)

    @property
    def is_psd(self) -> bool | None:
        if self.exponent == 0 or self.kernel.is_psd:
            return True
        return self.kernel.is_psd if self.exponent == 1 else None

    def __repr__(self) -> str:
        return f"{_operand(self.kernel, 4)} ** {_number(self.exponent)}"

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        evaluator = composite.PowerEvaluator(self.kernel._make_evaluator(X), int(self.exponent))
        return within_limit(evaluator, self)

    def _features(self, X: Samples, labels: Labels) -> Features:
        if self.exponent == 0:
            return _maps.ones(count(X))
        return _maps.power(self.kernel._features(X, labels), int(self.exponent))

    def _factor_out_exponent(self) -> Factored | None:
        if (factored := self.kernel._factor_out_exponent()) is None:
            return None
        kernel, growth = factored
        return kernel**self.exponent, lambda X: self.exponent * growth(X)


@KERNEL_WRAPPER.documented
class Normalized(_Wrapper):
    """K(x, z) = kernel(x, z) / sqrt(kernel(x, x) kernel(z, z)), and 0 where either of those is 0.

    Parameters
    ----------
    kernel : Kernel
        The kernel to normalise. It must have K(x, x) >= 0.

    Examples
    --------
    >>> from mercer.kernels import Linear
    >>> Normalized(Linear())([[3.0, 4.0]], [[1.0, 0.0], [0.0, 0.0]])
    array([[0.6, 0. ]])
    """

    _is_normalized = True

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        kernel = without_exponent(self.kernel)
        inner = kernel._make_evaluator(X)
        return (
            inner
            if kernel._is_normalized
            else composite.RescaledEvaluator.of(inner, X, self._scales)
        )

    def _scales(self, inner: KernelEvaluator, X: Samples) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            diagonal = without_overflow(inner.diagonal, self.kernel)
        if diagonal.min(initial=0) < 0:
            raise ValueError(
                f"{self} needs K(x, x) >= 0, but {self.kernel} gives {diagonal.min():.3g} for a sample."
            )
        return 1 / np.sqrt(np.where(diagonal > 0, diagonal, np.inf))

    def _features(self, X: Samples, labels: Labels) -> Features:
        inner = self.kernel._features(X, labels)
        if any(getattr(part, "_vocabulary", None) is not None for part in parts_of(self)):
            # N-grams outside the vocabulary have no column, but still count towards the norm.
            return _maps.normalized(inner, lambda: np.sqrt(self.kernel.diag(X)))
        return _maps.normalized(inner)


@KERNEL_WRAPPER.documented
class Columns(_Wrapper):
    """K(x, z) = kernel(x[columns], z[columns]), for one column or several, by position or by name.

    Parameters
    ----------
    kernel : Kernel
        The kernel that reads those columns.
    columns : int, str, or list of int or of str
        Their positions, or their names in a DataFrame. Give a string kernel its one column of text
        as a single position or name.

    Examples
    --------
    >>> from mercer.kernels import Linear
    >>> Columns(Linear(), [0, 2])([[1.0, 100.0, 2.0]])
    array([[5.]])
    """

    def __init__(self, kernel: Kernel, columns: int | str | Iterable[int] | Iterable[str]) -> None:
        super().__init__(kernel)
        self.columns = _plain(columns)
        if {type(column) for column in self._listed} not in ({int}, {str}):
            raise refuse(self, "columns", "a position, a name, or a list of either", columns)

    @property
    def _listed(self) -> list[Any]:
        return self.columns if isinstance(self.columns, list) else [self.columns]

    @property
    def _kinds(self) -> set[InputKind]:
        numeric = self.kernel.input_kind == "numbers" and isinstance(self._listed[0], int)
        return {"numbers" if numeric else "objects"}

    def _reads(self, names: list[Any]) -> Mask:
        positions = {name: at for at, name in enumerate(names) if isinstance(name, str)}
        chosen = [positions.get(each, each) for each in self._listed]
        if not all(at in range(-len(names), len(names)) for at in chosen):
            return np.ones(len(names), bool)  # `_convert` names the missing column
        read = np.zeros(len(names), bool)
        read[np.array(chosen)[self.kernel._reads([names[at] for at in chosen])]] = True
        return read

    @property
    def _reads_index(self) -> bool:
        return isinstance(self.columns, list) and self.kernel._reads_index

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        return composite.ConvertedEvaluator(
            self.kernel._make_evaluator(self._convert(X)), self._convert
        )

    def _convert(self, X: Samples) -> Samples:
        chosen = columns_of(X, self._listed, self)
        if isinstance(self.columns, list) or self.kernel.input_kind == "numbers":
            return chosen
        return np.asarray(dense(chosen))[:, 0]

    def _features(self, X: Samples, labels: Labels) -> Features:
        chosen = self._convert(X)
        width = X.shape[1] if hasattr(X, "shape") else len(X[0])
        names = [c if isinstance(c, str) else labels(c % width) for c in self._listed]
        return self.kernel._features(chosen, names.__getitem__)

    def _factor_out_exponent(self) -> Factored | None:
        if (factored := self.kernel._factor_out_exponent()) is None:
            return None
        kernel, growth = factored
        return Columns(kernel, self.columns), lambda X: growth(self._convert(X))


class _Rescaled(_Wrapper):
    """s(x) kernel(x, z) s(z): a term of a sum whose exponent is factored out."""

    def __init__(self, kernel: Kernel, rule: composite.Rule) -> None:
        self.kernel, self.rule = kernel, rule

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        return composite.RescaledEvaluator.of(self.kernel._make_evaluator(X), X, self.rule)


def without_exponent(kernel: Kernel) -> Kernel:
    """Return a kernel that normalises to the same values, less the factors that would overflow."""
    factored = kernel._factor_out_exponent()
    return kernel if factored is None else factored[0]


def _no_growth(X: Samples) -> Floats:
    return np.zeros(count(X))


def _operand(kernel: Kernel, precedence: int) -> str:
    return repr(kernel) if kernel._precedence >= precedence else f"({kernel!r})"


def _number(value: object) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def _plain(columns: Any) -> Any:
    """Return Python's own numbers, strings and lists, and the same object if it is such already."""
    if isinstance(columns, np.generic):
        return columns.item()
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return columns
    if type(columns) is list and not any(isinstance(column, np.generic) for column in columns):
        return columns  # scikit-learn's clone insists on that
    return [column.item() if isinstance(column, np.generic) else column for column in columns]
