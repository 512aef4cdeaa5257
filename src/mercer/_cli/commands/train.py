"""`mercer train`: check the options, score on held-out rows, refit on all, and save."""

import difflib
import re
import warnings
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer_names

import mercer
from mercer._cli.files import Dataset
from mercer._cli.fitting import OF_HOLDOUT, Fitter
from mercer._cli.model_choice import (
    KernelChoice,
    default_name,
    estimator_for,
    features_for,
    leaves_choice,
    make_estimator,
    named_estimator,
    on_components,
    positive_classes,
    table_model,
    wrapped,
)
from mercer._cli.notices import (
    after_training,
    check_margin,
    mention_default,
    mention_long_fit,
    mention_small_basis,
)
from mercer._cli.options import TrainOptions, ValidationOptions
from mercer._cli.output import CHECKPOINT, check_model_output, check_output
from mercer._cli.report import show
from mercer._cli.summary import describe, has_target
from mercer._cli.validation import Validation
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import is_exact
from mercer._estimators.kernel_choice import learns_kernel
from mercer._estimators.predictor import predictor_of
from mercer._estimators.wrapper import check_parameters
from mercer._folds.units import each_row
from mercer._model.conformal import rows_needed
from mercer._tables.cells.names import Lookup
from mercer._tables.cells.reader import CellReader, text_of
from mercer._tables.preprocess.encoding import mention_filled
from mercer._tables.preprocess.targets import labelled, read_cells, read_weights, training_targets
from mercer._utils.checks import require
from mercer._utils.messages import DataError, listed, notice, quoted
from mercer._utils.samples import take
from mercer._validation.scores import Scores
from mercer._validation.search.grid import default_cost
from mercer._validation.threshold import not_two_classes, usual_positive
from mercer._wrappers.multi_output import MultiOutput
from mercer._wrappers.table_default import default_estimator
from mercer._wrappers.table_model import TableModel
from mercer._wrappers.table_training import TrainingTable
from mercer.kernels._base import is_per_column

ONE_CLASS_COVERAGE = 0.95
_OF_NUMBERS = (
    "error",
    "r2",
    "explained_variance",
    "deviance",
    "d2_absolute",
    "d2_pinball",
    "d2_tweedie",
)
_OF_AMOUNTS = ("percentage", "log_error", "deviance", "tweedie")  # which standardising would void
_OF_PROBABILITIES = ("log_loss", "brier", "roc_auc_ov")


def run(path: str, asked: TrainOptions) -> None:
    options = _with_alarm_rate(replace(asked, tune=asked.tune or any(astuple(asked.search))))
    output = options.output or _default_output(path)
    _check_options(options, output, path)
    kernel = KernelChoice(options.kernel, bool(options.columns.text))
    cluster = None
    if scheduler := options.long_fit.scheduler:
        require("distributed", "dask", "--scheduler")
        from mercer._cli.cluster import OnCluster

        cluster = OnCluster(scheduler, path, options)
    remote, how = cluster.parts if cluster else None, options.validation
    sample = remote.sample if remote else None
    data = Dataset(path, options.target or [], options.columns, options.reading, how.roles, sample)
    name, ys, anomaly = _task(data, options)
    # This refuses an option before the table's columns are read.
    estimator = make_estimator(on_components(name, options.settings), options.settings, how.seed)
    if remote and not is_classifier(estimator):  # the rows of rare targets would be outliers
        data.keep(usual := ~data.X.index.isin(remote.rare))
        ys = [y[usual] for y in ys]
    table, estimator, positives = _table(data, ys, anomaly, name, kernel, options)
    if remote:
        weight = data.roles.get("weight")
        remote.bind(data.X, data.ys, table.targets, weight, data.reader, estimator)
    # Groups that nobody asked for must not defeat a coverage that nobody asked for.
    is_unasked = options.decision != asked.decision and not how.splits_as_asked
    fewest_groups = rows_needed(ONE_CLASS_COVERAGE) if is_unasked else 0
    fitter, model = Fitter(table, options, positives, cluster, fewest_groups), table.model
    validation = _plan(table, data, estimator, options)
    # The second split comes first, since the last fit takes up the search before it.
    second: dict[str, Scores | None] = {"forward": None, "new_groups": None}
    if not any(astuple(options.long_fit)) and (other := validation.unheeded()):
        second["forward" if other.units.kind == "time" else "new_groups"] = _scores(fitter, other)
    scores = fitter.scores(validation)
    fitter.fit_all(validation)
    if not remote:
        fitter.keep_lines((ys or data.ys or [data.X])[0].index)
    filling = [column.name for column in model.columns_ if hasattr(column, "fill")]
    filled = {each: int(np.isnan(table.X.numbers[each]).sum()) for each in filling}
    if not learns_kernel(estimator):
        mention_filled(remote.filled if remote else filled)
    rows = remote.rows if remote else data.X.shape[0]
    _check_outputs(model, rows, options)
    mercer.save(model, output)
    after_training(estimator, ys, scores, options)
    result = {
        "model": output,
        "rows": rows,
        "fitted_rows": fitter.fitted_rows(rows),
        **describe(model),
    }
    result |= {"holdout": None, "cv": scores} if how.cv else {"holdout": scores, "cv": None}
    show(result | validation.summary() | second, options.json)


def _table(
    data: Dataset,
    ys: list[Any],
    anomaly: str,
    name: str,
    kernel: KernelChoice,
    options: TrainOptions,
) -> tuple[TrainingTable, BaseSVM, list[Any]]:
    """Return the rows with their unfitted model, the SVM in it, and each output's positive class."""
    weights, reader, plain = None, data.reader, named_estimator(name)
    if (column := data.roles.get("weight")) is not None:
        weights = read_weights(data.X[column], reader)
    if weights is not None and not weights.any():
        raise DataError(f"The weight {column!r} is zero in every row.")
    labels, one_class = ys if is_classifier(plain) else [], not has_target(plain)
    _check_task(options, is_regressor(plain), max([y.nunique() for y in labels], default=0))
    positives = positive_classes(options, labels, max(len(ys), 1))
    targets, shuffled = data.ys if one_class else ys, options.validation.shuffle
    chosen, X = features_for(data, targets, kernel, one_class, shuffled)
    y = pd.concat(ys, axis="columns") if len(ys) > 1 else next(iter(ys), None)

    def table_for(estimator: Any) -> TrainingTable:
        model = table_model(estimator, chosen, data, not options.columns.no_scale)
        return TrainingTable(model, replace(chosen, anomaly=anomaly), X, y, reader, weights)

    def trial_of(estimator: BaseSVM) -> TrainingTable:
        estimator = clone(estimator).set_params(n_jobs=options.settings.n_jobs)
        estimator.max_time = options.settings.max_time
        return table_for(MultiOutput(estimator) if len(ys) > 1 else estimator)

    parameters, default = kernel.parameters(chosen.columns), None
    if leaves_choice(options, kernel) and data.is_table and parameters["kernel"] == "rbf":
        rows = data.X.shape[0] if weights is None else int(np.count_nonzero(weights))
        default = default_estimator(chosen.columns, bool(labels), rows, trial_of)
        mention_default(default)
    estimator = estimator_for(name, options, parameters, default)
    has_free_cost = options.settings.C is None and hasattr(estimator, "C")
    if weights is not None and has_free_cost and not learns_kernel(estimator):
        estimator.C *= default_cost(weights)
    check_parameters(whole := wrapped(estimator, options, kernel, positives))
    _check_checkpoint(options, whole)
    return table_for(whole), estimator, positives


def _plan(
    table: TrainingTable, data: Dataset, estimator: BaseSVM, options: TrainOptions
) -> Validation:
    """Say if the fits will be long, and decide how to split the rows."""
    how, rows = options.validation, each_row(data.X.shape[0])
    _, features, y = table.learn(rows.codes)
    # A cluster's time cannot be told from this machine's.
    if is_exact(estimator) and not (estimator.max_time or options.long_fit.scheduler):
        some, first = labelled(y.iloc[:, 0]) if isinstance(y, pd.DataFrame) else (slice(None), y)
        mention_long_fit(estimator, take(features, some), first, options.tune)
    has_folds = options.has_folds or options.settings.probability or not is_exact(estimator)
    if not (how.holdout or how.cv or has_folds or how.splits_as_asked):
        return Validation(table, how, rows)
    return Validation.of(table, features, data, how)


def _scores(fitter: Fitter, second: Validation) -> Scores | None:
    """Score on a second split, if that can be done. Its faults are for the main one to say."""
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        scores = fitter.scores(second)
        return scores and {"column": second.column, **scores}
    return None


def _check_outputs(model: TableModel, rows: int, options: TrainOptions) -> None:
    for one in predictor_of(model).outputs:
        check_margin(one.estimator)
        mention_small_basis(one.estimator, rows)
        if options.search.per_column and not is_per_column(one.estimator.kernel_):
            notice(
                f"For {one.target.name!r}, a gamma for each column scored no better, so all share one."
            )


def _with_alarm_rate(options: TrainOptions) -> TrainOptions:
    """Left to its own default, a one-class model would flag half of the normal rows."""
    settings, decision = options.settings, options.decision
    if settings.estimator != "one-class" or (settings.nu, decision.coverage) != (None, None):
        return options
    if options.long_fit.checkpoint:
        raise ValueError(
            "With --checkpoint, one-class cannot calibrate its false alarms. "
            "Give --nu, the share of the training rows that it is to flag, such as 0.05."
        )
    return replace(options, decision=replace(decision, coverage=ONE_CLASS_COVERAGE))


def _task(data: Dataset, options: TrainOptions) -> tuple[str, list[Any], str]:
    """Return the estimator's name, a Series for each target, and any label of anomalies."""
    name, decision = options.settings.estimator, options.decision
    if name is None or has_target(named_estimator(name)):
        asked = None if name is None else is_classifier(named_estimator(name))
        if not data.ys:
            raise DataError(
                f"Say which column to predict with --target: {listed(data.X.columns, 30)}."
            )
        classes, ys, known = training_targets(data.ys, data.X, data.given, data.reader, asked)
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
        marks, anomaly = _anomaly_labels(data.ys[0], data.reader, decision.positive)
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


def _check_options(options: TrainOptions, output: str, path: str) -> None:
    how, checkpoint = options.validation, options.long_fit.checkpoint
    if not 0 <= how.holdout < 1:
        raise ValueError(f"--holdout is a share of the rows, such as 0.2. Got {how.holdout:g}.")
    if how.cv and how.holdout not in (0, ValidationOptions.holdout):
        raise ValueError("--cv holds out every row in turn, so --holdout would have no effect.")
    if sum([how.group is not None, how.time is not None, how.shuffle]) > 1:
        raise ValueError("Rows are split by --group, by --time or by --shuffle. Give one of them.")
    _check_scoring(options)
    check_model_output(output, path)
    if not checkpoint:
        return
    for file in checkpoint, checkpoint + OF_HOLDOUT:
        if Path(file).resolve() == Path(output).resolve():
            raise ValueError("--checkpoint and -o must name different files.")
        check_output(file, CHECKPOINT, path)


def _check_checkpoint(options: TrainOptions, estimator: Any) -> None:
    is_one_fit = (
        isinstance(estimator, BaseSVM) and is_exact(estimator) and not options.validation.cv
    )
    if options.long_fit.checkpoint and not is_one_fit:
        raise ValueError(
            "--checkpoint is for one long fit of an exact model. It does not go with --components, "
            "--tune, --threshold, --coverage, --cv or several targets: use --max-time to bound those."
        )


def _check_scoring(options: TrainOptions) -> None:
    if (scoring := options.validation.scoring) is None:
        return
    if not options.tune:
        raise ValueError("--scoring says what --tune is to maximise, so it needs --tune.")
    if scoring not in (names := get_scorer_names()):
        near = difflib.get_close_matches(scoring, names) or ["accuracy", "f1", "roc_auc", "r2"]
        raise ValueError(
            f"--scoring {scoring} is none of scikit-learn's scorers. Try {' or '.join(near)}."
        )
    if any(part in scoring for part in _OF_PROBABILITIES) and not options.settings.probability:
        raise ValueError(f"--scoring {scoring} needs --probability.")


def _check_task(options: TrainOptions, regression: bool, classes: int) -> None:
    decision, scoring = options.decision, options.validation.scoring
    if decision.positive is not None and (regression or classes > 2):
        raise not_two_classes("pos_label", classes)
    if scoring is None:
        return
    if any(part in scoring for part in _OF_NUMBERS) != regression:
        task = "regression, such as r2" if regression else "classes, such as f1 or roc_auc"
        raise ValueError(f"--scoring {scoring} does not suit the task. Choose one for {task}.")
    if any(part in scoring for part in _OF_AMOUNTS) and not options.columns.no_scale:
        raise ValueError(f"--scoring {scoring} needs the target as it is. Use --no-scale.")
    if classes > 2 and scoring in ("roc_auc", "precision", "recall", "f1", "jaccard"):
        other = "roc_auc_ovr --probability" if scoring == "roc_auc" else f"{scoring}_macro"
        raise ValueError(f"--scoring {scoring} is for two classes. For {classes}, use {other}.")
