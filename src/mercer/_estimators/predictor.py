"""One value for a fitted model with its steps, targets and calibration, whatever wraps it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pickle import PicklingError
from typing import Any, NamedTuple, Self, TypeVar

import joblib
import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import check_fitted, model_of
from mercer._estimators.inputs import checked_samples, plain_queries
from mercer._model.conformal import (
    A_SHARE,
    Domain,
    HeldOut,
    Intervals,
    Ranks,
    Rule,
    Sets,
    rule_from,
    rule_record,
)
from mercer._model.model import Model
from mercer._model.output import Classification, Novelty
from mercer._model.shared import Finish, SharedModels
from mercer._tables.preprocess.columns import Target
from mercer._tables.preprocess.encoding import TableStep
from mercer._utils.arrays import Array, Floats, Samples
from mercer._utils.checks import is_number
from mercer._utils.messages import option, parameter

Fitted = TypeVar("Fitted")
# By name, one output's "prediction", "scores" (its decision values), "margins", "probabilities",
# "interval", "set", "p_value" and "domain_p_value".
Predicted = dict[str, Array]
TOO_OLD = "this model is from a release that did not keep them. Fit it again."


class NamedStep(NamedTuple):
    name: str  # as in `get_params`
    transformer: Any  # fitted


class ConformalCalibration(NamedTuple):
    rule: Rule
    coverage: float
    rows: int  # that were held out
    error_model: BaseSVM | None = None  # of the logarithm of a regression's errors
    # A one-class model has neither, nor has one of format 2.
    held_out: HeldOut | None = None
    domain: Domain | None = None

    def record(self) -> dict[str, Any]:
        record = self._asdict() | {"rule": rule_record(self.rule)}
        del record["held_out"], record["domain"]
        if (domain := self.domain) is None:
            record["rule"].pop("widening", None)
            return record
        ranks = {"step": domain.step, **vars(domain.ranks)}
        return record | {"held_out": dict(vars(self.held_out)), "domain": ranks}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        found = cls(**record)._replace(rule=rule_from(**record["rule"]))
        if (fields := record.get("domain")) is None:
            return found._replace(held_out=None)
        domain = Domain(Ranks(fields["scores"], fields["levels"]), fields["step"])
        return found._replace(held_out=HeldOut(**record["held_out"]), domain=domain)


class Output(NamedTuple):
    """All that predicts one target: the steps, then the estimator, then the target's units."""

    estimator: BaseSVM
    steps: tuple[NamedStep, ...] = ()
    target: Target = Target("")
    conformal: ConformalCalibration | None = None
    search: Any = None  # that chose the estimator: one of mercer's or of scikit-learn's

    @property
    def model(self) -> Model:
        return model_of(self.estimator)

    @property
    def table(self) -> TableStep | None:
        """The step that reads a table, if there is one."""
        tables = (each for _, each in self.steps if isinstance(each, TableStep))
        return next(tables, None)

    @property
    def probabilities(self) -> Any:
        """The calibration behind `predict_proba`, or None."""
        wanted = hasattr(self.estimator, "predict_proba")
        return getattr(self.model.output, "calibration", None) if wanted else None

    def features(self, X: Samples) -> Samples:
        """Return the rows as the kernel takes them."""
        X = transformed(self.steps, X)
        if (plain := plain_queries(self.model, X)) is not None:
            return plain
        return checked_samples(self.estimator, self.estimator.kernel_, X, fitting=False)

    def rules(self) -> dict[str, Finish]:
        """Return, by name, what turns the functions' values into each result that it has."""
        rule, conformal = self.model.output, self.conformal and self.conformal.rule
        rules: dict[str, Finish] = {"prediction": rule.decide, "scores": rule.decision_values}
        if isinstance(rule, Classification):
            rules["margins"] = rule.margins
            if self.probabilities is not None:
                rules["probabilities"] = self.probabilities.probabilities
            if isinstance(conformal, Sets):
                rules["set"] = partial(conformal.members, rule)
        elif isinstance(rule, Novelty):
            rules["margins"] = lambda values: np.column_stack([-values[0], values[0]])
            if isinstance(conformal, Ranks):
                rules["p_value"] = lambda values: conformal.p_values(values[0])
        elif conformal is not None:
            rules["interval"] = rule.decide  # its centre
        return rules

    def covering(self, coverage: float) -> Self:
        """Return the output with the intervals or sets of another coverage."""
        if not (is_number(coverage) and 0 < coverage < 1):
            raise ValueError(f"{parameter('coverage')} must be {A_SHARE}. Got {coverage!r}.")
        if (conformal := self.conformal) is not None and coverage == conformal.coverage:
            return self
        asked = option("coverage", coverage)
        if conformal is None:
            raise ValueError(f"{asked} is only for a model that was trained with a coverage.")
        if isinstance(rule := conformal.rule, Ranks):
            raise ValueError(f"{asked} is not for a one-class model: use its p-values.")
        if conformal.held_out is None:
            raise ValueError(f"{asked} needs the held-out scores, and {TOO_OLD}")
        rule = rule.covering(float(coverage), conformal.held_out, self.model.output)
        return self._replace(conformal=conformal._replace(rule=rule, coverage=float(coverage)))

    def finished(self, found: Predicted, features: Samples, wanted: Collection[str]) -> Predicted:
        """Give the rules' results their labels, or their widths and units, and add the domain's."""
        p_values: Floats | float
        conformal, p_values = self.conformal, 1.0
        widens = "interval" in found and getattr(conformal and conformal.rule, "widening", None)
        if conformal and conformal.domain and (widens or "domain_p_value" in wanted):
            expansion = self.model.expansion
            p_values = conformal.domain.p_values(expansion, features, self.estimator.n_jobs)
        if conformal and isinstance(conformal.rule, Intervals) and "interval" in found:
            centres, errors = found["interval"], conformal.error_model
            logs = np.zeros(centres.size) if errors is None else errors.predict(features)
            half = conformal.rule.half_widths(logs, p_values)
            found = found | {"interval": np.column_stack([centres - half, centres + half])}
        if (labels := self.model.output.labels) is None:
            found = {
                name: own * self.target.scale + self.target.mean for name, own in found.items()
            }
        elif "prediction" in found:
            found = found | {"prediction": labels[found["prediction"]]}
        if "domain_p_value" in wanted and isinstance(p_values, np.ndarray):
            found = found | {"domain_p_value": p_values}
        return found


class Branch(NamedTuple):
    """Outputs with the same steps, and so the same features."""

    members: list[int]  # positions among the outputs
    shared: SharedModels


class Predictor:
    """A model's outputs. Those with the same steps and kernel share the kernel's values."""

    def __init__(self, outputs: Iterable[Output], is_multi_output: bool = False) -> None:
        self.outputs, self.is_multi_output = tuple(outputs), is_multi_output
        # Equal for two that were made of the same objects, with no fit in between.
        self.origin = self.outputs, [one.model.expansion for one in self.outputs]

    @property
    def table(self) -> TableStep | None:
        return self.outputs[0].table

    @cached_property
    def branches(self) -> list[Branch]:
        alike = dict[tuple[Any, ...], list[int]]()
        are_identical = all(one.steps == self.outputs[0].steps for one in self.outputs)
        for at, one in enumerate(self.outputs):
            key = () if are_identical else tuple(_fingerprint(each) for _, each in one.steps)
            alike.setdefault(key, []).append(at)
        return [
            Branch(members, SharedModels([self.outputs[at].model for at in members]))
            for members in alike.values()
        ]

    def only(self, refusal: str) -> Output:
        """Return the one output. `refusal` follows the name of a MultiOutput."""
        if self.is_multi_output:
            raise TypeError(
                f"mercer's MultiOutput {refusal} Each of its estimators_ can be used alone."
            )
        return self.outputs[0]

    def after(self, steps: Iterable[NamedStep], prefix: str = "") -> "Predictor":
        """Put steps before all others, whose names get this prefix."""
        first, outputs = tuple(steps), []
        for one in self.outputs:
            own = (NamedStep(prefix + name, each) for name, each in one.steps)
            outputs.append(one._replace(steps=(*first, *own)))
        return Predictor(outputs, self.is_multi_output)

    def replaced(self, **fields: Any) -> "Predictor":
        """Set these fields in every output. With `steps=()`, it then takes features for X."""
        return Predictor((one._replace(**fields) for one in self.outputs), self.is_multi_output)

    def covering(self, coverage: float | None) -> "Predictor":
        """None keeps the coverage of the fit."""
        if coverage is None:
            return self
        return Predictor((one.covering(coverage) for one in self.outputs), self.is_multi_output)

    def features(self, X: Samples) -> list[Samples]:
        """Return the rows as each output's kernel takes them."""
        found = dict[int, Samples]()
        for members, _ in self.branches:
            found |= dict.fromkeys(members, self.outputs[members[0]].features(X))
        return [found[at] for at in range(len(self.outputs))]

    def evaluate(self, X: Samples, wanted: Collection[str]) -> list[Predicted]:
        """Return those of the wanted results that each output has, from one pass of the kernel."""
        found = [Predicted() for _ in self.outputs]
        for members, shared in self.branches:
            outputs = [self.outputs[at] for at in members]
            features, n_jobs = outputs[0].features(X), outputs[0].estimator.n_jobs
            rules = {
                (at, name): rule
                for at, one in enumerate(outputs)
                for name, rule in one.rules().items()
                if name in wanted
            }
            if {name for _, name in rules} == {"prediction"}:  # mostly settled in float32
                arrays = shared.decide(features, n_jobs, [one.model.output for one in outputs])
            else:
                each = [(at, rule) for (at, _), rule in rules.items()]
                arrays = shared.apply(features, n_jobs, each) if each else []
            for (at, name), array in zip(rules, arrays, strict=True):
                found[members[at]][name] = array
            for at, one in zip(members, outputs, strict=True):
                found[at] = one.finished(found[at], features, wanted)
        return found


class Enclosing(ABC):
    """What the functions below ask of one of mercer's wrappers. `Wrapper` implements it."""

    @abstractmethod
    def _template(self) -> Any:
        """Return the unfitted estimator inside."""

    @abstractmethod
    def _predictor(self) -> Predictor:
        """Return the predictor of what is inside, with this wrapper's part added."""

    @abstractmethod
    def _with_outputs(self, outputs: Sequence[Output]) -> Any:
        """Return a copy with these outputs' estimators and calibrations."""


class _ForeignModelError(TypeError):
    """What is inside the wrappers is not one of mercer's estimators."""

    def __str__(self) -> str:
        return " ".join(self.args)  # its name, and the refusal


def predictor_of(fitted: Any, refusal: str = "is not mercer's.") -> Predictor:
    """Take a fitted model out of its wrappers. `refusal` follows the name of any other model."""
    try:
        return _predictor_of(fitted)
    except _ForeignModelError as error:
        raise _ForeignModelError(error.args[0], refusal) from None


def _predictor_of(fitted: Any) -> Predictor:
    if hasattr(fitted, "fit") and not isinstance(fitted, type):
        check_fitted(fitted)
    if isinstance(fitted, BaseSVM):
        return Predictor([Output(fitted)])
    if isinstance(fitted, Enclosing):
        return fitted._predictor()  # noqa: SLF001 - a hook
    if isinstance(fitted, FrozenEstimator):
        return predictor_of(fitted.estimator)
    if isinstance(fitted, Pipeline):
        name, last = fitted.steps[-1]
        return predictor_of(last).after(flattened(fitted.steps[:-1]), f"{name}__")
    if hasattr(fitted, "best_estimator_"):
        return predictor_of(fitted.best_estimator_).replaced(search=fitted)
    kind = type(fitted)
    raise _ForeignModelError(f"{kind.__module__.partition('.')[0]}'s {kind.__name__}", "")


def with_outputs(fitted: Fitted, outputs: Sequence[Output]) -> Fitted:
    """Return a copy of a fitted model's wrappers, round these estimators and calibrations.

    Where an output has no `search`, the best estimator takes the search's place.
    """
    model: Any = fitted
    if isinstance(model, BaseSVM):
        model = outputs[0].estimator
    elif isinstance(model, Enclosing):
        model = model._with_outputs(outputs)  # noqa: SLF001 - a hook
    elif isinstance(model, FrozenEstimator):
        model = FrozenEstimator(with_outputs(model.estimator, outputs))
    elif not isinstance(model, Pipeline) and outputs[0].search is None:
        model = with_outputs(model.best_estimator_, outputs)
    else:
        inner = model[-1] if isinstance(model, Pipeline) else model.best_estimator_
        model = copy_around(model, [inner], [with_outputs(inner, outputs)])
    return model  # type: ignore[no-any-return]


def copy_around(wrapper: Fitted, old: Sequence[Any], new: Sequence[Any]) -> Fitted:
    """Return a deep copy, which has each new object in place of the old one."""
    parameters = wrapper.get_params().items()  # type: ignore[attr-defined]
    # A search's `cv` may be a generator, which cannot be copied.
    kept = {id(value): value for name, value in parameters if name.rpartition("__")[2] == "cv"}
    return copy.deepcopy(wrapper, kept | dict(zip(map(id, old), new, strict=True)))


def innermost(estimator: Any, until: Any = ()) -> tuple[Any, str]:
    """Return the unfitted estimator inside all wrappers, and the prefix of its parameters.

    It stops early at an instance of `until`, which is a class or several.
    """
    if isinstance(estimator, until):
        return estimator, ""
    if isinstance(estimator, Enclosing):  # some searches take its parameters as their own
        prefix = "estimator__" if hasattr(estimator, "estimator") else ""
        inner = estimator._template()  # noqa: SLF001 - a hook
    elif isinstance(estimator, Pipeline):
        prefix, inner = f"{estimator.steps[-1][0]}__", estimator[-1]
    elif isinstance(estimator, FrozenEstimator) or hasattr(estimator, "refit"):  # or a search
        prefix, inner = "estimator__", estimator.estimator
    else:
        return estimator, ""
    found, rest = innermost(inner, until)
    return found, prefix + rest


def last_step(estimator: Any) -> tuple[Any, str]:
    """Return what any pipelines end in, and the prefix by which `fit` gives it an argument."""
    if not isinstance(estimator, Pipeline):
        return estimator, ""
    last, prefix = last_step(estimator[-1])
    return last, f"{estimator.steps[-1][0]}__{prefix}"


def flattened(steps: Iterable[tuple[str, Any]], prefix: str = "") -> Iterator[NamedStep]:
    """Yield a pipeline's transformers, with those of any pipeline among them in its place."""
    for name, step in steps:
        if isinstance(step, Pipeline):
            yield from flattened(step.steps, f"{prefix}{name}__")
        elif hasattr(step, "transform"):  # not "passthrough", or a sampler that only fit applies
            yield NamedStep(prefix + name, step)


def transformed(steps: Iterable[NamedStep], X: Samples) -> Samples:
    for _, transformer in steps:
        X = transformer.transform(X)
    return X


def _fingerprint(transformer: Any) -> Any:
    """Copies that were fitted on the same rows, as a MultiOutput's are, mostly have the same."""
    try:
        return joblib.hash(transformer)
    except (PicklingError, TypeError, AttributeError):  # it holds a lambda, say
        return id(transformer)
