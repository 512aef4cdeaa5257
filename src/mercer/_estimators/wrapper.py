"""The base of every estimator that is built round another."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import check_fitted, formulation_of
from mercer._estimators.predictor import (
    TOO_OLD,
    Enclosing,
    NamedStep,
    Output,
    Predictor,
    copy_around,
    last_step,
    predictor_of,
    transformed,
    with_outputs,
)
from mercer._pickles import PickledByName
from mercer._utils.arrays import Array, Floats, Samples
from mercer._utils.docstrings import SHARED, Glossary

Method = TypeVar("Method", bound=Callable[..., Any])

# These describe the one SVM inside, and so pass through every wrapper and Pipeline.
_OF_THE_SVM = (
    "certificate_",
    "components_",
    "validation_curve_",
    "compression_",
    "kernel_",
    "threshold_",
    "pos_label_",
)
# The methods that a `Conformal` gives, and the models that have each.
CALIBRATED = {
    "predict_interval": ("regressor",),
    "predict_set": ("classifier",),
    "p_values": ("outlier_detector",),
    "domain_p_values": ("classifier", "regressor"),
}
_ROWS = """
X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
    The samples. A kernel object may take others, such as a list of strings. For
    `kernel="precomputed"`, each sample's kernel values against all the training rows.
    A TableModel finds a frame's columns by name, and an array's by position.
coverage : float or None
    The share of rows to cover, in place of the `Conformal`'s own. It needs no new fit.
y : array of shape (n_samples,)
    The labels of a classifier, or the targets of a regressor. For a MultiOutput it is an
    array, a sparse matrix or a DataFrame, with a column for each output.
"""
_GLOSSARY = Glossary(SHARED + _ROWS)


def _forwarding(method: Method) -> Method:
    """Complete a method's docstring, and hide the method where the wrapper does not offer it."""

    def is_offered(wrapper: "Wrapper") -> bool:
        wrapper._check_offers(method.__name__)  # noqa: SLF001 - a hook
        return True

    return available_if(is_offered)(_GLOSSARY.documented(method))  # type: ignore[no-any-return]


class Wrapper(PickledByName, BaseEstimator, Enclosing):  # type: ignore[misc]
    """A subclass takes an `estimator`, and its `fit` leaves the fitted one in `estimator_`.

    One that transforms the rows also defines `_steps`. That is all that prediction, explanation,
    compression, pictures and ONNX need.
    """

    estimator: Any
    _fitted_name: ClassVar[str] = "estimator_"
    # Which other fitted attributes of what is inside are also the wrapper's. None is all.
    _shared_attributes: ClassVar[Collection[str] | None] = None
    __metadata_request__fit: ClassVar = {"groups": True}  # as a group splitter asks for them

    @_forwarding
    def predict(self, X: Samples) -> Array:
        """Predict with the fitted estimator, which for a search is the best one.

        Returns
        -------
        array of shape (n_samples,), or (n_samples, n_outputs) for a MultiOutput
            Each row's label, or its number in the target's own units. A one-class model gives -1
            for an outlier, and otherwise 1.
        """
        return self._apply("predict", X)  # type: ignore[no-any-return]

    @_forwarding
    def decision_function(self, X: Samples) -> Any:
        """Return the fitted estimator's decision values.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_columns)
            One value a row, or with more than two classes a column for each class or pair. A
            MultiOutput gives a column for each output; or if any has over two classes, a list with
            each one's values.
        """
        return self._apply("decision_function", X)

    @_forwarding
    def predict_proba(self, X: Samples) -> Any:
        """Return each class's probability. It needs `probability=True`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`. A MultiOutput gives a list, with one for each output.
        """
        return self._apply("predict_proba", X)

    @_forwarding
    def predict_log_proba(self, X: Samples) -> Any:
        """Return the logarithm of `predict_proba`.

        Returns
        -------
        array of shape (n_samples, n_classes)
            A column for each of `classes_`. A MultiOutput gives a list, with one for each output.
        """
        return self._apply("predict_log_proba", X)

    @_forwarding
    def score_samples(self, X: Samples) -> Any:
        """Return a one-class model's decision values before their offset.

        Returns
        -------
        array of shape (n_samples,)
            Lower for a more unusual row.
        """
        return self._apply("score_samples", X)

    @_forwarding
    def predict_interval(self, X: Samples, coverage: float | None = None) -> Floats:
        """Return an interval for each row's target. Only for a `Conformal` regressor.

        Returns
        -------
        array of shape (n_samples, 2), or (n_samples, n_outputs, 2) for a MultiOutput
            The lower and upper ends, in the target's own units. They are further apart where the
            errors are larger, as they often are for unfamiliar rows. The coverage holds for each
            output, and not for all at once.
        """
        return self._calibrated("interval", X, coverage)  # type: ignore[no-any-return]

    @_forwarding
    def predict_set(self, X: Samples, coverage: float | None = None) -> Any:
        """Return a set of classes for each row. Only for a `Conformal` classifier.

        The coverage holds within each class. A set always includes the predicted class.

        Returns
        -------
        boolean array of shape (n_samples, n_classes)
            Whether each of `classes_` is in the row's set. A MultiOutput gives a list, with one
            for each output.
        """
        return self._calibrated("set", X, coverage)

    @_forwarding
    def p_values(self, X: Samples) -> Floats:
        """Return a p-value for each row. Only for a `Conformal` one-class model.

        Returns
        -------
        array of shape (n_samples,)
            The share of normal rows that are at least as unusual.
        """
        return self._calibrated("p_value", X)  # type: ignore[no-any-return]

    @_forwarding
    def domain_p_values(self, X: Samples) -> Floats:
        """Return a p-value for each row's being like the training data. It needs a `Conformal`.

        Returns
        -------
        array of shape (n_samples,), or (n_samples, n_outputs) for a MultiOutput
            The share of held-out rows that were no more like their nearest support vector or
            component. It is at most 0.05 for about 5% of the rows from the training population.
        """
        return self._calibrated("domain_p_value", X)  # type: ignore[no-any-return]

    @_forwarding
    def score(self, X: Samples, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions.

        Returns
        -------
        float
            The accuracy of a classifier, or the R^2 of a regressor. For a search, or a `Conformal`
            round one, it is the value of `scoring` or of the default score. For a MultiOutput it is
            the mean R^2 of the outputs, or the share of the rows with every label right.
        """
        check_fitted(self)
        return float(self._score(X, y, sample_weight))

    @property
    def _inner(self) -> Any:
        """The fitted estimator inside."""
        return getattr(self, self._fitted_name)

    def _template(self) -> Any:
        return self.estimator

    def _steps(self) -> tuple[NamedStep, ...]:
        """Return what turns the rows into those that the estimator inside takes."""
        return ()

    def _check_parameters(self) -> None:
        check_parameters(self._template())

    def _check_offers(self, method: str) -> None:
        """Raise an AttributeError, with the reason, if this wrapper lacks the method."""
        inner = self._inner if self.__sklearn_is_fitted__() else self._template()
        getattr(last_step(inner)[0] if method in CALIBRATED else inner, method)

    def _calibrated(self, name: str, X: Samples, coverage: float | None = None) -> Any:
        check_fitted(self)
        predictor = copy.copy(self)._predictor().covering(coverage)  # noqa: SLF001
        found = [each.get(name) for each in predictor.evaluate(X, [name])]
        if found[0] is None:
            raise ValueError(f"The domain needs the held-out rows' familiarities, and {TOO_OLD}")
        if not predictor.is_multi_output:
            return found[0]
        return found if name == "set" else np.stack(found, axis=1)  # type: ignore[arg-type]

    def _apply(self, method: str, X: Samples) -> Any:
        check_fitted(self)
        # A refit on another thread leaves a copy alone.
        return copy.copy(self)._forward(method, X)  # noqa: SLF001

    def _forward(self, method: str, X: Samples) -> Any:
        return getattr(self._inner, method)(transformed(self._steps(), X))

    def _score(self, X: Samples, y: Any, sample_weight: Any) -> Any:
        given = {} if sample_weight is None else {"sample_weight": sample_weight}
        with config_context(enable_metadata_routing=False):
            return self._inner.score(transformed(self._steps(), X), y, **given)

    def _predictor(self) -> Predictor:
        return predictor_of(self._inner).after(self._steps(), "estimator__")

    def _with_outputs(self, outputs: Sequence[Output]) -> Self:
        return copy_around(self, [self._inner], [with_outputs(self._inner, outputs)])

    def _of_the_svm(self, name: str) -> Any:
        try:
            one = self._predictor().only("is not a single estimator.")
        except TypeError as error:  # `hasattr` needs an AttributeError
            raise AttributeError(str(error)) from None
        found = getattr(one.estimator, name)
        if name == "compression_":
            found = copy.copy(found)
            found.error_bound = found.error_bound * one.target.scale
        return found

    def __getattr__(self, name: str) -> Any:
        """Offer the fitted attributes of what is inside as the wrapper's own."""
        if name.endswith("_") and not name.startswith("_") and self.__sklearn_is_fitted__():
            if name in _OF_THE_SVM:
                return self._of_the_svm(name)
            is_shared = self._shared_attributes is None or name in self._shared_attributes
            # One that the class has may raise, with the reason why this model lacks it.
            if is_shared and (hasattr(type(self._inner), name) or hasattr(self._inner, name)):
                return getattr(self._inner, name)
        return object.__getattribute__(self, name)  # which raises, with any reason

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted_name in vars(self)

    def __sklearn_tags__(self) -> Tags:
        return copy.deepcopy(get_tags(self._template()))


def check_parameters(estimator: Any) -> None:
    """Check those of one of mercer's estimators or wrappers, and of all that is inside it."""
    last, _ = last_step(estimator)
    if isinstance(last, BaseSVM):
        formulation_of(last)
    elif isinstance(last, Wrapper):
        last._check_parameters()  # noqa: SLF001 - a hook
