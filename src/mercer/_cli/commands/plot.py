"""`mercer plot`: one of `mercer.plot`'s pictures, written to a file."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer._atomic import atomic_write
from mercer._cli.batches import BatchReader
from mercer._cli.options import PlotOptions, ReadOptions
from mercer._cli.output import check_output
from mercer._cli.summary import AnyModel, has_target, inner
from mercer._cli.target import named_class
from mercer._cli.terminal import tell
from mercer._estimators.wrappers import unwrap
from mercer._extras import require
from mercer._messages import DataError, listed
from mercer._samples import joined
from mercer._tables.cells.kinds import typed
from mercer._tables.cells.names import find_columns
from mercer._tables.preprocess.columns import KIND_OF
from mercer._tables.preprocess.encoding import Lookup
from mercer._tables.preprocess.model import preprocessing_of, set_fitted
from mercer._tables.preprocess.outputs import parts_of
from mercer._tables.read.tables import LibsvmFile

_FORMATS = ("png", "svg", "pdf")
_CURVES = ("roc", "precision-recall", "calibration")


def run(model_path: str, path: str | None, options: PlotOptions, reading: ReadOptions) -> None:
    figures = require("matplotlib.figure", "plot", "Drawing a picture")
    check_output(output := options.output or f"{Path(model_path).stem}.png", model_path, path)
    if (form := Path(output).suffix[1:].lower()) not in _FORMATS:
        raise ValueError(f"The name {output} must end in .png, .svg or .pdf.")
    model, target = _one_output(mercer.load(model_path), options.target)
    kind, columns = _chosen_kind(model, options.kind, path is not None), options.column or []
    wanted = {"tube": 1, "boundary": 2, "regions": 2, "claims": 2}.get(kind, 0)
    if options.positive is not None and kind not in _CURVES:
        raise ValueError(f"--positive has no effect on the {kind} picture.")
    if columns and len(columns) != wanted:
        raise ValueError(
            f"The {kind} picture takes --column {wanted} times. Got {listed(columns)}."
        )
    from mercer import plot

    pair = kind in ("claims", "gram")
    figure = figures.Figure((12.5 if pair else 8, 5.5), dpi=150, layout="constrained")
    ax = figure.subplots(1, 2 if pair else 1)
    if kind == "search" or path is None:
        plot.search(model, ax=ax)
    else:
        X, y = _rows(model, path, target, reading, kind, options.positive)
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


def _one_output(model: AnyModel, target: str | None) -> tuple[Any, str | None]:
    """Return the model to draw, and the name of its answers. Of several, --target picks one."""
    table, outputs, several = parts_of(model)
    if not several:
        return model, target
    names = [one.target.name for one in outputs]
    if table is None or (at := Lookup(names).find(target or "")) < 0:
        advice = f"Choose one with --target: {listed(names)}." if table else "Draw it in Python."
        raise ValueError(f"A picture shows one output, and this model has {len(names)}. {advice}")
    alone = copy.copy(table).set_params(estimator=table.estimator.estimator)
    preprocessing = replace(preprocessing_of(table), target=outputs[at].target, targets=())
    set_fitted(alone, preprocessing, table.estimator_.estimators_[at])
    return alone, None


def _chosen_kind(model: AnyModel, asked: str | None, has_data: bool) -> str:
    """Return the picture asked for, if it suits the model, or else the one that suits it best."""
    estimator, suitable = unwrap(model).estimator, ["boundary"]
    if is_regressor(estimator):
        suitable = ["tube"]
    elif is_classifier(estimator) and len(estimator.classes_) == 2:
        suitable = ["boundary", "regions"]
    elif is_classifier(estimator):
        is_ovr = getattr(estimator, "multi_class", "") == "ovr"
        suitable = ["claims", "regions"] if is_ovr else ["regions"]
    if not is_regressor(estimator):
        suitable += _CURVES if hasattr(estimator, "predict_proba") else _CURVES[:2]
    suitable += ["gram", "search"] if hasattr(inner(model), "cv_results_") else ["gram"]
    kind = asked or (suitable[0] if has_data or "search" not in suitable else "search")
    if kind not in suitable:
        need = {"search": " That needs --tune.", "claims": " That needs --multi-class ovr."}
        need["calibration"] = " That needs --probability." * is_classifier(estimator)
        raise ValueError(
            f"This model has no {kind} picture.{need.get(kind, '')} It has: {', '.join(suitable)}."
        )
    if kind != "search" and not has_data:
        raise ValueError(f"The {kind} picture needs rows: mercer plot MODEL DATA.")
    return kind


def _rows(
    model: AnyModel,
    path: str,
    target: str | None,
    reading: ReadOptions,
    kind: str,
    positive: str | None,
) -> tuple[Any, Any]:
    """Return the rows as the model takes them, and their targets."""
    reader = BatchReader(model, reading)
    with reader.open(path) as file:
        has_answers = has_target(model) or kind in _CURVES
        asked = None if target is None else [target]
        names = reader.target_columns(file, asked, has_answers and kind != "gram")
        is_labelled = bool(names) or isinstance(file, LibsvmFile)
        truth = reader.answers(positive) if has_answers and is_labelled else None
        batches = list(reader.batches(file, f"Reading {file.name}", names, truth))
    if not batches:
        raise DataError(f"{file.name} has no rows {'with a target' if truth else 'of data'}.")
    if reader.is_by_column:
        table = pd.concat([batch.cells for batch in batches])
        kinds = {column.name: KIND_OF[type(column)] for column in model.columns_}
        table = table[list(find_columns(kinds, table).values())].set_axis(list(kinds), axis=1)
        X = typed(table, reader.reader, kinds)
    else:
        X = joined(*(batch.features for batch in batches))
    return X, pd.Series(
        truth.all()[0].tolist(), name=names[0] if names else None
    ) if truth else None


def _column(name: str, X: Any) -> str | int:
    if isinstance(X, pd.DataFrame):
        X.attrs = {"source": "The model"}
        return find_columns([name], X)[name]
    width = np.shape(X)[-1]
    if not name.isdecimal() or not 0 < int(name) <= width:
        raise ValueError(f"The model's columns have no names. Give numbers from 1 to {width}.")
    return int(name) - 1
