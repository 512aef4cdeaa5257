"""Put a model's preprocessing, functions and decision rule together in one graph."""

import json
import os
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mercer._estimators.fitting import model_of
from mercer._estimators.predictor import Branch, Predictor, predictor_of
from mercer._tables.preprocess.encoding import TableStep
from mercer._utils.atomic import atomic_write
from mercer.io._onnx.functions import Functions, class_counts, points_of
from mercer.io._onnx.graph import Graph, Value
from mercer.io._onnx.kernels import check_exportable
from mercer.io._onnx.outputs import Result, declare, labels_of, output_names, results_of
from mercer.io._onnx.pipeline import declared_columns, one_hot, read_columns, with_steps
from mercer.io._replacing import MODEL, check_replaceable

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
    "predict_proba", "predict_interval", "predict_set", "p_values" and "domain_p_values" that it has.
    A row that the model would refuse, as for a NaN, gets NaN, an empty set, and a label that is
    none of the classes.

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
    predictor = predictor_of(model, REFUSAL)
    branches = [
        [step for step in predictor.outputs[members[0]].steps if not _leaves_rows(step.transformer)]
        for members, _ in predictor.branches
    ]
    steps = [step.transformer for own in branches for step in own]
    if len(steps) == 1 and isinstance(steps[0], TableStep):
        exported = graph_of(predictor, steps[0])
    else:
        exported = with_steps(branches, graph_of(predictor)) if steps else graph_of(predictor)
    if path is not None:
        check_replaceable(path, MODEL)
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def _leaves_rows(step: Any) -> bool:
    """A TableModel passes a sparse matrix on as it is."""
    return isinstance(step, TableStep) and not step.preprocessing.names


def graph_of(predictor: Predictor, table: TableStep | None = None) -> Any:
    """Return the `onnx.ModelProto` that takes each branch's features side by side, or a table.

    A table's categories are then spread into features for a few rows at a time.
    """
    outputs, stacked, branches = predictor.outputs, predictor.is_multi_output, predictor.branches
    graph = Graph(output_names(len(outputs)))
    kernels = [group.expansion.kernel for _, shared in branches for group in shared.groups]
    for kernel in kernels:
        check_exportable(kernel)
    first, labels = outputs[0].model, labels_of(outputs)
    if table is None:
        widths = [
            points_of(outputs[members[0]].model.expansion).shape[1] for members, _ in branches
        ]
        x = graph.input("X", np.float64, [sum(widths)])
    else:
        x = read_columns(table, declared_columns(graph, table))
    results = dict[tuple[str, int], Result]()

    def body(rows: Value) -> list[Value]:
        features = [rows if table is None else one_hot(table, rows)]
        if len(branches) > 1:
            features = [*map(rows.take, np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]))]
        for branch, own in zip(branches, features, strict=True):
            results.update(_results(predictor, branch, own))
        return [result.value for result in results.values()]

    matrices = graph.in_chunks(x, body)
    whole = dict(zip(results, matrices, strict=True))
    for method in dict.fromkeys(method for method, _ in results):
        each = [results[method, at]._replace(value=whole[method, at]) for at in range(len(outputs))]
        declare(graph, method, each, labels, stacked)
    properties = {"kernel": "; ".join(map(str, kernels))}
    if is_classifier(outputs[0].estimator):
        classes = [own.tolist() for own in labels]
        properties["classes"] = json.dumps(classes if stacked else classes[0])
    if predictor.table is not None and stacked:
        properties["targets"] = json.dumps([one.target.name for one in outputs])
    if table is None and first.feature_names is not None:
        properties["features"] = json.dumps(first.feature_names.tolist())
    return graph.finish(f"A fitted mercer {type(outputs[0].estimator).__name__}.", properties)


def _results(predictor: Predictor, branch: Branch, x: Value) -> dict[tuple[str, int], Result]:
    """Return the results of a branch's outputs, by the method and the output's position."""
    results = dict[tuple[str, int], Result]()
    of_table = predictor.table is not None
    for members, expansion, ends, places in branch.shared.groups:
        positions = [branch.members[member] for member in members]
        counts = class_counts(predictor.outputs[positions[0]].model) if len(members) == 1 else None
        functions = Functions(expansion, x, of_table, counts)
        values, columns = functions.values(), np.split(np.arange(expansion.intercepts.size), ends)
        for at, own, points in zip(positions, columns, places, strict=True):
            one, familiarity, log_errors = predictor.outputs[at], None, None
            if one.conformal and (domain := one.conformal.domain):
                familiarity = functions.familiarity(points[:: domain.step])
            if one.conformal and (errors := one.conformal.error_model):
                log_errors = Functions(model_of(errors).expansion, x, of_table).values()
            part = values.take(own) if predictor.is_multi_output else values
            found = results_of(one, part, familiarity, log_errors)
            results |= {(method, at): result for method, result in found.items()}
    return results
