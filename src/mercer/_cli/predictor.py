"""All that a model says of some rows, from one evaluation of its kernel."""

from collections.abc import Collection
from typing import Any

import numpy as np

from mercer._arrays import Array, Samples
from mercer._estimators.predictor import predictor_of
from mercer._meta.outputs import parts_of

# One output's "prediction"; its "interval", "set" or "p_value" if it has a coverage; and on request
# "scores", "margins" and "probabilities".
Predicted = dict[str, Array]
MOST_RANKED = 100  # classes; with more, scoring keeps no value of each for every row


class Predictor:
    def __init__(self, model: Any) -> None:
        self.table, self.outputs, self.is_multi_output = parts_of(model)
        self._on_features = predictor_of(model).replaced(steps=())

    def __call__(self, features: Samples, wanted: Collection[str] = ()) -> list[Predicted]:
        always = "prediction", "interval", "set", "p_value"
        return self._on_features.evaluate(features, [*always, *wanted])

    def for_scoring(self, features: Samples) -> list[Predicted]:
        classes = max(np.size(one.model.output.labels) for one in self.outputs)  # type: ignore[arg-type]
        return self(features, ("margins", "probabilities") if classes <= MOST_RANKED else ())


def joined(parts: list[Predicted]) -> Predicted:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def over_classes(found: Predicted, own: Array, classes: Array) -> Predicted:
    """Add a column for each of the sorted `classes` that a fold's model never saw."""
    widened = dict(found)
    for name, absent in ("margins", -1e300), ("probabilities", 0.0), ("set", False):
        if name in found:
            widened[name] = np.full((len(found[name]), classes.size), absent)
            widened[name][:, np.searchsorted(classes, own)] = found[name]
    return widened
