"""A regressor's function, and the tube in which errors cost nothing."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from mercer._estimators.fitting import formulation_of
from mercer._model.output import Regression
from mercer._solver.problem import Problems
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Floats, Samples
from mercer._utils.samples import take
from mercer.plot import _canvas as canvas
from mercer.plot._docstrings import ONE_PANEL
from mercer.plot._field import mark_size, mark_support, reach, why_unmarked
from mercer.plot._subject import Subject
from mercer.plot._views import Axis, View, plain_width, section

CURVE_POINTS = 600


@ONE_PANEL.documented
def tube(model: Any, X: Samples, y: Any, *, column: int | str | None = None, ax: Any = None) -> Any:
    """Draw the function f, the tube |y - f| <= epsilon, and the support vectors.

    Free support vectors lie on the tube's edge, and bounded ones outside. A quantile has no tube.

    Parameters
    ----------
    model : estimator
        A fitted regressor, or a search, Pipeline or TableModel around one.
    X : samples
        The rows to draw, as `predict` takes them. Of more than 2,000, a random sample is drawn.
        The support vectors are marked if these are the training rows, in their order.
    y : array-like of shape (n_samples,)
        Their targets.
    column : int or str
        The position or name of the column to slice along, with each other one at its median or
        commonest value. With None, data of several columns is drawn against its predictions, where the
        tube is a straight band.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVR
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [0.0, 0.8, 0.9, 0.1]
    >>> tube(SVR(C=10).fit(X, y), X, y, ax=Figure().subplots()).get_xlabel()
    'column 0'
    """
    subject = Subject(model, X)
    if not isinstance(subject.output, Regression):
        picture = "regions" if subject.classes.size else "boundary"
        name = type(subject.estimator).__name__
        raise TypeError(f"{name} is not a regressor. Draw it with {picture}().")
    target = subject.target
    truth = check_array(subject.read(y), ensure_2d=False, dtype=np.float64, input_name="y")
    scaled = (truth - target.mean) / target.scale
    name = str(target.name or getattr(y, "name", None) or "y")
    if column is None and plain_width(subject) != 1:
        view = _along_predictions(subject, name)
    else:
        view = section(subject, [0 if column is None else column])
    places = np.column_stack([view.coordinates, truth[subject.shown]])
    (xs,) = reach(view, CURVE_POINTS)
    curve = view.values(xs[:, None])[0] * target.scale + target.mean
    epsilon, size, ax = _epsilon(subject, scaled), mark_size(len(places)), canvas.one_axes(ax)

    dots = {"s": size, "edgecolors": "white", "linewidths": 0.3, "zorder": 3, "gid": "rows"}
    (line,) = ax.plot(xs, curve, color=canvas.INK, linewidth=1.5, zorder=5, gid="function")
    entries = [(ax.scatter(*places.T, color=canvas.colour(0), **dots), "row"), (line, "prediction")]
    if epsilon:
        half = epsilon * target.scale
        edges = curve - half, curve + half
        band = ax.fill_between(xs, *edges, color=canvas.tint(1, 0.35), gid="tube")
        for edge in edges:
            ax.plot(xs, edge, color=canvas.INK, linewidth=0.8, linestyle="--", zorder=4, gid="edge")
        entries.append((band, f"tube, ±{float(f'{half:.3g}'):,g}"))
    notes = [view.note, *subject.notes()] if view.note else subject.notes()
    if epsilon is not None and subject.is_training_data:
        shortfall = np.abs(scaled[subject.shown] - subject.shown_values[0]) - epsilon
        entries += mark_support(ax, subject, places, _bounds(subject), shortfall, size)
    elif not subject.knows_settings:
        notes.append("A LIBSVM model file records neither the tube's width nor the training rows.")
    else:
        notes.append(why_unmarked(subject))
        if epsilon is None and subject.model.training is not None:
            notes.append("Only they show the tube's width.")
    view.axes[0].label(ax.xaxis)
    Axis(name).label(ax.yaxis)
    ax.set_xlim(xs[[0, -1]])
    canvas.set_title(ax, subject.describe(), notes)
    canvas.legend_below(ax, entries)
    return ax


def _along_predictions(subject: Subject, name: str) -> View:
    target = subject.target
    return View(
        subject.shown_values.T * target.scale + target.mean,
        [Axis(f"predicted {name}")],
        lambda points: (points.T - target.mean) / target.scale,
        "Projected onto the model's prediction, which keeps each row's place in the tube.",
    )


def _bounds(subject: Subject) -> Floats:
    """Return the limit on each shown row's coefficient, on the side where that lies."""
    formulation = formulation_of(subject.estimator)
    one_row = formulation.layout(Targets.of(np.zeros(1), np.ones(1), np.zeros(0)))
    box = formulation.state(one_row, np.zeros(1, np.intp))
    assert isinstance(box, Problems)
    above = subject.coefficients[subject.shown] > 0
    return np.where(above, float(box.upper.max()), -float(box.lower.min()))


def _epsilon(subject: Subject, y: Floats) -> float | None:
    """Return the tube's half width. A nu model keeps none, but its support vectors show it."""
    estimator = subject.estimator
    if not subject.knows_settings:
        return None
    if not hasattr(estimator, "nu"):
        return float(getattr(estimator, "epsilon", 0))
    if not subject.is_training_data:
        return None
    rows = estimator.support_
    errors = y[rows] - subject.values(take(subject.features, rows))[0]
    outward = np.sign(subject.coefficients[rows]) * errors
    return max(float(outward.min()), 0.0) if rows.size else 0.0
