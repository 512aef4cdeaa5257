"""Each column as the kernel sees it before any learning, which is also the middle of the prior."""

from typing import Any

import numpy as np

from mercer._utils.arrays import Floats
from mercer._utils.samples import mean_and_deviation
from mercer.kernels._cells import categories_in, holds_numbers, numbers_in

PIECES = 24  # at the quantiles of the rows; half as many again, at those of the distinct values
LARGEST_RISE = 6  # standard deviations, or one far value would outweigh everything else
REACH = 2  # standard deviations beyond the range
LEVEL, LEVEL_OF_TWO, REPEATED_NUMBER = 0.6, 1.0, 0.15  # weights, beside a shape of deviation 1
FEWEST_LEVELS, ROWS_PER_LEVEL = 13, 10  # for a number's values to be levels too


def first_column(cells: Any, name: str | None, at: int) -> dict[str, Any]:
    """Return the column's part of a `Learned`, with a shape and a trend of deviation 1."""
    column: dict[str, Any] = {"name": name, "median": 0.0, "weight": 0.0}
    column |= {key: [] for key in ("knots", "shape", "trend", "levels", "level_weights")}
    if not holds_numbers(cells):
        texts, codes = categories_in(cells, name or at)
        levels = sorted(set(texts) - {""})
        if (kinds := len(levels) + bool((codes < 0).any())) < 2:
            return column
        weight = LEVEL_OF_TWO if kinds == 2 else LEVEL
        return column | {"levels": levels, "level_weights": [weight] * (len(levels) + 2)}
    values = numbers_in(cells, name or at)
    known = np.sort(values[~np.isnan(values)])
    distinct = np.unique(known) if known.size else np.zeros(1)
    column["knots"] = distinct[:1].tolist()
    if distinct.size > 1:
        column |= _curves(known, _knots(known, distinct))
    # A value that often repeats, such as a fee or the code of a place, may have an effect of its own.
    if FEWEST_LEVELS <= distinct.size < known.size / ROWS_PER_LEVEL:
        weights = [REPEATED_NUMBER] * (distinct.size + 1) + [LEVEL]
        column |= {"levels": distinct.tolist(), "level_weights": weights}
    elif 0 < known.size < values.size:
        column["level_weights"] = [LEVEL, LEVEL]
    return column


def _knots(known: Floats, distinct: Floats) -> Floats:
    if distinct.size <= PIECES + 1:
        return distinct
    cuts = [
        values[np.linspace(0, values.size - 1, pieces + 1).round().astype(np.intp)]
        for values, pieces in ((known, PIECES), (distinct, PIECES // 2))
    ]
    return np.unique(np.concatenate(cuts))


def _curves(known: Floats, knots: Floats) -> dict[str, Any]:
    """The shape is halfway between the rank and the value. The trend is the value."""

    def deviation(heights: Floats) -> float:
        return float(mean_and_deviation(np.interp(known, knots, heights), np.ones(known.size))[1])

    def standard(heights: Floats, largest_rise: float = np.inf) -> Floats:
        rises = np.minimum(np.diff(heights) / deviation(heights), largest_rise)
        return np.append(0, rises.cumsum())

    ranks = (known.searchsorted(knots, "left") + known.searchsorted(knots, "right")) / 2
    values, trend = knots - knots[0], np.zeros(0)
    shape = standard(standard(ranks) + standard(values), LARGEST_RISE)
    if knots.size > 2:  # whose trend goes on beyond the training rows, where the shape is level
        trend, reach = standard(standard(values, LARGEST_RISE / 2)), REACH * deviation(values)
        trend = np.r_[0, REACH + trend, 2 * REACH + trend[-1]]
        ends = np.nextafter([knots[0] - reach, knots[-1] + reach], [-np.inf, np.inf])
        knots, shape = np.r_[ends[0], knots, ends[1]], np.r_[0, shape, shape[-1]]
    curves = {"knots": knots, "shape": shape, "trend": trend}
    return {"median": float(np.median(known))} | {key: c.tolist() for key, c in curves.items()}
