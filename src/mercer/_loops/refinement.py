"""Solve small problems in float32, and certify them in float64.

A variable is either proved to be clear of the margin, by the bound on float32's error, or has its
gradient computed again in float64.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.batch import (
    AIM,
    FINISHED_EXACTLY,
    WORK,
    Batch,
    Memory,
    Small,
    conclude,
    has_worked_enough,
    improve,
    is_worth_trying,
    problem_at,
    refresh,
    solve_in_float64,
    trial_steps,
)
from mercer._loops.boxes import EVERY_COLUMN, Neighbours
from mercer._loops.jit import entry_no_alloc, inner_no_alloc, merged
from mercer._loops.lanes import lane_count
from mercer._loops.on_demand import VALUES, Rows, RowSource, stored_source
from mercer._loops.optimality import STEPS, Variables, extremes, slope_shifts
from mercer._loops.points import DualCoef, one_function
from mercer._loops.rows import mirror
from mercer._loops.signatures import InFloat32, Matrix, UInt8s, UInt32s
from mercer._loops.tiles import NOT_TRANSPOSED, Transposed, evaluate
from mercer._utils.arrays import EPSILON32, PADDING, Floats, Indices, aligned_empty

FLOAT32_STEPS = 100  # for each variable; beyond, the problem is too ill-conditioned for float32
ATTEMPTS = 3  # each from a gradient that float64 has corrected
ROUGH, KNOWN, WANTED = range(3)  # a variable's gradient: in float32, in float64, or soon to be


class Exact(NamedTuple):
    """The float64 kernel behind a float32 source, and room to work with it."""

    source: RowSource  # a formula
    points: Indices  # by sample of the float32 source
    error: Floats  # likewise
    memory: Memory  # for the variables near the margin of a problem that is finished exactly
    states: UInt8s
    groups: UInt8s
    places: Indices  # three lists of variables or points
    floats: Matrix
    dual_coef: DualCoef
    blanks: tuple[Neighbours, UInt32s, Transposed]

    @classmethod
    def empty(
        cls, source: RowSource, points: Indices, error: Floats, widest: int, scratch: Floats
    ) -> "Exact":
        memory = Memory.empty(
            stored_source(scratch[:0, None]), min(widest, FINISHED_EXACTLY), scratch
        )
        lines = np.zeros(0 if source.points.dense else source.points.width, np.uint32)
        (states, groups), places = (
            np.empty((2, widest), np.uint8),
            np.empty(3 * widest + 3, np.intp),
        )
        floats, dual_coef = aligned_empty((4, widest), np.float64), one_function(np.empty(widest))
        blanks = EVERY_COLUMN, lines, NOT_TRANSPOSED
        return cls(source, points, error, memory, states, groups, places, floats, dual_coef, blanks)


@inner_no_alloc
def _tiles(
    exact: Exact, rows: Indices, cols: Indices, block: Matrix, offset: int, product: Matrix
) -> None:
    (_, formula, points), (near, lines, transposed) = exact.source, exact.blanks
    starts, functions, values, _ = exact.dual_coef
    dual_coef = DualCoef(starts, functions, values, len(product))
    evaluate(
        formula,
        points,
        rows,
        points,
        cols,
        near,
        lines,
        block,
        offset,
        dual_coef,
        product,
        transposed,
    )
    exact.memory.tally[WORK] += rows.size * cols.size * (0.5 + points.width / 50)


@inner_no_alloc
def _want_near_margin(problem: Small, exact: Exact, slack: float) -> None:
    """Mark the support vectors, and the variables that could affect the gap or the intercept.

    A gradient may be off by its error bound, and by `slack` times the gap.
    """
    variables, gradient, samples = problem.variables, problem.gradient, problem.memory.kept.samples
    total = weighted = 0.0
    for i, coef in enumerate(variables.coef):
        total, weighted = (
            total + abs(coef),
            weighted + exact.error[np.uint64(samples[i])] * abs(coef),
        )
    for group in range(problem.groups):
        most, least = extremes(variables, gradient, group)
        low, high, room = min(most, least), max(most, least), slack * max(most - least, 0)
        for i in range(variables.coef.size):
            up, down = slope_shifts(variables, i)
            violation = max(gradient[i] + up - low, high - (gradient[i] + down))
            near = violation + exact.error[np.uint64(samples[i])] * total + weighted + room >= 0
            matters = (near & (variables.group[i] == group)) | (variables.coef[i] != 0)
            exact.states[i] += WANTED * (matters & (exact.states[i] == ROUGH))


@inner_no_alloc
def _wanted(problem: Small, exact: Exact) -> tuple[Indices, Indices]:
    """Return the variables that are wanted and their points, and count them as known."""
    size, count = problem.linear.size, 0
    variables, points = exact.places, exact.places[size + 1 :]
    for i in range(size):
        variables[count], points[count] = i, exact.points[problem.memory.kept.samples[i]]
        count += exact.states[i] == WANTED
        exact.states[i] = min(exact.states[i], KNOWN)
    return variables[:count], points[:count]


@inner_no_alloc
def _verify(problem: Small, exact: Exact) -> None:
    """Make exact every gradient that the certificate could depend on.

    Folds read the others too, so those stay rough only if they are likely to be within tol.
    """
    for i in range(problem.linear.size if _likely_error(problem, exact) > AIM * problem.tol else 0):
        exact.states[i] = KNOWN if exact.states[i] == KNOWN else WANTED
    support, count = exact.places[2 * problem.linear.size + 2 :], 0
    for i, coef in enumerate(problem.variables.coef):
        support[count], exact.dual_coef.values[count] = (
            exact.points[problem.memory.kept.samples[i]],
            coef,
        )
        count += coef != 0
    while True:
        _want_near_margin(problem, exact, 0.0)
        variables, points = _wanted(problem, exact)
        if not variables.size:
            return
        _tiles(exact, points, support[:count], exact.floats[:0], 0, exact.floats[:1])
        for place, i in enumerate(variables):
            problem.gradient[i] = problem.linear[i] - exact.floats[0, place]


@merged
def _square(exact: Exact, points: Indices) -> Rows:
    kept, size = exact.memory.kept, points.size
    width = max(-(-size // PADDING), 1) * PADDING
    matrix, slots = (
        kept.scratch[: size * width].reshape((size, width)),
        exact.dual_coef.starts[:size],
    )
    for top in range(0, size, lane_count(matrix)):
        end = min(top + lane_count(matrix), size)
        _tiles(exact, points[top:end], points[top:], matrix[top:], top, exact.floats[:0])
        mirror(matrix, slots[end:], top, end)
    for i in range(size):
        for j in range(np.uint64(size), np.uint64(width)):
            matrix[i, j] = 0
    return Rows(exact.source, kept, matrix, slots)


@merged
def _solve_near_margin(problem: Small, exact: Exact) -> bool:
    """Solve for the variables near the margin, as a problem of their own in float64.

    Return whether others have turned out to widen the gap, so that it must be done again.
    """
    for i in range(problem.linear.size):
        exact.states[i] *= WANTED  # those that were known once stay in
    _want_near_margin(problem, exact, 1.0)
    chosen, points = _wanted(problem, exact)
    whole, floats, size = problem.variables, exact.floats, chosen.size
    arrays = floats[0, :size], floats[1, :size], floats[2, :size], exact.groups[:size]
    part = Variables(*arrays, whole.epsilon, whole.smoothing)
    linear, gradient, diagonal = floats[3, :size], exact.memory.floats[0], exact.memory.floats[1]
    for c, i in enumerate(chosen):
        part.coef[c], part.lower[c], part.upper[c] = whole.coef[i], whole.lower[i], whole.upper[i]
        part.group[c], linear[c], diagonal[c] = (
            whole.group[i],
            problem.linear[i],
            problem.diagonal[i],
        )
    limits = problem.tol, problem.max_steps, problem.report
    near = Small(
        part,
        problem.groups,
        linear,
        diagonal,
        gradient,
        *limits,
        _square(exact, points),
        exact.memory,
    )
    refresh(near)
    solved = solve_in_float64(near, True)
    for c, i in enumerate(chosen):
        whole.coef[i] = part.coef[c]
    refresh(problem)
    for c, i in enumerate(chosen):
        problem.gradient[i] = gradient[c]
    _verify(problem, exact)
    return solved and _gap(problem) > max(_gap(near), 0)


@inner_no_alloc
def _gap(problem: Small) -> float:
    gap = -np.inf
    for group in range(problem.groups):
        most, least = extremes(problem.variables, problem.gradient, group)
        gap = max(gap, most - least)
    return gap


@inner_no_alloc
def _likely_error(problem: Small, exact: Exact) -> float:
    """The errors add up like a random walk, both within a kernel value and over the terms."""
    total, samples, points = 0.0, problem.memory.kept.samples, exact.source.points
    terms = max(points.values.size / points.bias.size, 1)
    for i, coef in enumerate(problem.variables.coef):
        total += (coef * exact.error[np.uint64(samples[i])]) ** 2
    return float(np.sqrt(total / terms) + 4 * EPSILON32 * problem.variables.epsilon)


@merged
def _solve(problem: Small, exact: Exact, finish: bool) -> bool:
    """Return whether the gradient is fit for a report, which it is not if the problem is given up."""
    size, aim = problem.linear.size, AIM * problem.tol
    for attempt in range(ATTEMPTS):
        reachable = max(aim, EPSILON32 * (8 + 4 * problem.variables.epsilon) * (attempt == 0))
        solved = improve(problem, reachable, min(FLOAT32_STEPS * size, trial_steps(problem)), False)
        if solved and not finish and max(_likely_error(problem, exact), reachable) <= aim:
            break
        for i in range(size):
            exact.states[i] = ROUGH
        if size <= FINISHED_EXACTLY:
            while _solve_near_margin(problem, exact):
                pass
            break
        if not solved and problem.report[STEPS] < problem.max_steps:
            return False
        _verify(problem, exact)
        if not solved or _gap(problem) < (problem.tol + aim) / 2:
            break
    return True


@entry_no_alloc
def solve_batch_in_float32(
    source: InFloat32[RowSource],
    memory: InFloat32[Memory],
    exact: Exact,
    batch: Batch,
    chosen: Indices,
    finish: bool,
) -> int:
    """As `solve_batch`. Where no certificate is wanted, float32 alone may do."""
    memory.tally[WORK] = memory.kept.counts[VALUES] = 0
    for tried, number in enumerate(chosen):
        if has_worked_enough(source, memory):
            return tried
        if not is_worth_trying(batch, number):
            continue
        problem, exact.memory.tally[WORK] = problem_at(batch, number, source, memory), 0
        if refresh(problem) and _solve(problem, exact, finish):
            conclude(problem, batch.scores[batch.indptr[number] :])
        memory.tally[WORK] += exact.memory.tally[WORK]
    return chosen.size
