"""Axes, colours, titles and legends. This is the only importer of Matplotlib."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from mercer._utils.arrays import Floats
from mercer._utils.checks import require
from mercer._utils.messages import visible

# Six of Okabe and Ito's colours, then three of Paul Tol's and a grey. With nine markers, the pairs
# do not repeat before 90 classes.
COLOURS: tuple[str, ...] = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
COLOURS += ("#332288", "#999933", "#882255", "#444444")
MARKERS = ("o", "^", "s", "D", "v", "P", "<", "X", ">")
INK, GREY = "#222222", "#999999"
AS_TYPED = {"parse_math": False, "usetex": False}  # for any text that holds a user's words
LONGEST_NAME = 32


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot", "Drawing a picture")


def one_axes(ax: Any) -> Any:
    if ax is None:
        return matplotlib("pyplot").subplots(figsize=(6.4, 5.6), layout="constrained")[1]
    if not isinstance(ax, matplotlib("axes").Axes):
        raise TypeError(f"ax must be one Matplotlib Axes; got {type(ax).__name__}.")
    return ax


def two_axes(ax: Any) -> tuple[Any, Any]:
    """Return the given pair, the halves of one subplot, or those of a new figure."""
    if ax is None:
        ax = matplotlib("pyplot").subplots(1, 2, figsize=(11, 5.4), layout="constrained")[1]
    if isinstance(ax, matplotlib("axes").Axes) and ax.get_subplotspec() is not None:
        halves = ax.get_subplotspec().subgridspec(1, 2)
        ax.set_subplotspec(halves[0])
        return ax, ax.figure.add_subplot(halves[1])
    if np.shape(ax) != (2,):
        raise TypeError("This picture has two panels: ax must be a pair of Axes, or one subplot.")
    return one_axes(ax[0]), one_axes(ax[1])


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def tint(index: int, strength: float = 0.25) -> Floats:
    """Return a class's colour mixed with white, as red, green and blue."""
    return np.array([1 - strength * (1 - c) for c in matplotlib("colors").to_rgb(colour(index))])


def short(name: object, length: int = LONGEST_NAME) -> str:
    # No font has control characters, nor may an SVG file.
    text = visible(" ".join(str(name).split()))
    return text if len(text) <= length else f"{text[: length - 1]}…"


def set_title(ax: Any, title: str, notes: Sequence[str] = ()) -> None:
    """Write a title, and under it in small type what the reader must know about the view."""
    room = max(int(width_in_points(ax) / 4.3), 30)
    lines = textwrap.wrap(" ".join(notes), room)
    pad = 6 + 11.5 * len(lines)
    title = textwrap.fill(title, max(int(room / 1.2), 44), max_lines=2, placeholder=" …")
    ax.set_title(title, loc="left", fontsize=10, pad=pad, **AS_TYPED)
    if lines:
        place = {"xycoords": "axes fraction", "xytext": (0, 4), "textcoords": "offset points"}
        style = {"va": "bottom", "fontsize": 8, "color": "#555555", "gid": "note"}
        ax.annotate("\n".join(lines), (0, 1), **place, **style, **AS_TYPED)


def legend_below(ax: Any, entries: Sequence[tuple[Any, str]]) -> None:
    """List (artist, name) pairs under the axes, where they hide no data."""
    handles, names = zip(*entries, strict=True)
    options: dict[str, Any] = {"fontsize": 8, "handletextpad": 0.4, "columnspacing": 1.2}
    if ax.get_figure().get_layout_engine() is None:  # nothing would make room below
        options |= {"loc": "best", "ncols": 1 + len(names) // 12}
    else:
        inches = ax.get_figure().dpi_scale_trans
        below = ax.transAxes + matplotlib("transforms").ScaledTranslation(0, -0.48, inches)
        options |= {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
        options |= {"ncols": _columns_for(names, 1.15 * width_in_points(ax)), "frameon": False}
    # Names go in afterwards, since Matplotlib may drop one that starts with an underscore.
    legend = ax.legend(handles, ["?"] * len(names), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **AS_TYPED)
    for handle in legend.legend_handles:
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([36])


def image(ax: Any, values: Any, extent: Sequence[float], **colours: Any) -> Any:
    """Fill the axes with cells, the first row at the bottom."""
    layout = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    return ax.imshow(values, extent=extent, **layout, **colours)


def line_key(**style: Any) -> Any:
    return matplotlib("lines").Line2D([], [], **style)


def _columns_for(names: Sequence[str], room: float) -> int:
    """Return the columns of the lowest legend that fits in this many points."""
    widths = 28 + 4.4 * np.array([len(name) for name in names])
    for lines in range(1, len(names)):
        columns = np.array_split(widths, math.ceil(len(names) / lines))
        if sum(column.max() for column in columns) <= room:
            return len(columns)
    return 1


def width_in_points(ax: Any) -> float:
    return float(ax.bbox.width * 72 / ax.get_figure().dpi)
