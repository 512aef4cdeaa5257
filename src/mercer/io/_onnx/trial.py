"""Try a transformer's graph against the transformer itself, on made-up rows.

skl2onnx converts some steps to float32, to operators that onnxruntime lacks in float64, or without
one of their options, and reports none of this.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import Binarizer
from sklearn.utils import get_tags

from mercer._utils.arrays import Array
from mercer._utils.checks import require
from mercer._utils.samples import dense
from mercer.io._onnx.graph import Graph
from mercer.io._onnx.steps import (
    PURPOSE,
    UNSEEN,
    ColumnBlock,
    Conversion,
    convert,
    import_skl2onnx,
    known_cells,
    spelled,
)

ROWS = 32
SCALES = np.r_[np.logspace(-1, 2, ROWS), 1e6, 1e12, 1e18]  # the last ones find any clipping


def checked_conversion(name: str, step: Any, strings: list[bool]) -> Conversion:
    """Convert a step, or refuse it by name. `strings` is as for `convert`."""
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
        conversion = convert(step, strings, expected.shape[1])
    with refusing("onnxruntime cannot run its graph in float64"):
        results = _run(runtime, conversion, rows)
    with refusing("its graph does not compute its transform in float64"):
        for pair in zip(results, _in_blocks(expected, conversion.outputs), strict=True):
            _compare(*pair, _tolerance(step))
    return conversion


def refusal(name: str, step: Any, reason: str) -> ValueError:
    kind = type(step).__name__
    return ValueError(f"The step {name!r} ({kind}) cannot be exported to ONNX: {reason}")


def _examples(step: Any, width: int) -> tuple[Array, Array]:
    """Return rows that the step accepts, and its result for them."""
    rows: Array = np.random.default_rng(0).normal(size=(SCALES.size, width)) * SCALES[:, None]
    rows = np.vstack([rows, np.zeros(width), *_breakpoints(step, width)])
    known = known_cells(step)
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
        spelled(part.flat).reshape(part.shape)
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
