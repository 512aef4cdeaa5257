"""Decide which rows `mercer train` holds out together, and say why."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor

from mercer._cli.files import Dataset
from mercer._cli.options import ValidationOptions
from mercer._folds.splits import Split, folds_of, hold_out
from mercer._folds.units import Units, each_row, units_of
from mercer._tables.cells.kinds import TypedTable, kind_of
from mercer._tables.cells.names import merge_spellings
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.structure import find_groups, numbered, unordered_dates
from mercer._tables.preprocess.targets import labelled, require_all
from mercer._utils.arrays import Indices, Samples
from mercer._utils.messages import DataError, counted, notice, option, quoted
from mercer._utils.samples import count
from mercer._wrappers.table_training import TrainingTable

_SPLITS = {"row": "shuffled", "group": "group", "copy": "copies", "time": "time"}


@dataclass(frozen=True)
class Validation:
    table: TrainingTable
    how: ValidationOptions
    units: Units
    column: str | None = None
    reason: str | None = None  # for this kind of split

    @classmethod
    def of(
        cls, table: TrainingTable, features: Samples, data: Dataset, how: ValidationOptions
    ) -> Self:
        """Obey the options, or else follow what the table shows."""
        rows = each_row(data.X.shape[0])
        if how.shuffle:
            return cls(table, how, rows, None, "as --shuffle asks")
        if how.splits_as_asked:
            role = "group" if "group" in data.roles else "time"
            column = data.X[name := data.roles[role]]
            units = _groups(column, data.reader) if role == "group" else _times(column, data)
            if units.size < 2:
                raise DataError(f"The {role} {quoted(name)} is the same in every row.")
            return cls(table, how, units, name, f"as {option(role, name)} asks")
        if found := table.structure():
            units, column = found
            groups = f"looks like an identifier of {units.size:,} groups"
            reason = f"{quoted(column)} {'orders the rows' if units.kind == 'time' else groups}"
        elif copies := _copies(table, features):
            units, column = copies, None
            reason = f"the {rows.size:,} rows have only {copies.size:,} distinct ones"
        else:
            return cls(
                table, how, rows, None, "since no identifier, order in time or copies were found"
            )
        return cls(table, how, units, column, f"since {reason} (--shuffle turns this off)")

    def unheeded(self) -> Self | None:
        """Return a split by what else ties the rows: groups beside times, or dates in no order."""
        if self.how.splits_as_asked or not isinstance(X := self.table.X, TypedTable):
            return None
        found = (
            find_groups(X, self.table.labels) if self.units.kind == "time" else unordered_dates(X)
        )
        return found and replace(self, units=found.units, column=found.column)

    def summary(self) -> dict[str, Any]:
        return {
            "split": _SPLITS[self.units.kind],
            "split_column": self.column,
            "split_reason": self.reason,
        }

    def splits(self) -> list[Split]:
        """Return the folds of --cv or the hold-out, or none if the rows are too few."""
        how, units, labels, seed = self.how, self.units, self.table.labels, self.how.seed % 2**32
        if not how.cv:
            splits = [hold_out(units, how.holdout, labels, seed)] if how.holdout else []
            if any(test.size < 2 or train.size < 4 for train, test in splits):
                rows = counted(units.codes.size, "row")
                notice(f"There is no held-out score, because {rows} leave too few to spare.")
                return []
        else:
            most = units.size - 1 if units.kind == "time" else units.size
            if how.cv > most and (how.splits_as_asked or units.kind == "row"):
                allowed = f"these {units.kind}s allow {counted(most, 'fold')}"
                raise DataError(f"--cv {how.cv} is too many: {allowed}.")
            splits = folds_of(units, how.cv, labels, seed)
        if lack := next(filter(None, (self._lack(each.train) for each in splits)), None):
            if how.cv or how.group or how.time:
                raise DataError(
                    f"A split leaves {lack} to fit on. Add rows, or use --holdout 0 and no --cv."
                )
            notice(f"There is no held-out score, because the split leaves {lack} to fit on.")
            return []
        return splits

    def _lack(self, rows: Indices) -> str | None:
        """Say why no model can be fitted on these rows, if so."""
        table = self.table
        if table.weights is not None and not table.weights[rows].any():
            return "only weights of zero"
        for _, y in (labelled(each[rows]) for each in table.targets):
            if not y.size:
                return "no row of one target"
            if table.classes and np.unique(y).size < 2:
                return f"only the class {y.tolist()[0]!r}"
        return None


def _copies(table: TrainingTable, features: Samples) -> Units | None:
    if is_regressor(table.model):
        return units_of(features, np.nan_to_num(table.targets[0]), has_classes=False)
    labels = np.zeros(count(features), np.intp) if table.labels is None else table.labels
    return units_of(features, labels, has_classes=True)


def _groups(column: Any, reader: CellReader) -> Units:
    cells = reader.distinct(column)
    require_all(cells.present[cells.codes], column, reader, "the group is empty")
    names = np.array(merge_spellings(str(column.name), cells))
    return numbered("group", names[cells.codes])


def _times(column: Any, data: Dataset) -> Units:
    given, reader = data.given.get(column.name), data.reader
    kind = given if given in ("date", "number") else kind_of(column, reader)
    if kind not in ("date", "number"):
        raise DataError(
            f"--time needs dates or numbers, and {quoted(column.name)} holds "
            f"{quoted(column.iloc[0])}."
        )
    times = reader.dates(column) if kind == "date" else reader.numbers(column)
    require_all(~np.isnan(times), column, reader, "the time is empty")
    return numbered("time", times)
