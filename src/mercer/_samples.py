"""Collections of samples: arrays, sparse matrices, tables and plain lists."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array  # both are in its public API reference

from mercer._arrays import Indices, Samples


def count(X: Samples) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take(X: Samples, rows: Indices | slice) -> Samples:
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[rows]
    return _safe_indexing(X, rows)


def as_numbers(X: Samples, owner: object) -> Any:
    """Return a C-ordered float64 array or a canonical CSR matrix, copying only where needed."""
    ready = type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.shape[1] > 0
    if ready and X.flags.c_contiguous:
        return X
    try:
        X = check_array(
            X,
            accept_sparse="csr",
            dtype=np.float64,
            order="C",
            ensure_min_samples=0,
            ensure_all_finite=False,
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{type(owner).__name__} takes a matrix of numbers, one sample a row. {error}"
        ) from error
    if sparse.issparse(X):
        X = _canonical(X)
    return X


def _canonical(X: Any) -> Any:
    # The loops trust these indices. A new object, because SciPy's check may alter the one it checks.
    X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
