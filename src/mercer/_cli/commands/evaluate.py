"""`mercer evaluate`: score a model on rows whose answers are known."""

import numpy as np

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.options import ReadOptions
from mercer._cli.report import show
from mercer._cli.summary import has_target, score
from mercer._messages import DataError


def run(
    model_path: str, path: str, target: str | None, as_json: bool, reading: ReadOptions
) -> None:
    reader = BatchReader(model := mercer.load(model_path), reading)
    truth = reader.true_labels() if has_target(model) or target is not None else None
    with reader.open(path) as file:
        name = reader.target_column(file, target, needed=has_target(model))
        batches = reader.batches(file, "Evaluating", target=name, truth=truth)
        predictions = [reader.predict(batch.features) for batch in batches]
    if not predictions:
        raise DataError(f"{file.name} has no rows{' with a target' if truth else ''}.")
    show(score(model, truth.all() if truth else None, np.concatenate(predictions)), as_json)
