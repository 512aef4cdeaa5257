"""Fit and predict on a Dask cluster. docs/scaling.md says which way suits which size."""

from mercer.distributed._fit import fit
from mercer.distributed._lazy import predict

__all__ = ["fit", "predict"]
