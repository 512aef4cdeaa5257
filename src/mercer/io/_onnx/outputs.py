"""What each method of a model returns, as a graph's outputs. The values are (rows, functions)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mercer._estimators.predictor import Output
from mercer._model.conformal import Intervals, Ranks, Sets
from mercer._model.output import (
    CLOSEST_TO_CERTAIN,
    Calibration,
    Classification,
    Novelty,
    Softmax,
    opponents,
)
from mercer._utils.arrays import Array, class_pairs
from mercer.io._onnx.graph import Graph, Value

METHODS = (
    *("predict", "decision_function", "predict_proba"),
    *("predict_interval", "predict_set", "p_values", "domain_p_values"),
)
_NO_CLASS: dict[str, list[Any]] = {"f": [np.nan], "b": [False], "O": ["", "NaN"]}


def classify(output: Classification, values: Value) -> tuple[Value, Value]:
    """Return each class's votes or value, whose first maximum wins, and the decision function."""
    classes = output.labels.size
    shifted = values + output.threshold_shifts.T if output.threshold else values
    if not output.in_pairs:
        return shifted, values.take([1]) - values.take([0]) if classes == 2 else values
    pairs, is_first = opponents(classes)
    values.graph.holds(pairs.size)
    each = shifted.take(pairs)
    # An exact zero goes to the pair's second class.
    wins = each.op("Greater", 0.0).op("Equal", is_first).cast(np.float64).sum(2)
    if classes == 2:
        return wins, -values
    if output.decision_function_shape == "ovo":
        return wins, values
    sums = (each * np.where(is_first, 1.0, -1.0)).sum(2)
    scores = wins + sums / ((sums.op("Abs") + 1.0) * 3.0)
    return scores if output.break_ties else wins, scores


def probabilities(calibration: Calibration, values: Value, classes: int) -> Value:
    if isinstance(calibration, Softmax):
        logits = values * calibration.slope + calibration.shifts
        return logits.op("Softmax", axis=1).op("Max", 1e-300)
    # onnxruntime's Sigmoid subtracts from 1, which loses the digits of a small probability.
    odds = (values * -calibration.slopes - calibration.shifts).op("Min", 700.0).op("Exp")
    p = (odds + 1.0).op("Reciprocal")
    p = p.op("Max", CLOSEST_TO_CERTAIN).op("Min", 1 - CLOSEST_TO_CERTAIN)
    both = p.op("Concat", 1.0 - p, axis=1)
    return both if classes == 2 else _couple(both, classes)


def _couple(both: Value, classes: int) -> Value:
    """Solve the system of `mercer._model.output`, given each pair's two probabilities."""
    (first, second), identity = class_pairs(classes), np.eye(classes)
    places = np.zeros((classes, classes), np.intp)
    places[first, second], places[second, first] = np.arange(2 * first.size).reshape(2, -1)
    r = both.take(places) * (1 - identity)
    quadratic = (r * r).sum(1, keep=True) * identity - r * r.op("Transpose", perm=[0, 2, 1])
    # ONNX has no solver. The matrix is definite, so Gauss-Jordan needs no pivoting.
    system = quadratic.op("Pad", [0, 0, 0, 0, 0, 1]) + 1.0
    for at in range(classes):
        row = system.take([at])
        row = row / row.take([at], axis=2)
        system = system - (system.take([at], axis=2) - identity[:, [at]]) * row
    p = system.take(classes, axis=2).op("Max", 1e-16)
    return p / p.sum(1, keep=True)


def half_widths(rule: Intervals, log_errors: Value, p_values: Value | None) -> Value:
    least, most = rule.limits.tolist()
    exponents = log_errors.op("Max", least).op("Min", most)
    if p_values is not None:
        exponents = exponents + (1.0 - p_values) * rule.widening
    return exponents.op("Exp") * rule.width


def in_set(rule: Sets, output: Classification, values: Value, winners: Value) -> Value:
    classes = output.labels.size
    pairs, is_first = opponents(classes)
    values.graph.holds(pairs.size)
    if output.in_pairs:
        margins = values.take(pairs) * np.where(is_first, 1.0, -1.0)
    else:
        margins = values.op("Unsqueeze", [2]) - values.take(np.arange(classes - 1) + is_first)
    reaches = margins.op("ReduceMin", [2], keepdims=0).op("GreaterOrEqual", rule.cuts)
    return reaches.op("Or", winners.op("Equal", np.arange(classes))).cast(np.float64)


def p_values(rule: Ranks, values: Value) -> Value:
    values.graph.holds(rule.scores.size)
    ranks = values.op("GreaterOrEqual", rule.scores).cast(np.int64).sum(1, keep=True)
    return values.graph.constant(rule.levels).take(ranks, axis=0)


class Result(NamedTuple):
    """A float64 matrix. A label is its position, and `width` is None for one value a row."""

    value: Value
    width: int | None = None


def results_of(
    one: Output, values: Value, familiarity: Value | None, log_errors: Value | None
) -> dict[str, Result]:
    """Return each method's result, given the output's (rows, functions) values."""
    domain, in_domain = one.conformal and one.conformal.domain, None
    if domain and familiarity is not None:
        in_domain = p_values(domain.ranks, familiarity)
    found = _by_rule(one, values, log_errors, in_domain)
    found |= {} if in_domain is None else {"domain_p_values": Result(in_domain)}
    # Votes and ranks are comparisons, which would make an ordinary answer of NaN.
    refused = values.take([0]).op("IsNaN")
    return {name: Result(refused.where(np.nan, own), width) for name, (own, width) in found.items()}


def _by_rule(
    one: Output, values: Value, log_errors: Value | None, in_domain: Value | None
) -> dict[str, Result]:
    output, rule = one.model.output, one.conformal and one.conformal.rule
    if isinstance(output, Novelty):
        inside = values.op("GreaterOrEqual", 0.0).cast(np.float64)
        found = {"predict": Result(inside), "decision_function": Result(values)}
        if isinstance(rule, Ranks):
            found["p_values"] = Result(p_values(rule, values))
        return found
    if not isinstance(output, Classification):
        scale, mean = one.target.scale, float(one.target.mean)
        found = {"predict": Result(values * scale + mean)}
        if isinstance(rule, Intervals):
            logs = values * 0.0 if log_errors is None else log_errors
            ends = values + half_widths(rule, logs, in_domain) * np.array([-1.0, 1.0])
            found["predict_interval"] = Result(ends * scale + mean, 2)
        return found
    output.check()
    (votes, scores), classes = classify(output, values), output.labels.size
    winners = votes.op("ArgMax", axis=1)
    by_pair = output.decision_function_shape == "ovo" and output.in_pairs
    width = None if classes == 2 else math.comb(classes, 2) if by_pair else classes
    found = {
        "predict": Result(winners.cast(np.float64)),
        "decision_function": Result(scores, width),
    }
    if one.probabilities is not None:
        found["predict_proba"] = Result(probabilities(one.probabilities, values, classes), classes)
    if isinstance(rule, Sets):
        found["predict_set"] = Result(in_set(rule, output, values, winners), classes)
    return found


def declare(
    graph: Graph, method: str, results: Sequence[Result], labels: Sequence[Array], stacked: bool
) -> None:
    """Declare one method's output. Where it returns a list, each entry is a numbered output."""
    values, widths = zip(*results, strict=True)
    dtype: type | np.dtype[np.generic] = bool if method == "predict_set" else np.float64
    if method == "predict" and labels:
        dtype = labels[0].dtype
        values = tuple(map(_labels_at, values, labels))
    elif dtype is bool:
        values = tuple(value.op("Equal", 1.0) for value in values)

    def as_it_is(name: str, value: Value, width: int | None) -> None:
        graph.output(name, value if width else value.take(0), dtype, [width] if width else [])

    if not stacked:
        as_it_is(method, values[0], widths[0])
    elif not any(widths):
        graph.output(method, graph.node("Concat", *values, axis=1), dtype, [len(values)])
    elif method == "predict_interval":
        layers = [value.op("Unsqueeze", [1]) for value in values]
        graph.output(method, graph.node("Concat", *layers, axis=1), dtype, [len(values), 2])
    else:
        for at, (value, width) in enumerate(zip(values, widths, strict=True)):
            as_it_is(f"{method}_{at}", value, width)


def _labels_at(positions: Value, labels: Array) -> Value:
    """Look the positions up. NaN gets a label that is no class, if the type has one to spare."""
    choices: Sequence[Any]
    if labels.dtype.kind in "iu":
        choices = range(np.iinfo(labels.dtype).min, np.iinfo(labels.dtype).max)
    else:
        choices = _NO_CLASS[labels.dtype.kind]
    spare = next((each for each in choices if each not in labels), choices[0])
    table = positions.graph.constant(np.append(labels, np.array(spare, labels.dtype)))
    return table.take(positions.op("IsNaN").where(-1.0, positions).cast(np.int64), axis=0)


def output_names(outputs: int) -> list[str]:
    return [*METHODS, *(f"{method}_{at}" for method in METHODS for at in range(outputs))]


def labels_of(outputs: Sequence[Output]) -> list[Array]:
    """Return each output's labels in one type, which for numbers beside texts is text."""
    found = []
    for classes in (one.model.output.labels for one in outputs):
        if classes is None:
            return []
        labels = np.array(classes.tolist()) if classes.dtype == object else classes
        if labels.dtype.kind not in "biufU":
            raise ValueError(
                f"Labels of the type {labels.dtype} cannot be exported to ONNX. "
                "Use numbers or strings."
            )
        found.append(labels)
    if (dtype := np.result_type(*found)).kind == "U":
        return [labels.astype(str).astype(object) for labels in found]
    return [labels.astype(dtype) for labels in found]
