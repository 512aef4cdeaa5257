"""C-support vector classification."""

from typing import Any

from mercer._arrays import Array, Floats
from mercer._checks import check_number
from mercer._estimators.base import KernelChoice
from mercer._estimators.classifier import Classifier
from mercer._training.formulations import classification
from mercer._training.pairs import Pairs
from mercer._training.trainer import Fit, Trainer


class SVC(Classifier):
    """C-support vector classification, with the parameters and attributes of `sklearn.svm.SVC`.

    Maximises sum(a) - 1/2 sum_ij a_i a_j y_i y_j K(x_i, x_j) with 0 <= a_i <= C and
    sum(a_i y_i) = 0, for each pair of classes. docs/estimators.md lists the parameters.

    >>> model = SVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"])
    >>> model.decision_function([[3.0]]), model.certificate_.converged
    (array([2.]), True)
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: KernelChoice = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        max_time: float | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.max_time = max_time

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number(self, "C", above=0)

    def _train(self, trainer: Trainer, y: Array, weights: Floats) -> Fit:
        costs = self.C * weights * self.class_weight_[y]
        pairs = Pairs(y, len(self.classes_), costs > 0)
        return trainer.fit(
            pairs.sizes, lambda numbers: classification(*pairs.members(numbers), costs), pairs.order
        )
