"""Estimators that choose their own parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Samples
from mercer._estimators.base import KernelChoice
from mercer._estimators.classifier import wants_probabilities
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR
from mercer._search.base import Search

Grid = Sequence[Any] | Array | int | None


class SVCCV(ClassifierMixin, Search):  # type: ignore[misc]
    """An `SVC` whose C and gamma are chosen by cross-validation. docs/tuning.md explains how.

    `Cs` and `gammas` are lists of values, or how many to choose from the data; None lets the search
    choose them, refine round the best and go beyond an edge. `kernel_grid` maps other parameters of
    the kernel to lists. `cv` and `scoring` are as in `GridSearchCV`, and the rest as in `SVC`.

    >>> from sklearn.datasets import load_iris
    >>> SVCCV(Cs=[0.01, 1], gammas=[0.5]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1, 'gamma': 0.5}
    """

    _machine = SVC
    _grids: ClassVar = {"gamma": "gammas", "C": "Cs"}

    def __init__(
        self,
        *,
        Cs: Grid = None,
        gammas: Grid = None,
        kernel: KernelChoice = "rbf",
        kernel_grid: Mapping[str, Sequence[Any]] | None = None,
        cv: Any = None,
        scoring: Any = None,
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.kernel = kernel
        self.kernel_grid = kernel_grid
        self.cv = cv
        self.scoring = scoring
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.probability = probability
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.device = device

    score = Search.score
    """`score(X, y, sample_weight=None)` applies `scoring` to the best estimator."""

    def decision_function(self, X: Samples) -> Any:
        """Return the best estimator's decision values."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Samples) -> Any:
        """Return the best estimator's probabilities."""
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Samples) -> Any:
        """Return the logarithm of `predict_proba`."""
        check_is_fitted(self)
        return self.best_estimator_.predict_log_proba(X)


class SVRCV(RegressorMixin, Search):  # type: ignore[misc]
    """An `SVR` whose C, gamma and epsilon are chosen by cross-validation, as `SVCCV` does it.

    The score is R^2 by default, and the negated squared error under `cv=LeaveOneOut()`.

    >>> X, y = [[x] for x in range(10)], range(10)
    >>> SVRCV(kernel="linear", Cs=[1], epsilons=[0, 2]).fit(X, y).best_params_
    {'C': 1, 'epsilon': 0}
    """

    _machine = SVR
    _grids: ClassVar = {"gamma": "gammas", "C": "Cs", "epsilon": "epsilons"}

    def __init__(
        self,
        *,
        Cs: Grid = None,
        gammas: Grid = None,
        epsilons: Grid = None,
        kernel: KernelChoice = "rbf",
        kernel_grid: Mapping[str, Sequence[Any]] | None = None,
        cv: Any = None,
        scoring: Any = None,
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.epsilons = epsilons
        self.kernel = kernel
        self.kernel_grid = kernel_grid
        self.cv = cv
        self.scoring = scoring
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.max_time = max_time
        self.device = device

    score = Search.score
    """`score(X, y, sample_weight=None)` applies `scoring` to the best estimator."""
