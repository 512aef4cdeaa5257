"""Give skl2onnx mercer's graphs, behind the outputs that it gives the classes of `sklearn.svm`.

Only `_parse` uses skl2onnx's private parts, for which pyproject.toml caps its version.
"""

from typing import Any

import numpy as np
from sklearn import svm
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.base import BaseSVM
from mercer._estimators.predictor import predictor_of
from mercer._estimators.svc import Classifier
from mercer._utils import names
from mercer._utils.checks import require
from mercer._validation.search.base import BaseSearch
from mercer.io._onnx.export import graph_of
from mercer.io._onnx.graph import Graph, Value, renamed
from mercer.io._onnx.steps import import_skl2onnx

PURPOSE = "Registering mercer's converters"
LOWEST_OPSET = 13  # before it, ReduceSum and Unsqueeze take their axes in another way
CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [True, False],
    "output_class_labels": [False, True],
    "raw_scores": [True, False],
}


def register_skl2onnx() -> None:
    """Let skl2onnx convert mercer's estimators and searches, alone or in a pipeline.

    The outputs have the names, types and shapes that it gives to the classes of `sklearn.svm`, and
    are computed in float64. `target_opset` must be at least 13. A second call does no harm.
    Call it before you import skl2onnx: with scikit-learn 1.10, skl2onnx 1.20 fails to import alone.

    >>> import numpy as np
    >>> from mercer import SVC
    >>> register_skl2onnx()
    >>> import skl2onnx
    >>> X = np.float32([[0], [2]])
    >>> exported = skl2onnx.to_onnx(SVC().fit(X, [0, 1]), X[:1], options={"zipmap": False})
    >>> [output.name for output in exported.graph.output]
    ['label', 'probabilities']
    """
    register = import_skl2onnx(PURPOSE).update_registered_converter
    for kind in map(names.resolve, names.IN_ROOT):
        if not (isinstance(kind, type) and issubclass(kind, BaseSVM | BaseSearch)):
            continue
        may_classify = issubclass(kind, Classifier | BaseSearch)
        extra = {"parser": _parse, "options": CLASSIFIER_OPTIONS} if may_classify else {}
        register(kind, f"Mercer{kind.__name__}", _set_shapes, _convert, **extra)


def _skl2onnx(module: str) -> Any:
    return require(f"skl2onnx{module}", "onnx", PURPOSE)


def _parse(scope: Any, model: Any, inputs: list[Any], custom_parsers: Any = None) -> Any:
    """Declare the outputs of a classifier or a search."""
    check_is_fitted(model)
    parsing, options = _skl2onnx("._parse"), scope.get_options(model)
    if isinstance(model, BaseSearch):
        if is_classifier(model):
            scope.add_options(id(model.best_estimator_), options)
        return parsing.parse_sklearn(scope, model.best_estimator_, inputs, custom_parsers)
    # skl2onnx zips the scores if `probability` is true, as scikit-learn 1.9's default of
    # "deprecated" is.
    if not (hasattr(model, "predict_proba") or getattr(svm.SVC(), "probability", False)):
        scope.add_options(id(model), options := options | {"zipmap": False})
    if options.get("zipmap", True) is not True or options.get("output_class_labels"):
        return parsing._parse_sklearn_classifier(scope, model, inputs)  # noqa: SLF001
    label, scores = parsing._parse_sklearn_simple_model(scope, model, inputs)  # noqa: SLF001
    scores.type = _skl2onnx(".common.data_types").FloatTensorType()  # ZipMap takes no float64
    return parsing._apply_zipmap(True, scope, model, scores.type, [label, scores])  # noqa: SLF001


def _set_shapes(operator: Any) -> None:
    types, model = _skl2onnx(".common.data_types"), operator.raw_operator
    check_is_fitted(model)
    rows, width = operator.inputs[0].get_first_dimension(), 1
    if is_classifier(model):
        is_text = isinstance(model.classes_[0], str)
        label_type = types.StringTensorType if is_text else types.Int64TensorType
        operator.outputs[0].type, width = label_type([rows]), len(model.classes_)
    elif not is_regressor(model):
        operator.outputs[0].type = types.Int64TensorType([rows, 1])
    operator.outputs[-1].type.shape = [rows, width]


def _convert(scope: Any, operator: Any, container: Any) -> None:
    model, graph = operator.raw_operator, Graph(())
    if (opset := container.target_opset_onnx) < LOWEST_OPSET:
        raise ValueError(
            f"mercer's {type(model).__name__} needs a target_opset of at least {LOWEST_OPSET}, "
            f"not {opset}."
        )
    parts = [graph.input("X", float) for _ in operator.inputs]
    x = graph.node("Concat", *(part.cast(float) for part in parts), axis=1)
    outputs = graph.embed(graph_of(predictor_of(model)), [x])
    if is_classifier(model):
        is_raw = scope.get_options(model, {"raw_scores": False})["raw_scores"]
        results = [outputs["predict"], _scores(outputs, len(model.classes_), is_raw)]
    else:
        results = [each.op("Unsqueeze", [1]) for each in outputs.values()]
    names = {part.name: given.full_name for part, given in zip(parts, operator.inputs, strict=True)}
    for result, wanted in zip(results, operator.outputs, strict=True):
        code = wanted.type.to_onnx_type().tensor_type.elem_type
        names[result.op("Cast", to=code).name] = wanted.full_name
    inner = graph.finish("", {}).graph
    _add(renamed(inner, names, lambda: scope.get_unique_variable_name("mercer")), container)


def _scores(outputs: dict[str, Value], classes: int, is_raw: bool) -> Value:
    if "predict_proba" in outputs and not is_raw:
        return outputs["predict_proba"]
    scores = outputs["decision_function"]
    if classes > 2:
        return scores
    # By default skl2onnx puts the second class's score in the first column.
    return scores.op("Unsqueeze", [1]) * np.array([-1.0, 1.0] if is_raw else [1.0, -1.0])


def _add(graph: Any, container: Any) -> None:
    attribute_value = require("onnx", "onnx", "Exporting to ONNX").helper.get_attribute_value
    # Equal initializers would be shared through Identity nodes, which onnxruntime warns about.
    for each in graph.initializer:
        container.add_node("Constant", [], [each.name], op_version=LOWEST_OPSET, value=each)
    for node in graph.node:
        attributes = {each.name: attribute_value(each) for each in node.attribute}
        operands, results = [*node.input], [*node.output]
        container.add_node(node.op_type, operands, results, op_version=LOWEST_OPSET, **attributes)
