"""Turn a guess at the coefficients into a feasible start."""

import numpy as np

from mercer._loops.jit import entry_no_alloc, inner_no_alloc
from mercer._loops.optimality import Variables, advanced, is_free
from mercer._loops.signatures import (
    Matrix,
)
from mercer._utils.arrays import EPSILON, Floats, Indices


@inner_no_alloc
def _shift(variables: Variables, span: range, group: int, need: float, slack: float) -> None:
    """Add `need` to a group's sum, leaving as many variables as possible where they are."""
    coef = variables.coef
    stops = variables.upper if need > 0 else variables.lower
    room = 0.0
    for i in span:
        if variables.group[i] == group and is_free(variables, i):
            room += (0.0 if coef[i] * need < 0 else stops[i]) - coef[i]
    share = min(need / room, 1.0) if room else 0.0
    # The free variables share it. Then others go to zero one by one, and last to their bounds.
    for stage in range(3):
        for i in span:
            if variables.group[i] != group or abs(need) <= slack:
                continue
            stop = 0.0 if coef[i] * need < 0 and stage < 2 else stops[i]
            if stage == 0 and is_free(variables, i):
                step = share * (stop - coef[i])
            elif stage == 2 or (stage == 1 and coef[i] * need < 0):
                step = need if abs(need) < abs(stop - coef[i]) - slack else stop - coef[i]
            else:
                continue
            old, coef[i] = coef[i], advanced(coef[i], step, stop)
            left = need - (coef[i] - old)
            need = left if left * need > 0 else 0.0


@entry_no_alloc
def make_feasible(variables: Variables, indptr: Indices, totals: Matrix) -> None:
    """Clip to the box, and bring each problem's groups to their totals."""
    coef = variables.coef
    for problem in range(totals.shape[0]):
        span = range(indptr[problem], indptr[problem + 1])
        for group in range(totals.shape[1]):
            need = totals[problem, group]
            size = abs(need)
            for i in span:
                if variables.group[i] == group:
                    # A bound that was scaled with its coefficient may differ from it by a rounding.
                    stop = variables.upper[i] if coef[i] > 0 else variables.lower[i]
                    coef[i] = advanced(0.0, coef[i], stop)
                    need, size = need - coef[i], size + abs(coef[i])
            slack = EPSILON * size * (4 + np.sqrt(len(span)))
            if abs(need) > slack:
                _shift(variables, span, group, need, slack)


@entry_no_alloc
def fill_in_order(left: Floats, owners: Indices, bounds: Floats, coef: Floats) -> None:
    """Move each coefficient from zero towards its bound, by as much as its owner has left."""
    for i in range(coef.size):
        size = min(left[owners[i]], abs(bounds[i]))
        left[owners[i]] -= size
        coef[i] = size if bounds[i] > 0 else 0.0 - size
