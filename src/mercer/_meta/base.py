"""Fit a copy of the estimator inside a wrapper."""

from typing import Any

from sklearn import config_context
from sklearn.base import clone, is_classifier

from mercer._estimators.predictor import last_step
from mercer._search.base import BaseSearch
from mercer._search.task import in_groups


def fitted_clone(estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    """A search that was given no splitter keeps the groups whole."""
    last, prefix = last_step(fitted := clone(estimator))
    if groups is not None and isinstance(last, BaseSearch):
        last.cv = in_groups(last.cv, is_classifier(last))
    given = {"sample_weight": sample_weight, "groups": groups}
    with config_context(enable_metadata_routing=False):  # these are for the last step alone
        return fitted.fit(X, y, **{prefix + k: v for k, v in given.items() if v is not None})
