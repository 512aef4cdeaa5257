"""`mercer train`: score on held-out rows, refit on all, and save."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold

import mercer
from mercer._arrays import Array, Indices, Samples
from mercer._cli.advice import mention_long_fit, mention_small_basis
from mercer._cli.files import Dataset, cell_reader
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.model_choice import (
    default_name,
    is_nystroem,
    make_estimator,
    named_estimator,
    on_components,
    table_model,
)
from mercer._cli.options import EstimatorOptions, TrainOptions
from mercer._cli.output import check_model_output
from mercer._cli.report import show
from mercer._cli.summary import AnyModel, describe, has_target, score
from mercer._cli.target import training_target
from mercer._cli.terminal import on_terminal, tell
from mercer._estimators.base import BaseSVM
from mercer._estimators.wrappers import unwrap
from mercer._extras import require
from mercer._messages import DataError, counted, notice
from mercer._samples import take
from mercer._search.base import BaseSearch
from mercer._search.estimators import search_over
from mercer._tables.preprocess.encoding import mention_filled
from mercer._tables.preprocess.model import predict_encoded, set_fitted

FOLDS = 5


def run(path: str, options: TrainOptions) -> None:
    settings, columns, reading = options.settings, options.columns, options.reading
    output = options.output or _default_output(path)
    _check_options(options, output, path)
    kernel = KernelChoice(options.kernel, bool(columns.text))
    data, reader = Dataset(path, options.target, columns, reading), cell_reader(reading)
    name, y = settings.estimator, None
    if name is None or has_target(named_estimator(name)):
        asked = None if name is None else is_classifier(named_estimator(name))
        classes, y = training_target(data, reader, asked)
        name = name or default_name(settings, classes)
    elif options.tune:
        raise ValueError(f"--tune needs a target to score by, and {name} has none.")
    elif options.target is not None:
        notice(f"A one-class estimator has no target, so {data.y.name!r} is only left out.")
    estimator = make_estimator(on_components(name, settings), settings, options.seed)
    model, table = table_model(data, y, reader, estimator, kernel, not columns.no_scale)
    size, scores = data.X.shape[0], None
    kept, held = _split(size, y if is_classifier(model) else None, options.holdout, options.seed)
    if options.tune:
        model.estimator = _search(estimator, settings, kernel, table.targets[0][kept], options.seed)
    fitted = clone(model.estimator)
    # A cluster's time cannot be told from this machine's.
    unbounded = settings.max_time is None and not (is_nystroem(estimator) or options.scheduler)
    if held.size:
        doing = "Tuning" if options.tune else "Fitting"
        preprocessing, X, target = table.learn(kept)
        if unbounded:
            mention_long_fit(estimator, X, target, options.tune)
        _announce(f"{doing} on {kept.size:,} rows, to score on the other {held.size:,}")
        checkpoint = options.checkpoint and f"{options.checkpoint}.holdout"
        _fit(fitted, take(X, kept), _some(target, kept), checkpoint, options.scheduler)
        set_fitted(model, preprocessing, fitted)
        scores = score(
            model,
            _some(table.targets[0] if table.targets else None, held),
            predict_encoded(model, take(X, held)),
        )
    preprocessing, X, target = table.learn(np.arange(size))
    if unbounded and not held.size:
        mention_long_fit(estimator, X, target, options.tune)
    _announce(f"Fitting on all {size:,} rows")
    # A search that has been made is not made again: only its best estimator is refitted.
    best = getattr(fitted, "best_estimator_", fitted)
    _fit(best, X, target, options.checkpoint, options.scheduler)
    set_fitted(model, preprocessing, fitted)
    filling = [column.name for column in model.columns_ if hasattr(column, "fill")]
    mention_filled({each: int(np.isnan(table.X.numbers[each]).sum()) for each in filling})
    mention_small_basis(unwrap(model).estimator, size)
    mercer.save(model, output)
    show({"model": output, "rows": size, **describe(model), "holdout": scores}, options.json)


def _check_options(options: TrainOptions, output: str, path: str) -> None:
    if not 0 <= options.holdout < 1:
        raise ValueError(f"--holdout is a share of the rows, such as 0.2. Got {options.holdout:g}.")
    check_model_output(output, path)
    settings = options.settings
    if settings.n_components or (
        settings.estimator and is_nystroem(named_estimator(settings.estimator))
    ):
        for flag, given in ("--checkpoint", options.checkpoint), ("--scheduler", options.scheduler):
            if given:
                raise ValueError(f"{flag} is for an exact fit, and not for one on --components.")
    if options.checkpoint and options.tune:
        raise ValueError("--checkpoint is for one long fit. Use --max-time to bound --tune.")
    if options.checkpoint and Path(options.checkpoint).resolve() == Path(output).resolve():
        raise ValueError("--checkpoint and -o must name different files.")


def _search(
    estimator: BaseSVM, settings: EstimatorOptions, kernel: KernelChoice, y: Array, seed: int
) -> BaseSearch:
    """Return a search for whatever the options have left open."""
    given = {"C": settings.C, "nu": settings.nu, "epsilon": settings.epsilon}
    if isinstance(estimator.kernel, str):
        given["gamma"] = kernel.given.get("gamma")
    fixed = {name: [value] for name, value in given.items() if value is not None}
    # Each fold needs rows of two classes to fit on, or two rows for R^2.
    if is_classifier(estimator):
        splitter, most_folds = StratifiedKFold, sorted(np.unique(y, return_counts=True)[1])[-2]
    else:
        splitter, most_folds = KFold, len(y) // 2
    if most_folds < 2:
        raise DataError(f"{len(y)} rows are too few for --tune to cross-validate on.")
    return search_over(
        estimator,
        fixed | kernel.grid(estimator.kernel),
        cv=splitter(int(min(FOLDS, most_folds)), shuffle=True, random_state=seed % 2**32),
        scoring="balanced_accuracy" if settings.balanced else None,
    )


def _fit(
    estimator: AnyModel, X: Samples, y: Any, checkpoint: str | None, scheduler: str | None
) -> None:
    extra: dict[str, Any] = {"checkpoint": checkpoint} if checkpoint else {}  # a search takes none
    estimator.set_params(verbose=on_terminal())
    if scheduler is None:
        estimator.fit(X, y, **extra)
    else:
        with require("distributed", "dask", "--scheduler").Client(scheduler) as client:
            mercer.distributed.fit(estimator, X, y, client=client, **extra)
    estimator.set_params(verbose=False)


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


def _some(y: Array | None, rows: Indices) -> Array | None:
    return None if y is None else y[rows]


def _announce(step: str) -> None:
    if on_terminal():
        tell(step, "step")


def _default_output(path: str) -> str:
    name = "model" if path == "-" else Path(path).name
    packed = r"(?i)(\.(csv|tsv|txt|xlsx|parquet|arff|libsvm))?(\.(gz|bz2|xz|zip))?$"
    return f"{re.sub(packed, '', name, count=1) or 'model'}.mercer"
