"""Novelty detection."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from mercer._arrays import Array, Floats, Indices, Mask, Samples
from mercer._checks import check_number
from mercer._estimators.base import FilePath, KernelChoice, Machine
from mercer._model.voting import is_inside
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.one_class import OneClass
from mercer._training.trainer import Fit


class OneClassSVM(OutlierMixin, Machine):  # type: ignore[misc]
    """The one-class machine, with the parameters and attributes of `sklearn.svm.OneClassSVM`.

    Minimises sum_ij a_i a_j K(x_i, x_j) with 0 <= a_i <= 1 and sum(a) = nu n. At most a share nu of
    the training rows is rejected.

    >>> OneClassSVM(nu=0.1).fit([[0.0], [0.5], [1.0]]).predict([[0.0], [9.0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        kernel: KernelChoice = "rbf",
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
    ) -> Self:
        """Find the region that holds most of X. `y` is ignored."""
        return super().fit(X, y, sample_weight, checkpoint=checkpoint)

    def decision_function(self, X: Samples) -> Floats:
        """Return each row's score less the threshold: zero or more for an inlier."""
        return self._fitted()._values(X, lambda values: values[0])

    def score_samples(self, X: Samples) -> Floats:
        """Return sum_i dual_coef_i K(x_i, x) for each row x."""
        fitted = self._fitted()
        return fitted.decision_function(X) + fitted.offset_

    def predict(self, X: Samples) -> Indices:
        """Return 1 for an inlier and -1 for an outlier."""
        return 2 * self._fitted()._decide(X, is_inside) - 1

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self, "nu", above=0, at_most=1)

    def _checked_targets(self, y: Any, weights: Floats) -> Array:
        return np.ones(weights.size)

    def _formulation(self, y: Array, weights: Floats, included: Mask) -> Formulation:
        return OneClass(weights, np.flatnonzero(included), float(self.nu))

    def _publish_functions(self, fit: Fit, y: Array) -> None:
        super()._publish_functions(fit, y)
        self.offset_: Floats = -self.intercept_
