"""Pictures of what `mercer.explain` returns."""

from typing import Any

import numpy as np

from mercer._explanation.result import Explanation, cell_text
from mercer._utils.messages import counted
from mercer.plot import _canvas as canvas
from mercer.plot._docstrings import ONE_PANEL

_PLATE = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # hides a line behind a number
_UP, _DOWN = canvas.colour(5), canvas.colour(0)


@ONE_PANEL.documented
def importance(explanation: Explanation, *, n: int = 15, ax: Any = None) -> Any:
    """Draw the mean absolute Shapley value of the features where it is largest.

    Parameters
    ----------
    n : int
        The most features to draw.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVR, explain
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> ax = importance(explain(SVR().fit(X, [0, 3, 1, 4]), X), ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1', 'x0']
    """
    sizes, ax = _checked(explanation, n).importance(), canvas.one_axes(ax)
    shown = sizes.iloc[:n]
    bars = ax.barh(np.arange(shown.size), shown, color=_DOWN)
    ax.bar_label(bars, [_number(size) for size in shown], padding=3, fontsize=8)
    ax.margins(x=0.12)
    notes = [f"Over {counted(len(explanation.values), 'row')}."]
    if sizes.size > n:
        notes.append(f"The largest {n} of {sizes.size:,}.")
    names = [_name(explanation, name) for name in shown.index]
    _finish(ax, explanation, names, "mean absolute Shapley value", "What matters most", notes)
    return ax


@ONE_PANEL.documented
def waterfall(explanation: Explanation, row: int = 0, *, n: int = 10, ax: Any = None) -> Any:
    """Draw how a row's features take its value from the background's mean.

    With several classes the value is that of the predicted class against the runner-up.
    `explanation.select` picks another function, or one of several outputs.

    Parameters
    ----------
    row : int
        The position of the row among those explained.
    n : int
        The number of largest contributions that get a bar each. The rest share one.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVR, explain
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> ax = waterfall(explain(SVR().fit(X, [0, 3, 1, 4]), X), 1, ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x1 = 1', 'x0 = 0']
    """
    chosen, ax = _checked(explanation, n).select(), canvas.one_axes(ax)
    reasons, base = chosen.reasons(row), chosen.base_values[row]
    steps, errors = (reasons[name].tolist()[:n] for name in ("contribution", "standard_error"))
    names = [
        _name(chosen, name)
        if chosen.is_by_ngram
        else f"{canvas.short(name, 24)} = {canvas.short(cell_text(cell), 24)}"
        for name, cell in reasons["value"].iloc[:n].items()
    ]
    if len(reasons) > n:
        names.append(counted(len(reasons) - n, "other"))
        steps, errors = [*steps, reasons["contribution"].iloc[n:].sum()], [*errors, 0]
    ends = base + np.cumsum(steps[::-1])[::-1]  # from the smallest, at the bottom, to the largest
    colours = [_UP if step > 0 else _DOWN for step in steps]
    spread = None if chosen.exact else errors
    ax.barh(np.arange(len(steps)), steps, left=ends - steps, color=colours, height=0.7, xerr=spread)
    for at, (step, end) in enumerate(zip(steps, ends, strict=True)):
        place = {"xytext": (4, 0), "textcoords": "offset points", "va": "center", "fontsize": 8}
        text = f"+{_number(step)}" if step > 0 else _number(step)
        ax.annotate(text, (max(end, end - step), at), bbox=_PLATE, **place)
    value = base + sum(steps)
    lines = [
        (ax.axvline(base, color=canvas.GREY, ls=":", zorder=0), f"base value, {_number(base)}"),
        (ax.axvline(value, color=canvas.INK, lw=1, zorder=0), f"this row, {_number(value)}"),
    ]
    ax.use_sticky_edges = False
    ax.margins(x=0.14)
    name = canvas.short(chosen.output_names[row if len(chosen.output_names) > 1 else 0], 60)
    _finish(ax, chosen, names, name, "Why this row gets its value", [])
    canvas.legend_below(ax, lines)
    return ax


def _checked(explanation: Any, n: int) -> Explanation:
    if not isinstance(explanation, Explanation):
        raise TypeError(f"Expected what mercer.explain returns, got {type(explanation).__name__}.")
    if n < 1:
        raise ValueError(f"n must be at least 1. Got {n}.")
    return explanation


def _name(explanation: Explanation, name: str) -> str:
    """An n-gram is quoted, so that its spaces show."""
    return repr(name) if explanation.is_by_ngram else canvas.short(name)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _finish(
    ax: Any, explanation: Explanation, names: list[str], across: str, title: str, notes: list[str]
) -> None:
    ax.set_yticks(np.arange(len(names)), names, fontsize=9, **canvas.AS_TYPED)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_xlabel(across, **canvas.AS_TYPED)
    ax.spines[["top", "right"]].set_visible(False)
    canvas.set_title(ax, title, [*notes, "Exact." if explanation.exact else "Sampled."])
