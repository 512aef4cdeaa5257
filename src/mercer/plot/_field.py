"""A classifier's functions on a grid over a plane, with its rows on top."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._estimators.fitting import formulation_of
from mercer._utils.arrays import Array, Floats, Indices, Mask, spans
from mercer.plot._canvas import INK, MARKERS, colour, short
from mercer.plot._subject import Subject
from mercer.plot._views import Axis, View, plane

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


def why_unmarked(subject: Subject) -> str:
    if subject.model.training is None:
        reason = subject.model.why_no_support
        return f"{reason[0].upper()}{reason[1:]}."
    return "The model does not know these as its training rows, so no support vectors are marked."


def mark_support(
    ax: Any, subject: Subject, places: Floats, bounds: Any, shortfall: Floats, size: float
) -> list[tuple[Any, str]]:
    """Ring the shown support vectors, and return the legend's entries.

    `bounds` are the limits on their coefficients, and `shortfall` is how far each row lies on the
    wrong side of its margin.
    """
    sizes = np.abs(subject.coefficients[subject.shown])
    # A model keeps no sample weights, which scale the bounds. But only a row at its bound can
    # miss the margin by more than the solver's gap.
    slack = 2 * max(subject.estimator.tol, subject.model.certificate.kkt_gap)
    at_bound: Mask = np.isclose(sizes, bounds, rtol=1e-9, atol=0) | (shortfall > slack)
    at_bound &= not getattr(formulation_of(subject.estimator), "squared", False)
    entries = []
    for name, chosen, style in (
        ("free", ~at_bound, {"marker": "o", "s": 4.5 * size, "edgecolors": INK, "linewidths": 1.1}),
        ("bounded", at_bound, {"marker": "s", "s": 3 * size, "edgecolors": "#666666"}),
    ):
        x, y = places[chosen & (sizes > 0)].T
        style = {"linewidths": 0.6, "facecolors": "none", "zorder": 2, "gid": name} | style
        style["alpha"] = float(np.clip(12 / np.sqrt(x.size + 1), 0.35, 1))  # fainter if many
        entries.append((ax.scatter(x, y, **style), f"{name} support vector"))
    return entries
