"""Mercer's condition, tested on a sample, and the repair of a matrix that fails it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from mercer._pickles import PickledByName
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.checks import is_integer, is_number, refuse
from mercer._utils.messages import counted
from mercer._utils.samples import count, dense, take
from mercer.kernels._base import Kernel
from mercer.kernels._custom import BlockFunction, FeatureFunction

# Relative to the largest eigenvalue. Each leaves room for the rounding of the values themselves.
RTOL, RTOL_FLOAT32 = 1e-10, 1e-5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MercerReport(PickledByName):
    """What `check_mercer` found. Print it for a summary; it is true if every check passed.

    Each parameter is also an attribute.

    Parameters
    ----------
    is_psd : bool
        Whether K is symmetric and has no eigenvalue below -tolerance.
    is_symmetric : bool
        Whether `asymmetry` is within the tolerance.
    asymmetry : float
        The largest |K(u, v) - K(v, u)|.
    min_eigenvalue : float
        The smallest eigenvalue of (K + K') / 2.
    tolerance : float
        `rtol` times the largest eigenvalue in magnitude.
    violations : ndarray of shape (n_pairs, 2)
        The pairs of rows with K(u, v)^2 > K(u, u) K(v, v), the worst first.
    witness : ndarray of shape (n_samples,), or None
        A unit vector with c'Kc = min_eigenvalue < -tolerance, if there is one. It is zero outside `rows`.
    feature_map_error : float or None
        The largest |Phi(u).Phi(v) - K(u, v)|, or None without a feature map.
    feature_map_matches : bool or None
        Whether that is within the tolerance.
    rows : ndarray of int
        The rows that were examined.
    n_samples : int
        The number of rows that were given.
    """

    is_psd: bool
    is_symmetric: bool
    asymmetry: float
    min_eigenvalue: float
    tolerance: float
    violations: Indices
    witness: Floats | None
    feature_map_error: float | None
    feature_map_matches: bool | None
    rows: Indices
    n_samples: int

    def __bool__(self) -> bool:
        return self.is_psd and self.feature_map_matches is not False

    def __repr__(self) -> str:
        scope = counted(self.n_samples, "point")
        if self.rows.size < self.n_samples:
            scope = f"a sample of {self.rows.size:,} out of {scope}"
        pairs = "none"
        if len(self.violations):
            first, second = self.violations[0]
            pairs = f"{len(self.violations):,}, the worst at rows {first} and {second}"
        lines = [
            f"{'Positive' if self.is_psd else 'Not positive'} semidefinite on {scope}.",
            f"  symmetric: {'yes' if self.is_symmetric else f'no, off by {self.asymmetry:.3g}'}",
            f"  smallest eigenvalue: {self.min_eigenvalue:.3g} (tolerance {self.tolerance:.2g})",
            f"  pairs with K(u,v)^2 > K(u,u) K(v,v): {pairs}",
        ]
        if self.witness is not None:
            lines.append(f"  witness: c'Kc = {self.min_eigenvalue:.3g} for c = report.witness")
        if self.feature_map_error is not None:
            verdict = "matches" if self.feature_map_matches else "does not match"
            lines.append(f"  feature map: {verdict} (largest error {self.feature_map_error:.3g})")
        if self.is_psd:
            lines.append("A sample can refute Mercer's condition, but never prove it.")
        return "\n".join(lines)


def check_mercer(
    kernel: Any,
    X: Samples = None,
    *,
    feature_map: Callable[[Any], Any] | None = None,
    max_samples: int = 1000,
    rtol: float | None = None,
    random_state: Any = 0,
) -> MercerReport:
    """Test whether a kernel is symmetric and positive semidefinite on some points.

    Parameters
    ----------
    kernel : Kernel, callable, or array-like of shape (n_samples, n_samples)
        A kernel, a function from two sets of samples to a matrix, or a Gram matrix.
    X : samples, default=None
        The points. A Gram matrix needs none, unless there is a feature map to apply to them.
    feature_map : callable, default=None
        A function from samples to rows of features, claimed to give Phi(X) Phi(X)' = K.
    max_samples : int, default=1000
        Of more points than this, a random sample is examined.
    rtol : float, default=None
        The tolerance over the largest eigenvalue. None means 1e-10, or 1e-5 for float32 values.
    random_state : int, RandomState or None, default=0
        The seed of that sample.

    Returns
    -------
    MercerReport
        It is true if every check passed. A sample can refute Mercer's condition, but never prove it.

    Examples
    --------
    >>> from mercer.kernels import Sigmoid
    >>> check_mercer(Sigmoid(gamma=1, coef0=0), [[1.0], [2.0]])
    Not positive semidefinite on 2 points.
      symmetric: yes
      smallest eigenvalue: -0.0909 (tolerance 1.9e-10)
      pairs with K(u,v)^2 > K(u,u) K(v,v): 1, the worst at rows 0 and 1
      witness: c'Kc = -0.0909 for c = report.witness
    """
    if rtol is not None and not (is_number(rtol) and rtol >= 0):
        raise refuse("check_mercer", "rtol", "None or a number >= 0", rtol)
    if isinstance(kernel, str | type):
        allowed = "a kernel object such as RBF(), a block function or a Gram matrix"
        raise refuse("check_mercer", "kernel", allowed, kernel)
    if X is None and (callable(kernel) or feature_map is not None):
        raise ValueError("check_mercer needs the samples X to apply a kernel or a feature map to.")
    if callable(kernel):
        size = count(X)
        rows = rows_to_examine(size, max_samples, random_state, "check_mercer")
        gram = _gram_of(kernel, take(X, rows))
    else:
        matrix = _square(kernel)
        size = matrix.shape[0]
        if X is not None and count(X) != size:
            raise ValueError(f"The Gram matrix has {size} rows, but X has {count(X)} samples.")
        rows = rows_to_examine(size, max_samples, random_state, "check_mercer")
        gram = matrix[np.ix_(rows, rows)]
    if rtol is None:
        rtol = RTOL_FLOAT32 if gram.dtype == np.float32 else RTOL
    claimed = None if feature_map is None else FeatureFunction(feature_map)(take(X, rows))
    gram = _finite(gram)
    symmetric = gram / 2 + gram.T / 2
    values, vectors = np.linalg.eigh(symmetric)
    tolerance = rtol * float(np.abs(values).max())
    asymmetry = float(np.abs(gram - gram.T).max())
    witness = None
    if values[0] < -tolerance:
        witness = np.zeros(size)
        witness[rows] = vectors[:, 0]
    error = None if claimed is None else float(np.abs(claimed - gram).max())
    return MercerReport(
        is_psd=asymmetry <= tolerance and witness is None,
        is_symmetric=asymmetry <= tolerance,
        asymmetry=asymmetry,
        min_eigenvalue=float(values[0]),
        tolerance=tolerance,
        violations=rows[_violations(symmetric, tolerance)],
        witness=witness,
        feature_map_error=error,
        feature_map_matches=None if error is None else error <= tolerance,
        rows=rows,
        n_samples=size,
    )


def _violations(gram: Floats, tolerance: float) -> Indices:
    scale = np.abs(gram).max() or 1.0  # so that the squares stay in range
    diagonal = (gram.diagonal() + tolerance) / scale
    excess = np.triu((gram / scale) ** 2 - np.outer(diagonal, diagonal), 1)
    return np.argwhere(excess > 0)[np.argsort(-excess[excess > 0], kind="stable")]


def nearest_psd(K: Any) -> Floats:
    """Return the symmetric positive semidefinite matrix nearest to K in the Frobenius norm.

    That is (K + K') / 2 with its negative eigenvalues set to zero.

    Parameters
    ----------
    K : array-like or sparse matrix of shape (n_samples, n_samples)
        The matrix to repair.

    Returns
    -------
    ndarray of shape (n_samples, n_samples)

    Examples
    --------
    >>> nearest_psd([[0.0, 2.0], [2.0, 0.0]])
    array([[1., 1.],
           [1., 1.]])
    """
    gram = _finite(_square(K))
    symmetric = gram / 2 + gram.T / 2
    values, vectors = np.linalg.eigh(symmetric)
    if values.min(initial=0) >= 0:
        return symmetric
    root = vectors[:, values > 0] * np.sqrt(values[values > 0])
    return np.asarray(root @ root.T)


def rows_to_examine(size: int, max_samples: int, random_state: Any, owner: object) -> Indices:
    if not is_integer(max_samples) or max_samples < 1:
        raise refuse(owner, "max_samples", "an integer >= 1", max_samples)
    if size == 0:
        raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
    if size <= max_samples:
        return np.arange(size)
    return np.sort(check_random_state(random_state).choice(size, max_samples, replace=False))


def _gram_of(kernel: Any, X: Samples) -> Array:
    kernel = kernel if isinstance(kernel, Kernel) else BlockFunction(kernel)
    gram: Array = kernel(X)
    if isinstance(kernel, BlockFunction):  # a tile is always float64, whatever computed it
        first = kernel._convert(take(X, np.arange(1)))
        if getattr(kernel.block(first, first), "dtype", None) == np.float32:
            return gram.astype(np.float32)
    return gram


def _square(K: Any) -> Any:
    matrix = K.tocsr() if sparse.issparse(K) else np.asarray(K)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"A Gram matrix must be square and hold real numbers; got the shape {matrix.shape} "
            f"and the type {matrix.dtype}."
        )
    return matrix


def _finite(matrix: Any) -> Floats:
    gram = np.asarray(dense(matrix), np.float64)
    if not np.isfinite(gram).all():
        raise ValueError("The Gram matrix contains NaN or infinity.")
    return gram
