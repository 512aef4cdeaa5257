"""Kernels as objects: `k(X, Y)` is a block, `k(X)` the Gram matrix and `k.diag(X)` its diagonal."""

from mercer.kernels._algebra import Columns, Constant, Normalized, Power, Product, Scaled, Sum
from mercer.kernels._base import Kernel
from mercer.kernels._conformance import check_kernel
from mercer.kernels._custom import BlockFunction, FeatureFunction, PairFunction, Precomputed
from mercer.kernels._definiteness import MercerReport, check_mercer, nearest_psd
from mercer.kernels._learned import Learned
from mercer.kernels._numbers import (
    RBF,
    Chi2,
    Exponential,
    Intersection,
    Laplacian,
    Linear,
    Matern,
    MinMax,
    Polynomial,
    Sigmoid,
    Tanimoto,
)
from mercer.kernels._rkhs import RKHSFunction
from mercer.kernels._strings import Spectrum, Subsequence
from mercer.kernels._transformers import FeatureMap, MercerExpansion

__all__ = [
    "RBF",
    "BlockFunction",
    "Chi2",
    "Columns",
    "Constant",
    "Exponential",
    "FeatureFunction",
    "FeatureMap",
    "Intersection",
    "Kernel",
    "Laplacian",
    "Learned",
    "Linear",
    "Matern",
    "MercerExpansion",
    "MercerReport",
    "MinMax",
    "Normalized",
    "PairFunction",
    "Polynomial",
    "Power",
    "Precomputed",
    "Product",
    "RKHSFunction",
    "Scaled",
    "Sigmoid",
    "Spectrum",
    "Subsequence",
    "Sum",
    "Tanimoto",
    "check_kernel",
    "check_mercer",
    "nearest_psd",
]

for _name in __all__:  # stored objects then name this module, and not a private one
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
