"""What the classifiers share: labels, class weights, votes and the layout of their coefficients."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from mercer._arrays import Array, Floats, Indices, Samples, sums_by
from mercer._checks import check_choice, check_flag, check_integer, is_number, refuse
from mercer._estimators.base import Machine
from mercer._estimators.inputs import checked_column
from mercer._loops.optimality import STEPS
from mercer._loops.points import Weights
from mercer._model.expansion import Rule
from mercer._model.probability import PairwiseSigmoids
from mercer._model.voting import class_pairs, class_scores, largest_value, most_votes
from mercer._training.calibration import Calibrator
from mercer._training.formulations.base import Formulation
from mercer._training.trainer import Fit

MOST_PAIRS = 2**24  # of 5,793 classes, whose fit takes several gigabytes with one row in each


def wants_probabilities(classifier: Any) -> bool:
    # "deprecated" is how scikit-learn's get_params spells False.
    if not classifier.probability or classifier.probability == "deprecated":
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, Machine):  # type: ignore[misc]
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
        fitted = self._fitted()
        return fitted._values(X, fitted._arrange)

    def predict(self, X: Samples) -> Array:
        """Return each row's class."""
        fitted = self._fitted()
        return fitted.classes_[fitted._decide(X, fitted._rule())]

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Samples) -> Floats:
        """Return each class's probability, calibrated on out-of-fold decision values."""
        fitted = self._fitted()
        if fitted._calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return fitted._values(X, fitted._calibration.probabilities)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Samples) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return np.log(self.predict_proba(X))  # type: ignore[no-any-return]

    @property
    def _in_pairs(self) -> bool:
        """Whether the expansion has a function for each pair of classes, or one for each class."""
        return self._method == "ovo" or (self._method == "ovr" and len(self.classes_) == 2)

    def _rule(self) -> Rule:
        if not self._in_pairs:
            return largest_value
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return partial(most_votes, break_ties=self.break_ties)

    def _arrange(self, values: Floats) -> Floats:
        if len(self.classes_) == 2:
            return np.asarray(-values[0] if self._in_pairs else values[1] - values[0])
        voted = self._in_pairs and self.decision_function_shape == "ovr"
        return np.ascontiguousarray((class_scores(values) if voted else values).T)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self, "break_ties")
        if not (isinstance(self.probability, str) and self.probability == "deprecated"):
            check_flag(self, "probability")
        if not (self.random_state is None or isinstance(self.random_state, np.random.RandomState)):
            check_integer(self, "random_state", at_least=0)
        if isinstance(self.class_weight, dict):
            if not all(is_number(w) and 0 <= w < np.inf for w in self.class_weight.values()):
                raise refuse(
                    self, "class_weight", "finite and >= 0 for each class", self.class_weight
                )
        elif self.class_weight is not None:
            check_choice(self, "class_weight", ("balanced",), "a dict or None")
        self._method: str = getattr(self, "multi_class", "ovo")

    def _checked_targets(self, y: Any, weights: Floats) -> Array:
        y = checked_column(self, y, weights.size)
        check_classification_targets(y)
        self.classes_: Array
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(
                "The number of classes has to be greater than one; got 1 class "
                f"({self.classes_.tolist()[0]!r})."
            )
        pairs = math.comb(len(self.classes_), 2)
        if self._method == "ovo" and pairs > MOST_PAIRS:
            raise ValueError(
                f"y has {len(self.classes_):,} distinct labels, which make {pairs:,} pairs of "
                f"classes; the limit is {MOST_PAIRS:,}. If y is a quantity, use SVR."
            )
        return labels

    def _row_weights(self, y: Array, weights: Floats) -> Floats:
        """Set `class_weight_`, and return the sample weights multiplied by it."""
        totals = sums_by(y, weights, len(self.classes_))
        self.class_weight_: Floats = np.ones(totals.size)
        if self.class_weight == "balanced":  # among the classes that have any weight
            share = totals.sum() / np.count_nonzero(totals)
            self.class_weight_ = share / np.where(totals > 0, totals, np.inf)
        elif self.class_weight is not None:
            self.class_weight_ = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_
            )
        if np.count_nonzero(totals * self.class_weight_) < 2:
            raise ValueError(
                "Fewer than two classes have any weight. Check sample_weight and class_weight."
            )
        return np.asarray(weights * self.class_weight_[y])

    def _calibrator(self, formulation: Formulation, y: Array, weights: Floats) -> Calibrator | None:
        if not hasattr(self, "predict_proba"):
            return None
        random = check_random_state(self.random_state)
        return Calibrator(formulation, y, weights, random)

    def _signs(self) -> Floats:
        """Return the multiples of a two-class model's one function that are published."""
        return np.array([-1.0] if self._method == "ovo" else [1.0, -1.0])

    def _function_matrix(self) -> Any:
        matrix = super()._function_matrix()
        return sparse.csr_array(self._signs()[:, None]) @ matrix if matrix.shape[0] == 1 else matrix

    def _publish_functions(self, fit: Fit, y: Array) -> None:
        classes, labels, offsets = len(self.classes_), y[fit.support], fit.expansion.offsets
        if self._method == "ovo":
            self.dual_coef_ = _pairs_layout(fit.expansion.weights, labels, classes)
        else:
            self.dual_coef_ = self._function_matrix().toarray()
        self.intercept_ = self._signs() * offsets if offsets.size == 1 else offsets.copy()
        self.n_support_ = np.bincount(labels, minlength=classes).astype(np.int32)
        self.n_iter_ = fit.reports[:, STEPS].astype(np.int64)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.margin_ = np.resize(1 / np.sqrt(fit.squared_norms), self.intercept_.size)
        self._calibration = fit.calibration
        self.probA_ = self.probB_ = np.empty(0)
        if isinstance(fit.calibration, PairwiseSigmoids):  # LIBSVM's signs
            self.probA_, self.probB_ = -fit.calibration.slopes, -fit.calibration.shifts


def _pairs_layout(weights: Weights, labels: Indices, classes: int) -> Floats:
    """Return scikit-learn's `dual_coef_`, where a point has a row for each class but its own."""
    starts, pairs, values, _ = weights
    points = np.repeat(np.arange(labels.size), np.diff(starts))
    first, second = class_pairs(classes)
    rows = np.where(labels[points] == first[pairs], second[pairs] - 1, first[pairs])
    coef = np.zeros((classes - 1, labels.size))
    coef[rows, points] = -values if classes == 2 else values
    return coef
