"""All that a model says of some rows, from one evaluation of its kernel."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from mercer._arrays import Array, Samples
from mercer._estimators.inputs import checked_samples
from mercer._model.conformal import Intervals, Ranks, Sets
from mercer._model.output import Classification, Novelty
from mercer._model.shared import Finish, SharedModels
from mercer._tables.preprocess.outputs import OneOutput, parts_of

# One output's "prediction"; its "interval", "set" or "p_value" if it has a coverage; and on request
# "scores", "margins" and "probabilities".
Predicted = dict[str, Array]
MOST_RANKED = 100  # classes; with more, scoring keeps no value of each for every row


class Predictor:
    def __init__(self, model: Any) -> None:
        self.table, self.outputs, self.is_multi_output = parts_of(model)
        self._shared = SharedModels([one.model for one in self.outputs])

    def __call__(self, features: Samples, wanted: Collection[str] = ()) -> list[Predicted]:
        first = self.outputs[0].estimator
        X = checked_samples(first, first.kernel_, features, fitting=False)
        rules = {
            (at, name): rule
            for at, one in enumerate(self.outputs)
            for name, rule in _rules(one, wanted).items()
        }
        if len(rules) == len(self.outputs):  # labels alone can mostly be told in float32
            return [
                _finished(one, {"prediction": predicted}, X)
                for one, predicted in zip(
                    self.outputs, self._shared.predict(X, first.n_jobs), strict=True
                )
            ]
        found = [Predicted() for _ in self.outputs]
        arrays = self._shared.apply(
            X, first.n_jobs, [(at, rule) for (at, _), rule in rules.items()]
        )
        for (at, name), array in zip(rules, arrays, strict=True):
            labels = self._shared.models[at].output.labels
            found[at][name] = (
                labels[array] if name == "prediction" and labels is not None else array
            )
        return [_finished(one, own, X) for one, own in zip(self.outputs, found, strict=True)]

    def for_scoring(self, features: Samples) -> list[Predicted]:
        classes = max(np.size(model.output.labels) for model in self._shared.models)  # type: ignore[arg-type]
        return self(features, ("margins", "probabilities") if classes <= MOST_RANKED else ())


def _rules(one: OneOutput, wanted: Collection[str]) -> dict[str, Finish]:
    output, rule = one.model.output, one.calibration and one.calibration.rule
    optional: dict[str, Finish] = {"scores": output.decision_values}
    rules: dict[str, Finish] = {"prediction": output.decide}
    if isinstance(output, Classification):
        optional["margins"] = output.margins
        if one.probabilities is not None:
            optional["probabilities"] = one.probabilities.probabilities
        if isinstance(rule, Sets):
            rules["set"] = partial(rule.members, output)
    elif isinstance(output, Novelty):
        optional["margins"] = lambda values: np.column_stack([-values[0], values[0]])
        if isinstance(rule, Ranks):
            rules["p_value"] = lambda values: rule.p_values(values[0])
    return rules | {name: each for name, each in optional.items() if name in wanted}


def _finished(one: OneOutput, found: Predicted, X: Samples) -> Predicted:
    """Give a regression its interval, and its target's own units."""
    if one.model.output.labels is not None:
        return found
    if one.calibration and isinstance(one.calibration.rule, Intervals):
        found["interval"] = one.calibration.intervals(found["prediction"], X)
    return {name: array * one.target.scale + one.target.mean for name, array in found.items()}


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
