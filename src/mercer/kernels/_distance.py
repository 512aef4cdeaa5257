"""Kernels that fall with a distance between x and z."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Samples
from mercer._checks import ParameterError, check_number
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import CompiledEvaluator, KernelFormula, is_mostly_zero, sample_of
from mercer._loops.tiles import (
    ABSOLUTE_DIFFERENCE,
    CHI_SQUARED,
    EXP2,
    PRODUCT,
    SQUARED_DIFFERENCE,
    Formula,
)
from mercer._samples import as_numbers
from mercer.kernels._base import Kernel

# |x|^2 + |z|^2 - 2 x.z loses gamma |x|^2 roundings of the exponent. Beyond this many, take the
# differences themselves, which is slower.
_CANCELLATION = 2000


class RBF(Kernel):
    """K(x, z) = exp(-gamma |x - z|^2), or exp(-|x - z|^2 / (2 sigma^2)). By default gamma is 1."""

    is_psd = True
    _is_normalized = True

    def __init__(self, gamma: float | None = None, *, sigma: float | None = None) -> None:
        self.gamma, self.sigma = gamma, sigma
        if gamma is not None and sigma is not None:
            raise ParameterError(
                f"RBF takes gamma or sigma, not both (got gamma={gamma!r}, sigma={sigma!r}): "
                "gamma = 1 / (2 sigma^2)."
            )
        if gamma is not None:
            check_number(self, "gamma", at_least=0)
        if sigma is not None:
            check_number(self, "sigma", above=1e-150)

    def set_params(self, **params: Any) -> Self:
        """Change the width. A new gamma replaces a sigma, and the reverse, so either can be tuned."""
        given = any(params.get(name) is not None for name in ("gamma", "sigma"))
        return super().set_params(**({"gamma": None, "sigma": None} if given else {}) | params)

    def __eq__(self, other: object) -> bool:
        if type(self) is RBF and type(other) is RBF:  # however the width is spelled
            return self._gamma == other._gamma
        return super().__eq__(other)

    __hash__ = Kernel.__hash__

    @property
    def _gamma(self) -> float:
        if self.sigma is not None:
            return 0.5 / float(self.sigma) / float(self.sigma)
        return 1.0 if self.gamma is None else float(self.gamma)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        X, rate = as_numbers(X, self), _in_base_two(self._gamma)
        formula = Formula(PRODUCT, EXP2, 2 * rate)
        definition = KernelFormula(self, formula, norm_factor=-rate, centre=_useful_centre(X))
        evaluator = CompiledEvaluator.of(definition, X)
        if self._gamma * float(evaluator.norms.max(initial=0)) <= _CANCELLATION:
            return evaluator
        return CompiledEvaluator.of(
            KernelFormula(self, Formula(SQUARED_DIFFERENCE, EXP2, -rate)), X
        )


class _Decay(Kernel):
    """exp(-gamma d(x, z)), for a distance d that is a sum over the columns."""

    is_psd = True
    _is_normalized = True
    _term: int

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma
        check_number(self, "gamma", at_least=0)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        formula = Formula(self._term, EXP2, -_in_base_two(self.gamma))
        return CompiledEvaluator.of(KernelFormula(self, formula), as_numbers(X, self))


class Laplacian(_Decay):
    """K(x, z) = exp(-gamma sum_k |x_k - z_k|)"""

    _term = ABSOLUTE_DIFFERENCE


class Chi2(_Decay):
    """K(x, z) = exp(-gamma sum_k (x_k - z_k)^2 / (x_k + z_k)), for x, z >= 0 and with 0 / 0 = 0."""

    _term = CHI_SQUARED


def _in_base_two(gamma: float) -> float:
    return min(float(gamma) / math.log(2), 1e307)


def _useful_centre(X: Any) -> Floats | None:
    """Return the columns' medians, if moving there earns the copy that it takes.

    Centring keeps |x|^2 small, so that distances do not cancel. The median also turns a column's
    usual value into a zero, which the sparse loops skip.
    """
    if sparse.issparse(X) or len(X) == 0:
        return None
    sample = sample_of(X)
    centre: Floats = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(all="ignore"):
        centred = sample - centre
    closer = 4 * np.vdot(centred, centred) < np.vdot(sample, sample)
    return centre if centre.any() and (closer or is_mostly_zero(centred)) else None
