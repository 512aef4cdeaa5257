"""Kernels that are functions of the dot product x.z."""

import math

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import KernelFormula, compiled_evaluator
from mercer._loops.tiles import GROWING_EXP2, POWER, PRODUCT, TANH, Formula
from mercer._utils.arrays import Samples
from mercer._utils.checks import check_integer, check_number
from mercer.kernels import _maps
from mercer.kernels._base import CompiledKernel, Factored, Kernel
from mercer.kernels._distance import RBF
from mercer.kernels._docstrings import PSD_KERNEL
from mercer.kernels._maps import Features, Labels, NoFeatureMapError

_DOT_PRODUCT = Formula(PRODUCT, POWER, 1.0)


@PSD_KERNEL.documented
class Linear(CompiledKernel):
    """The linear kernel, K(x, z) = x.z. It has no parameters."""

    is_psd = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, _DOT_PRODUCT)

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.inputs(X, labels, self)


def linear_evaluator(X: Samples, owner: Kernel) -> KernelEvaluator:
    return compiled_evaluator(KernelFormula(owner, _DOT_PRODUCT), X)


class Polynomial(CompiledKernel):
    """K(x, z) = (gamma x.z + coef0)^degree, which is homogeneous at coef0=0.

    The defaults give the textbook's (x.z + 1)^3. Those of `SVC(kernel="poly")` are scikit-learn's:
    coef0=0 and gamma="scale".

    Parameters
    ----------
    degree : int, default=3
        The power, at least 0.
    gamma : float, default=1.0
        The factor of the dot product, at least 0.
    coef0 : float, default=1.0
        The constant, which weights the terms of lower degree.

    Attributes
    ----------
    is_psd : bool
        True if coef0 >= 0, or if the kernel is a constant that is not negative.
    """

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        check_integer(self, "degree", at_least=0)
        check_number(self, "gamma", at_least=0)
        check_number(self, "coef0")

    @property
    def is_psd(self) -> bool:
        constant = self.gamma == 0 and self.degree % 2 == 0
        return bool(self.coef0 >= 0 or self.degree == 0 or constant)

    def _formula(self) -> KernelFormula:
        formula = Formula(PRODUCT, POWER, float(self.gamma), int(self.degree))
        return KernelFormula(self, formula, shift=float(self.coef0))

    def _features(self, X: Samples, labels: Labels) -> Features:
        inputs = _maps.inputs(X, labels, self)
        if not self.is_psd:
            raise NoFeatureMapError(
                f"{self} has no real feature map: with coef0 < 0 it is not positive semidefinite."
            )
        linear = _maps.scaled(inputs, float(self.gamma))
        return _maps.power(linear, int(self.degree), abs(float(self.coef0)))


@PSD_KERNEL.documented
class Exponential(CompiledKernel):
    """K(x, z) = exp(x.z / sigma^2). Normalised, it is RBF(sigma=sigma).

    Parameters
    ----------
    sigma : float
        The width, above 0.
    """

    is_psd = True

    def __init__(self, sigma: float = 1.0) -> None:
        self.sigma = sigma
        check_number(self, "sigma", above=1e-150)

    @property
    def _rate(self) -> float:
        return 1 / float(self.sigma) / float(self.sigma)

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(PRODUCT, GROWING_EXP2, self._rate / math.log(2)))

    def _factor_out_exponent(self) -> Factored:
        return RBF(sigma=self.sigma), lambda X: self._rate / 2 * linear_evaluator(X, self).diagonal


class Sigmoid(CompiledKernel):
    """K(x, z) = tanh(gamma x.z + coef0). It is not positive semidefinite, but it still trains.

    Parameters
    ----------
    gamma : float, default=1.0
        The factor of the dot product, at least 0.
    coef0 : float, default=0.0
        The constant that is added to it.

    Attributes
    ----------
    is_psd : bool
        False, unless gamma is 0 and coef0 >= 0.

    Examples
    --------
    >>> import numpy as np
    >>> print(np.linalg.eigvalsh(Sigmoid(gamma=1, coef0=0)([[1.0], [2.0]])).round(4))
    [-0.0909  1.8518]
    """

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma, self.coef0 = gamma, coef0
        check_number(self, "gamma", at_least=0)
        check_number(self, "coef0")

    @property
    def is_psd(self) -> bool:
        return bool(self.gamma == 0 and self.coef0 >= 0)

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(PRODUCT, TANH, float(self.gamma)), float(self.coef0))
