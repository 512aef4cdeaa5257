"""Find the fitted estimator inside searches, pipelines and a table model."""

from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import BaseSVM


class Unwrapped(NamedTuple):
    table: Any  # the TableModel, or None
    transformers: list[Any]  # that come after it
    estimator: BaseSVM


def unwrap(model: Any, refusal: str = "is not mercer's.", pipelines: bool = False) -> Unwrapped:
    """`refusal` follows the name of a model that is none of these."""
    table, transformers = None, list[Any]()
    while True:
        if hasattr(model, "fit") and not isinstance(model, type):
            check_is_fitted(model)
        if isinstance(model, BaseSVM):
            return Unwrapped(table, transformers, model)
        if hasattr(model, "preprocess") and table is None and not transformers:
            table, model = model, model.estimator_
        elif isinstance(model, Pipeline) and pipelines:
            *steps, model = (step for _, step in model.steps)
            transformers += [step for step in steps if hasattr(step, "transform")]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            kind = type(model)
            raise TypeError(f"{kind.__module__.partition('.')[0]}'s {kind.__name__} {refusal}")
