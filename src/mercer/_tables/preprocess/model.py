"""An estimator together with the preprocessing of its table."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    clone,
    is_classifier,
    is_outlier_detector,
    is_regressor,
)
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Samples
from mercer._checks import check_flag, refuse
from mercer._estimators.inputs import checked_weights
from mercer._estimators.wrappers import is_multi_output, unwrap
from mercer._messages import DataError
from mercer._meta.base import last_step
from mercer._meta.multi_output import check_parameters as check_outputs
from mercer._meta.multi_output import score_of, stacked_columns
from mercer._model.certificate import Certificate
from mercer._pickles import PickledByName, pop_record, with_record
from mercer._samples import as_pandas
from mercer._tables.cells.kinds import given_kinds, read_columns
from mercer._tables.cells.labels import check_empty_labels
from mercer._tables.cells.names import as_table
from mercer._tables.preprocess.columns import Preprocessing, feature_names, table_format
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.learning import choose_columns
from mercer._tables.preprocess.selection import TARGET, select_columns
from mercer._tables.preprocess.targets import copies_of, read_targets, target_columns
from mercer._tables.preprocess.training import TrainingTable, input_kind_of, reader_of
from mercer.kernels import Precomputed

_FROM_PREPROCESSING = (
    "columns_",
    "ignored_",
    "target_",
    "n_features_in_",
    "feature_names_in_",
    "_preprocessing",
)


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda model: hasattr(getattr(model, "estimator_", model.estimator), method)


class TableModel(PickledByName, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator that fits and predicts on a raw data frame, finding the columns by name.

    The frame may be pandas', polars' or pyarrow's. Numbers and dates are standardised and their
    empty cells filled with the median, categories are one-hot encoded, text goes to a string
    kernel, and identifiers are set aside. A regression target is standardised too, so `C` and
    `epsilon` count in its standard deviations.

    Parameters
    ----------
    estimator : estimator
        A mercer estimator or search, or a Conformal or MultiOutput around one. Its kernel must not be
        precomputed.
    kinds : dict, default=None
        From a column's name to "number", "category", "date", "text" or "ignore". The kinds of the other
        columns are inferred.
    scale : bool, default=True
        False leaves numbers and the target unscaled.
    missing : collection of str, default=None
        What stands for an empty cell, in place of "?", "NA", "NULL" and the like.
    decimal : {".", ","}, default=None
        The decimal mark, for cells such as 1,200. None infers it from the other cells.
    date_order : {"dmy", "mdy"}, default=None
        Whether the day or the month comes first in 01/02/2024. None infers it from the other cells.

    Attributes
    ----------
    estimator_ : estimator
        The fitted copy of `estimator`, whose input `preprocess` gives.
    columns_ : tuple
        A record of each column in use, in the order of their features. Only its `name` is public.
    ignored_ : dict
        From the name of each other column to the reason why it is not used.
    target_ : record
        The target's `name`, `mean` and `scale`. Around a MultiOutput it is a tuple of them.
    n_features_in_ : int
        The number of columns given to `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, unless X was a sparse matrix.
    classes_ : ndarray of shape (n_classes,)
        A classifier's labels.
    certificate_ : Certificate
        The estimator's certificate, on the scaled features and target.
    components_ : samples
        The points of a compressed or Nystroem model, as `preprocess` would give them.
    validation_curve_ : dict
        A Nystroem model's held-out score as its basis grew.
    compression_ : Bunch
        What `mercer.compress` measured, with the error bound in the target's own units.

    Examples
    --------
    >>> import pandas as pd
    >>> from mercer import SVC
    >>> table = pd.DataFrame({"size": ["1", "2", "?", "9"], "colour": ["red", "red", "blue", "blue"]})
    >>> model = TableModel(SVC()).fit(table, ["small", "small", "big", "big"])
    >>> model.predict(pd.DataFrame({"Colour": ["blue"], "Size": [8.5]})).tolist()
    ['big']
    """

    def __init__(
        self,
        estimator: Any,
        *,
        kinds: Mapping[str, str] | None = None,
        scale: bool = True,
        missing: Collection[str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> None:
        self.estimator = estimator
        self.kinds = kinds
        self.scale = scale
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Learn the preprocessing, and fit a copy of the estimator.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_columns)
            The raw rows. A sparse matrix reaches the estimator as it is.
        y : array-like of shape (n_samples,), default=None
            The classes or targets, with a column for each output of a MultiOutput. A one-class model needs
            none.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, in the preprocessing's statistics and in the fit.
        **fit_params : dict
            Passed to the estimator's `fit`, which gets every row in its order: `groups`, for example.
            In a Pipeline, the weights and any parameter that names no step go to the last step.

        Returns
        -------
        self
        """
        check_parameters(self)
        reader, y = reader_of(self), as_pandas(y)
        X = X if sparse.issparse(X) else as_table(X)
        if X.shape[0] == 0:
            raise DataError("The table has no rows.")
        weights = checked_weights(sample_weight, X.shape[0])
        rows = np.flatnonzero(weights)
        if sparse.issparse(X):
            chosen = Preprocessing.of_matrix(X.shape[1], name="x")
        else:
            ys = target_columns(y, len(X))
            for each in ys if is_classifier(self) and self.missing else ():
                check_empty_labels(each, reader)
            leaked = copies_of(ys, X)
            given = given_kinds(self.kinds, X) | dict.fromkeys(leaked, "ignore")
            X = read_columns(X, reader, given)
            selection = select_columns(X.take(rows), [each.iloc[rows] for each in ys])
            selection = selection.ignoring(leaked, TARGET)
            kind, one_class = input_kind_of(self), is_outlier_detector(self)
            chosen, X = choose_columns(X, rows, selection, reader, kind, one_class)
        table = TrainingTable(self, chosen, X, y, reader)
        preprocessing, features, target = table.learn(rows, weights[rows])
        if sample_weight is not None:
            fit_params["sample_weight"] = sample_weight
        fit_params = _for_last_step(self.estimator, fit_params)
        estimator = clone(self.estimator).fit(features, target, **fit_params)
        set_fitted(self, preprocessing, estimator)
        return self

    def preprocess(self, X: Any) -> Samples:
        """Return the rows as `estimator_` takes them.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_features_out)
            A string kernel gets a list of texts, or a DataFrame where it reads texts beside numbers.
        """
        preprocessing = preprocessing_of(self)
        if not preprocessing.names:
            return X
        encoder = Encoder(preprocessing.columns, input_kind_of(self), reader_of(self))
        features = encoder.encode(as_table(X, preprocessing.names))
        encoder.report_unseen()
        return features

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the features that `preprocess` makes, such as "colour=red".

        Parameters
        ----------
        input_features : array-like of str, default=None
            Ignored: the names are those of `fit`.

        Returns
        -------
        ndarray of str
        """
        columns = preprocessing_of(self).columns
        return np.array([name for each in columns for name in feature_names(each)], object)

    def predict(self, X: Any) -> Array:
        """Return each row's class, or its value in the target's own units.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) for a MultiOutput
        """
        fitted = copy.copy(self)  # which a refit on another thread leaves alone
        return predict_encoded(fitted, fitted.preprocess(X))

    @available_if(_inner_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the estimator's decision values.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray
            Shaped as the estimator's own result, which for a MultiOutput may be a list.
        """
        return self._apply("decision_function", X)

    @available_if(_inner_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A MultiOutput gives a list with one of these for each output.
        """
        return self._apply("predict_proba", X)

    @available_if(_inner_has("predict_log_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of each class's probability.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._apply("predict_log_proba", X)

    @available_if(_inner_has("score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Any:
        """Return a one-class estimator's decision values before their offset.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self._apply("score_samples", X)

    @available_if(_inner_has("predict_interval"))  # type: ignore[untyped-decorator]
    def predict_interval(self, X: Any) -> Floats:
        """Return a `Conformal` regressor's intervals, in the target's own units.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_outputs, 2) for a MultiOutput
            The lower and upper ends.
        """
        fitted = copy.copy(self)
        return preprocessing_of(fitted).unscaled(fitted._apply("predict_interval", X))  # noqa: SLF001

    @available_if(_inner_has("predict_set"))  # type: ignore[untyped-decorator]
    def predict_set(self, X: Any) -> Any:
        """Return a `Conformal` classifier's sets.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Whether each of `classes_` is in the row's set. A MultiOutput gives a list of these.
        """
        return self._apply("predict_set", X)

    @available_if(_inner_has("p_values"))  # type: ignore[untyped-decorator]
    def p_values(self, X: Any) -> Any:
        """Return a `Conformal` one-class model's p-values.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_samples,)
            The share of normal rows that are at least as unusual.
        """
        return self._apply("p_values", X)

    @available_if(_inner_has("score"))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R^2 of a regressor.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix
            The rows. A frame's columns are found by name, and an array's by position.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their true classes or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
        """
        predicted = self.predict(X)
        _, truth = read_targets(self.estimator, y, len(predicted), reader_of(self))
        if predicted.ndim == 2:
            return score_of(self, stacked_columns(truth), predicted, sample_weight)
        metric = r2_score if is_regressor(self.estimator) else accuracy_score
        return float(metric(truth[0], predicted, sample_weight=sample_weight))

    @property
    def classes_(self) -> Array:
        """A classifier's labels."""
        return self.estimator_.classes_  # type: ignore[no-any-return]

    @property
    def certificate_(self) -> Certificate:
        """The estimator's certificate, on the scaled features and target."""
        return self._svm().certificate_  # type: ignore[no-any-return]

    @property
    def components_(self) -> Samples:
        """The points of a compressed or Nystroem model, as `preprocess` would give them."""
        return self._svm().components_

    @property
    def validation_curve_(self) -> Any:
        """A Nystroem model's held-out score as its basis grew."""
        return self._svm().validation_curve_

    @property
    def compression_(self) -> Any:
        """What `mercer.compress` measured, with the error bound in the target's own units."""
        found = copy.copy(self._svm().compression_)
        found.error_bound = found.error_bound * self.target_.scale
        return found

    def _svm(self) -> Any:
        """Return the one SVM inside. Properties need an AttributeError, or `hasattr` would raise."""
        try:
            return unwrap(self.estimator_, "is not a single mercer estimator.").estimator
        except TypeError as error:
            raise AttributeError(str(error)) from None

    def _apply(self, method: str, X: Any) -> Any:
        fitted = copy.copy(self)
        features = fitted.preprocess(X)
        return getattr(fitted.estimator_, method)(features)

    def __getstate__(self) -> dict[str, Any]:
        fitted = dict(vars(self))
        state = _without_preprocessing(fitted)
        if "_preprocessing" not in fitted:
            return state
        record = fitted["_preprocessing"].record()
        return with_record(state, record, table_format(record))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := pop_record(state, newest=3)) is not None:
            set_fitted(self, Preprocessing.from_record(record), self.estimator_)
        elif "columns_" in state:  # release 0.1.0 pickled the attributes as they stood
            names = list(state.get("feature_names_in_", ()))
            parts = self.columns_, self.ignored_, names, self.n_features_in_, self.target_
            set_fitted(self, Preprocessing(*parts), self.estimator_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = copy.deepcopy(get_tags(self.estimator))
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def preprocessing_of(model: TableModel) -> Preprocessing:
    check_is_fitted(model)
    return vars(model)["_preprocessing"]  # type: ignore[no-any-return]


def set_fitted(model: TableModel, preprocessing: Preprocessing, estimator: Any) -> None:
    """Make the model a fitted one, in one step, so that other threads see it whole."""
    fitted = {
        "_preprocessing": preprocessing,
        "estimator_": estimator,
        "columns_": preprocessing.columns,
        "ignored_": preprocessing.ignored,
        "target_": preprocessing.targets or preprocessing.target,
        "n_features_in_": preprocessing.n_features,
    }
    if preprocessing.names:  # only for show: shap sets it to None, and then passes arrays
        fitted["feature_names_in_"] = np.array(preprocessing.names, object)
    model.__dict__ = _without_preprocessing(vars(model)) | fitted


def predict_encoded(model: TableModel, features: Samples) -> Array:
    """Predict for rows that have been preprocessed, in the target's own units."""
    predicted: Array = model.estimator_.predict(features)
    return preprocessing_of(model).unscaled(predicted) if is_regressor(model) else predicted


def encoded_target(model: TableModel, y: Any, size: int) -> Array:
    """Return the one target of new rows as `estimator_` takes it."""
    _, (values,) = read_targets(model.estimator, y, size, reader_of(model))
    return preprocessing_of(model).target.scaled(values) if is_regressor(model) else values


def check_parameters(model: TableModel) -> None:
    if isinstance(model.estimator, type) or not hasattr(model.estimator, "fit"):
        raise refuse(model, "estimator", "an estimator, such as SVC()", model.estimator)
    kernel = getattr(model.estimator, "kernel", None)
    if isinstance(kernel, Precomputed) or (isinstance(kernel, str) and kernel == "precomputed"):
        raise refuse(model, "estimator", "one whose kernel is not precomputed", model.estimator)
    if is_multi_output(model.estimator):
        check_outputs(model.estimator)
    elif is_multi_output(last_step(model.estimator)[0]):
        allowed = "the MultiOutput itself, with no Pipeline around it"
        raise refuse(model, "estimator", allowed, model.estimator)
    check_flag(model, "scale")
    reader_of(model)  # which checks the parameters that say how to read cells


def _for_last_step(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Without metadata routing, a Pipeline takes only parameters that name a step."""
    prefix = "" if get_config()["enable_metadata_routing"] else last_step(estimator)[1]
    return {name if "__" in name else prefix + name: value for name, value in params.items()}


def _without_preprocessing(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name not in _FROM_PREPROCESSING}
