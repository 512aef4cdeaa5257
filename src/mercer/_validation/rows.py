"""What a wrapper's `fit` was given, and fits of a copy of its estimator on some of that."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import get_tags

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import with_model
from mercer._estimators.inputs import checked_weights
from mercer._estimators.predictor import Enclosing, last_step, predictor_of
from mercer._folds.splits import is_count
from mercer._folds.units import Found
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import count, row_labels, take


@dataclass(frozen=True)
class Rows:
    X: Samples
    y: Any
    sample_weight: Any = None
    groups: Any = None

    @property
    def weights(self) -> Floats:
        return checked_weights(self.sample_weight, count(self.X))

    def weighing(self, rows: Indices) -> Self:
        """Keep all rows, but give only these any weight."""
        kept = np.bincount(rows, minlength=count(self.X))
        return replace(self, sample_weight=self.weights * kept)

    def fit(self, estimator: Any, rows: Indices | None = None) -> Any:
        """Return a clone that is fitted on these rows or all, and takes samples as X has them."""
        if rows is None or rows.size == count(self.X):
            return self._fit_all(clone(estimator))
        cv = getattr(last_step(estimator)[0], "cv", None)
        lists_rows = not is_count(cv) and (hasattr(cv, "test_fold") or not hasattr(cv, "split"))
        if lists_rows or get_tags(estimator).input_tags.pairwise:  # both go by the rows' numbers
            return self.weighing(rows).fit(estimator)
        given = self.X, self.y, self.sample_weight, self.groups
        return Rows(*(each if each is None else take(each, rows) for each in given)).fit(estimator)

    def numbered(self, fitted: Any, rows: Indices) -> Any:
        """Make what was fitted on these rows count its support vectors among all."""
        for one in predictor_of(fitted).outputs if rows.size < count(self.X) else ():
            if (training := one.model.training) and training.shape[0] == rows.size:
                model = one.model.renumbered(rows[training.support], count(self.X))
                with_model(one.estimator, replace(model, row_labels=row_labels(self.X, self.y)))
        return fitted

    def _fit_all(self, estimator: Any) -> Any:
        """The weights and the groups are for the last step alone."""
        (last, prefix), groups, within = last_step(estimator), self.groups, ""
        if not isinstance(last, BaseSVM | Enclosing):  # one of scikit-learn's searches
            within = last_step(getattr(last, "estimator", None))[1]
            if isinstance(groups, Found) or is_count(getattr(last, "cv", None)):
                groups = None
        given = {f"{prefix}{within}sample_weight": self.sample_weight, f"{prefix}groups": groups}
        given = {name: value for name, value in given.items() if value is not None}
        with config_context(enable_metadata_routing=False):
            return estimator.fit(self.X, self.y, **given)
