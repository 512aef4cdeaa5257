"""The record of a TableModel's preprocessing in a model file."""

import dataclasses
import math
from typing import Any

from mercer._model.checks import require
from mercer._tables.preprocess import columns
from mercer.io._native.values import Node

_COLUMNS = {
    "number": columns.NumberColumn,
    "date": columns.DateColumn,
    "category": columns.CategoryColumn,
    "text": columns.TextColumn,
    "sparse": columns.SparseColumns,
}


def check_table_parameters(model: Any) -> None:
    model._check_parameters()


def table_record(model: Any) -> Node:
    kinds = {kind: name for name, kind in _COLUMNS.items()}
    return {
        "columns": [{"kind": kinds[type(column)], **vars(column)} for column in model.columns_],
        "ignored": model.ignored_,
        "target": vars(model.target_),
        "n_features": model.n_features_in_,
        "feature_names": getattr(model, "feature_names_in_", None),
    }


def restore_table(model: Any, record: Node) -> None:
    model._reader()  # checks the parameters that say how to read cells
    model.columns_ = tuple(_checked(_COLUMNS[each.pop("kind")], each) for each in record["columns"])
    model.target_ = _checked(columns.Target, record["target"])
    model.ignored_, model.n_features_in_ = dict(record["ignored"]), int(record["n_features"])
    matrices = sum(isinstance(column, columns.SparseColumns) for column in model.columns_)
    require(model.columns_ and (not matrices or len(model.columns_) == 1), "its columns are amiss")
    if not matrices:
        names = list(record["feature_names"])
        require(all(isinstance(name, str) for name in names), "each column needs a name")
        model._set_names(names)


def _checked(kind: Any, fields: Node) -> Any:
    record = kind(**fields)
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if field.type is float:
            sound = math.isfinite(value) and (field.name != "scale" or value > 0)
        elif field.type in (str, int):
            sound = type(value) is field.type
        else:
            sound = type(value) is tuple and all(type(item) is str for item in value)
        require(sound, f"the column {record.name!r:.40} has the {field.name} {value!r:.40}")
    return record
