"""Find the fitted estimator inside searches, pipelines and a table model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import BaseSVM


class Unwrapped(NamedTuple):
    table: Any  # the TableModel, or None
    transformers: list[Any]  # that come after it
    estimator: BaseSVM


def layers_of(model: Any) -> Iterator[Any]:
    """Yield a fitted model, and then each one inside it."""
    if hasattr(model, "fit") and not isinstance(model, type):
        check_is_fitted(model)
    yield model
    if isinstance(model, Pipeline):
        yield from layers_of(model[-1])
    elif hasattr(model, "preprocess"):
        yield from layers_of(model.estimator_)
    elif hasattr(model, "best_estimator_"):
        yield from layers_of(model.best_estimator_)


def unwrap(model: Any, refusal: str = "is not mercer's.", pipelines: bool = False) -> Unwrapped:
    """`refusal` follows the name of a model that is none of these."""
    table, transformers = None, list[Any]()
    for layer in layers_of(model):
        if isinstance(layer, BaseSVM):
            return Unwrapped(table, transformers, layer)
        if hasattr(layer, "preprocess") and table is None and not transformers:
            table = layer
        elif isinstance(layer, Pipeline) and pipelines:
            transformers += [step for _, step in layer.steps[:-1] if hasattr(step, "transform")]
        elif not hasattr(layer, "best_estimator_"):
            break
    kind = type(layer)
    raise TypeError(f"{kind.__module__.partition('.')[0]}'s {kind.__name__} {refusal}")
