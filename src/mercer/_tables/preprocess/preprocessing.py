"""All that a table model learns besides its estimator, and its record in files and pickles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mercer._arrays import Indices
from mercer._tables.cells.reader import CellReader
from mercer._tables.cells.typed_table import TypedTable
from mercer._tables.preprocess.columns import KIND_OF, Column, SparseColumns, Target
from mercer._tables.preprocess.learning import describe_columns, with_marks_as_categories
from mercer._tables.preprocess.selection import Selection, for_kernel, report_ignored

_COLUMN_OF = {kind: column for column, kind in KIND_OF.items()}


@dataclass(frozen=True)
class Preprocessing:
    columns: tuple[Column, ...]
    ignored: dict[str, str]  # the reason, by name
    names: list[str]  # of all the columns of training; a sparse matrix has none
    n_features: int
    target: Target

    @classmethod
    def of_matrix(cls, width: int, first_index: int = 1) -> Self:
        return cls((SparseColumns("feature", width, first_index),), {}, [], width, Target(""))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        columns = tuple(_COLUMN_OF[each.pop("kind")](**each) for each in record["columns"])
        names = [] if record["feature_names"] is None else list(record["feature_names"])
        target = Target(**record["target"])
        return cls(columns, dict(record["ignored"]), names, int(record["n_features"]), target)

    def record(self) -> dict[str, Any]:
        """Return the plain values of format 1."""
        return {
            "columns": [{"kind": KIND_OF[type(each)], **vars(each)} for each in self.columns],
            "ignored": self.ignored,
            "target": vars(self.target),
            "n_features": self.n_features,
            "feature_names": np.array(self.names, object) if self.names else None,
        }


def choose_columns(
    table: TypedTable,
    rows: Indices,
    selection: Selection,
    given: Mapping[str, str],
    reader: CellReader,
    input_kind: str,
) -> tuple[Preprocessing, TypedTable]:
    """Decide the columns and their categories by these rows. Their statistics come later."""
    selection = for_kernel(table.take(rows), selection, given, input_kind)
    table = with_marks_as_categories(table, selection.used, reader)
    columns = describe_columns(table.take(rows), selection.used, given, reader)
    report_ignored(table, selection)
    names = list(table.kinds)
    return Preprocessing(columns, dict(selection.ignored), names, len(names), Target("")), table
