"""An estimator together with the preprocessing of its table."""

import copy
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, is_classifier, is_outlier_detector, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import with_row_labels
from mercer._estimators.inputs import checked_weights
from mercer._estimators.predictor import NamedStep, Predictor, innermost, last_step, predictor_of
from mercer._estimators.svc import SVC
from mercer._estimators.wrapper import Wrapper
from mercer._model.record import format_of
from mercer._pickles import pop_record, with_record
from mercer._tables.cells.kinds import TypedTable, given_kinds
from mercer._tables.cells.names import as_table, check_empty_labels
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.encoding import TableStep
from mercer._tables.preprocess.learning import read_features
from mercer._tables.preprocess.selection import TARGET, Selection, with_constants, with_free_text
from mercer._tables.preprocess.targets import (
    copies_of,
    hold_classes,
    target_columns,
)
from mercer._utils.arrays import Array, Samples
from mercer._utils.checks import check_flag, refuse
from mercer._utils.messages import DataError, notice
from mercer._utils.samples import as_pandas, row_labels
from mercer._wrappers.multi_output import MultiOutput, score_of
from mercer._wrappers.table_default import default_estimator
from mercer._wrappers.table_training import (
    TrainingTable,
    input_kind_of,
    kernel_of,
    read_targets,
    reader_of,
    set_fitted,
    without_preprocessing,
)
from mercer.kernels import Precomputed
from mercer.kernels._base import compares_amounts

_UNCHOSEN = SVC()  # has the methods that a fit may bring


class TableModel(MetaEstimatorMixin, Wrapper):  # type: ignore[misc]
    """An estimator that fits and predicts on a raw data frame, finding the columns by name.

    The frame may be pandas', polars' or pyarrow's. Identifiers are ignored, and text goes to a string
    kernel. A learnt kernel takes the other columns as they are. For any other kernel, numbers and dates
    are standardised and their empty cells filled with the median, and categories are one-hot encoded.
    A regression target is standardised, so `C` and `epsilon` count in its standard deviations.

    Parameters
    ----------
    estimator : estimator, default=None
        A mercer estimator or search, or a Pipeline, Conformal or MultiOutput around one. Its kernel
        must not be precomputed. None tells classes from numbers by y, and takes `kernel="learned"` with
        a squared loss, on a fixed basis beyond 100,000 rows (times k - 1, for k classes). It takes a
        plain RBF for a sparse matrix, beside free text, and for 60 or more columns of numbers if that
        does as well on held-out rows.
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
    >>> table = pd.DataFrame({"size": ["1", "2", "?", "9"], "colour": ["red", "red", "blue", "blue"]})
    >>> model = TableModel().fit(table, ["small", "small", "big", "big"])
    >>> model.predict(pd.DataFrame({"Colour": ["blue"], "Size": [8.5]})).tolist()
    ['big']
    """

    # The others, such as `coef_`, would seem to be of the raw columns and target.
    _shared_attributes = ("classes_",)
    _preprocessing: Preprocessing

    def __init__(
        self,
        estimator: Any = None,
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

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        **fit_params: Any,
    ) -> Self:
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
        groups : array-like of shape (n_samples,), default=None
            Each row's group, for the folds of a search, a `Conformal` or `probability=True`.
            By default the folds go forward in time if a column of dates orders the rows, or else keep
            together the rows that share an identifier, such as "patient_id". A splitter overrides that.
        **fit_params : dict
            Passed to the estimator's `fit`, which gets every row in its order.
            In a Pipeline, the weights and any parameter that names no step go to the last step.

        Returns
        -------
        self
        """
        self._check_parameters()
        reader, y = reader_of(self), as_pandas(y)
        X = X if sparse.issparse(X) else as_table(X)
        if X.shape[0] == 0:
            raise DataError("The table has no rows.")
        weights, labels = checked_weights(sample_weight, X.shape[0]), row_labels(X, y)
        classes = is_classifier(self) if self.estimator is not None else _are_classes(y, X, reader)
        if sparse.issparse(X):
            chosen = Preprocessing.of_matrix(X.shape[1], name="x")
        else:
            ys = target_columns(y, len(X))
            if classes and self.missing:
                for each in ys:
                    check_empty_labels(each, reader)
            leaked = copies_of(ys, X)
            given = given_kinds(self.kinds, X) | dict.fromkeys(leaked, "ignore")

            def adapt(table: TypedTable, selection: Selection) -> tuple[Selection, str]:
                selection = selection.ignoring(leaked, TARGET)
                if self.estimator is not None:
                    if compares_amounts(self.estimator):
                        selection = with_constants(table, selection)
                    return selection, input_kind_of(self)
                if not selection.used_as("text"):
                    selection = with_free_text(table, selection)
                texts = len(selection.used_as("text"))
                return selection, "objects" if texts else "cells"

            rows, one_class = np.flatnonzero(weights), is_outlier_detector(self)
            chosen, X = read_features(X, ys, rows, reader, given, adapt, one_class)

        def table_for(estimator: Any) -> TrainingTable:
            if self.estimator is None and np.ndim(y) == 2 and np.shape(y)[1] > 1:
                estimator = MultiOutput(estimator)
            model = copy.copy(self).set_params(estimator=estimator)
            given = None if sample_weight is None else weights
            return TrainingTable(model, chosen, X, y, reader, given)

        if (estimator := self.estimator) is None:
            used = int(np.count_nonzero(weights))
            estimator = default_estimator(chosen.columns, classes, used, table_for)
        table = table_for(estimator)
        if groups is None and _splits_rows(estimator, fit_params):
            groups = (found := table.structure()) and found.units.as_groups()
        if groups is not None and _takes_groups(estimator):
            fit_params["groups"] = groups
        table.fit(np.arange(weights.size), fit_params)
        if labels is not None and isinstance(innermost(estimator)[0], BaseSVM):
            for one in predictor_of(table.model).outputs:
                with_row_labels(one.estimator, labels)
        set_fitted(self, preprocessing_of(table.model), table.model.estimator_)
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
        return self._table().transform(X)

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
        return self._table().get_feature_names_out()

    def _template(self) -> Any:
        """Without an estimator, it is what the fit chose, and before that a stand-in."""
        return vars(self).get("estimator_", _UNCHOSEN) if self.estimator is None else self.estimator

    def _check_offers(self, method: str) -> None:
        if self.estimator is None and method.endswith("proba"):
            raise AttributeError(
                "Probabilities take five more fits, so they must be asked for: "
                "TableModel(SVC(kernel='learned', loss='squared_hinge', probability=True))."
            )
        super()._check_offers(method)

    def _table(self) -> TableStep:
        settings = self.decimal, self.date_order, self.missing
        return TableStep(preprocessing_of(self), input_kind_of(self), *settings)

    def _steps(self) -> tuple[NamedStep, ...]:
        return (NamedStep("table", self._table()),)

    def _forward(self, method: str, X: Samples) -> Any:
        found = getattr(self.estimator_, method)(self.preprocess(X))
        in_units = method == "predict" and is_regressor(self.estimator_)
        return self._preprocessing.unscaled(found) if in_units else found

    def _score(self, X: Samples, y: Any, sample_weight: Any) -> Any:
        predicted = self.predict(X)
        _, truth = read_targets(self, y, len(predicted), reader_of(self))
        if predicted.ndim == 2:
            return score_of(self, truth, predicted, sample_weight)
        metric = r2_score if is_regressor(self) else accuracy_score
        return metric(truth[0], predicted, sample_weight=sample_weight)

    def _predictor(self) -> Predictor:
        inner = super()._predictor()
        targets = self._preprocessing.targets or [self._preprocessing.target]
        outputs = [
            one._replace(target=target.around(one.target))
            for one, target in zip(inner.outputs, targets, strict=True)
        ]
        return Predictor(outputs, inner.is_multi_output)

    def _check_parameters(self) -> None:
        if isinstance(self.estimator, type) or not hasattr(self._template(), "fit"):
            raise refuse(self, "estimator", "None or an estimator, such as SVC()", self.estimator)
        kernel = kernel_of(self)
        if isinstance(kernel, Precomputed) or (isinstance(kernel, str) and kernel == "precomputed"):
            raise refuse(self, "estimator", "one whose kernel is not precomputed", self.estimator)
        super()._check_parameters()
        check_flag(self, "scale")
        reader_of(self)  # which checks the parameters that say how to read cells

    def __getstate__(self) -> dict[str, Any]:
        fitted = dict(vars(self))
        state = without_preprocessing(fitted)
        if "_preprocessing" not in fitted:
            return state
        record = fitted["_preprocessing"].record()
        return with_record(state, record, format_of(record))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := pop_record(state, newest=3)) is not None:
            set_fitted(self, Preprocessing.from_record(record), self.estimator_)
        elif "columns_" in state:  # release 0.1.0 pickled the attributes as they stood
            names = list(state.get("feature_names_in_", ()))
            parts = self.columns_, self.ignored_, names, self.n_features_in_, self.target_
            set_fitted(self, Preprocessing(*parts), self.estimator_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._template() is _UNCHOSEN:
            tags.estimator_type = tags.classifier_tags = None
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _are_classes(y: Any, X: Samples, reader: CellReader) -> bool:
    if not (columns := target_columns(y, X.shape[0])):
        raise ValueError("TableModel() requires y to be passed, but the target y is None.")
    kinds = [_kind_by_dtype(column) for column in columns]
    classes, why = hold_classes(columns, kinds, reader)
    if classes and any(c.dtype.kind in "iuf" and c.nunique() > 2 for c in columns):
        notice(why)  # since these could be counts or ratings
    return classes


def _kind_by_dtype(y: Any) -> str | None:
    """A classifier takes no fractions as labels, even if there are only two."""
    if y.dtype.kind == "f" and (y.dropna() % 1).any():
        return "number"
    return "category" if isinstance(y.dtype, pd.CategoricalDtype) else None


def preprocessing_of(model: TableModel) -> Preprocessing:
    check_is_fitted(model)
    return model._preprocessing  # noqa: SLF001


def _splits_rows(estimator: Any, params: dict[str, Any]) -> bool:
    """Whether it is one of mercer's that takes groups, and no step has been given any."""
    last, prefix = last_step(estimator)
    is_ours = isinstance(last, BaseSVM | Wrapper) and isinstance(innermost(last)[0], BaseSVM)
    takes_groups = isinstance(last, Wrapper) or (is_ours and has_fit_parameter(last, "groups"))
    return is_ours and takes_groups and f"{prefix}groups" not in params


def _takes_groups(estimator: Any) -> bool:
    """Under metadata routing, the groups may have been meant for a splitter alone."""
    if not get_config()["enable_metadata_routing"] or has_fit_parameter(estimator, "groups"):
        return True
    return bool(get_routing_for_object(estimator).consumes("fit", ["groups"]))
