"""Kernels that measure how much two histograms or fingerprints have in common."""

from mercer._evaluators.compiled import KernelFormula
from mercer._loops.tiles import MINIMUM, POWER, PRODUCT, RATIO, Formula
from mercer.kernels._base import CompiledKernel
from mercer.kernels._docstrings import PSD_KERNEL


@PSD_KERNEL.documented
class Intersection(CompiledKernel):
    """Histogram intersection, K(x, z) = sum_k min(x_k, z_k), for x, z >= 0. It has no parameters."""

    is_psd = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(MINIMUM, POWER, 1.0))


@PSD_KERNEL.documented
class Tanimoto(CompiledKernel):
    """K(x, z) = x.z / (x.x + z.z - x.z), and 0 between two zero vectors. It has no parameters.

    On zeros and ones it is the Jaccard index: the size of the intersection over that of the union.
    """

    is_psd = True
    _is_normalized = True

    def _formula(self) -> KernelFormula:
        return KernelFormula(self, Formula(PRODUCT, RATIO, 1.0), norm_factor=1.0)
