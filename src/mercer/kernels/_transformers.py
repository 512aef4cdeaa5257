"""A kernel's features as scikit-learn transformers: exact where finite, and else from a sample."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mercer._pickles import PickledByName
from mercer._utils.arrays import Array, Floats, Samples, spans
from mercer._utils.checks import check_integer, refuse
from mercer._utils.samples import count, in_order, take
from mercer.kernels import _maps
from mercer.kernels._base import Kernel, snapshot
from mercer.kernels._custom import BlockFunction, Precomputed
from mercer.kernels._definiteness import RTOL, RTOL_FLOAT32, rows_to_examine
from mercer.kernels._docstrings import COMMON, RETURNS_SELF
from mercer.kernels._strings import with_vocabulary


class _KernelTransformer(PickledByName, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    kernel: Any

    def _fit_kernel(self, X: Samples) -> tuple[Kernel, Samples]:
        if not callable(self.kernel) or isinstance(self.kernel, type | Precomputed):
            raise refuse(self, "kernel", "a kernel of samples, such as RBF()", self.kernel)
        given = isinstance(self.kernel, Kernel)
        kernel = snapshot(self.kernel) if given else BlockFunction(self.kernel)
        return kernel, self._checked(kernel, X, fitting=True)

    def _checked(self, kernel: Kernel, X: Samples, fitting: bool) -> Samples:
        if kernel.input_kind == "numbers":
            return validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=fitting)
        if len(getattr(X, "shape", ())) == 2:
            X = X if fitting else in_order(X, list(getattr(self, "feature_names_in_", ())))
            validate_data(self, X, skip_check_array=True, reset=fitting)
        return X.tocsr() if sparse.issparse(X) else Kernel._convert(kernel, X)

    def _input_names(self, input_features: Any) -> list[str] | None:
        check_is_fitted(self)
        known = getattr(self, "feature_names_in_", None)
        if input_features is None:
            return None if known is None else list(known)
        if hasattr(self, "n_features_in_"):  # this checks them against the columns of the fit
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return list(input_features)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kernel_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@COMMON.documented
class FeatureMap(_KernelTransformer):
    """The transformer X -> kernel.feature_map(X), for a kernel whose feature space is finite.

    Parameters
    ----------
    kernel : Kernel
        `Linear`, `Polynomial`, `Spectrum`, `Constant`, `FeatureFunction`, or an expression of those.

    Attributes
    ----------
    kernel_ : Kernel
        A copy of `kernel`, in which any `Spectrum` has a column for each n-gram seen in `fit`.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from mercer.kernels import Polynomial
    >>> features = FeatureMap(Polynomial(2, coef0=0)).fit([[1.0, 2.0]])
    >>> features.get_feature_names_out(["age", "dose"]).tolist()
    ['age^2', 'dose^2', 'sqrt(2) age dose']
    """

    _first_number = 1  # of an array's columns, in the pickles of releases up to 0.2

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    @RETURNS_SELF.documented
    def fit(self, X: Samples, y: Any = None) -> Self:
        """Check that the map exists and fits in memory. A spectrum kernel learns X's n-grams."""
        kernel, X = self._fit_kernel(X)
        kernel = with_vocabulary(kernel, X)
        _maps.check_rows(kernel._features(X, _maps.labels_of(X)).width, count(X), kernel)
        self.kernel_, self._example = kernel, kernel._support(X, np.arange(1))
        self._first_number = 0
        return self

    @COMMON.documented
    def transform(self, X: Samples) -> Floats:
        """Return Phi(X), one sample a row.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
        """
        check_is_fitted(self)
        return self.kernel_.feature_map(self._checked(self.kernel_, X, fitting=False))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return each feature's formula, in the inputs' names or else in x0, x1, ...

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input's columns. None means those of `fit`.

        Returns
        -------
        ndarray of str
        """
        names = self._input_names(input_features)
        labels = (lambda at: f"x{at + self._first_number}") if names is None else names.__getitem__
        features = self.kernel_._features(self._example, labels)
        return np.array(_maps.names_of(features, self.kernel_), object)


@COMMON.documented
class MercerExpansion(_KernelTransformer):
    """K(u, v) = sum_n lambda_n phi_n(u) phi_n(v), estimated from a sample by Nystroem's method.

    With eigenpairs (m lambda_n, e_n) of the Gram matrix of m points x_i,
    phi_n(u) = sum_i K(u, x_i) e_n[i] / (sqrt(m) lambda_n), which has mean square 1 on those points.

    Parameters
    ----------
    kernel : Kernel or callable
        A positive semidefinite kernel, or such a function from two sets of samples to a matrix.
    n_components : int
        The most terms to keep; None sets no limit. Those whose eigenvalue is zero to rounding are
        always dropped.
    max_samples : int
        Of more rows than this, a random sample is used.
    random_state : int, RandomState or None
        The seed of that sample.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_terms,)
        The lambda_n, largest first.
    points_ : samples
        The x_i.
    kernel_ : Kernel
        A copy of `kernel`, or a `BlockFunction` of it.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from mercer.kernels import Linear
    >>> expansion = MercerExpansion(Linear()).fit([[2.0, 0.0], [0.0, 1.0]])
    >>> expansion.eigenvalues_, expansion.transform([[3.0, 4.0]])
    (array([2. , 0.5]), array([[3., 4.]]))
    """

    def __init__(
        self,
        kernel: Any,
        n_components: int | None = None,
        *,
        max_samples: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.n_components = kernel, n_components
        self.max_samples, self.random_state = max_samples, random_state

    @RETURNS_SELF.documented
    def fit(self, X: Samples, y: Any = None) -> Self:
        """Find the eigenvalues and eigenfunctions under the distribution that X is drawn from."""
        if self.n_components is not None:
            check_integer(self, "n_components", at_least=1)
        kernel, X = self._fit_kernel(X)
        rows = rows_to_examine(count(X), self.max_samples, self.random_state, self)
        points = kernel._support(X, rows)
        gram = kernel(points)
        values, vectors = np.linalg.eigh(gram)
        largest = np.abs(values).max()
        if max(-values[0], np.abs(gram - gram.T).max()) > RTOL_FLOAT32 * largest:
            raise ValueError(
                f"{kernel} has no Mercer expansion: it is not symmetric and positive semidefinite "
                "on these samples. check_mercer(kernel, X) shows why."
            )
        # A negative eigenvalue shows how much noise there is in the small positive ones.
        floor = max(RTOL * largest / 100, -2 * values[0])
        kept = np.flatnonzero(values > floor)[::-1][: self.n_components]
        values, vectors = values[kept], vectors[:, kept]
        vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(kept.size)])
        self.kernel_, self.points_, self.eigenvalues_ = kernel, points, values / len(gram)
        self._projection = vectors / np.sqrt(values)
        return self

    @COMMON.documented
    def transform(self, X: Samples) -> Floats:
        """Return the features sqrt(lambda_n) phi_n(x), whose dot products approximate the kernel.

        Returns
        -------
        ndarray of shape (n_samples, n_terms)
        """
        check_is_fitted(self)
        X = self._checked(self.kernel_, X, fitting=False)
        out = np.empty((count(X), self.eigenvalues_.size))
        for part in spans(len(out), 2**22 // len(self._projection) + 1):
            out[part] = self.kernel_(take(X, part), self.points_) @ self._projection
        return out

    @COMMON.documented
    def eigenfunctions(self, X: Samples) -> Floats:
        """Return phi_n(x), with a row for each sample and a column for each term.

        Returns
        -------
        ndarray of shape (n_samples, n_terms)
        """
        return np.asarray(np.asarray(self.transform(X)) / np.sqrt(self.eigenvalues_))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the features: phi1, phi2 and so on.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input's columns, which are only checked against those of `fit`.

        Returns
        -------
        ndarray of str
        """
        self._input_names(input_features)
        return np.array([f"phi{n + 1}" for n in range(self.eigenvalues_.size)], object)
