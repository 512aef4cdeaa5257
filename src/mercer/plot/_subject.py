"""A fitted model and its rows, taken out of their searches, pipelines and tables."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import column_or_1d

from mercer._estimators.inputs import checked_samples
from mercer._estimators.predictor import predictor_of, transformed
from mercer._model.model import function_matrix
from mercer._model.output import Classification
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.encoding import TableStep
from mercer._tables.preprocess.targets import read_target
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.samples import as_pandas, count, sample_rows, take
from mercer.kernels import Precomputed
from mercer.kernels._base import support_of

MOST_ROWS = 2000  # more marks than this hide the picture
REFUSAL = (
    "cannot be drawn. Pass a mercer estimator, or a refitted search, Pipeline or TableModel "
    "around one."
)


def checked_length(y: Any, size: int) -> Array:
    values: Array = column_or_1d(y)
    if len(values) != size:
        raise ValueError(f"X has {size} rows, and y has {len(values)}.")
    return values


class Subject:
    """`inputs` are the rows before any steps but a first `table`, and `features` those after all."""

    def __init__(self, model: Any, X: Samples) -> None:
        self._one = one = predictor_of(model, REFUSAL).only(REFUSAL)
        self.estimator, self.model, self.target = one.estimator, one.model, one.target
        self.table: Preprocessing | None = None
        self.inputs, self._steps = X, one.steps
        if one.steps and isinstance(first := one.steps[0].transformer, TableStep):
            self.table = replace(first.preprocessing, columns=first.features)
            self.inputs = first.transform(X)
            self._steps = one.steps[1:]
        self.features = self.prepared(self.inputs)
        self.kernel, self.output = self.model.expansion.kernel, self.model.output
        self._checked(self.features)
        self.size = count(self.features)
        self.shown = sample_rows(self.size, MOST_ROWS)
        self.classes = (
            self.output.labels if isinstance(self.output, Classification) else np.zeros(0)
        )

    def prepared(self, inputs: Samples) -> Samples:
        return transformed(self._steps, inputs)

    def values(self, features: Samples) -> Floats:
        """Return the (functions, rows) values, as the estimator's decision rule takes them."""
        return self.model.values(self._checked(features), self.estimator.n_jobs)

    def classes_of(self, values: Floats) -> Indices:
        """Return each row's position in `classes_`; for one class, 1 inside and 0 outside."""
        return self.output.decide(np.ascontiguousarray(values))

    def _checked(self, features: Samples) -> Samples:
        return checked_samples(self.estimator, self.kernel, features, fitting=False)

    @cached_property
    def shown_values(self) -> Floats:
        return self.values(take(self.features, self.shown))

    @cached_property
    def coefficients(self) -> Floats:
        """Each training row's dual coefficient, which for two classes is positive in the second."""
        coef = np.zeros(self.size)
        coef[self.estimator.support_] = function_matrix(self.model).toarray()[-1]
        return coef

    def read(self, y: Any) -> Array:
        """Return the targets as the model reads them, in their own units."""
        if y is None:
            raise ValueError(f"y is needed to draw the rows of a {type(self.estimator).__name__}.")
        values = checked_length(y := as_pandas(y), self.size)
        if self._one.table is None:
            return values
        column = y if isinstance(y, pd.Series) and y.name else pd.Series(values, name="y")
        return read_target(column, self._one.table.reader(), self.output.labels is None)

    def labels(self, y: Any) -> Indices:
        """Return each row's position in `classes_`."""
        classes, values = self.classes, self.read(y)
        found: Indices = pd.Index(classes, dtype=object).get_indexer(pd.Index(values, dtype=object))
        if (found < 0).any():
            raise ValueError(
                f"y holds {values.tolist()[found.argmin()]!r}, which is not one of the model's "
                f"classes: {classes.tolist()!r:.200}."
            )
        return found

    @cached_property
    def is_training_data(self) -> bool:
        """Whether `support_` points at the support vectors among these rows."""
        training = self.model.training
        if training is None or self.size != training.shape[0]:
            return False
        if training.support.size == 0:
            return True
        if isinstance(self.kernel, Precomputed):  # the values of other rows are not symmetric
            return _are_close(self.features, np.transpose(self.features))
        # Compare only what a model keeps of its rows.
        ours = support_of(self.kernel, self.features, training.support)
        theirs = support_of(self.kernel, self.model.expansion.points, np.arange(count(ours)))
        if self.kernel.input_kind != "numbers":
            pairs = [np.asarray(each, object).ravel() for each in (ours, theirs)]
            return bool(pd.Series(pairs[0]).astype(str).equals(pd.Series(pairs[1]).astype(str)))
        return _are_close(ours, theirs)

    @property
    def knows_settings(self) -> bool:
        """Whether C, nu and epsilon are those of the fit. A LIBSVM model file has none of them."""
        return not self.model.is_from_libsvm_file

    def describe(self) -> str:
        """Return a title, such as "SVC, C=10, RBF(gamma=0.5)"."""
        params = self.estimator.get_params(deep=False) if self.knows_settings else {}
        settings = [f"{key}={params[key]:.3g}" for key in ("quantile", "nu", "C") if key in params]
        return ", ".join([type(self.estimator).__name__, *settings, rounded(self.kernel)])

    def notes(self) -> list[str]:
        if self.shown.size == self.size:
            return []
        return [f"A random {self.shown.size:,} of the {self.size:,} rows are drawn."]


def _are_close(ours: Samples, theirs: Samples) -> bool:
    """Allow for rounding, by which a pipeline's fit_transform and transform may differ."""
    ours, theirs = (
        each if sparse.issparse(each) else np.asarray(each, float) for each in (ours, theirs)
    )
    return bool(abs(ours - theirs).max() <= 1e-6 * abs(theirs).max())


def rounded(kernel: object) -> str:
    """Return a kernel's expression with three digits to each number."""
    return re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda found: f"{float(found[0]):.3g}", str(kernel))
