"""What the classifiers share: labels, class weights, votes and the layout of their coefficients."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from mercer._arrays import Array, Floats, Samples, sums_by
from mercer._checks import check_choice, check_flag, is_number, refuse
from mercer._estimators.base import Machine
from mercer._estimators.inputs import checked_column
from mercer._loops.optimality import STEPS
from mercer._model.voting import class_pairs, class_scores, most_votes
from mercer._threads import threads_for
from mercer._training.trainer import Fit


class Classifier(ClassifierMixin, Machine):  # type: ignore[misc]
    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool

    def decision_function(self, X: Samples) -> Floats:
        """Return the decision values.

        With two classes that is one value a row, positive for `classes_[1]`. With more it is a
        column for each class, or for each pair if `decision_function_shape="ovo"`.
        """
        return self._values(X, self._arrange)

    def predict(self, X: Samples) -> Array:
        """Return each row's class."""
        X = self._query(X)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        with threads_for(self.n_jobs) as threads:
            rule = partial(most_votes, break_ties=self.break_ties)
            return self.classes_[self._expansion.decide(X, threads, rule)]

    def _arrange(self, values: Floats) -> Floats:
        if len(self.classes_) == 2:
            return self._sign * values[0]  # type: ignore[no-any-return]
        columns = values if self.decision_function_shape == "ovo" else class_scores(values)
        return np.ascontiguousarray(columns.T)

    @property
    def _sign(self) -> int:
        return -1 if len(self.classes_) == 2 else 1

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self, "break_ties")
        if isinstance(self.class_weight, dict):
            if not all(is_number(w) and 0 <= w < np.inf for w in self.class_weight.values()):
                raise refuse(
                    self, "class_weight", "finite and >= 0 for each class", self.class_weight
                )
        elif self.class_weight is not None:
            check_choice(self, "class_weight", ("balanced",), "a dict or None")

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
        totals = sums_by(labels, weights, len(self.classes_))
        self.class_weight_ = self._class_weights(y, totals)
        if np.count_nonzero(totals * self.class_weight_) < 2:
            raise ValueError(
                "Fewer than two classes have any weight. Check sample_weight and class_weight."
            )
        return labels

    def _class_weights(self, y: Array, totals: Floats) -> Floats:
        if self.class_weight is None:
            return np.ones(totals.size)
        if self.class_weight == "balanced":  # among the classes that have any weight
            share = totals.sum() / np.count_nonzero(totals)
            return np.asarray(share / np.where(totals > 0, totals, np.inf))
        return compute_class_weight(self.class_weight, classes=self.classes_, y=y)  # type: ignore[no-any-return]

    def _publish_functions(self, fit: Fit, y: Array) -> None:
        classes, labels = len(self.classes_), y[fit.support]
        starts, pairs, values, _ = fit.expansion.weights
        points = np.repeat(np.arange(labels.size), np.diff(starts))
        first, second = class_pairs(classes)
        # A point has a row for each class but its own.
        rows = np.where(labels[points] == first[pairs], second[pairs] - 1, first[pairs])
        self.dual_coef_ = np.zeros((classes - 1, labels.size))
        self.dual_coef_[rows, points] = self._sign * values
        self.intercept_ = self._sign * fit.expansion.offsets
        self.n_support_ = np.bincount(labels, minlength=classes).astype(np.int32)
        self.n_iter_ = fit.reports[:, STEPS].astype(np.int64)
