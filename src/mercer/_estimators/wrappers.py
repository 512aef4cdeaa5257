"""Find the fitted estimator inside searches, pipelines, a Conformal and a table model."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import BaseSVM

Steps = list[tuple[str, Any]]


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


def steps_of(model: Any) -> tuple[Steps, Any]:
    """Return the transformers of any pipelines, named as in `get_params`, and what follows them."""
    steps, prefix = Steps(), ""
    for layer in layers_of(model):
        if isinstance(layer, Pipeline):
            steps += flattened(prefix, layer.steps[:-1])
            prefix += f"{layer.steps[-1][0]}__"
        elif is_conformal(layer):  # whose rule reads what the last step reads
            inner, layer = steps_of(layer.estimator_), copy.copy(layer)
            steps += [(f"{prefix}estimator__{name}", step) for name, step in inner[0]]
            layer.estimator_ = inner[1]
            break
        elif not hasattr(layer, "best_estimator_"):
            break
    return steps, layer


def flattened(prefix: str, steps: Steps) -> Iterator[tuple[str, Any]]:
    for name, step in steps:
        if isinstance(step, Pipeline):
            yield from flattened(f"{prefix}{name}__", step.steps)
        elif hasattr(step, "transform"):  # not "passthrough", or a sampler that only fit applies
            yield prefix + name, step


def is_conformal(model: Any) -> bool:
    return getattr(type(model), "_role", None) == "conformal"


def is_multi_output(model: Any) -> bool:
    return getattr(type(model), "_role", None) == "multi-output"


def with_estimator(model: Any, estimator: BaseSVM) -> Any:
    """Return a copy of a fitted model's wrappers round this estimator."""
    layers = list(layers_of(model))
    # A search's `cv` may be a generator, which cannot be copied.
    kept: dict[int, Any] = {id(each.cv): each.cv for each in layers if hasattr(each, "cv")}
    return copy.deepcopy(model, kept | {id(layers[-1]): estimator})
