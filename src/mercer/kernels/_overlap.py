"""Kernels that measure how much two histograms or fingerprints have in common."""

from mercer._arrays import Samples
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import CompiledEvaluator, KernelFormula
from mercer._evaluators.composite import within_limit
from mercer._loops.tiles import MINIMUM, POWER, PRODUCT, RATIO, Formula
from mercer._samples import as_numbers
from mercer.kernels._base import Kernel


class Intersection(Kernel):
    """K(x, z) = sum_k min(x_k, z_k), for x, z >= 0."""

    is_psd = True

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        definition = KernelFormula(self, Formula(MINIMUM, POWER, 1.0))
        return within_limit(CompiledEvaluator.of(definition, as_numbers(X, self)), self)


class Tanimoto(Kernel):
    """K(x, z) = x.z / (x.x + z.z - x.z), and 0 between two zero vectors.

    On zeros and ones it is the Jaccard index: the size of the intersection over that of the union.
    """

    is_psd = True
    _is_normalized = True

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        definition = KernelFormula(self, Formula(PRODUCT, RATIO, 1.0), norm_factor=1.0)
        return CompiledEvaluator.of(definition, as_numbers(X, self))
