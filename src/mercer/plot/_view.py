"""A line or a plane through the data, on which a model of any width can be drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer._arrays import Floats, Samples, spans
from mercer._samples import count
from mercer.plot._canvas import AS_TYPED, matplotlib, short
from mercer.plot._subject import Subject


@dataclass(frozen=True)
class Axis:
    name: str
    is_date: bool = False

    def label(self, axis: Any) -> None:
        axis.set_label_text(short(self.name, 60), **AS_TYPED)
        if self.is_date:
            dates = matplotlib("dates")
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif axis.axis_name == "x" and np.abs(axis.get_data_interval()).max() >= 1e4:
            axis.set_major_locator(matplotlib("ticker").MaxNLocator(5))  # long numbers need room


@dataclass(frozen=True)
class View:
    coordinates: Floats  # (shown rows, axes)
    axes: list[Axis]
    values: Callable[[Floats], Floats]  # takes coordinates, and gives (functions, points)
    note: str = ""  # empty where the view leaves nothing out
    cost: float = 0  # the multiplications that one point takes


def view_of_rows(
    subject: Subject,
    coordinates: Floats,
    axes: list[Axis],
    rows_at: Callable[[Floats], Samples],
    note: str,
    width: int,
) -> View:
    def values(points: Floats) -> Floats:
        parts = spans(len(points), max(2**22 // width, 1))
        return np.hstack([subject.values(rows_at(points[part])) for part in parts])

    cost = count(subject.model.expansion.points) * (width + 20)
    return View(coordinates, axes, values, note, cost)
