"""Estimate the time that a decomposition still needs.

A solve has two phases. In the first the KKT gap stays level while the violators are used up. In the
second the gap falls geometrically, and that takes longer the more of the support vectors are free.
The constants were fitted to fifteen solves; `benchmarks/waiting.py` measures the result.
"""

import math
from typing import NamedTuple

from mercer._loops.compile_clock import clock
from mercer._solver.gram.cache import Gram
from mercer._utils.arrays import Floats

LEAST_TAIL, MOST_TAIL = 0.1, 0.8  # of the rounds' time, in the second phase
MOSTLY_FREE = 0.25  # of the support vectors, from which it takes the most
SETBACKS = 0.1  # of the time, for the violators that unshrinking and float64 bring to light
CLOSING = 0.5  # times the closing time, which errs on the safe side for `max_time`
PRODUCTS = 4  # a solve that starts with support vectors takes about this many of its first product


def first_estimate(gram: Gram, coef: Floats) -> float:
    """Return the seconds of a whole solve, by the sizes alone; infinite from a start at zero."""
    evaluator = gram.float32 or gram.exact
    share = 1 if evaluator.local is None else evaluator.local.share
    values = 0 if evaluator.is_linear else share * coef.shape[1] * coef.any(axis=0).sum()
    return float(PRODUCTS * values * 1e-9 * evaluator.cost / gram.threads.count) or math.inf


class Counts(NamedTuple):
    support: int
    free: int
    violators: int  # that are at a bound


class Forecast:
    def __init__(self) -> None:
        self._began, self._largest_gap, self._found = clock(), 0.0, 0.0

    def seconds_left(self, counts: Counts, gap: float, goal: float, closing: float | None) -> float:
        support, free, violators = counts
        self._largest_gap = max(self._largest_gap, gap)
        if closing is None or not support:
            return math.inf
        self._found = max(self._found, support / (support + violators))
        fallen = 1.0
        if 0 < goal < gap:
            fallen = math.log(self._largest_gap / gap) / math.log(self._largest_gap / goal)
        tail = LEAST_TAIL + (MOST_TAIL - LEAST_TAIL) * min(free / support / MOSTLY_FREE, 1)
        done = (1 - SETBACKS) * ((1 - tail) * self._found + tail * fallen)
        return (clock() - self._began) * (1 - done) / done + CLOSING * closing
