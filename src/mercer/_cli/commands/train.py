"""`mercer train`: score on held-out rows, refit on all, and save."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import mercer
from mercer._arrays import Indices, Samples
from mercer._cli.estimator_choice import CLASSIFIERS, ONE_CLASS, estimator_name, make_estimator
from mercer._cli.files import Dataset, cell_reader, rows_of
from mercer._cli.fitting import Fitter, Plan, make_plan
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import EstimatorOptions, KernelOptions, Preparing, ReadOptions
from mercer._cli.output import check_output
from mercer._cli.report import show
from mercer._cli.scores import score
from mercer._cli.summary import describe
from mercer._cli.target import holds_classes, labelled
from mercer._cli.terminal import on_terminal, tell
from mercer._messages import DataError, counted, listed, notice
from mercer._samples import take
from mercer._tables.cells.kinds import kind_of
from mercer._tables.cells.reader import CellReader, is_numeric
from mercer._tables.cells.typed_table import TypedTable
from mercer._tables.preprocess.encoding import mention_filled
from mercer._tables.preprocess.model import TableModel, check_class_count


@dataclass(frozen=True)
class TrainOptions:
    machine: EstimatorOptions
    kernel: KernelOptions
    preparing: Preparing
    tune: bool
    seed: int
    checkpoint: str | None
    scheduler: str | None


def run(
    path: str,
    target: str | None,
    output: str | None,
    holdout: float,
    as_json: bool,
    reading: ReadOptions,
    recipe: TrainOptions,
) -> None:
    if not 0 <= holdout < 1:
        raise ValueError(f"--holdout is a share of the rows, such as 0.2. Got {holdout:g}.")
    if output == "-":
        raise ValueError("A model cannot go to standard output. Give -o the name of a file.")
    check_output(output := output or _default_output(path), path)
    if recipe.checkpoint and recipe.tune:
        raise ValueError("--checkpoint is for one long fit. Use --max-time to bound --tune.")
    if recipe.checkpoint and Path(recipe.checkpoint).resolve() == Path(output).resolve():
        raise ValueError("--checkpoint and -o must name different files.")
    kernel = KernelChoice(recipe.kernel, bool(recipe.preparing.text))
    data, reader = Dataset(path, target, recipe.preparing, reading), cell_reader(reading)
    name, X, y = _problem(data, target, reader, recipe.machine)
    machine = make_estimator(name, recipe.machine, recipe.seed)
    fitter = Fitter(machine, kernel, recipe.machine, recipe.tune, recipe.seed, recipe.scheduler)
    plan = make_plan(data, X, y, reader, machine, kernel, not recipe.preparing.no_scale)
    size = X.shape[0]
    kept, held = _split(size, y if name in CLASSIFIERS else None, holdout, recipe.seed)
    scores = None
    if held.size:
        doing = "Tuning" if recipe.tune else "Fitting"
        _announce(f"{doing} on {kept.size:,} rows, to score on the other {held.size:,}")
        checkpoint = recipe.checkpoint and f"{recipe.checkpoint}.holdout"
        scores = _held_out_scores(plan, fitter, kept, held, checkpoint)
    _announce(f"Fitting on all {size:,} rows")
    model, features, values = plan.learn(np.arange(size))
    fitter.fit(model, features, values, recipe.checkpoint)
    _mention_filled(model, plan.X)
    mercer.save(model, output)
    show({"model": output, "rows": size, **describe(model), "holdout": scores}, as_json)


def _held_out_scores(
    plan: Plan, fitter: Fitter, kept: Indices, held: Indices, checkpoint: str | None
) -> dict[str, Any]:
    model, features, values = plan.learn(kept)
    fitter.fit(model, _some(features, kept), _some(values, kept), checkpoint)
    predicted = model._unscaled(model.estimator_.predict(_some(features, held)))
    return score(model, _some(plan.y, held), predicted)


def _problem(
    data: Dataset, target: str | None, reader: CellReader, options: EstimatorOptions
) -> tuple[str, Any, Any]:
    """Return the estimator's name, and the rows and the target to fit it on."""
    if options.estimator == ONE_CLASS:
        if target is not None:
            notice(f"A one-class machine has no target, so {data.y.name!r} is only left out.")
        return ONE_CLASS, data.X, None
    if data.y is None:
        raise DataError(f"Say which column to predict with --target: {listed(data.X.columns, 30)}.")
    given = data.given.pop(data.y.name, None)
    if given not in (None, "number", "category"):
        raise DataError(f"The target {data.y.name!r} cannot also be given to --{given}.")
    classes, reason = options.estimator in CLASSIFIERS, ""
    if not is_numeric(data.y) and kind_of(data.y, reader) == "number":
        for name in data.X.columns[:50]:  # they may show what a target of 1.200 means
            reader.survey(data.X[name], data.given.get(name) or kind_of(data.X[name], reader))
    if options.estimator is None:
        classes, reason = holds_classes(data.y, reader, given)
    y, known = labelled(data.y, reader, classes, exact=given == "category")
    if classes and (count := y.nunique()) < 2:
        raise DataError(
            f"The target {y.name!r} is {str(y.iloc[0])!r} in every row: nothing to learn."
        )
    if classes:
        check_class_count(count)
    if reason:
        task, other = ("classification", "svr") if classes else ("regression", "svc")
        choice = f" For the other task, use -e {other}." if not reason.endswith("labels") else ""
        notice(f"Chose {task}, since {reason}.{choice}")
    return estimator_name(options, classes), rows_of(data.X, np.flatnonzero(known)), y


def _split(size: int, labels: Any, share: float, seed: int) -> tuple[Indices, Indices]:
    """Return the rows to fit on and to hold out, shuffled, with each class left some to fit on."""
    order = np.random.default_rng(seed).permutation(size)
    groups = np.zeros(size, np.intp) if labels is None else labels.factorize()[0][order]
    counts, ranks = np.bincount(groups), np.empty(size, np.intp)
    ranks[np.argsort(groups, kind="stable")] = np.arange(size)
    ranks -= (np.cumsum(counts) - counts)[groups]
    held = ranks < np.minimum(np.round(share * counts), counts - 1)[groups]
    if share and (held.sum() < 2 or (~held).sum() < 4):
        notice(
            f"There is no held-out score, because {counted(size, 'row')} leave too few to spare."
        )
        held[:] = False
    return np.sort(order[~held]), np.sort(order[held])


def _some(samples: Samples, rows: Indices) -> Samples:
    return None if samples is None else take(samples, rows)


def _mention_filled(model: TableModel, table: TypedTable) -> None:
    filling = [column.name for column in model.columns_ if hasattr(column, "fill")]
    mention_filled({name: int(np.isnan(table.numbers[name]).sum()) for name in filling})


def _announce(step: str) -> None:
    if on_terminal():
        tell(step, "step")


def _default_output(path: str) -> str:
    name = "model" if path == "-" else Path(path).name
    packed = r"(?i)(\.(csv|tsv|txt|xlsx|parquet|arff|libsvm))?(\.(gz|bz2|xz|zip))?$"
    return f"{re.sub(packed, '', name, count=1) or 'model'}.mercer"
