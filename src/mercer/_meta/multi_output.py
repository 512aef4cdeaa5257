"""One estimator for each of several targets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.utils import Tags, indexable
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Samples
from mercer._checks import ParameterError, refuse
from mercer._docstrings import documented
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, model_of
from mercer._estimators.inputs import checked_samples, checked_targets, checked_weights, with_units
from mercer._estimators.wrappers import unwrap
from mercer._meta import conformal
from mercer._meta.base import Wrapper, fitted_clone, if_inner_has
from mercer._meta.shared_fit import can_share, fit_together
from mercer._model.shared import SharedModels
from mercer._samples import as_pandas, count
from mercer._search.base import BaseSearch, template_of


@documented
class MultiOutput(Wrapper):
    """Fit an estimator to each column of a matrix of numbers or of labels.

    The results are those of separate fits, but outputs with the same kernel share its values.

    Parameters
    ----------
    estimator : estimator
        One of mercer's classifiers or regressors, a search, or a `Conformal` around either. A search
        chooses parameters for each output.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted one of each output.
    classes_ : array of shape (n_outputs, 2), or list of arrays
        A classifier's labels, for each output. It is a list if any output has over two classes.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from mercer import SVC, MultiOutput
    >>> X, tags = [[0.0], [1.0], [2.0]], [[1, 0], [1, 1], [0, 1]]
    >>> MultiOutput(SVC(C=10)).fit(X, tags).predict([[0.0], [1.0]])
    array([[1, 0],
           [1, 1]])
    """

    _role = "multi-output"
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @documented
    def fit(self, X: Samples, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit a copy of the estimator to each output.

        Parameters
        ----------
        y : array, sparse matrix or DataFrame of shape (n_samples, n_outputs)
            The labels or targets, with a column for each output.
        groups : array of shape (n_samples,) or None
            Each row's group, for the folds of a search, a `Conformal` or `probability=True`.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_parameters(self)
        (X,), columns, template = indexable(X), columns_of(y), _template(self.estimator)
        weights, targets = checked_weights(sample_weight, count(X)), []
        for name, column in columns:
            with _naming(name):
                targets.append(
                    with_units(template, X, checked_targets(template, column, weights), groups)
                )
                formulation_of(template).layout(targets[-1])
        if can_share(self.estimator, targets):
            fitted = fit_together(self.estimator, X, columns[0][1], targets)
        else:
            fitted = []
            for name, column in columns:
                with _naming(name):
                    fitted.append(fitted_clone(self.estimator, X, column, sample_weight, groups))
        self.estimators_ = fitted
        shared_models(self)
        return self

    @documented
    def predict(self, X: Samples) -> Array:
        """Predict every output.

        Returns
        -------
        array of shape (n_samples, n_outputs)
            Labels or numbers.
        """
        shared, X, n_jobs = self._query(X)
        return stacked_columns(shared.predict(X, n_jobs))

    @if_inner_has("decision_function")  # type: ignore[untyped-decorator]
    @documented
    def decision_function(self, X: Samples) -> Any:
        """Return the classifiers' decision values.

        Returns
        -------
        array of shape (n_samples, n_outputs), or list of arrays
            A column for each output; or if any has over two classes, a list with each one's values.
        """
        shared, X, n_jobs = self._query(X)
        found = shared.apply(
            X, n_jobs, [*enumerate(m.output.decision_values for m in shared.models)]
        )
        return found if any(each.ndim > 1 for each in found) else np.column_stack(found)

    @if_inner_has("predict_proba")  # type: ignore[untyped-decorator]
    @documented
    def predict_proba(self, X: Samples) -> list[Floats]:
        """Return the classifiers' probabilities. It needs `probability=True`.

        Returns
        -------
        list of arrays of shape (n_samples, n_classes)
            One for each output.
        """
        shared, X, n_jobs = self._query(X)
        calibrations: list[Any] = [getattr(m.output, "calibration", None) for m in shared.models]
        if None in calibrations:
            raise ValueError("predict_proba is not available when fitted with probability=False")
        return shared.apply(X, n_jobs, [*enumerate(each.probabilities for each in calibrations)])

    @if_inner_has("predict_interval")  # type: ignore[untyped-decorator]
    @documented
    def predict_interval(self, X: Samples) -> Floats:
        """Return an interval for each output. Only around a `Conformal` regressor.

        Returns
        -------
        array of shape (n_samples, n_outputs, 2)
            The lower and upper ends. The coverage holds for each output, and not for all at once.
        """
        check_is_fitted(self)
        return np.stack([each.predict_interval(X) for each in self.estimators_], axis=1)

    @if_inner_has("predict_set")  # type: ignore[untyped-decorator]
    @documented
    def predict_set(self, X: Samples) -> list[Array]:
        """Return a set of classes for each output. Only around a `Conformal` classifier.

        Returns
        -------
        list of arrays of shape (n_samples, n_classes)
            For each output, whether each of its classes is in the row's set.
        """
        check_is_fitted(self)
        return [each.predict_set(X) for each in self.estimators_]

    @documented
    def score(self, X: Samples, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions of all outputs together.

        Parameters
        ----------
        y : array, sparse matrix or DataFrame of shape (n_samples, n_outputs)
            The labels or targets, with a column for each output.

        Returns
        -------
        float
            The mean R^2 of the outputs, or the share of the rows with every label right.
        """
        truth = stacked_columns([np.asarray(column) for _, column in columns_of(y)])
        return score_of(self, truth, self.predict(X), sample_weight)

    @property
    def classes_(self) -> Array | list[Array]:
        """A classifier's labels, for each output."""
        classes = [each.classes_ for each in self.estimators_]
        # scikit-learn expects an array beside a matrix of decision values, and a list beside a list.
        return stacked_columns(classes).T if all(own.size == 2 for own in classes) else classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X."""
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """Their names, if X had any."""
        return self.estimators_[0].feature_names_in_  # type: ignore[no-any-return]

    def _query(self, X: Samples) -> tuple[SharedModels, Samples, int | None]:
        shared, first = shared_models(self), unwrap(self.estimators_[0]).estimator
        return shared, checked_samples(first, first.kernel_, X, fitting=False), first.n_jobs

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shared"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = dict(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = True
        return tags


def shared_models(model: MultiOutput) -> SharedModels:
    """Merge the outputs' expansions, unless that has been done for these same ones."""
    check_is_fitted(model)
    models = [model_of(unwrap(each).estimator) for each in model.estimators_]
    shared: SharedModels | None = vars(model).get("_shared")
    if shared is None or [m.expansion for m in shared.models] != [m.expansion for m in models]:
        shared = model.__dict__["_shared"] = SharedModels(models)
    shared.models = models  # whose rules follow break_ties
    return shared


def check_parameters(model: MultiOutput) -> None:
    if isinstance(inner := model.estimator, conformal.Conformal):
        conformal.check_parameters(inner)
        inner = inner.estimator
    if not (
        isinstance(inner, BaseSVM | BaseSearch) and (is_classifier(inner) or is_regressor(inner))
    ):
        allowed = "one of mercer's classifiers or regressors, or a search over one"
        if type(inner).__name__ in ("Pipeline", "TableModel"):
            allowed += f". Put the {type(inner).__name__} outside"
        raise refuse(model, "estimator", allowed, model.estimator)
    formulation_of(_template(inner))


def columns_of(y: Any) -> list[tuple[Any, Any]]:
    """Return each output's name or number, and its values."""
    if y is None:
        raise ValueError("MultiOutput requires y to be passed, but the target y is None.")
    y = y.toarray() if sparse.issparse(y) else as_pandas(y)
    y = y if hasattr(y, "iloc") else np.asarray(y)
    if y.ndim != 2 or not y.shape[1]:
        raise ValueError(f"y must have a column for each output. Got the shape {y.shape}.")
    return list(y.items() if hasattr(y, "iloc") else enumerate(y.T))


def stacked_columns(columns: Sequence[Array]) -> Array:
    """NumPy alone would turn numbers beside texts into texts."""
    mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
    return np.column_stack([column.astype(object) if mixed else column for column in columns])


def score_of(model: Any, truth: Array, predicted: Array, sample_weight: Any) -> float:
    if truth.shape != predicted.shape:
        raise ValueError(f"y has the shape {truth.shape}, and the predictions {predicted.shape}.")
    if is_regressor(model):
        return float(r2_score(truth, predicted, sample_weight=sample_weight))
    return float(np.average((truth == predicted).all(axis=1), weights=sample_weight))


def _template(estimator: Any) -> BaseSVM:
    if isinstance(estimator, conformal.Conformal):
        return _template(estimator.estimator)
    return template_of(estimator) if isinstance(estimator, BaseSearch) else estimator


@contextmanager
def _naming(output: Any) -> Iterator[None]:
    try:
        yield
    except ParameterError:
        raise
    except ValueError as error:
        raise ValueError(f"Output {output!r}: {error}") from error
