"""Points in less precision, and bounds on the error that this brings to a kernel value.

Each bound has the form error[i] + error[j].
"""

from typing import NamedTuple

import numpy as np

from mercer._evaluators.locality import FLOOR32
from mercer._loops.formulas import ABSOLUTE_DIFFERENCE, EXP2, MATERN, POWER, PRODUCT, TANH, Formula
from mercer._loops.points import Points, as_matrix, dense_points, quantise
from mercer._loops.tiles import FLOAT32_SUM, RUN, SUMMED
from mercer._utils.arrays import EPSILON32, Floats, readonly

ROUNDING = EPSILON32 / 2
LONGEST = 46_000  # in whole units, so that no dot product overflows 32 bits
QUANTISED_WIDTHS = range(96, 2**16)  # of narrower points, the dot product is not the main cost
UNEVEN = 3  # times the median length, from which the longest point would blur the others


class Rounded(NamedTuple):
    points: Points
    error: Floats
    unit: float = 1.0  # of the points' values


def reach_of(formula: Formula, points: Points, norms: Floats) -> Floats:
    """Return a with |t| <= a[i] + a[j], for the argument t of the link."""
    if formula.term == ABSOLUTE_DIFFERENCE:  # |x|_1 is at most |x| times the root of its entries
        return np.asarray(abs(formula.scale) * np.sqrt(norms * np.diff(points.starts)))
    return np.asarray(abs(formula.scale) * norms / 2 + np.abs(points.bias))


def in_float32(formula: Formula, points: Points, norms: Floats) -> Rounded | None:
    # A sum of L terms is within L roundings of their sizes; casts and the bias add six more.
    length = (
        min(points.width, RUN) + points.width // RUN if points.dense else np.diff(points.starts)
    )
    if formula.term == ABSOLUTE_DIFFERENCE and not points.dense:  # the zeros of one side count too
        length = points.width
    elif formula.term not in (PRODUCT, ABSOLUTE_DIFFERENCE):
        return None
    reach = reach_of(formula, points, norms)
    terms = abs(formula.scale) * norms / 2 if formula.term == PRODUCT else reach
    slack = ROUNDING * (length * terms + 6 * reach)
    if (error := _error(formula, points, norms, reach, slack)) is None:
        return None
    values, bias = readonly(points.values.astype(np.float32)), points.bias.astype(np.float32)
    return Rounded(points._replace(values=values, bias=bias), error)


def suits_integers(formula: Formula, points: Points, norms: Floats) -> bool:
    wide = formula.term == PRODUCT and points.dense and points.width in QUANTISED_WIDTHS
    is_power = formula.link == POWER and formula.degree != 1
    return bool(wide and not is_power and norms.max() <= UNEVEN**2 * np.median(norms))


def in_integers(formula: Formula, points: Points, norms: Floats) -> Rounded | None:
    """Return dense points as 16-bit integers, whose dot products take half the time."""
    X, width, longest = as_matrix(points), points.width, np.sqrt(norms.max())
    unit = float(
        max(longest / (LONGEST - np.sqrt(width)), X.max() / 32767, -X.min() / 32767, 1e-100)
    )
    integers, moved = np.zeros((len(X), width + width % 2), np.int16), np.empty(len(X))
    quantise(X, unit, integers, moved)
    # With d the distance moved, |x.z - x'.z'| <= d_x |z'| + |x| d_z, and ab <= (a^2 / t + t b^2) / 2.
    typical, reach = np.sqrt(width / 12) / LONGEST, reach_of(formula, points, norms)
    slack = (
        abs(formula.scale)
        * (moved / typical + typical * (np.sqrt(norms) + np.sqrt(moved)) ** 2)
        / 2
    )
    slack += (width // RUN + 8) * ROUNDING * reach
    if (error := _error(formula, points, norms, reach, slack)) is None:
        return None
    paired = dense_points(integers.view(np.float32))
    return Rounded(paired._replace(bias=points.bias.astype(np.float32)), error, unit)


def _error(
    formula: Formula, points: Points, norms: Floats, reach: Floats, slack: Floats
) -> Floats | None:
    """Carry the `slack` of the link's argument through the link and a short sum of its values."""
    sizes = [norms.max(), abs(formula.scale), reach.max()]
    if formula.link == POWER:
        sizes.append(((2 * reach) ** formula.degree).max())
    if not all(1e-12 < size < 1e12 for size in sizes):  # well inside float32's range
        return None
    rest = FLOAT32_SUM / 2 + 2**FLOOR32 / 2
    if formula.link == POWER and formula.degree == 1 and points.bias.min() >= 0:
        error = slack + FLOAT32_SUM * reach + 1e-30
    elif formula.link == POWER and points.bias.min() >= 0:  # or it may exceed its diagonal
        relative = (slack / np.maximum(reach, 1e-300)).max() + 2 * ROUNDING
        growth = np.expm1(formula.degree * relative + (SUMMED + 1) * ROUNDING)
        error = growth * (2 * reach) ** formula.degree / 2 + 1e-30
    elif formula.link == TANH:
        error = slack + 8 * ROUNDING + rest
    elif formula.link == MATERN:  # whose slope in t is at most 1/2
        error = slack / 2 + 12 * ROUNDING + rest
    elif formula.link == EXP2 and slack.max() < 1:  # a kernel of distance, so at most 1
        error = np.expm1(2 * np.log(2) * slack) / 2 + 4 * ROUNDING + rest
    else:
        return None
    return np.asarray(1.01 * error)
