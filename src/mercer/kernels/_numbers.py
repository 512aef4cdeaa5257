"""Kernels on rows of numbers: functions of the dot product, of a distance, or of an overlap."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import KernelFormula, compiled_evaluator
from mercer._loops import formulas
from mercer._loops.formulas import Formula
from mercer._utils.arrays import Floats, Mask, Samples
from mercer._utils.checks import ParameterError, check_integer, check_number, is_number, refuse
from mercer.kernels import _maps
from mercer.kernels._base import CompiledKernel, Factored, Kernel, same_value
from mercer.kernels._docstrings import PSD_KERNEL, RETURNS_SELF
from mercer.kernels._maps import Features, Labels, NoFeatureMapError

_DOT_PRODUCT = Formula(formulas.PRODUCT, formulas.POWER, 1.0)


@PSD_KERNEL.documented
class Linear(CompiledKernel):
    """The linear kernel, K(x, z) = x.z. It has no parameters."""

    is_psd = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, _DOT_PRODUCT)

    def _features(self, X: Samples, labels: Labels) -> Features:
        return _maps.inputs(X, labels, self)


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
        formula = Formula(formulas.PRODUCT, formulas.POWER, float(self.gamma), int(self.degree))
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
        return KernelFormula(
            self, Formula(formulas.PRODUCT, formulas.GROWING_EXP2, self._rate / math.log(2))
        )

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
        return KernelFormula(
            self, Formula(formulas.PRODUCT, formulas.TANH, float(self.gamma)), float(self.coef0)
        )


class _Decay(CompiledKernel):
    """exp(-gamma d(x, z)), for a distance d that is a sum over the columns."""

    is_psd = True
    _is_normalized = True
    _term: int
    gamma: Any

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma
        check_number(self, "gamma", at_least=0)

    @property
    def _gamma(self) -> float | Floats:
        return 1.0 if self.gamma is None else _numbers(self.gamma)

    def _formula(self) -> KernelFormula:
        gamma, stretch = _split(self._gamma)
        in_base_two = min(gamma / math.log(2), 1e307)
        return KernelFormula(
            self, Formula(self._term, formulas.EXP2, -in_base_two), stretch=stretch
        )


@PSD_KERNEL.documented
class RBF(_Decay):
    """The Gaussian kernel, K(x, z) = exp(-gamma |x - z|^2) = exp(-|x - z|^2 / (2 sigma^2)).

    With a gamma for each column it is exp(-sum_k gamma_k (x_k - z_k)^2), and 0 ignores a column.

    Parameters
    ----------
    gamma : float or array-like of shape (n_features,)
        At least 0. The larger it is, the narrower the kernel. None means 1, unless `sigma` is given.
    sigma : float
        The width, above 0, in place of gamma = 1 / (2 sigma^2). Give only one of the two.

    Examples
    --------
    >>> RBF([1, 0])([[0, 0]], [[0, 9], [1, 9]]).round(3)
    array([[1.   , 0.368]])
    """

    _term = formulas.SQUARED_DIFFERENCE

    def __init__(self, gamma: ArrayLike | None = None, *, sigma: float | None = None) -> None:
        self.gamma, self.sigma = gamma, sigma
        if gamma is not None and sigma is not None:
            raise ParameterError(
                f"RBF takes gamma or sigma, not both (got gamma={gamma!r}, sigma={sigma!r}): "
                "gamma = 1 / (2 sigma^2)."
            )
        if gamma is not None:
            _check_widths(self, "gamma", at_least=0)
        if sigma is not None:
            check_number(self, "sigma", above=1e-150)

    @RETURNS_SELF.documented
    def set_params(self, **params: Any) -> Self:
        """Change the width. A new gamma replaces a sigma, and the reverse, so either can be tuned.

        Parameters
        ----------
        **params : dict
            The new `gamma` or `sigma`.
        """
        if any(params.get(name) is not None for name in ("gamma", "sigma")):
            params = {"gamma": None, "sigma": None} | params
        return super().set_params(**params)

    def _reads(self, names: list[Any]) -> Mask:
        gamma = np.asarray(self._gamma)
        return gamma > 0 if gamma.shape == (len(names),) else super()._reads(names)

    def __eq__(self, other: object) -> bool:
        if type(self) is RBF and type(other) is RBF:  # however the width is spelled
            return same_value(self._gamma, other._gamma)
        return super().__eq__(other)

    __hash__ = _Decay.__hash__

    @property
    def _gamma(self) -> float | Floats:
        return super()._gamma if self.sigma is None else 0.5 / float(self.sigma) / float(self.sigma)


@PSD_KERNEL.documented
class Matern(CompiledKernel):
    """K(x, z) = p(a) exp(-a), for a = sqrt(2 nu) |(x - z) / length_scale|, as in scikit-learn.

    p is 1, 1 + a or 1 + a + a^2 / 3 for a `nu` of 0.5, 1.5 or 2.5.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,)
        The width, above 0, for all columns or for each.
    nu : {0.5, 1.5, 2.5}
        The larger it is, the smoother the functions. `RBF` is the limit.

    Examples
    --------
    >>> Matern(2.0, nu=0.5)([[0, 0]], [[0, 2]]).round(3)
    array([[0.368]])
    """

    is_psd = True
    _is_normalized = True

    def __init__(self, length_scale: ArrayLike = 1.0, nu: float = 1.5) -> None:
        self.length_scale, self.nu = length_scale, nu
        _check_widths(self, "length_scale", above=1e-150)
        if not (is_number(nu) and nu in (0.5, 1.5, 2.5)):
            raise refuse(self, "nu", "0.5, 1.5 or 2.5", nu)

    def _formula(self) -> KernelFormula:
        lengths = _numbers(self.length_scale)
        rate, stretch = _split(2 * float(self.nu) / lengths / lengths)
        formula = Formula(formulas.SQUARED_DIFFERENCE, formulas.MATERN, rate, int(self.nu))
        return KernelFormula(self, formula, stretch=stretch)


@PSD_KERNEL.documented
class Laplacian(_Decay):
    """K(x, z) = exp(-gamma sum_k |x_k - z_k|), on the L1 distance."""

    _term = formulas.ABSOLUTE_DIFFERENCE


@PSD_KERNEL.documented
class Chi2(_Decay):
    """K(x, z) = exp(-gamma sum_k (x_k - z_k)^2 / (x_k + z_k)), for x, z >= 0 and with 0 / 0 = 0."""

    _term = formulas.CHI_SQUARED


@PSD_KERNEL.documented
class Intersection(CompiledKernel):
    """Histogram intersection, K(x, z) = sum_k min(x_k, z_k), for x, z >= 0. It has no parameters."""

    is_psd = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(formulas.MINIMUM, formulas.POWER, 1.0))


@PSD_KERNEL.documented
class Tanimoto(CompiledKernel):
    """K(x, z) = x.z / (x.x + z.z - x.z), and 0 between two zero vectors. It has no parameters.

    On zeros and ones it is the Jaccard index: the size of the intersection over that of the union.
    """

    is_psd = True
    _is_normalized = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(formulas.PRODUCT, formulas.RATIO, 1.0), norm_factor=1.0)


@PSD_KERNEL.documented
class MinMax(CompiledKernel):
    """K(x, z) = sum_k min(x_k, z_k) / sum_k max(x_k, z_k), for x, z >= 0. It has no parameters.

    It is the Tanimoto kernel for counts, such as a molecule's fingerprint, and 0 between two zero
    vectors.

    Examples
    --------
    >>> MinMax()([[2, 1, 0]], [[1, 1, 1]])
    array([[0.5]])
    """

    is_psd = True
    _is_normalized = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(formulas.MINIMUM, formulas.RATIO, 1.0), norm_factor=1.0)


def linear_evaluator(X: Samples, owner: Kernel) -> KernelEvaluator:
    return compiled_evaluator(KernelFormula(owner, _DOT_PRODUCT), X)


def gamma_of(kernel: RBF) -> float | Floats:
    """Return gamma, however the width is spelled."""
    return kernel._gamma


def _split(rates: float | Floats) -> tuple[float, Floats | None]:
    """Return one rate for a squared distance, and any factors of the columns that make up the rest."""
    if isinstance(rates, float):
        return rates, None
    return float(rates.max()), np.sqrt(rates / (rates.max() or 1))


def _numbers(value: Any) -> float | Floats:
    return np.array(value, float) if np.ndim(value) else float(value)


def _check_widths(owner: Any, name: str, **limit: float) -> None:
    """Require a number within the limit, or one for each column."""
    value = getattr(owner, name)
    if not isinstance(value, list | tuple) and not np.ndim(value):
        check_number(owner, name, **limit)
    elif not len(value):
        raise refuse(owner, name, "a number, or one for each column", value)
    else:
        for each in value:
            check_number(owner, name, **limit, value=each)
