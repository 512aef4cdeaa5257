"""A kernel machine together with the preprocessing of its table."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, column_or_1d, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._checks import check_flag, refuse
from mercer._estimators.inputs import checked_weights
from mercer._estimators.wrappers import unwrap
from mercer._frames import as_pandas
from mercer._messages import DataError, place
from mercer._model.certificate import Certificate
from mercer._tables.cells.kinds import given_kinds, read_columns
from mercer._tables.cells.names import as_table
from mercer._tables.cells.reader import CellReader, is_numeric, text_of
from mercer._tables.cells.typed_table import TypedTable
from mercer._tables.preprocess.columns import Column, SparseColumns, Target, feature_names
from mercer._tables.preprocess.encoding import Encoder
from mercer._tables.preprocess.learning import (
    Scaling,
    centre_and_scale,
    describe_columns,
    with_marks_as_categories,
    with_statistics,
)
from mercer._tables.preprocess.selection import (
    TARGET,
    Selection,
    for_kernel,
    report_ignored,
    select_columns,
)
from mercer.kernels import Precomputed
from mercer.kernels._base import compares_amounts

MAX_CLASSES = 2000


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda model: hasattr(getattr(model, "estimator_", model.estimator), method)


class TableModel(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """An estimator that fits and predicts on a raw data frame, finding the columns by name.

    The frame may be pandas', polars' or pyarrow's. Numbers and dates are standardised and their
    empty cells filled with the median, categories are one-hot encoded, text goes to a string
    kernel, and identifiers are set aside. A regression target is standardised too, so `C` and
    `epsilon` count in its standard deviations.

    Parameters
    ----------
    estimator : a mercer estimator
    kinds : dict, optional
        "number", "category", "date", "text" or "ignore", for columns that should not be guessed.
    scale : bool
        False leaves numbers and the target as they are.
    missing : list of str, optional
        What stands for an empty cell, in place of "?", "NA" and the like.
    decimal : "." or ",", optional
    date_order : "dmy" or "mdy", optional
        These two are needed only where the cells themselves leave it open.

    Attributes
    ----------
    estimator_ : estimator
        The fitted one, whose input `preprocess` gives.
    columns_ : tuple
        A record of each column in use, in the order of their features. Only its `name` is public.
    ignored_ : dict
        From the name of each other column to the reason.
    target_ : record
        The target's `name`, `mean` and `scale`.
    feature_names_in_ : array
        All the columns given to `fit`.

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
        """Learn the preprocessing and fit. A sparse matrix reaches the estimator as it is.

        `fit_params`, such as `groups` or `checkpoint`, go to the estimator's `fit`, which gets
        every row in its order.
        """
        self._check_parameters()
        draft, reader, y = copy.copy(self), self._reader(), as_pandas(y)
        X = X if sparse.issparse(X) else as_table(X)
        if X.shape[0] == 0:
            raise DataError("The table has no rows.")
        weights = checked_weights(sample_weight, X.shape[0])
        rows = np.flatnonzero(weights)
        if sparse.issparse(X):
            draft._choose_matrix(X)
        else:
            given = given_kinds(self.kinds, X)
            leaked = _copies_of(y, X)
            given |= dict.fromkeys(leaked, "ignore")
            X = read_columns(X, reader, given)
            selection = select_columns(X.take(rows), given).ignoring(leaked, TARGET)
            X = draft._choose_columns(X, rows, selection, given, reader)
        y = draft._choose_target(y, weights.size, reader)
        features, target = draft._learn(X, y, rows, weights[rows])
        draft.estimator_ = clone(self.estimator).fit(
            features, target, sample_weight=sample_weight, **fit_params
        )
        self.__dict__ = draft.__dict__
        return self

    def preprocess(self, X: Any) -> Samples:
        """Return the rows as `estimator_` takes them."""
        check_is_fitted(self)
        if isinstance(self.columns_[0], SparseColumns):
            return X
        encoder = self._encoder(self._reader())
        features = encoder.encode(as_table(X, self._names_in))
        encoder.report_unseen()
        return features

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the features that `preprocess` makes, such as "colour=red"."""
        check_is_fitted(self)
        return np.array([name for each in self.columns_ for name in feature_names(each)], object)

    def predict(self, X: Any) -> Array:
        """Return each row's class, or its value in the target's own units."""
        return self._apply("predict", X)

    @available_if(_inner_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the estimator's decision values."""
        return self._apply("decision_function", X)

    @available_if(_inner_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability."""
        return self._apply("predict_proba", X)

    @available_if(_inner_has("predict_log_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of each class's probability."""
        return self._apply("predict_log_proba", X)

    @available_if(_inner_has("score_samples"))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Any:
        """Return a one-class estimator's decision values before their offset."""
        return self._apply("score_samples", X)

    @available_if(_inner_has("score"))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R^2 of a regressor."""
        predicted = self.predict(X)
        truth = self._read_target(_as_column(y, len(predicted)), self._reader())
        metric = r2_score if is_regressor(self.estimator) else accuracy_score
        return float(metric(truth, predicted, sample_weight=sample_weight))

    @property
    def classes_(self) -> Array:
        """A classifier's labels."""
        return self.estimator_.classes_  # type: ignore[no-any-return]

    @property
    def certificate_(self) -> Certificate:
        """The machine's certificate, on the scaled features and target."""
        return unwrap(self.estimator_).estimator.certificate_  # type: ignore[no-any-return]

    def _apply(self, method: str, X: Any) -> Array:
        fitted = copy.copy(self)  # which a refit on another thread leaves alone
        features = fitted.preprocess(X)
        values: Array = getattr(fitted.estimator_, method)(features)
        return fitted._unscaled(values) if method == "predict" else values

    def _choose_matrix(self, X: Any, first_index: int = 1) -> None:
        self.columns_: tuple[Column, ...] = (SparseColumns("feature", X.shape[1], first_index),)
        self.ignored_: dict[str, str] = {}
        self.n_features_in_ = X.shape[1]
        for name in ("feature_names_in_", "_names_in"):
            self.__dict__.pop(name, None)

    def _choose_columns(
        self,
        table: TypedTable,
        rows: Indices,
        selection: Selection,
        given: Mapping[str, str],
        reader: CellReader,
    ) -> TypedTable:
        """Decide the columns and their categories by these rows. Return the table for `_learn`."""
        selection = for_kernel(table.take(rows), selection, given, self._input_kind)
        table = with_marks_as_categories(table, selection.used, reader)
        self.columns_ = describe_columns(table.take(rows), selection.used, given, reader)
        self.ignored_, self.n_features_in_ = dict(selection.ignored), len(table.kinds)
        self._set_names(list(table.kinds))
        report_ignored(table, selection)
        return table

    def _set_names(self, names: list[str]) -> None:
        # shap sets the public attribute to None and then passes arrays, which need the order.
        self.feature_names_in_, self._names_in = np.array(names, object), names

    def _choose_target(self, y: Any, size: int, reader: CellReader) -> Array | None:
        """Name the target, and return its values if the estimator needs one."""
        self.target_ = Target(_name_of(y))
        if not (is_classifier(self.estimator) or is_regressor(self.estimator)):
            return None
        values = self._read_target(_as_column(y, size), reader)
        if is_classifier(self.estimator):
            check_class_count(len(pd.unique(values)))
        return values

    def _learn(self, X: Any, y: Any, rows: Indices, weights: Floats) -> tuple[Samples, Any]:
        """Learn the medians, means and scales from these rows, and apply them to all rows."""
        if isinstance(X, TypedTable):
            self.columns_ = with_statistics(self.columns_, X, rows, weights, self._scaling)
            X = self._encoder(self._reader()).features(X, seen=rows)
        if is_regressor(self.estimator) and self.scale:
            mean, scale = map(float, centre_and_scale(y[rows], weights))
            self.target_, y = Target(self.target_.name, mean, scale), (y - mean) / scale
        return X, y

    def _read_target(self, column: Any, reader: CellReader) -> Array:
        values: Array
        if is_regressor(self.estimator):
            empty = np.isnan(values := reader.numbers(column))
        elif is_numeric(column := pd.Series(np.asarray(column), column.index, name=column.name)):
            empty = pd.isna(values := column.to_numpy())
        else:
            empty = (values := reader.texts(column).astype(str)) == ""
        if empty.any():
            raise DataError(
                f"{place(column, int(empty.argmax()))}: the target is empty. Drop such rows, or "
                "pass missing=[] if that is a label."
            )
        return values

    def _unscaled(self, predicted: Array) -> Array:
        if not is_regressor(self.estimator):
            return predicted
        return predicted * self.target_.scale + self.target_.mean

    def _reader(self) -> CellReader:
        return CellReader(self.decimal, self.date_order, self.missing)

    def _encoder(self, reader: CellReader) -> Encoder:
        return Encoder(self.columns_, self._input_kind, reader)

    @property
    def _input_kind(self) -> str:
        return getattr(getattr(self.estimator, "kernel", None), "input_kind", "numbers")

    @property
    def _scaling(self) -> Scaling:
        """Kernels that compare amounts need zero to stay zero, and no value to turn negative."""
        amounts = compares_amounts(self.estimator)
        return "none" if not self.scale else "largest" if amounts else "standard"

    def _check_parameters(self) -> None:
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise refuse(self, "estimator", "an estimator, such as SVC()", self.estimator)
        kernel = getattr(self.estimator, "kernel", None)
        if isinstance(kernel, Precomputed) or (isinstance(kernel, str) and kernel == "precomputed"):
            raise refuse(self, "estimator", "one whose kernel is not precomputed", self.estimator)
        check_flag(self, "scale")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "feature_names_in_" in state and "_names_in" not in state:  # a pickle of 0.1.0
            self._set_names(state["feature_names_in_"].tolist())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = copy.deepcopy(get_tags(self.estimator))
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def check_class_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise DataError(f"The target has {classes:,} classes, and the limit is {MAX_CLASSES:,}.")


def _name_of(y: Any) -> str:
    return "" if getattr(y, "name", None) is None else text_of(y.name)


def _copies_of(y: Any, table: Any) -> list[str]:
    """Return the name of the column that is the target itself, if the table has it."""
    name = _name_of(y)
    found = name and name in table and np.array_equal(table[name].astype(str), y.astype(str))
    return [name] if found else []


def _as_column(y: Any, size: int) -> Any:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = as_pandas(y)
    column = y if isinstance(y, pd.Series) else pd.Series(column_or_1d(y, warn=True))
    if len(column) != size:
        raise ValueError(f"X has {size} rows, and y has {len(column)}.")
    return column.rename("y") if column.name is None else column
