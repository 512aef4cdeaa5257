"""Rules that pick a class. A pair's function is positive for its first class."""

import math

import numpy as np

from mercer._arrays import Floats, Indices
from mercer._loops.votes import count_votes


def class_pairs(classes: int) -> tuple[Indices, Indices]:
    """Return the first and second classes of (0, 1), (0, 2), ..., (k - 2, k - 1)."""
    first, second = np.nonzero(np.arange(classes)[:, None] < np.arange(classes))
    return first, second


def _tally(values: Floats, doubt: Floats | None) -> tuple[Floats, Floats, Floats]:
    classes = math.isqrt(2 * len(values)) + 1
    wins, losses, sums = np.zeros((3, classes, values.shape[1]))
    count_votes(
        values, np.zeros((1, values.shape[1])) if doubt is None else doubt, wins, losses, sums
    )
    return wins, losses, sums


def class_scores(values: Floats) -> Floats:
    """Return (classes, rows) votes, plus the summed margins squeezed into (-1/3, 1/3)."""
    wins, _, sums = _tally(values, None)
    scores: Floats = wins + sums / (3 * (np.abs(sums) + 1))
    return scores


def most_votes(values: Floats, doubt: Floats | None, break_ties: bool = False) -> Indices:
    """Return the class with the most votes: the first of equals, or that with the best margins."""
    if doubt is None and break_ties and len(values) > 1:
        return np.asarray(class_scores(values).argmax(axis=0))
    wins, losses, _ = _tally(values, doubt)
    winners: Indices = wins.argmax(axis=0)
    if doubt is not None:
        within_reach = len(wins) - 1 - losses >= wins.max(axis=0)
        winners[within_reach.sum(axis=0) > 1] = -1
    return winners


def largest_value(values: Floats, doubt: Floats | None) -> Indices:
    """Return the class whose own function is the largest."""
    winners: Indices = values.argmax(axis=0)
    if doubt is not None:
        winners[(values + doubt >= (values - doubt).max(axis=0)).sum(axis=0) > 1] = -1
    return winners


def is_inside(values: Floats, doubt: Floats | None) -> Indices:
    """Return 1 where the one function is at least zero, and 0 elsewhere."""
    sides = (values[0] >= 0).astype(np.intp)
    return sides if doubt is None else np.where(np.abs(values[0]) > doubt[0], sides, -1)
