"""What a learnt kernel makes of each column."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mercer._estimators.predictor import predictor_of
from mercer._tables.preprocess.columns import DateColumn
from mercer.kernels import Learned
from mercer.plot import _canvas as canvas
from mercer.plot._subject import REFUSAL
from mercer.plot._views import Axis

MOST_PANELS, ACROSS, MOST_LEVELS = 24, 4, 6


def shapes(model: Any, *, columns: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Draw a panel for each column of a learnt kernel, with the column's weight in its title.

    Two rows are as far apart in a column as its curves rise between their values, so a steep part is
    where the kernel looks closely. A curve does not say which way the target moves. Bars are the
    weights of the heaviest levels, by which a row with that level is apart from all others.

    Parameters
    ----------
    model : estimator or Learned
        A kernel, or a model that was fitted with `kernel="learned"`, alone or in any wrappers.
    columns : list of str, default=None
        The names to draw, as `column_weights` has them. None is the 24 with the most weight.
    ax : matplotlib Axes, default=None
        A subplot, which is divided among the panels. None makes a new figure.

    Returns
    -------
    list of matplotlib Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVR
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> panels = shapes(SVR(kernel="learned").fit(X, X[:, 1] > 0), ax=Figure().subplots())
    >>> [panel.get_title("left")[:2] for panel in panels]
    ['x1', 'x0']
    """
    kernel, dates = model, set[str]()
    if not isinstance(model, Learned):
        one = predictor_of(model, REFUSAL).only(REFUSAL)
        kernel, read = one.estimator.kernel_, one.table.preprocessing.columns if one.table else ()
        dates = {column.name for column in read if isinstance(column, DateColumn)}
    if not isinstance(kernel, Learned):
        raise TypeError(f"Only kernel='learned' has shapes, and this model's kernel is {kernel}.")
    by_name = dict(zip(kernel.names, kernel.columns, strict=True))
    names = list(kernel.column_weights().index[:MOST_PANELS] if columns is None else columns)
    if not names or (missing := [name for name in names if name not in by_name]):
        wrong = repr(missing[0]) if names else "to draw"
        raise ValueError(f"There is no column {wrong} among {kernel.names!r:.300}.")
    panels = _panels(len(names), ax)
    # A trend counts squared, and only in the second term.
    trend_factor = math.sqrt(kernel.smooth / (kernel.rough + kernel.smooth or 1))
    for panel, name in zip(panels, names, strict=True):
        column = by_name[name]
        if column["shape"]:
            _curves(panel, column, trend_factor)
            Axis("", name in dates).label(panel.xaxis)
            if name not in dates:
                panel.locator_params(axis="x", nbins=3)
        else:
            _levels(panel, column)
        title = f"{canvas.short(name, 22)}  {column['weight']:.0%}"
        panel.set_title(title, loc="left", fontsize=9, **canvas.AS_TYPED)
        panel.tick_params(labelsize=7)
        panel.xaxis.get_offset_text().set_fontsize(7)
        panel.spines[["top", "right"]].set_visible(False)
    if curved := [panel for panel in panels if panel.lines]:
        curved[0].legend(fontsize=7, frameon=False)
    return panels


def _panels(size: int, ax: Any) -> list[Any]:
    across = min(size, ACROSS)
    down = math.ceil(size / across)
    if ax is None:
        ax = canvas.one_axes(None)
        ax.figure.set_size_inches(2.7 * across, 2 * down)
    if (place := canvas.one_axes(ax).get_subplotspec()) is None:
        raise TypeError("This picture has a panel for each column: ax must be a subplot.")
    grid = place.subgridspec(down, across)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[at]) for at in range(1, size))]


def _curves(ax: Any, column: Any, trend_factor: float) -> None:
    """A trend's outer knots lie beyond the training rows, and are left out."""
    inner = slice(1, -1) if len(column["trend"]) > 4 else slice(None)
    knots, shape, trend = (np.array(column[key][inner]) for key in ("knots", "shape", "trend"))
    ax.plot(knots, shape, ".-", color=canvas.colour(0), ms=3, label="shape")
    if trend.size:
        ax.plot(
            knots, trend_factor * (trend - trend[0]), "--", color=canvas.colour(1), label="trend"
        )
    ax.set_ylim(bottom=0)


def _levels(ax: Any, column: Any) -> None:
    """What training never saw has the weight of any other value, and is left out."""
    names, weights = [*column["levels"], "(other)", ""], column["level_weights"]
    seen = [at for at in range(len(weights)) if weights[at] != weights[-2]]
    chosen = sorted(seen, key=weights.__getitem__)[-MOST_LEVELS:]
    ax.barh(range(len(chosen)), [weights[at] for at in chosen], color=canvas.tint(0, 0.6))
    labels = [canvas.short(names[at] or "(empty)", 16) for at in chosen]
    ax.set_yticks(range(len(chosen)), labels, **canvas.AS_TYPED)
    ax.locator_params(axis="x", nbins=3)
