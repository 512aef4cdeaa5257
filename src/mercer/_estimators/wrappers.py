"""Find the fitted estimator inside searches, pipelines, a Conformal and a table model."""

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
    elif hasattr(model, "preprocess") or is_conformal(model):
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
        elif not (hasattr(layer, "best_estimator_") or is_conformal(layer)):
            break
    kind = type(layer)
    several = " Each of its estimators_ can be used alone." if is_multi_output(layer) else ""
    name = f"{kind.__module__.partition('.')[0]}'s {kind.__name__}"
    if hasattr(layer, "preprocess"):
        name += " after other steps"
    elif isinstance(layer, Pipeline) and table is not None:
        name += " inside a TableModel"
    raise TypeError(f"{name} {refusal}{several}")


def is_conformal(model: Any) -> bool:
    return getattr(type(model), "_role", None) == "conformal"


def is_multi_output(model: Any) -> bool:
    return getattr(type(model), "_role", None) == "multi-output"
