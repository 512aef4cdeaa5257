"""What the wrappers share."""

import copy
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from mercer._pickles import PickledByName
from mercer._search.base import BaseSearch
from mercer._search.task import in_groups


def if_inner_has(method: str) -> Any:
    return available_if(lambda wrapper: getattr(wrapper.estimator, method))


def last_step(estimator: Any) -> tuple[Any, str]:
    """Return the estimator that any pipelines end in, and the prefix of its parameters."""
    if not isinstance(estimator, Pipeline):
        return estimator, ""
    last, prefix = last_step(estimator[-1])
    return last, f"{estimator.steps[-1][0]}__{prefix}"


def fitted_clone(estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    """A search that was given no splitter keeps the groups whole."""
    last, prefix = last_step(fitted := clone(estimator))
    if groups is not None and isinstance(last, BaseSearch):
        last.cv = in_groups(last.cv, is_classifier(last))
    given = {"sample_weight": sample_weight, "groups": groups}
    with config_context(enable_metadata_routing=False):  # these are for the last step alone
        return fitted.fit(X, y, **{prefix + k: v for k, v in given.items() if v is not None})


class Wrapper(PickledByName, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    estimator: Any

    @property
    def kernel(self) -> Any:
        """The estimator's kernel."""
        return self.estimator.kernel

    def __sklearn_tags__(self) -> Tags:
        return copy.deepcopy(get_tags(self.estimator))
