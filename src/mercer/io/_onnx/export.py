"""Put a model's preprocessing, functions and decision rule together in one graph."""

import json
import os
from functools import partial
from typing import Any

import numpy as np
from scipy import constants
from sklearn.base import is_classifier

from mercer._atomic import atomic_write
from mercer._estimators.wrappers import steps_of
from mercer._meta.outputs import parts_of
from mercer._model.expansion import Expansion
from mercer._model.shared import SharedModels
from mercer._samples import as_numbers, dense
from mercer._tables.preprocess.columns import SparseColumns
from mercer.io._onnx.graph import Graph, Value
from mercer.io._onnx.kernels import block, check_exportable, finite_or_nan
from mercer.io._onnx.outputs import Result, declare, labels_of, output_names, results_of
from mercer.io._onnx.pipeline import with_steps
from mercer.io._onnx.table import one_hot, read_columns
from mercer.io._replacing import MODEL, check_replaceable
from mercer.kernels import Linear

REFUSAL = (
    "cannot be exported to ONNX. to_onnx takes a mercer estimator, a Pipeline that ends in one, a "
    "refitted search over either, a Conformal, a MultiOutput or a TableModel."
)


def to_onnx(model: Any, path: str | os.PathLike[str] | None = None) -> Any:
    """Convert a fitted model to an ONNX graph that computes in float64. It needs the onnx extra.

    The input is the float64 matrix "X". A TableModel, or a Pipeline that picks columns by name or reads
    strings, takes one vector for each column in use, named after it. For a TableModel those are float64
    for numbers and for dates (the days since 1970), with NaN for an empty cell, and strings for
    categories.

    The outputs are named after the model's methods: "predict", and those of "decision_function",
    "predict_proba", "predict_interval", "predict_set" and "p_values" that it has. A row that the
    model would refuse, as for a NaN, gets NaN, an empty set, and a label that is none of the classes.

    Parameters
    ----------
    model : estimator
        A fitted mercer estimator, or a refitted search, Pipeline, TableModel, Conformal or MultiOutput
        around one. skl2onnx converts a Pipeline's transformers, and each is checked against its own
        `transform`.
    path : str or path-like, default=None
        A file to write it to. One that exists and is not a model raises FileExistsError.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If the kernel takes strings, is precomputed or is Python code, if a transformer does not convert
        exactly, or if the graph would exceed 2 GiB.

    Examples
    --------
    >>> from onnxruntime import InferenceSession
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], ["no", "yes"])
    >>> session = InferenceSession(to_onnx(model).SerializeToString())
    >>> session.run(["predict"], {"X": [[0.5], [3.0]]})[0].tolist()
    ['no', 'yes']
    """
    steps, last = steps_of(model)
    exported = graph_of(last)
    if steps:
        exported = with_steps(steps, exported)
    if path is not None:
        check_replaceable(path, MODEL)
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def graph_of(model: Any) -> Any:
    """Return the `onnx.ModelProto` of a model that is not a pipeline."""
    table, outputs, stacked = parts_of(model, REFUSAL)
    graph, shared = Graph(output_names(len(outputs))), SharedModels([one.model for one in outputs])
    for group in shared.groups:
        check_exportable(group.expansion.kernel)
    first, labels = outputs[0].model, labels_of(outputs)
    by_column = table is not None and not isinstance(table.columns_[0], SparseColumns)
    if table is not None and by_column:
        x = read_columns(graph, table)
    else:
        x = graph.input("X", np.float64, _points(first.expansion).shape[1:])
    results = dict[tuple[str, int], Result]()

    def body(rows: Value) -> list[Value]:
        functions = partial(_functions, x=one_hot(table, rows) if table and by_column else rows)
        for members, expansion, ends in shared.groups:
            values, columns = (
                functions(expansion),
                np.split(np.arange(expansion.intercepts.size), ends),
            )
            for at, own in zip(members, columns, strict=True):
                found = results_of(outputs[at], values.take(own) if stacked else values, functions)
                results.update({(method, at): result for method, result in found.items()})
        return [result.value for result in results.values()]

    matrices = graph.in_chunks(x, body)
    whole = dict(zip(results, matrices, strict=True))
    for method in dict.fromkeys(method for method, _ in results):
        each = [results[method, at]._replace(value=whole[method, at]) for at in range(len(outputs))]
        declare(graph, method, each, labels, stacked)
    properties = {"kernel": "; ".join(str(group.expansion.kernel) for group in shared.groups)}
    if is_classifier(outputs[0].estimator):
        classes = [own.tolist() for own in labels]
        properties["classes"] = json.dumps(classes if stacked else classes[0])
    if table is not None and stacked:
        properties["targets"] = json.dumps([one.target.name for one in outputs])
    if not by_column and first.feature_names is not None:
        properties["features"] = json.dumps(first.feature_names.tolist())
    return graph.finish(f"A fitted mercer {type(outputs[0].estimator).__name__}.", properties)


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
        return finite_or_nan(x @ np.asarray(dense(points.T @ matrix))) + intercepts
    graph.holds(points.shape[0])
    graph.afford((points.shape[0], points.shape[1] + intercepts.size))
    names = list(getattr(expansion.points, "columns", range(points.shape[1])))
    # Points are listed by class, so at large C the partial sums would grow huge and then cancel.
    # Steps of the golden ratio mix the classes evenly.
    order = np.argsort(np.arange(points.shape[0]) * constants.golden % 1)
    values = block(expansion.kernel, x, np.asarray(dense(points))[order], names)
    return values @ np.asarray(dense(matrix))[order] + intercepts
