"""Kernels that fall with a distance between x and z."""

import math
from typing import Any, Self

from mercer._checks import ParameterError, check_number
from mercer._evaluators.compiled import KernelFormula
from mercer._loops.tiles import ABSOLUTE_DIFFERENCE, CHI_SQUARED, EXP2, SQUARED_DIFFERENCE, Formula
from mercer.kernels._base import CompiledKernel


class _Decay(CompiledKernel):
    """exp(-gamma d(x, z)), for a distance d that is a sum over the columns."""

    is_psd = True
    _is_normalized = True
    _term: int
    gamma: float | None

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma
        check_number(self, "gamma", at_least=0)

    @property
    def _gamma(self) -> float:
        return 1.0 if self.gamma is None else float(self.gamma)

    def _formula(self) -> KernelFormula:
        in_base_two = min(self._gamma / math.log(2), 1e307)
        return KernelFormula(self, Formula(self._term, EXP2, -in_base_two))


class RBF(_Decay):
    """K(x, z) = exp(-gamma |x - z|^2), or exp(-|x - z|^2 / (2 sigma^2)). By default gamma is 1."""

    _term = SQUARED_DIFFERENCE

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

    __hash__ = _Decay.__hash__

    @property
    def _gamma(self) -> float:
        return super()._gamma if self.sigma is None else 0.5 / float(self.sigma) / float(self.sigma)


def gamma_of(kernel: RBF) -> float:
    """Return gamma, however the width is spelled."""
    return kernel._gamma


class Laplacian(_Decay):
    """K(x, z) = exp(-gamma sum_k |x_k - z_k|)"""

    _term = ABSOLUTE_DIFFERENCE


class Chi2(_Decay):
    """K(x, z) = exp(-gamma sum_k (x_k - z_k)^2 / (x_k + z_k)), for x, z >= 0 and with 0 / 0 = 0."""

    _term = CHI_SQUARED
