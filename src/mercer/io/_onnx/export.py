"""Put a model's preprocessing, functions and decision rule together in one graph."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import constants, sparse

from mercer._arrays import Array
from mercer._atomic import atomic_write
from mercer._estimators.fitting import model_of
from mercer._estimators.wrappers import unwrap
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, Output, Regression
from mercer._samples import as_numbers
from mercer._tables.preprocess.columns import SparseColumns
from mercer._tables.preprocess.model import TableModel
from mercer.io._onnx.graph import Graph, Value
from mercer.io._onnx.kernels import block, check_exportable
from mercer.io._onnx.pipeline import split, with_steps
from mercer.io._onnx.rules import classify, probabilities
from mercer.io._onnx.table import one_hot, read_columns
from mercer.kernels import Linear

OUTPUTS = ("predict", "decision_function", "predict_proba")
REFUSAL = (
    "cannot be exported to ONNX. to_onnx takes a mercer estimator, a Pipeline that ends in one, a "
    "refitted search over either, or a TableModel."
)


def to_onnx(model: Any, path: str | os.PathLike[str] | None = None) -> Any:
    """Return a fitted model as an `onnx.ModelProto` in float64, and write it to `path` if given.

    The input is the matrix "X". A TableModel, or a Pipeline that picks columns by name or reads
    strings, takes one vector for each column in use. The outputs are named after the model's
    methods: "predict", and "decision_function" and "predict_proba" where it has them.
    docs/onnx.md says what can be exported.

    >>> from onnxruntime import InferenceSession
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], ["no", "yes"])
    >>> session = InferenceSession(to_onnx(model).SerializeToString())
    >>> session.run(["predict"], {"X": [[0.5], [3.0]]})[0].tolist()
    ['no', 'yes']
    """
    steps, last = split(model)
    exported = graph_of(last)
    if steps:
        exported = with_steps(steps, exported)
    if path is not None:
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def graph_of(model: Any) -> Any:
    """Return the `onnx.ModelProto` of a model that is not a pipeline."""
    graph = Graph(OUTPUTS)
    table, _, estimator = unwrap(model, REFUSAL)
    fitted = model_of(estimator)
    expansion, output = fitted.expansion, fitted.output
    check_exportable(expansion.kernel)
    by_column = table is not None and not isinstance(table.columns_[0], SparseColumns)
    if by_column:
        x = read_columns(graph, table)
    else:
        x = graph.input("X", np.float64, _points(expansion).shape[1:])

    def functions(rows: Value) -> Value:
        return _functions(expansion, one_hot(table, rows) if by_column else rows)

    properties = {"kernel": str(expansion.kernel)}
    if isinstance(output, Classification):
        labels = _labels(output.labels)
        properties["classes"] = json.dumps(labels.tolist())
        if not hasattr(estimator, "predict_proba"):
            output = replace(output, calibration=None)
        _classifier_outputs(output, labels, x, functions)
    else:
        _one_function_outputs(output, table, graph.in_chunks(x, lambda rows: [functions(rows)])[0])
    if not by_column and fitted.feature_names is not None:
        properties["features"] = json.dumps(fitted.feature_names.tolist())
    return graph.finish(f"A fitted mercer {type(estimator).__name__}.", properties)


def _points(expansion: Expansion) -> Any:
    try:
        return as_numbers(expansion.points, expansion.kernel)
    except ValueError as error:
        raise ValueError(
            f"This model cannot be exported to ONNX: its input is not all numbers. {error}"
        ) from None


def _functions(expansion: Expansion, x: Value) -> Value:
    """Return the (rows, functions) values, with the signs that the decision rules take."""
    graph, intercepts = x.graph, np.asarray(expansion.intercepts)
    matrix, points = expansion.matrix().T, _points(expansion)
    graph.holds(max(intercepts.size, points.shape[1]))
    if type(expansion.kernel) is Linear or points.shape[0] == 0:
        graph.afford((points.shape[1], intercepts.size))
        return x @ _dense(points.T @ matrix) + intercepts
    graph.holds(points.shape[0])
    graph.afford((points.shape[0], points.shape[1] + intercepts.size))
    names = list(getattr(expansion.points, "columns", range(points.shape[1])))
    # Points are listed by class, so at large C the partial sums would grow huge and then cancel.
    # Steps of the golden ratio mix the classes evenly.
    order = np.argsort(np.arange(points.shape[0]) * constants.golden % 1)
    values = block(expansion.kernel, x, _dense(points)[order], names)
    return values @ _dense(matrix)[order] + intercepts


def _dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def _labels(classes: Array) -> Array:
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind not in "biufU":
        raise ValueError(
            f"Labels of the type {labels.dtype} cannot be exported to ONNX. Use numbers or strings."
        )
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _classifier_outputs(
    output: Classification, labels: Array, x: Value, functions: Callable[[Value], Value]
) -> None:
    output.check()
    graph, classes = x.graph, len(labels)
    calibration = output.calibration

    def body(rows: Value) -> list[Value]:
        results = list(classify(output, values := functions(rows)))
        return [*results, probabilities(calibration, values, classes)] if calibration else results

    merits, scores, *calibrated = graph.in_chunks(x, body)
    winners = merits.op("ArgMax", axis=1, keepdims=0)
    graph.output("predict", graph.constant(labels).take(winners, axis=0), labels.dtype)
    if classes == 2:
        graph.output("decision_function", scores.take(0), np.float64)
    else:
        by_pair = output.decision_function_shape == "ovo" and output.in_pairs
        width = math.comb(classes, 2) if by_pair else classes
        graph.output("decision_function", scores, np.float64, [width])
    if calibrated:
        graph.output("predict_proba", calibrated[0], np.float64, [classes])


def _one_function_outputs(output: Output, table: TableModel | None, values: Value) -> None:
    graph = values.graph
    if isinstance(output, Regression):
        if table is not None:
            values = values * table.target_.scale + float(table.target_.mean)
        graph.output("predict", values.take(0), np.float64)
    else:
        scores = values.take(0)
        graph.output("predict", scores.op("GreaterOrEqual", 0.0).where(1, -1), np.int64)
        graph.output("decision_function", scores, np.float64)
