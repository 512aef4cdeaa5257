"""The rules of `mercer._model` as graphs. The functions' values are (rows, functions)."""

import numpy as np

from mercer._arrays import class_pairs
from mercer._model.conformal import Intervals, Ranks, Sets
from mercer._model.output import Classification, opponents
from mercer._model.probability import CLOSEST_TO_CERTAIN, Calibration, Softmax
from mercer.io._onnx.graph import Value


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
    """Solve the system of `mercer._model.probability`, given each pair's two probabilities."""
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


def half_widths(rule: Intervals, log_errors: Value) -> Value:
    least, most = rule.limits.tolist()
    return log_errors.op("Max", least).op("Min", most).op("Exp") * rule.width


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
