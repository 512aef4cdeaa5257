"""A classifier's functions on a grid over a plane, with its rows on top."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._arrays import Array, Floats, Indices, spans
from mercer.plot._canvas import MARKERS, colour, short
from mercer.plot._planes import plane
from mercer.plot._subject import Subject
from mercer.plot._view import Axis, View

FINEST, COARSEST = 300, 60  # grid points along a side
WORK = 2e10  # multiplications for one grid


def reach(view: View, size: int) -> Floats:
    """Return (axes, size) evenly spaced points, over the rows and a little beyond."""
    low, high = np.nanmin(view.coordinates, axis=0), np.nanmax(view.coordinates, axis=0)
    spare = np.where(high > low, 0.07 * (high - low), 0.5)
    # A logarithm in a pipeline, or the Chi2 kernel, may refuse what lies below the rows.
    corners = (low - spare, np.maximum(low - spare, np.minimum(low, 0)))
    start = next((corner for corner in corners if _is_accepted(view, corner)), low)
    return np.linspace(start, high + spare, size, axis=1)


def _is_accepted(view: View, point: Floats) -> bool:
    try:
        with np.errstate(all="ignore"):
            view.values(point[None])
    except ValueError:
        return False
    return True


def mark_size(rows: int) -> float:
    return float(np.clip(8000 / rows, 10, 26))


class Field:
    def __init__(self, subject: Subject, columns: Any) -> None:
        self.subject, view = subject, plane(subject, columns)
        self._spread = len(view.axes) == 1
        self.view = _spread_out(view) if self._spread else view
        cost = self.view.cost + 100 * subject.model.expansion.intercepts.size
        side = int(np.clip(np.sqrt(WORK / cost), COARSEST, FINEST))
        self.xs, self.ys = reach(self.view, side)

    def evaluate(self, finish: Callable[[Floats], Array]) -> Array:
        """Return `finish` of the (functions, points) values, with its last axis as (y, x)."""
        points = np.column_stack([each.ravel() for each in np.meshgrid(self.xs, self.ys)])
        parts = spans(len(points), max(2**22 // self.subject.model.expansion.intercepts.size, 1))
        result = np.concatenate([finish(self.view.values(points[part])) for part in parts], axis=-1)
        return result.reshape(*result.shape[:-1], self.ys.size, self.xs.size)

    def notes(self) -> list[str]:
        """Say how far the picture can be trusted, since rows off the plane may belong elsewhere."""
        subject, view = self.subject, self.view
        if not view.note:
            return subject.notes()
        placed = ~np.isnan(view.coordinates).any(axis=1)
        there = subject.classes_of(view.values(view.coordinates[placed]))
        share = np.mean(there == subject.classes_of(subject.shown_values)[placed])
        trust = f"It shows the model's own prediction for {np.floor(100 * share):.0f}% of the rows."
        return [view.note, trust, *subject.notes()]

    def frame(self, ax: Any) -> None:
        for axis, side in zip(self.view.axes, (ax.xaxis, ax.yaxis), strict=True):
            axis.label(side)
        ax.set(xlim=self.xs[[0, -1]], ylim=self.ys[[0, -1]])
        if self._spread:
            ax.set_yticks([])

    def contour(self, ax: Any, values: Floats, level: float, gid: str = "", **style: Any) -> bool:
        """Draw a level, and say whether the plane has it."""
        if crosses := bool(values.min() < level < values.max()):
            ax.contour(self.xs, self.ys, values, [level], zorder=4, **style).set_gid(gid or None)
        return crosses

    def scatter(self, ax: Any, labels: Indices, names: Iterable[Any]) -> list[tuple[Any, str]]:
        """Draw the shown rows by class, and return the legend's entries."""
        style = {"s": mark_size(labels.size), "edgecolors": "white", "linewidths": 0.3, "zorder": 3}
        entries = []
        for at, name in enumerate(names):
            x, y = self.view.coordinates[labels == at].T
            own = {"color": colour(at), "marker": MARKERS[at % len(MARKERS)], "gid": f"class {at}"}
            entries.append((ax.scatter(x, y, **own, **style), short(name)))
        return entries


def _spread_out(line: View) -> View:
    """Give a single column a second axis, along which nothing changes."""
    heights = np.random.default_rng(0).random(len(line.coordinates))
    return replace(
        line,
        coordinates=np.column_stack([line.coordinates, heights]),
        axes=[*line.axes, Axis("rows, spread at random")],
        values=lambda points: line.values(points[:, :1]),
    )
