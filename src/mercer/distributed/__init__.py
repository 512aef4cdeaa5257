"""Fit and predict on a Dask cluster. It needs the dask extra, here and on each worker."""

from mercer.distributed._fit import fit
from mercer.distributed._lazy import predict

__all__ = ["fit", "predict"]
