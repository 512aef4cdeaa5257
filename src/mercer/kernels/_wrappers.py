"""A kernel normalised, or applied to some of the columns."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.composite import ConvertedEvaluator, RescaledEvaluator
from mercer._utils.arrays import Floats, Mask, Samples
from mercer._utils.checks import refuse
from mercer._utils.samples import columns_of, dense
from mercer.kernels import _maps
from mercer.kernels._algebra import KernelWrapper
from mercer.kernels._base import Factored, InputKind, Kernel, parts_of, without_overflow
from mercer.kernels._docstrings import KERNEL_WRAPPER
from mercer.kernels._maps import Features, Labels


@KERNEL_WRAPPER.documented
class Normalized(KernelWrapper):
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
        return inner if kernel._is_normalized else RescaledEvaluator.of(inner, X, self._scales)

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
class Columns(KernelWrapper):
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
        return ConvertedEvaluator(self.kernel._make_evaluator(self._convert(X)), self._convert)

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


def without_exponent(kernel: Kernel) -> Kernel:
    """Return a kernel that normalises to the same values, less the factors that would overflow."""
    factored = kernel._factor_out_exponent()
    return kernel if factored is None else factored[0]


def _plain(columns: Any) -> Any:
    """Return Python's own numbers, strings and lists, and the same object if it is such already."""
    if isinstance(columns, np.generic):
        return columns.item()
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return columns
    if type(columns) is list and not any(isinstance(column, np.generic) for column in columns):
        return columns  # scikit-learn's clone insists on that
    return [column.item() if isinstance(column, np.generic) else column for column in columns]
