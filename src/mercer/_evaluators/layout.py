"""Centre a matrix's rows, and lay them out as the loops read them."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer._loops.points import compress
from mercer._utils.arrays import Array, Floats, Indices, readonly
from mercer._utils.samples import dense

SPARSE_BELOW = 0.3  # share of non-zeros under which skipping the zeros pays


def sample_of(X: Floats) -> Floats:
    """Return up to 256 evenly spaced rows; fewer of wide ones, which are costly to study."""
    wanted = min(max(min(2**18, X.size // 8) // max(X.shape[1], 1), 32), 256)
    return X[:: len(X) // wanted + 1]


def is_mostly_zero(sample: Floats) -> bool:
    return bool(sample.shape[1] >= 8 and np.count_nonzero(sample) < SPARSE_BELOW * sample.size)


def useful_centre(X: Any) -> Floats | None:
    """Return the columns' medians, if moving there earns the copy that it takes.

    Centring keeps |x|^2 small, so that distances do not cancel. The median also turns a column's
    usual value into a zero, which the sparse loops skip.
    """
    if sparse.issparse(X) or len(X) == 0:
        return None
    sample = sample_of(X)
    centre: Floats = np.sort(sample, axis=0)[len(sample) // 2].copy()
    with np.errstate(all="ignore"):
        centred = sample - centre
    closer = 4 * np.vdot(centred, centred) < np.vdot(sample, sample)
    return centre if centre.any() and (closer or is_mostly_zero(centred)) else None


def laid_out_dense(X: Any, centre: Floats | None) -> tuple[Indices, Array, Floats]:
    X = dense(X)
    starts = np.arange(len(X) + 1) * X.shape[1]
    return starts, np.zeros(0, np.uint32), (X if centre is None else X - centre).reshape(-1)


def laid_out_sparse(X: Any, centre: Floats | None) -> tuple[Indices, Array, Floats]:
    if sparse.issparse(X) and centre is None:
        return X.indptr.astype(np.intp), X.indices.astype(np.uint32), np.ascontiguousarray(X.data)
    X = dense(X)
    # Room for every entry costs nothing: pages that are never written are never given.
    starts = np.empty(len(X) + 1, np.intp)
    features, values = np.empty(X.size + 1, np.uint32), np.empty(X.size + 1)
    centre = np.zeros(X.shape[1]) if centre is None else centre
    compress(readonly(X), centre, starts, features, values)
    return starts, features[: starts[-1]].copy(), values[: starts[-1]].copy()


def without_unused(X: Any, used: Indices) -> Any:
    """Renumber a CSR matrix's columns, with one more for all the entries outside `used`.

    That one meets only zeros, so its entries count in K(x, x) and nowhere else.
    """
    X = sparse.csr_array(X)
    places = np.searchsorted(used, X.indices)
    places[np.append(used, -1)[places] != X.indices] = used.size
    return sparse.csr_array((X.data, places, X.indptr), (X.shape[0], used.size + 1))
