"""What the classifiers share."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from mercer._arrays import Array, Floats, Samples
from mercer._checks import check_choice, check_flag, check_integer, is_number, refuse
from mercer._estimators.base import BaseSVM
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
        if isinstance(self.class_weight, dict):
            if not all(is_number(w) and 0 <= w < np.inf for w in self.class_weight.values()):
                raise refuse(
                    self, "class_weight", "finite and >= 0 for each class", self.class_weight
                )
        elif self.class_weight is not None:
            check_choice(self, "class_weight", ("balanced",), "a dict or None")
