"""Read a whole file as a saved model's methods take it."""

from typing import Any

import pandas as pd

from mercer._cli.batches import BatchReader
from mercer._cli.options import ReadOptions
from mercer._cli.summary import AnyModel
from mercer._messages import DataError
from mercer._samples import joined
from mercer._tables.cells.kinds import typed
from mercer._tables.cells.names import find_columns
from mercer._tables.preprocess.columns import KIND_OF
from mercer._tables.read.tables import LibsvmFile


def all_rows(
    model: AnyModel,
    path: str,
    reading: ReadOptions,
    target: str | None = None,
    answers: str = "no",
    anomaly: str | None = None,
) -> tuple[Any, Any]:
    """Return the rows and their targets. `answers` is "no", "if any" or "needed"."""
    reader = BatchReader(model, reading)
    with reader.open(path) as file:
        names = reader.target_columns(
            file, None if target is None else [target], answers == "needed"
        )
        is_labelled = bool(names) or isinstance(file, LibsvmFile)
        truth = reader.answers(anomaly) if answers != "no" and is_labelled else None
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
