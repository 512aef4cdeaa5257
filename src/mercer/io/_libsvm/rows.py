"""What the readers of LIBSVM's three kinds of file share, with no need of an estimator."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Array, Floats
from mercer._messages import DataError, quoted


def chosen_columns(features: Any, indices: Array) -> Any:
    """Return a column for each of these sorted indices, at a cost that ignores how large they are."""
    kept = np.isin(features.indices, indices)
    starts = np.concatenate([[0], np.cumsum(kept)])[features.indptr]
    parts = features.data[kept], np.searchsorted(indices, features.indices[kept]), starts
    return sparse.csr_array(parts, (features.shape[0], indices.size))


def finite_numbers(words: list[str], where: str) -> Floats:
    values = np.empty(len(words))
    for at, word in enumerate(words):
        try:
            values[at] = float(word) if word.isascii() and "_" not in word else math.nan
        except ValueError:
            values[at] = math.nan
        if not math.isfinite(values[at]):
            raise DataError(f"{where}: {quoted(word)} is not a finite number.")
    return values
