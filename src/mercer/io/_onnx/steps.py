"""One fitted transformer as a piece of a graph, which is tried against it on made-up rows.

skl2onnx converts some steps to float32, to operators that onnxruntime lacks in float64, or without
one of their options, and reports none of this.
"""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import Binarizer, Normalizer, OrdinalEncoder
from sklearn.utils import get_tags

from mercer._utils.arrays import Array
from mercer._utils.checks import require
from mercer._utils.samples import dense
from mercer.io._onnx.graph import ML_OPSET, OPSET, Graph, Value

# skl2onnx 1.20 imports these for its table of converters, and scikit-learn 1.10 has neither.
REMOVED = ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor")
PURPOSE = "Exporting a pipeline to ONNX"
UNSEEN = -(2**53)  # a number that is taken to be no encoder's category
ROWS = 32
SCALES = np.r_[np.logspace(-1, 2, ROWS), 1e6, 1e12, 1e18]  # the last ones find any clipping


def import_skl2onnx(purpose: str) -> ModuleType:
    """Import it, with empty classes in the place of the removed ones meanwhile."""
    missing = [name for name in REMOVED if not hasattr(linear_model, name)]
    for name in missing:
        setattr(linear_model, name, type(name, (), {}))
    try:
        return require("skl2onnx", "onnx", purpose)
    finally:
        for name in missing:
            delattr(linear_model, name)


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """Some columns of one type: float, int, or object for strings."""

    dtype: type
    width: int

    def cast(self, value: Value, dtype: type) -> Value:
        if self.dtype is float and dtype is int:  # 1.5 and NaN must not pass for some category
            value = value.op("Equal", value.op("Floor")).where(value, float(UNSEEN))
        return value if dtype is self.dtype else value.cast(dtype)


class Conversion(NamedTuple):
    inputs: list[ColumnBlock]
    outputs: list[ColumnBlock]
    apply: Callable[[list[Value]], list[Value]]


def checked_conversion(name: str, step: Any, strings: list[bool]) -> Conversion:
    """Convert a step, or refuse it by name. `strings` marks the columns that reach it as strings."""
    import_skl2onnx(PURPOSE)  # a missing package is no fault of the step
    runtime = require("onnxruntime", "onnx", PURPOSE)

    @contextmanager
    def refusing(reason: str) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # they would be about the made-up rows
                yield
        except Exception as error:  # skl2onnx and onnxruntime raise every kind
            detail = str(error).strip().partition("\n")[0][:200]
            raise refusal(name, step, f"{reason}. {detail}") from error

    with refusing("it does not transform rows of numbers or categories"):
        rows, expected = _examples(step, len(strings))
    with refusing("skl2onnx cannot convert it"):
        inputs = _input_blocks(step, strings)
        if type(step) is SimpleImputer:
            conversion = _imputation(step, inputs)
        else:
            conversion = _by_skl2onnx(step, inputs, expected.shape[1])
    with refusing("onnxruntime cannot run its graph in float64"):
        results = _run(runtime, conversion, rows)
    with refusing("its graph does not compute its transform in float64"):
        for pair in zip(results, _in_blocks(expected, conversion.outputs), strict=True):
            _compare(*pair, _tolerance(step))
    return conversion


def refusal(name: str, step: Any, reason: str) -> ValueError:
    kind = type(step).__name__
    return ValueError(f"The step {name!r} ({kind}) cannot be exported to ONNX: {reason}")


def _spelled(cells: Any) -> Array:
    """Return cells as a graph takes strings: an empty one is ""."""
    return np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)


def _known_cells(step: Any) -> list[Any]:
    """Return for each column an encoder's categories or an imputer's fill. Other steps have none."""
    if type(step) is SimpleImputer:
        return [[fill] for fill in step.statistics_]
    return list(getattr(step, "categories_", ()))


def _input_blocks(step: Any, strings: list[bool]) -> list[ColumnBlock]:
    is_encoder, blocks = hasattr(step, "categories_"), []
    for cells, is_string in zip(_known_cells(step), strings, strict=False):
        if is_string or any(isinstance(cell, str) for cell in cells):
            blocks.append(ColumnBlock(object, 1))
        else:
            is_whole = is_encoder and all(isinstance(cell, Integral | np.bool_) for cell in cells)
            blocks.append(ColumnBlock(int if is_whole else float, 1))
    if is_encoder or any(block.dtype is object for block in blocks):
        return blocks
    return [ColumnBlock(float, len(strings))]


def _by_skl2onnx(step: Any, inputs: list[ColumnBlock], width: int) -> Conversion:
    skl2onnx = import_skl2onnx(PURPOSE)
    types, dtypes = skl2onnx.common.data_types, [block.dtype for block in inputs]
    if hasattr(step, "categories_"):
        step, dtypes = copy.copy(step), [object if each is object else int for each in dtypes]
        step.categories_ = [*map(_categories, step.categories_, dtypes)]
    if type(step) is OrdinalEncoder and step.handle_unknown == "error":  # skl2onnx would give -1
        step.set_params(handle_unknown="use_encoded_value", unknown_value=np.nan, dtype=float)
    kinds = {
        float: types.DoubleTensorType,
        int: types.Int64TensorType,
        object: types.StringTensorType,
    }
    declared = [(f"x{at}", kinds[dtypes[at]]([None, each.width])) for at, each in enumerate(inputs)]
    opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
    model = skl2onnx.convert_sklearn(step, initial_types=declared, target_opset=opsets)
    if any(each.data_type == each.FLOAT for each in model.graph.initializer):
        # A trial would miss a rounded threshold, which only the values right beside it show.
        raise ValueError("It rounds the step's constants to float32.")

    def apply(values: list[Value]) -> list[Value]:
        values = [*map(ColumnBlock.cast, inputs, values, dtypes)]
        *_, result = values[0].graph.embed(model, values).values()  # KMeans has labels first
        if type(step) is Normalizer:  # skl2onnx divides a row of zeros by zero
            result = values[0].op("Equal", 0.0).where(0.0, result)
        return [result.cast(float)]

    return Conversion(inputs, [ColumnBlock(float, width)], apply)


def _categories(categories: Array, dtype: type) -> Array:
    if dtype is object:
        return _spelled(categories)
    if not all(float(each).is_integer() for each in categories):
        raise ValueError("A column's categories must be strings, or whole numbers without NaN.")
    return categories.astype(np.int64)


def _imputation(step: SimpleImputer, inputs: list[ColumnBlock]) -> Conversion:
    """skl2onnx would use ONNX's Imputer, which is float32 and has no strings or indicators."""
    starts = np.cumsum([block.width for block in inputs])[:-1]
    indicated = step.indicator_.features_ if step.add_indicator else []
    fills = np.split(step.statistics_, starts)
    kept = [np.flatnonzero(~pd.isna(each)) for each in fills]  # a column with no value is dropped
    outputs = [ColumnBlock(block.dtype, at.size) for block, at in zip(inputs, kept, strict=True)]

    def apply(values: list[Value]) -> list[Value]:
        results, masks = [], []
        for block, cells, fill, at in zip(inputs, values, fills, kept, strict=True):
            masks.append(empty := _is_empty(cells, block.dtype, step.missing_values))
            fill = _spelled(fill) if block.dtype is object else fill.astype(float)
            results.append(empty.where(fill, cells).take(at))
        if len(indicated):
            results.append(masks[0].op("Concat", *masks[1:], axis=1).take(indicated).cast(float))
        return results

    if len(indicated):
        outputs.append(ColumnBlock(float, len(indicated)))
    return Conversion(inputs, outputs, apply)


def _is_empty(cells: Value, dtype: type, marker: Any) -> Value:
    if dtype is object:
        table = {"keys_strings": [*_spelled([marker])], "values_int64s": [1], "default_int64": 0}
        return cells.op("LabelEncoder", domain="ai.onnx.ml", **table).cast(bool)
    is_number = isinstance(marker, Real) and not pd.isna(marker)
    return cells.op("Equal", float(marker)) if is_number else cells.op("IsNaN")


def _examples(step: Any, width: int) -> tuple[Array, Array]:
    """Return rows that the step accepts, and its result for them."""
    rows: Array = np.random.default_rng(0).normal(size=(SCALES.size, width)) * SCALES[:, None]
    rows = np.vstack([rows, np.zeros(width), *_breakpoints(step, width)])
    known = _known_cells(step)
    if type(step) is SimpleImputer:
        if any(is_text := [isinstance(fill, str) for (fill,) in known]):
            rows = np.where(is_text, "a string", rows.astype(object))
        rows[0] = np.nan if step.missing_values is pd.NA else step.missing_values
    elif known:
        if getattr(step, "handle_unknown", None) != "error":
            known = [[*cells, _unseen(cells)] for cells in known]
        length = min(max(map(len, known)), 1000)  # the last ones, which include the unseen
        rows = np.array([np.resize(np.array(c, object)[::-1], length) for c in known]).T
    elif hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan:
        rows[np.arange(width) % (ROWS // 2), np.arange(width)] = np.nan
    try:
        return rows, _transform(step, rows)
    except ValueError:  # such as Box-Cox, which takes only positive numbers
        return (rows := np.abs(rows)), _transform(step, rows)


def _breakpoints(step: Any, width: int) -> Array:
    """Return the rows at which a step jumps, which random ones would never hit."""
    if isinstance(step, Binarizer):
        return np.full((1, width), step.threshold)
    return np.asarray(getattr(step, "quantiles_", ()))


def _unseen(categories: Array) -> Any:
    return "an unseen category" if any(isinstance(each, str) for each in categories) else UNSEEN


def _transform(step: Any, rows: Array) -> Array:
    names, rows = getattr(step, "feature_names_in_", None), rows.copy()
    result = step.transform(rows if names is None else pd.DataFrame(rows, columns=names))
    return np.asarray(dense(result))


def _in_blocks(matrix: Array, blocks: list[ColumnBlock]) -> list[Array]:
    parts = np.split(matrix, np.cumsum([block.width for block in blocks])[:-1], axis=1)
    return [
        _spelled(part.flat).reshape(part.shape)
        if block.dtype is object
        else part.astype(block.dtype)
        for part, block in zip(parts, blocks, strict=True)
    ]


def _run(runtime: Any, conversion: Conversion, rows: Array) -> list[Array]:
    graph = Graph([f"y{at}" for at in range(len(conversion.outputs))])
    inputs = [graph.input("x", block.dtype, [block.width]) for block in conversion.inputs]
    for at, value in enumerate(conversion.apply(inputs)):
        graph.output(f"y{at}", value, conversion.outputs[at].dtype, [conversion.outputs[at].width])
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = graph.finish("", {}).SerializeToString()
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = zip([each.name for each in inputs], _in_blocks(rows, conversion.inputs), strict=True)
    return list(session.run(None, dict(feed)))


def _tolerance(step: Any) -> float:
    """A step that was fitted on float32 does some of its own arithmetic in float32."""
    arrays = [each for each in vars(step).values() if isinstance(each, np.ndarray)]
    return 1e-5 if any(each.dtype == np.float32 for each in arrays) else 1e-11


def _compare(result: Array, expected: Array, tolerance: float) -> None:
    if result.shape != expected.shape:
        raise ValueError(f"It gives the shape {result.shape}, not {expected.shape}.")
    if expected.dtype == object:
        agrees = result == expected
    else:
        sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
        sizes[:ROWS] = sizes[:ROWS].max(axis=0)
        sizes[ROWS:] = sizes[ROWS:].max(axis=1, keepdims=True, initial=sizes[0].max(initial=0))
        agrees = np.isclose(result, expected, 0, tolerance * sizes, equal_nan=True)
    if not agrees.all():
        raise ValueError(f"It gives {result[~agrees][0]} for {expected[~agrees][0]}.")
