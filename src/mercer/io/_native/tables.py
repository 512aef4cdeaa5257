"""Check the record of a TableModel's preprocessing in a model file."""

import dataclasses
import math

from mercer._model.checks import require
from mercer._tables.preprocess.columns import Column, SparseColumns, Target
from mercer._tables.preprocess.preprocessing import Preprocessing
from mercer.io._native.values import Node


def checked_preprocessing(record: Node) -> Preprocessing:
    found = Preprocessing.from_record(record)
    for column in (*found.columns, found.target):
        _check_fields(column)
    require(found.columns, "its table has no columns")
    if any(isinstance(column, SparseColumns) for column in found.columns):
        require(
            len(found.columns) == 1 and not found.names, "a sparse matrix must be its only column"
        )
    else:
        named = found.names and all(isinstance(name, str) for name in found.names)
        require(named, "each column needs a name")
    return found


def _check_fields(column: Column | Target) -> None:
    for field in dataclasses.fields(column):
        value = getattr(column, field.name)
        if field.type is float:
            sound = math.isfinite(value) and (field.name != "scale" or value > 0)
        elif field.type in (str, int):
            sound = type(value) is field.type
        else:
            sound = type(value) is tuple and all(type(item) is str for item in value)
        require(sound, f"the column {column.name!r:.40} has the {field.name} {value!r:.40}")
