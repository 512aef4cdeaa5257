"""Support vector classification."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from mercer._estimators.base import BaseSVM, KernelLike, init_from_fields
from mercer._model.output import Classification
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.classification import (
    CrammerSingerFormulation,
    CSVCFormulation,
    NuSVCFormulation,
)
from mercer._utils.arrays import Array, Floats, Samples
from mercer._utils.checks import check_choice, check_flag, check_number, is_number, refuse
from mercer._utils.docstrings import documented


def wants_probabilities(classifier: Any) -> bool:
    # "deprecated" is how scikit-learn's get_params spells False.
    if not classifier.probability or classifier.probability == "deprecated":
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class Classifier(ClassifierMixin, BaseSVM):  # type: ignore[misc]
    """What the classifiers share.

    Parameters
    ----------
    loss : "hinge" or "squared_hinge"
        A row costs C max(0, 1 - y f), or C times its square. The square usually ranks the rows
        better, above all with a rare class, and makes most of them support vectors.

    Attributes
    ----------
    dual_coef_ : array of shape (n_classes - 1, n_SV) or (n_classes, n_SV)
        The coefficients of the support vectors. Those of pairs of classes are in LIBSVM's layout,
        with a row for each other class. The other methods have a row for each class.
    intercept_ : array of shape (n_functions,)
        The constant term of each function: one for each pair of classes, or else for each class.
    n_iter_ : array of shape (n_subproblems,)
        The number of steps that the solver took on each subproblem.
    """

    class_weight: dict[Any, float] | str | None
    decision_function_shape: str
    break_ties: bool
    probability: bool | str
    random_state: Any

    @documented
    def decision_function(self, X: Samples) -> Floats:
        """Return the decision values.

        Returns
        -------
        array of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            With two classes, one value a row, positive for `classes_[1]`. With more, a column for
            each class, or for each pair if `decision_function_shape="ovo"`.
        """
        model, X = self._query(X)
        return model.decision_function(X, self.n_jobs)

    @documented
    def predict(self, X: Samples) -> Array:
        """Return each row's class.

        Returns
        -------
        array of shape (n_samples,)
            Labels from `classes_`.
        """
        model, X = self._query(X)
        return model.predict(X, self.n_jobs)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    @documented
    def predict_proba(self, X: Samples) -> Floats:
        """Return each class's probability. It needs a fit with `probability=True`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`. They are calibrated on out-of-fold decision values, so
            the most probable class can differ from that of `predict`.
        """
        model, X = self._query(X)
        if not isinstance(output := model.output, Classification) or output.calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return model.expansion.values(X, self.n_jobs, output.calibration.probabilities)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    @documented
    def predict_log_proba(self, X: Samples) -> Floats:
        """Return the logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return np.log(self.predict_proba(X))  # type: ignore[no-any-return]

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self, "decision_function_shape", ("ovr", "ovo"))
        check_flag(self, "break_ties")
        if not (isinstance(self.probability, str) and self.probability == "deprecated"):
            check_flag(self, "probability")
        if isinstance(weights := self.class_weight, dict):
            if not all(is_number(w) and 0 <= w < np.inf for w in weights.values()):
                raise refuse(self, "class_weight", "finite and >= 0 for each class", weights)
        elif weights is not None:
            check_choice(self, "class_weight", ("balanced",), "a dict or None")

    def _check_multi_class(self, methods: tuple[str, ...]) -> None:
        check_choice(self, "multi_class", methods)
        if self.multi_class != "ovo" and self.decision_function_shape == "ovo":
            allowed = f"'ovr' with multi_class={self.multi_class!r}, which has no pairs"
            raise refuse(self, "decision_function_shape", allowed, "ovo")


@documented
@init_from_fields
class SVC(Classifier):
    """C-support vector classification, a drop-in for `sklearn.svm.SVC`.

    For two classes it maximises sum(a) - 1/2 sum_ij a_i a_j y_i y_j K(x_i, x_j) with
    0 <= a_i <= C and sum(a_i y_i) = 0. Scale the columns first. `SVCCV` chooses C and gamma.

    Parameters
    ----------
    C : float
        The penalty on margin errors, above 0. A larger C fits the data more closely. `inf` is the
        hard margin, and an error if the classes cannot be separated.

    Attributes
    ----------
    certificate_, kernel_, classes_, class_weight_, support_, support_vectors_, n_support_
    dual_coef_, intercept_, coef_, functions_, margin_, probA_, probB_, n_iter_, fit_status_
    shape_fit_, n_features_in_, feature_names_in_, threshold_, pos_label_, components_, compression_

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"])
    >>> model.decision_function([[3.0]]), model.certificate_.converged
    (array([2.]), True)
    """

    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: bool = False
    tol: float = 1e-3
    cache_size: float | None = None
    class_weight: dict[Any, float] | str | None = None
    verbose: bool | int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "hinge"

    def _formulation(self) -> Formulation:
        self._check_multi_class(("ovo", "ovr", "crammer_singer"))
        squared, method = self._is_squared("hinge"), self.multi_class
        C, weights = float(self.C), self.class_weight
        if method != "crammer_singer":
            return CSVCFormulation(C=C, class_weight=weights, method=method, squared=squared)
        if self.loss != "hinge":
            raise refuse(self, "loss", "'hinge' with multi_class='crammer_singer'", self.loss)
        return CrammerSingerFormulation(C=C, class_weight=weights, method=method)


@documented
@init_from_fields
class NuSVC(Classifier):
    """Nu-support vector classification, a drop-in for `sklearn.svm.NuSVC`.

    For each pair of classes it minimises sum_ij a_i a_j y_i y_j K(x_i, x_j) with 0 <= a_i <= 1,
    sum(a_i y_i) = 0 and sum(a) = nu n.

    Parameters
    ----------
    nu : float
        At most this share of the rows are margin errors, and at least this share are support
        vectors. It is above 0, and at most twice the smaller class's share of any pair.

    Attributes
    ----------
    certificate_, kernel_, classes_, class_weight_, support_, support_vectors_, n_support_
    dual_coef_, intercept_, coef_, functions_, margin_, probA_, probB_, n_iter_, fit_status_
    shape_fit_, n_features_in_, feature_names_in_, threshold_, pos_label_, components_, compression_

    Examples
    --------
    >>> from mercer import NuSVC
    >>> NuSVC(kernel="linear").fit([[0.0], [2.0]], ["no", "yes"]).decision_function([[3.0]])
    array([2.])
    """

    nu: float = 0.5
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: bool = False
    tol: float = 1e-3
    cache_size: float | None = None
    class_weight: dict[Any, float] | str | None = None
    verbose: bool | int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"

    def _formulation(self) -> Formulation:
        check_number(self, "nu", above=0, at_most=1)
        return NuSVCFormulation(nu=float(self.nu), class_weight=self.class_weight)
