"""Novelty detection."""

from typing import Any, Self

from sklearn.base import OutlierMixin

from mercer._arrays import Floats, Indices, Samples
from mercer._checks import check_number
from mercer._estimators.base import BaseSVM, KernelLike
from mercer._estimators.fitting import FilePath
from mercer._formulations.base import Formulation
from mercer._formulations.one_class import OneClassFormulation


class OneClassSVM(OutlierMixin, BaseSVM):  # type: ignore[misc]
    """The one-class SVM, with the parameters and attributes of `sklearn.svm.OneClassSVM`.

    Minimises sum_ij a_i a_j K(x_i, x_j) with 0 <= a_i <= 1 and sum(a) = nu n. At most a share nu of
    the training rows is rejected.

    >>> OneClassSVM(nu=0.1).fit([[0.0], [0.5], [1.0]]).predict([[0.0], [9.0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time
        self.device = device

    def fit(
        self,
        X: Samples,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: FilePath | None = None,
        groups: Any = None,
    ) -> Self:
        """Find the region that holds most of X. `y` and `groups` are ignored."""
        return super().fit(X, y, sample_weight, checkpoint=checkpoint)

    def decision_function(self, X: Samples) -> Floats:
        """Return each row's score less the threshold: zero or more for an inlier."""
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs)

    def score_samples(self, X: Samples) -> Floats:
        """Return sum_i dual_coef_i K(x_i, x) for each row x."""
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs) - model.expansion.intercepts

    def predict(self, X: Samples) -> Indices:
        """Return 1 for an inlier and -1 for an outlier."""
        model, X = self._query(X)
        return model.predict(X, self.n_jobs)

    def _formulation(self) -> Formulation:
        check_number(self, "nu", above=0, at_most=1)
        return OneClassFormulation(nu=float(self.nu))
