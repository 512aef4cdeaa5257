"""What the wrappers share."""

import copy
from typing import Any

from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from mercer._pickles import PickledByName


def if_inner_has(method: str) -> Any:
    return available_if(lambda wrapper: getattr(wrapper.estimator, method))


class Wrapper(PickledByName, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    estimator: Any

    @property
    def kernel(self) -> Any:
        """The estimator's kernel."""
        return self.estimator.kernel

    def __sklearn_tags__(self) -> Tags:
        return copy.deepcopy(get_tags(self.estimator))
