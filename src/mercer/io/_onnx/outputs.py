"""What each method of a model returns, as the outputs of a graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mercer._arrays import Array
from mercer._estimators.fitting import model_of
from mercer._estimators.predictor import Output
from mercer._model.conformal import Intervals, Ranks, Sets
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, Novelty
from mercer.io._onnx.graph import Graph, Value
from mercer.io._onnx.rules import classify, half_widths, in_set, p_values, probabilities

METHODS = (
    *("predict", "decision_function", "predict_proba"),
    *("predict_interval", "predict_set", "p_values"),
)
_NO_CLASS: dict[str, list[Any]] = {"f": [np.nan], "b": [False], "O": ["", "NaN"]}


class Result(NamedTuple):
    """A float64 matrix. A label is its position, and `width` is None for one value a row."""

    value: Value
    width: int | None = None


def results_of(
    one: Output, values: Value, functions: Callable[[Expansion], Value]
) -> dict[str, Result]:
    """Return each method's result, given the output's (rows, functions) values."""
    # Votes and ranks are comparisons, which would make an ordinary answer of NaN.
    refused = values.take([0]).op("IsNaN")
    return {
        method: Result(refused.where(np.nan, value), width)
        for method, (value, width) in _by_rule(one, values, functions).items()
    }


def _by_rule(
    one: Output, values: Value, functions: Callable[[Expansion], Value]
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
        if one.conformal and isinstance(rule, Intervals):
            errors = one.conformal.error_model
            logs = values * 0.0 if errors is None else functions(model_of(errors).expansion)
            ends = values + half_widths(rule, logs) * np.array([-1.0, 1.0])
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
    if not stacked and widths[0] is None:
        graph.output(method, values[0].take(0), dtype)
    elif not stacked:
        graph.output(method, values[0], dtype, widths)
    elif not any(widths):
        graph.output(method, graph.node("Concat", *values, axis=1), dtype, [len(values)])
    elif method == "predict_interval":
        layers = [value.op("Unsqueeze", [1]) for value in values]
        graph.output(method, graph.node("Concat", *layers, axis=1), dtype, [len(values), 2])
    else:
        for at, result in enumerate(zip(values, widths, strict=True)):
            value, shape = (result[0], result[1:]) if result[1] else (result[0].take(0), ())
            graph.output(f"{method}_{at}", value, dtype, shape)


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
