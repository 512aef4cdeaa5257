"""What a model keeps of its table. These are plain values, so that files and ONNX can hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mercer._tables.cells.dates import FIRST_YEAR
from mercer._utils.arrays import Floats

UNSEEN = "(unseen) "  # which no cell can equal, since cells are trimmed


@dataclass(frozen=True)
class NumberColumn:
    """One feature, (value - mean) / scale, where an empty cell has the value `fill`."""

    name: str
    fill: float
    mean: float
    scale: float
    unit: str = ""  # what the training cells had beside each number, such as "kg"
    decimal: str = ""  # "." or ",", if the training cells or an option showed the mark


@dataclass(frozen=True)
class DateColumn:
    """As a number, the value being the days since 1970-01-01 UTC."""

    name: str
    fill: float
    mean: float
    scale: float
    order: str = ""  # "dmy" or "mdy", if the training cells were written like 31/01/2024
    first_year: int = FIRST_YEAR  # of the hundred that a two-digit year can mean


@dataclass(frozen=True)
class CategoryColumn:
    """One feature of 0 or 1 for each category. An empty cell is "", if training saw one.

    Any other value counts as `UNSEEN` if that is listed, and otherwise has only zeros.
    """

    name: str
    categories: tuple[str, ...]


@dataclass(frozen=True)
class TextColumn:
    """Trimmed text for a string kernel; an empty cell is ""."""

    name: str


@dataclass(frozen=True)
class SparseColumns:
    """A whole sparse matrix, which reaches the estimator as it is. It is a model's only column."""

    name: str
    width: int
    first_index: int = 1  # what a LIBSVM file calls the first feature


@dataclass(frozen=True)
class Target:
    """A regressor is fitted to (value - mean) / scale. Other estimators have mean 0 and scale 1."""

    name: str
    mean: float = 0.0
    scale: float = 1.0

    def scaled(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale

    def around(self, inner: "Target") -> "Target":
        """Return what scales as this does, and then as `inner` does."""
        return Target(self.name, self.mean + inner.mean * self.scale, inner.scale * self.scale)


Column = NumberColumn | DateColumn | CategoryColumn | TextColumn | SparseColumns

KIND_OF: dict[type, str] = {
    NumberColumn: "number",
    DateColumn: "date",
    CategoryColumn: "category",
    TextColumn: "text",
    SparseColumns: "sparse",
}
_COLUMN_OF = {kind: column for column, kind in KIND_OF.items()}


def width_of(column: Column) -> int:
    if isinstance(column, CategoryColumn):
        return len(column.categories)
    return column.width if isinstance(column, SparseColumns) else 1


def feature_names(column: Column) -> list[str]:
    if isinstance(column, CategoryColumn):
        return [f"{column.name}={category}" for category in column.categories]
    if isinstance(column, SparseColumns):
        first = 0 if column.name == "x" else column.first_index  # an array's, or a file's
        return [f"{column.name}{first + at}" for at in range(column.width)]
    return [column.name]


def _record(column: Column) -> dict[str, Any]:
    """The usual century is left out, so that earlier releases can read the record."""
    fields = (each for each in vars(column).items() if each != ("first_year", FIRST_YEAR))
    return {"kind": KIND_OF[type(column)], **dict(fields)}


@dataclass(frozen=True)
class Preprocessing:
    columns: tuple[Column, ...]
    ignored: dict[str, str]  # the reason, by name
    names: list[str]  # of all the columns of training; a sparse matrix has none
    n_features: int
    target: Target
    targets: tuple[Target, ...] = ()  # of a MultiOutput, whose `target` has no name or scale
    anomaly: str = ""  # the label that `mercer train` took as an anomaly, if any

    def unscaled(self, values: Floats) -> Floats:
        """Return predictions in the targets' own units. With several, axis 1 is the target."""
        scales, means = np.array([(t.scale, t.mean) for t in self.targets or (self.target,)]).T
        return np.asarray(values * scales + means)

    @classmethod
    def of_matrix(cls, width: int, first_index: int = 1, name: str = "feature") -> Self:
        return cls((SparseColumns(name, width, first_index),), {}, [], width, Target(""))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        columns = tuple(_COLUMN_OF[each.pop("kind")](**each) for each in record["columns"])
        names = [] if record["feature_names"] is None else list(record["feature_names"])
        target, targets = Target(**record["target"]), record.get("targets", ())
        several = tuple(Target(**each) for each in targets)
        return cls(
            columns,
            dict(record["ignored"]),
            names,
            int(record["n_features"]),
            target,
            several,
            str(record.get("anomaly", "")),
        )

    def record(self) -> dict[str, Any]:
        """Return the plain values of format 1, and what later ones add."""
        several = {"targets": [vars(each) for each in self.targets]} if self.targets else {}
        return (
            several
            | ({"anomaly": self.anomaly} if self.anomaly else {})
            | {
                "columns": [_record(each) for each in self.columns],
                "ignored": self.ignored,
                "target": vars(self.target),
                "n_features": self.n_features,
                "feature_names": np.array(self.names, object) if self.names else None,
            }
        )
