"""`mercer plot`: one of `mercer.plot`'s pictures, written to a file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.commands.explain import ROWS, Explaining
from mercer._cli.options import PlotOptions, ReadOptions
from mercer._cli.output import PICTURE, check_output
from mercer._cli.summary import has_target, one_output
from mercer._cli.terminal import tell
from mercer._estimators.predictor import predictor_of
from mercer._tables.cells.names import find_columns
from mercer._tables.preprocess.targets import named_class
from mercer._utils.atomic import atomic_write
from mercer._utils.checks import require
from mercer._utils.messages import listed
from mercer.kernels import Learned

_FORMATS = ("png", "svg", "pdf")
_EXPLANATIONS = ("importance", "waterfall")
_CURVES = ("roc", "precision-recall", "calibration")


def run(model_path: str, path: str | None, options: PlotOptions, reading: ReadOptions) -> None:
    figures = require("matplotlib.figure", "plot", "Drawing a picture")
    output = options.output or f"{Path(model_path).stem}.png"
    check_output(output, PICTURE, model_path, path)
    if (form := Path(output).suffix[1:].lower()) not in _FORMATS:
        raise ValueError(f"The name {output} must end in .png, .svg or .pdf.")
    model, target = mercer.load(model_path), options.target
    if predictor_of(model).is_multi_output:
        model, target = one_output(model, target, "A picture"), None
    asked = options.kind or ("waterfall" if options.row else None)
    kind, columns = _chosen_kind(model, asked, path is not None), options.column or []
    wanted = {"tube": 1, "boundary": 2, "regions": 2, "claims": 2}.get(kind, 0)
    if (options.row is None) == (kind == "waterfall"):
        raise ValueError("--row is for the waterfall picture, which needs it.")
    if options.positive is not None and kind not in _CURVES:
        raise ValueError(f"--positive has no effect on the {kind} picture.")
    if columns and len(columns) != wanted and kind != "shapes":
        raise ValueError(
            f"The {kind} picture takes --column {wanted} times. Got {listed(columns)}."
        )
    from mercer import plot

    pair = kind in ("claims", "gram")
    figure = figures.Figure((12.5 if pair else 8, 5.5), dpi=150, layout="constrained")
    ax = figure.subplots(1, 2 if pair else 1)
    if kind == "shapes":
        names = pd.DataFrame(columns=model.kernel_.names)
        panels = plot.shapes(
            model, columns=[*find_columns(columns, names, "The model").values()] or None, ax=ax
        )
        down, across = panels[0].get_gridspec().get_geometry()
        figure.set_size_inches(2.7 * across, 2 * down)
    elif kind == "search" or path is None:
        plot.search(model, ax=ax)
    elif kind in _EXPLANATIONS:
        explaining = Explaining(model, path, reading)
        getattr(plot, kind)(explaining.of(explaining.chosen(options.row, ROWS)), ax=ax)
    else:
        answers = "if any" if kind == "gram" else "needed"
        answers = answers if has_target(model) or kind in _CURVES else "no"
        how = {"targets": None if target is None else [target], "anomaly": options.positive}
        X, y = BatchReader(model, reading).rows(path, None, answers=answers, **how)
        chosen, given = [_column(name, X) for name in columns], dict[str, Any]()
        if chosen:
            given = {"column": chosen[0]} if len(chosen) == 1 else {"columns": chosen}
        if options.positive is not None and is_classifier(model):
            given["pos_label"] = named_class(options.positive, model.classes_)
        y = None if kind == "gram" and is_regressor(model) else y
        getattr(plot, kind.replace("-", "_"))(model, X, y, ax=ax, **given)
    with atomic_write(output) as file:
        figure.savefig(file, format=form)
    tell(f"Wrote the {kind} picture to {output}.")


def _chosen_kind(model: Any, asked: str | None, has_data: bool) -> str:
    """Return the picture asked for, if it suits the model, or else the one that suits it best."""
    (one,) = predictor_of(model).outputs
    estimator, suitable = one.estimator, ["boundary"]
    if is_regressor(estimator):
        suitable = ["tube"]
    elif is_classifier(estimator) and len(estimator.classes_) == 2:
        suitable = ["boundary", "regions"]
    elif is_classifier(estimator):
        is_ovr = getattr(estimator, "multi_class", "") == "ovr"
        suitable = ["claims", "regions"] if is_ovr else ["regions"]
    if not is_regressor(estimator):
        suitable += _CURVES if hasattr(estimator, "predict_proba") else _CURVES[:2]
    suitable += ["gram", "search"] if one.search is not None else ["gram"]
    suitable += _EXPLANATIONS
    suitable += ["shapes"] if isinstance(estimator.kernel_, Learned) else []
    without_data = [kind for kind in ("search", "shapes") if kind in suitable]
    kind = asked or (suitable if has_data else without_data or suitable)[0]
    if kind not in suitable:
        need = {"search": " That needs --tune.", "claims": " That needs --multi-class ovr."}
        need["shapes"] = " That needs --kernel learned."
        need["calibration"] = " That needs --probability." if is_classifier(estimator) else ""
        raise ValueError(
            f"This model has no {kind} picture.{need.get(kind, '')} It has: {', '.join(suitable)}."
        )
    if kind not in without_data and not has_data:
        raise ValueError(f"The {kind} picture needs rows: mercer plot MODEL DATA.")
    return kind


def _column(name: str, X: Any) -> str | int:
    if isinstance(X, pd.DataFrame):
        return find_columns([name], X, "The model")[name]
    width = np.shape(X)[-1]
    if not name.isdecimal() or not 0 < int(name) <= width:
        raise ValueError(f"The model's columns have no names. Give numbers from 1 to {width}.")
    return int(name) - 1
