"""The steps before a searched SVM, fitted once for each fold and each setting of their own."""

import copy
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from mercer._estimators.predictor import last_step
from mercer._folds.splits import Split
from mercer._utils.arrays import Samples
from mercer._utils.checks import ParameterError
from mercer._utils.samples import count, joined, take
from mercer.kernels._base import same_value

Params = dict[str, Any]
# Within a search, the SVM's parameters go by their own names, and those of the steps have this mark.
OF_A_STEP = "step:"
KEPT_VALUES = 2**27  # of features; past that, the oldest are dropped and may be made again


def inner_name(name: str, estimator: Any) -> str:
    """Turn the name of one of the estimator's parameters into the search's own."""
    prefix = last_step(estimator)[1]
    if name.startswith(prefix):
        return name.removeprefix(prefix)
    if prefix.startswith(f"{name}__"):
        raise ParameterError(
            f"A search cannot replace the last step, {name!r}. Give its parameters."
        )
    return OF_A_STEP + name


def public_params(params: Params, estimator: Any) -> Params:
    prefix = last_step(estimator)[1]
    return {
        name.removeprefix(OF_A_STEP) if name.startswith(OF_A_STEP) else prefix + name: value
        for name, value in params.items()
    }


def ending_in(pipeline: Any, last: Any) -> Any:
    """Return a pipeline of the same steps, with another at the end."""
    if not isinstance(pipeline, Pipeline):
        return last
    (name, inner), other = pipeline.steps[-1], copy.copy(pipeline)
    other.steps = [*pipeline.steps[:-1], (name, ending_in(inner, last))]
    return other


class Transformed(NamedTuple):
    pipeline: Pipeline  # fitted, and ending in "passthrough"
    features: Samples  # of all rows


class FoldSteps:
    def __init__(self, pipeline: Pipeline, y: Any) -> None:
        if any(hasattr(step, "fit_resample") for step in pipeline.get_params().values()):
            raise ValueError("A step that resamples the rows needs scikit-learn's GridSearchCV.")
        self.pipeline, self.y = pipeline, y
        self._config = get_config() | {"enable_metadata_routing": False}  # which is per thread
        self._found, self._lock = list[_Entry](), threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FoldSteps, (self.pipeline, self.y)

    def on(self, params: Params, fold: int, X: Samples, split: Split) -> Transformed:
        own = [
            (name, value) for name, value in sorted(params.items()) if name.startswith(OF_A_STEP)
        ]
        with self._lock:
            if (entry := next((e for e in self._found if e.is_for(own, fold)), None)) is None:
                self._found.append(entry := _Entry(own, fold))
                while sum(each.size for each in self._found) > KEPT_VALUES:
                    del self._found[0]
        return entry.get(lambda: self._fit(public_params(dict(own), self.pipeline), X, split))

    def _fit(self, params: Params, X: Samples, split: Split) -> Transformed:
        pipeline, (train, test) = clone(ending_in(self.pipeline, "passthrough")), split
        y = None if self.y is None else take(self.y, train)
        try:
            with config_context(**self._config):
                pipeline.set_params(**clone(params, safe=False))
                features = joined(
                    pipeline.fit_transform(take(X, train), y), pipeline.transform(take(X, test))
                )
        except Exception as error:  # a step is the user's code, and fails only its grid points
            raise ValueError(f"{type(error).__name__} in the pipeline's steps: {error}") from error
        # A row on neither side has no weight and no score, so any features will do.
        places = np.zeros(count(X), np.intp)
        places[test], places[train] = train.size + np.arange(test.size), np.arange(train.size)
        return Transformed(pipeline, take(features, places))


class _Entry:
    """One setting on one fold. Of the threads that ask for it, one does the work."""

    def __init__(self, params: list[tuple[str, Any]], fold: int) -> None:
        self._params, self._fold, self._lock = params, fold, threading.Lock()
        self._value: Transformed | None = None
        self.size = 0

    def is_for(self, params: list[tuple[str, Any]], fold: int) -> bool:
        pairs = zip(self._params, params, strict=True)
        return fold == self._fold and all(
            same_value(ours, theirs) for (_, ours), (_, theirs) in pairs
        )

    def get(self, make: Callable[[], Transformed]) -> Transformed:
        with self._lock:
            if self._value is None:
                self._value = make()
                self.size = getattr(self._value.features, "size", 0)
            return self._value
