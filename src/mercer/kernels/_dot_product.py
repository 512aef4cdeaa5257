"""Kernels that are functions of the dot product x.z."""

from mercer._arrays import Samples
from mercer._checks import check_integer, check_number
from mercer._embedding.base import Embedding
from mercer._embedding.compiled import CompiledEmbedding, Recipe
from mercer._loops.tiles import POWER, PRODUCT, TANH, Formula
from mercer._samples import as_numbers
from mercer.kernels._base import Kernel


class Linear(Kernel):
    """K(x, z) = x.z"""

    is_psd = True

    def _embed(self, X: Samples) -> Embedding:
        recipe = Recipe(self, Formula(PRODUCT, POWER, 1.0))
        return CompiledEmbedding.of(recipe, as_numbers(X, self)).check_size()


class Polynomial(Kernel):
    """K(x, z) = (gamma x.z + coef0)^degree, which is homogeneous at coef0=0."""

    def __init__(self, degree: int = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        self.degree, self.gamma, self.coef0 = degree, gamma, coef0
        check_integer(self, "degree", at_least=0)
        check_number(self, "gamma", at_least=0)
        check_number(self, "coef0")

    @property
    def is_psd(self) -> bool:
        constant = self.gamma == 0 and self.degree % 2 == 0
        return bool(self.coef0 >= 0 or self.degree == 0 or constant)

    def _embed(self, X: Samples) -> Embedding:
        formula = Formula(PRODUCT, POWER, float(self.gamma), int(self.degree))
        recipe = Recipe(self, formula, shift=float(self.coef0))
        return CompiledEmbedding.of(recipe, as_numbers(X, self)).check_size()


class Sigmoid(Kernel):
    """K(x, z) = tanh(gamma x.z + coef0). It is not positive semidefinite, but it still trains."""

    def __init__(self, gamma: float = 1.0, coef0: float = 0.0) -> None:
        self.gamma, self.coef0 = gamma, coef0
        check_number(self, "gamma", at_least=0)
        check_number(self, "coef0")

    @property
    def is_psd(self) -> bool:
        return bool(self.gamma == 0 and self.coef0 >= 0)

    def _embed(self, X: Samples) -> Embedding:
        recipe = Recipe(self, Formula(PRODUCT, TANH, float(self.gamma)), shift=float(self.coef0))
        return CompiledEmbedding.of(recipe, as_numbers(X, self))
