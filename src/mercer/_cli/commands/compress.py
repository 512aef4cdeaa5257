"""`mercer compress`: a model on fewer points, and its agreement against size."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import is_regressor

import mercer
from mercer._arrays import Floats, Samples
from mercer._cli.batches import BatchReader
from mercer._cli.options import CompressOptions, ReadOptions
from mercer._cli.output import check_model_output
from mercer._cli.report import show_compression
from mercer._cli.summary import AnyModel, check_one_output, describe, has_target, inner
from mercer._cli.terminal import on_terminal, tell
from mercer._compression.recalibration import check_calibration
from mercer._compression.reduction import MOST_ROWS
from mercer._messages import DataError
from mercer._meta.table_model import TableModel, preprocessing_of, set_fitted
from mercer._samples import count, stacked_points, take


def run(
    model_path: str, path: str | None, output: str, options: CompressOptions, reading: ReadOptions
) -> None:
    if options.agreement is not None and not 0 < options.agreement <= 1:
        raise ValueError(f"--agreement is a share, such as 0.995. Got {options.agreement:g}.")
    if path is None and options.calibration is None and reading != ReadOptions():
        raise ValueError("The options for reading a file have no effect without DATA.")
    check_model_output(output, model_path, path, options.calibration)
    model = mercer.load(model_path)
    check_one_output(model, "compress")
    check_calibration(model, bool(options.calibration))
    X = None if path is None else _features(model, path, reading)
    rows = _labelled_rows(model, options.calibration, reading) if options.calibration else None
    if on_terminal():
        tell("Compressing", "step")
    small = mercer.compress(
        inner(model), options.n_components, X=X, agreement=options.agreement, calibration=rows
    )
    if isinstance(model, TableModel):
        set_fitted(model, preprocessing_of(model), small)
        small = model
    mercer.save(small, output)
    show_compression({"model": output, **describe(small)}, options.json)


def _features(model: AnyModel, path: str, reading: ReadOptions) -> Samples:
    reader = BatchReader(model, reading)
    with reader.open(path) as file:
        targets = reader.target_columns(file, None, needed=False)
        batches = reader.batches(file, f"Reading {file.name}", targets)
        if (X := _sample_of(batch.features for batch in batches)) is None:
            raise DataError(f"{file.name} has no rows of data.")
    return X


def _labelled_rows(model: AnyModel, path: str, reading: ReadOptions) -> tuple[Samples, Any]:
    """Return the features and the target, as the estimator inside takes them."""
    reader = BatchReader(model, reading)
    with reader.open(path) as file:
        targets = reader.target_columns(file, None, needed=has_target(model))
        answers = reader.answers() if targets or has_target(model) else None
        batches = reader.batches(file, f"Reading {file.name}", targets, answers)
        if not (parts := [batch.features for batch in batches]):
            raise DataError(f"{file.name} has no rows{' with a target' if answers else ''}.")
    y = np.array(answers.all()[0].tolist()) if answers else None
    if y is not None and is_regressor(model):
        y = reader.predictor.outputs[0].target.scaled(y)
    return stacked_points(parts), y


def _sample_of(batches: Iterable[Samples]) -> Samples | None:
    """Return as many rows as compression uses, drawn evenly from all, in bounded memory."""
    rng, parts, keys = np.random.default_rng(0), list[Samples](), np.zeros(0)
    for batch in batches:
        parts.append(batch)
        if (keys := np.append(keys, rng.random(count(batch)))).size > 2 * MOST_ROWS:
            rows, keys = _lowest(parts, keys)
            parts = [rows]
    return _lowest(parts, keys)[0] if parts else None


def _lowest(parts: list[Samples], keys: Floats) -> tuple[Samples, Floats]:
    kept = np.sort(np.argsort(keys)[:MOST_ROWS])
    return take(stacked_points(parts), kept), keys[kept]
