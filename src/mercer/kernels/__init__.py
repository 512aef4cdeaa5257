"""Kernels as objects: `k(X, Y)` is a block, `k(X)` the Gram matrix and `k.diag(X)` its diagonal."""

from mercer.kernels._base import Kernel
from mercer.kernels._custom import BlockFunction, Precomputed
from mercer.kernels._distance import RBF
from mercer.kernels._dot_product import Linear, Polynomial, Sigmoid

__all__ = ["RBF", "BlockFunction", "Kernel", "Linear", "Polynomial", "Precomputed", "Sigmoid"]
