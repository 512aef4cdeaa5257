"""`mercer train`: score on held-out rows, refit on all, and save."""

import re
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer._cli import notices, wrapping
from mercer._cli.advice import mention_small_basis
from mercer._cli.files import Dataset, cell_reader
from mercer._cli.fitting import Fitter
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.margin import check_margin
from mercer._cli.model_choice import (
    default_name,
    make_estimator,
    named_estimator,
    on_components,
    table_model,
)
from mercer._cli.options import TrainOptions
from mercer._cli.report import show
from mercer._cli.summary import describe, has_target
from mercer._cli.train_checks import check_long_fit, check_options
from mercer._cli.validation import Validation
from mercer._extras import require
from mercer._messages import DataError, listed, notice, quoted
from mercer._meta.outputs import parts_of
from mercer._search.grid import default_cost
from mercer._search.threshold import usual_positive
from mercer._tables.cells.reader import CellReader, text_of
from mercer._tables.preprocess.encoding import Lookup, mention_filled
from mercer._tables.preprocess.task import read_cells, training_targets
from mercer.kernels._base import is_per_column

ONE_CLASS_COVERAGE = 0.95


def run(path: str, options: TrainOptions) -> None:
    options = _with_alarm_rate(replace(options, tune=options.tune or any(astuple(options.search))))
    settings, columns, how = options.settings, options.columns, options.validation
    output = options.output or _default_output(path)
    check_options(options, output, path)
    kernel, reader = KernelChoice(options.kernel, bool(columns.text)), cell_reader(options.reading)
    remote = None
    if options.long_fit.scheduler:
        require("distributed", "dask", "--scheduler")
        from mercer._cli.cluster import remote_parts

        remote = remote_parts(path, options)
    sample = remote.sample if remote else None
    data = Dataset(path, options.target or [], columns, options.reading, how.roles, sample)
    reader.origin = data.origin
    name, ys, anomaly = _task(data, reader, options)
    check_long_fit(options, len(ys))
    estimator = make_estimator(on_components(name, settings), settings, how.seed)
    if remote and not is_classifier(estimator):
        data.keep(usual := ~data.X.index.isin(remote.rare))
        ys = [y[usual] for y in ys]
    validation = Validation.of(data, reader, [] if is_regressor(estimator) else ys, how.seed)
    if settings.C is None and validation.weights is not None and hasattr(estimator, "C"):
        estimator.set_params(C=default_cost(validation.weights))
    scale, one_class = not columns.no_scale, not has_target(estimator)
    model, table = table_model(data, ys, reader, estimator, kernel, scale, one_class)
    wrapped = wrapping.Wrapping(estimator, options, kernel, table.targets, validation)
    splits = validation.outer_folds(how.cv) if how.cv else validation.holdout(how.holdout)
    if splits or wrapped.has_folds:
        notices.mention_dates(table.X, validation)
    if remote:
        remote.bind(data.X, data.ys, table.targets, data.roles.get("weight"), reader, estimator)
    fitter = Fitter(model, table, estimator, wrapped, validation, options, remote)
    scores = fitter.scores(splits) if splits else None
    fitter.fit_all(anomaly)
    filling = [column.name for column in model.columns_ if hasattr(column, "fill")]
    filled = {each: int(np.isnan(table.X.numbers[each]).sum()) for each in filling}
    mention_filled(remote.filled if remote else filled)
    rows = remote.rows if remote else validation.size
    for one in parts_of(model).outputs:
        check_margin(one.estimator)
        mention_small_basis(one.estimator, rows)
        if options.search.per_column and not is_per_column(one.estimator.kernel_):
            notice(
                f"For {one.target.name!r}, a gamma for each column scored no better, so all share one."
            )
    mercer.save(model, output)
    notices.after_training(estimator, ys, scores, options)
    result = {"model": output, "rows": rows, "fitted_rows": fitter.fitted_rows(), **describe(model)}
    result |= {"holdout": None, "cv": scores} if how.cv else {"holdout": scores, "cv": None}
    show(result | {"split": validation.kind}, options.json)


def _with_alarm_rate(options: TrainOptions) -> TrainOptions:
    """Left to its own default, a one-class model would flag half of the normal rows."""
    settings, decision = options.settings, options.decision
    if settings.estimator != "one-class" or (settings.nu, decision.coverage) != (None, None):
        return options
    if any(astuple(options.long_fit)):
        raise ValueError(
            "With --checkpoint or --scheduler, one-class cannot calibrate its false alarms. "
            "Give --nu, the share of the training rows that it is to flag, such as 0.05."
        )
    return replace(options, decision=replace(decision, coverage=ONE_CLASS_COVERAGE))


def _task(data: Dataset, reader: CellReader, options: TrainOptions) -> tuple[str, list[Any], str]:
    """Return the estimator's name, a Series for each target, and any label of anomalies."""
    name, decision = options.settings.estimator, options.decision
    if name is None or has_target(named_estimator(name)):
        asked = None if name is None else is_classifier(named_estimator(name))
        if not data.ys:
            raise DataError(
                f"Say which column to predict with --target: {listed(data.X.columns, 30)}."
            )
        classes, ys, known = training_targets(data.ys, data.X, data.given, reader, asked)
        data.keep(known)
        return name or default_name(options.settings, classes), ys, ""
    if len(data.ys) > 1:
        raise ValueError(f"{name} takes at most one --target: the labels of known anomalies.")
    uses_labels = options.target and decision.coverage is not None
    for flag, given in ("--tune", options.tune), ("--positive", decision.positive is not None):
        if given and not uses_labels:
            raise ValueError(
                f"{flag} needs a target to score by. For {name}, give --coverage, and a --target in "
                "which some rows are labelled as anomalies."
            )
    if uses_labels:
        marks, anomaly = _anomaly_labels(data.ys[0], reader, decision.positive)
        return name, [marks], anomaly
    if options.target:
        notice(f"A one-class estimator has no target, so {data.ys[0].name!r} is only left out.")
    return name, [], ""


def _anomaly_labels(column: Any, reader: CellReader, positive: str | None) -> tuple[Any, str]:
    """Return -1 for the rows that are labelled as anomalies and 1 for the others, and that label."""
    labels, known = read_cells(column, reader, classes=True, exact=False)
    texts, name = np.array([text_of(label) for label in labels.tolist()]), quoted(column.name)
    found, counts = np.unique(texts[known], return_counts=True)
    if not found.size:
        raise DataError(f"The target {name} is empty in every row.")
    if positive is not None:
        if (at := Lookup(found.tolist()).find(positive)) < 0:
            raise DataError(
                f"--positive {positive} is not among the labels {listed(found.tolist())}."
            )
    else:
        at = 0 if found[0] == "-1" else usual_positive(found, counts) if found.size == 2 else -1
        if at < 0 or found.size > 2 or 2 * counts[at] > texts.size:
            raise DataError(
                f"Say with --positive which of {listed(found.tolist())} marks an anomaly."
            )
        notice(
            f"Rows with {quoted(found[at])} in {name} are taken as anomalies. --positive says otherwise."
        )
    if (anomalous := known & (texts == found[at])).all():
        raise DataError(f"The target {name} marks every row as an anomaly.")
    return pd.Series(np.where(anomalous, -1, 1), column.index, name=column.name), str(found[at])


def _default_output(path: str) -> str:
    name = "model" if path == "-" else Path(path).name
    packed = r"(?i)(\.(csv|tsv|txt|xlsx|parquet|arff|libsvm))?(\.(gz|bz2|xz|zip))?$"
    return f"{re.sub(packed, '', name, count=1) or 'model'}.mercer"
