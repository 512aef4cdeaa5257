"""Support vector classification."""

import math
from typing import Any

from mercer._checks import check_choice, check_number, refuse
from mercer._estimators.base import KernelLike
from mercer._estimators.classifier import Classifier
from mercer._formulations.base import Formulation
from mercer._formulations.classification import CSVCFormulation, NuSVCFormulation
from mercer._formulations.crammer_singer import CrammerSingerFormulation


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

    def _check_parameters(self) -> None:
        check_choice(self, "multi_class", ("ovo", "ovr", "crammer_singer"))
        super()._check_parameters()
        check_number(self, "C", above=0, at_most=math.inf)
        if self.multi_class != "ovo" and self.decision_function_shape == "ovo":
            allowed = f"'ovr' with multi_class={self.multi_class!r}, which has no pairs"
            raise refuse(self, "decision_function_shape", allowed, "ovo")

    def _formulation(self) -> Formulation:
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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self, "nu", above=0, at_most=1)

    def _formulation(self) -> Formulation:
        return NuSVCFormulation(nu=float(self.nu), class_weight=self.class_weight)
