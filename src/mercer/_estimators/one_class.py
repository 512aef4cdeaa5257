"""Novelty detection."""

from typing import Any, Self

from sklearn.base import OutlierMixin

from mercer._estimators.base import BaseSVM, KernelLike, init_from_fields
from mercer._estimators.fitting import FilePath
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.one_class import OneClassFormulation
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.checks import check_number
from mercer._utils.docstrings import documented


@documented
@init_from_fields
class OneClassSVM(OutlierMixin, BaseSVM):  # type: ignore[misc]
    """The one-class SVM, a drop-in for `sklearn.svm.OneClassSVM`.

    Minimises sum_ij a_i a_j K(x_i, x_j) with 0 <= a_i <= 1 and sum(a) = nu n. `Conformal` sets its
    false alarm rate on new rows.

    Parameters
    ----------
    nu : float
        At most this share of the training rows are rejected, and at least this share are support
        vectors. It is above 0 and at most 1.

    Attributes
    ----------
    offset_ : array of shape (1,)
        The threshold on `score_samples`, which is `-intercept_`.
    certificate_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
    functions_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    components_, compression_
    density_marks_ : array
        Only from a LIBSVM model file that has them: quantiles of the training rows' decision values.

    Examples
    --------
    >>> from mercer import OneClassSVM
    >>> OneClassSVM(nu=0.1).fit([[0.0], [0.5], [1.0]]).predict([[0.0], [9.0]])
    array([ 1, -1])
    """

    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    nu: float = 0.5
    shrinking: bool = True
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"

    @documented
    def fit(
        self,
        X: Samples,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: FilePath | None = None,
        groups: Any = None,
    ) -> Self:
        """Find the region that holds most of X.

        Parameters
        ----------
        y : any
            Ignored.
        groups : any
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight, checkpoint=checkpoint)

    @documented
    def decision_function(self, X: Samples) -> Floats:
        """Return `score_samples` less `offset_`.

        Returns
        -------
        array of shape (n_samples,)
            Zero or more for an inlier.
        """
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs)

    @documented
    def score_samples(self, X: Samples) -> Floats:
        """Return sum_i dual_coef_i K(x_i, x) for each row x.

        Returns
        -------
        array of shape (n_samples,)
            Lower for a more unusual row.
        """
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs) - model.expansion.intercepts

    @documented
    def predict(self, X: Samples) -> Indices:
        """Say which rows are outliers.

        Returns
        -------
        array of shape (n_samples,)
            1 for an inlier and -1 for an outlier.
        """
        model, X = self._query(X)
        return model.predict(X, self.n_jobs)

    def _formulation(self) -> Formulation:
        check_number(self, "nu", above=0, at_most=1)
        return OneClassFormulation(nu=float(self.nu))
