"""`mercer export`: a model for ONNX runtimes, or for LIBSVM."""

from pathlib import Path

import mercer
import mercer.io
from mercer._cli.files import FEATURE
from mercer._cli.output import check_model_output
from mercer._cli.terminal import tell
from mercer._estimators.predictor import predictor_of
from mercer._tables.preprocess.columns import NumberColumn, Preprocessing, SparseColumns
from mercer._utils.messages import listed

_SUFFIXES = {"onnx": "onnx", "libsvm": "model"}


def run(path: str, output: str | None, form: str) -> None:
    check_model_output(output := output or f"{Path(path).stem}.{_SUFFIXES[form]}", path)
    model = mercer.load(path)
    if form == "onnx":
        graph = mercer.io.to_onnx(model, output).graph
        inputs = listed(each.name for each in graph.input)
        outputs = listed(each.name for each in graph.output)
        tell(f"Wrote {output}, which takes {inputs} and gives {outputs}.")
        return
    if (predictor := predictor_of(model)).is_multi_output:
        raise ValueError("A LIBSVM model file is for a model of one target. Train one for each.")
    table = predictor.table
    has_support = hasattr(predictor.outputs[0].estimator, "support_")  # or saving says why not
    if has_support and table and (step := _first_step(table.preprocessing)):
        raise ValueError(
            f"A LIBSVM model holds no preprocessing, and this one {step}. Train on numbers alone "
            "with --no-scale and a --number for each column that is ignored, or use svm-train."
        )
    mercer.io.save_libsvm_model(model.estimator_ if table else model, output)
    tell(f"Wrote {output}, for svm-predict.")


def _first_step(table: Preprocessing) -> str | None:
    """Name a step between a row of LIBSVM data and the estimator, if there is one."""
    if (table.target.mean, table.target.scale) != (0, 1):
        return "scales its target"
    for column in table.columns:
        if column.name == f"{FEATURE}0" or getattr(column, "first_index", 1) == 0:
            return "numbers its features from 0"
        if isinstance(column, NumberColumn) and (column.mean, column.scale) != (0, 1):
            return f"scales {column.name!r}"
        if not isinstance(column, NumberColumn | SparseColumns):
            return f"encodes {column.name!r}"
    return f"ignores {listed(table.ignored)}" if table.ignored else None
