"""Support vector classification."""

import math
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from mercer._arrays import Array, Floats, Samples
from mercer._checks import check_choice, check_flag, check_integer, check_number, is_number, refuse
from mercer._estimators.base import BaseSVM, KernelLike
from mercer._formulations.base import Formulation
from mercer._formulations.classification import CSVCFormulation, NuSVCFormulation
from mercer._formulations.crammer_singer import CrammerSingerFormulation
from mercer._model.output import Classification


def wants_probabilities(classifier: Any) -> bool:
    # "deprecated" is how scikit-learn's get_params spells False.
    if not classifier.probability or classifier.probability == "deprecated":
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool
    probability: bool | str
    random_state: Any

    def decision_function(self, X: Samples) -> Floats:
        """Return the decision values.

        With two classes that is one value a row, positive for `classes_[1]`. With more it is a
        column for each class, or for each pair if `decision_function_shape="ovo"`.
        """
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs)

    def predict(self, X: Samples) -> Array:
        """Return each row's class."""
        model, X = self._query(X)
        return model.predict(X, self.n_jobs)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Samples) -> Floats:
        """Return each class's probability, calibrated on out-of-fold decision values."""
        model, X = self._query(X)
        if not isinstance(output := model.output, Classification) or output.calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return model.expansion.values(X, self.n_jobs, output.calibration.probabilities)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Samples) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))  # type: ignore[no-any-return]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self, "break_ties")
        if not (isinstance(self.probability, str) and self.probability == "deprecated"):
            check_flag(self, "probability")
        if not (self.random_state is None or isinstance(self.random_state, np.random.RandomState)):
            check_integer(self, "random_state", at_least=0)
        if isinstance(weights := self.class_weight, dict):
            if not all(is_number(w) and 0 <= w < np.inf for w in weights.values()):
                raise refuse(self, "class_weight", "finite and >= 0 for each class", weights)
        elif weights is not None:
            check_choice(self, "class_weight", ("balanced",), "a dict or None")


class SVC(Classifier):
    """C-support vector classification, with the parameters and attributes of `sklearn.svm.SVC`.

    Maximises sum(a) - 1/2 sum_ij a_i a_j y_i y_j K(x_i, x_j) with 0 <= a_i <= C and
    sum(a_i y_i) = 0. `multi_class` is "ovo" (each pair of classes), "ovr" (each class against the
    rest) or "crammer_singer" (one joint problem). docs/estimators.md lists the parameters.

    >>> model = SVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"])
    >>> model.decision_function([[3.0]]), model.certificate_.converged
    (array([2.]), True)
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        multi_class: str = "ovo",
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.multi_class = multi_class
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time
        self.device = device

    def _formulation(self) -> Formulation:
        check_choice(self, "multi_class", ("ovo", "ovr", "crammer_singer"))
        check_number(self, "C", above=0, at_most=math.inf)
        if self.multi_class != "ovo" and self.decision_function_shape == "ovo":
            allowed = f"'ovr' with multi_class={self.multi_class!r}, which has no pairs"
            raise refuse(self, "decision_function_shape", allowed, "ovo")
        kind = CrammerSingerFormulation if self.multi_class == "crammer_singer" else CSVCFormulation
        return kind(C=float(self.C), class_weight=self.class_weight, method=self.multi_class)


class NuSVC(Classifier):
    """Nu-support vector classification, with the parameters and attributes of `sklearn.svm.NuSVC`.

    Minimises sum_ij a_i a_j y_i y_j K(x_i, x_j) with 0 <= a_i <= 1, sum(a_i y_i) = 0 and
    sum(a) = nu n, for each pair of classes. At most a share nu of the rows is inside the margin, and
    at least that share are support vectors.

    >>> NuSVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"]).decision_function([[3.0]])
    array([2.])
    """

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: KernelLike = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        max_time: float | None = None,
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.max_time = max_time
        self.device = device

    def _formulation(self) -> Formulation:
        check_number(self, "nu", above=0, at_most=1)
        return NuSVCFormulation(nu=float(self.nu), class_weight=self.class_weight)
