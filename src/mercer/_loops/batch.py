"""Solve many small problems in one call: each as a single float64 block, with rows made on demand."""

from typing import NamedTuple

import numpy as np

from mercer._arrays import PADDING, Floats, Indices
from mercer._loops.block import advance, open_block, work_done
from mercer._loops.jit import allocating, compiled, helper, merged
from mercer._loops.lanes import accumulate, lane_count, load, store
from mercer._loops.optimality import STEPS, Variables, certify, rounding
from mercer._loops.points import Points
from mercer._loops.smo import NEXT_CHECK, SOLVED, TAKEN, Block
from mercer._loops.tiles import Formula, Panel, aligned, apply_link, pack, sum_terms

FINISHED_EXACTLY = 512  # variables; up to here the last digits cost next to nothing
AIM = 0.9  # of tol, so that another order of summation still finds the gap within tol
WORK_PER_CALL = 1e8  # nanoseconds


class RowSource(NamedTuple):
    """Where kernel rows come from: the stored matrix, or the formula where that is empty."""

    stored: Floats
    formula: Formula
    points: Points
    diagonal: Floats


class Batch(NamedTuple):
    """The arrays of `Problems` and of their `Solutions`."""

    variables: Variables
    groups: int
    bounds: Indices
    samples: Indices
    linear: Floats
    tols: Floats
    scores: Floats
    reports: Floats


class KeptRows(NamedTuple):
    """The kernel rows made for the last problem, which the next one uses if it has the same samples."""

    samples: Indices
    slots: Indices
    counts: Indices  # of the rows made, and of the samples
    scratch: Floats


class _Rows(NamedTuple):
    samples: Indices
    panels: Panel
    matrix: Floats
    slots: Indices
    used: Indices


@allocating
def _open_rows(source: RowSource, samples: Indices, kept: KeptRows) -> _Rows:
    points, scratch, lanes = source.points, kept.scratch, lane_count(kept.scratch)
    same = kept.counts[1] == samples.size
    for i in range(samples.size):
        same &= kept.samples[i] == samples[i]
    if not same:
        kept.counts[0], kept.counts[1] = 0, samples.size
        for i in range(samples.size):
            kept.samples[i], kept.slots[i] = samples[i], -1
    width = max(-(-samples.size // PADDING), 1) * PADDING
    height = points.width + (not points.dense)
    lines = np.empty(points.width, np.uint32)
    panels = Panel(
        aligned(height * width, scratch), aligned(width, scratch), lines, np.zeros(height)
    )
    if source.stored.size == 0:
        for feature in range(points.width):
            lines[feature] = feature + 1
        for top in range(0, width, lanes):
            pack(points, samples[top : top + lanes], panels, top * height, height)
        for i in range(width):
            panels.bias[i] = points.bias[samples[i]] if i < samples.size else 0.0
    capacity = min(samples.size, scratch.size // width)
    matrix = scratch[: capacity * width].reshape(capacity, width)
    return _Rows(samples, panels, matrix, kept.slots[: samples.size], kept.counts)


@helper
def _make_row(source: RowSource, rows: _Rows, i: int) -> bool:
    """Give variable i its kernel row, and return whether there was room."""
    slot, (capacity, width), sample = rows.used[0], rows.matrix.shape, rows.samples[i]
    if slot == capacity:
        return False
    rows.slots[i], rows.used[0] = slot, slot + 1
    if source.stored.size:
        for j in range(width):
            inside = j < rows.samples.size
            rows.matrix[slot, j] = source.stored[sample, rows.samples[j]] if inside else 0.0
        return True
    formula, points, height = source.formula, source.points, rows.panels.spare.size
    for top in range(0, width, lane_count(rows.matrix)):
        total = sum_terms(formula.term, rows.panels, top * height, height, points, sample)
        store(rows.matrix, slot * width + top, total)
    for top in range(0, width, lane_count(rows.matrix)):
        bias = load(rows.panels.bias, top) + points.bias[sample]
        values = apply_link(formula, load(rows.matrix, slot * width + top), bias)
        store(rows.matrix, slot * width + top, values)
    return True


@helper
def _rebuild_gradient(
    source: RowSource, rows: _Rows, coef: Floats, linear: Floats, gradient: Floats
) -> bool:
    width = rows.matrix.shape[1]
    for i in range(width):
        gradient[i] = 0.0
    for i in range(coef.size):
        if coef[i] != 0:
            if rows.slots[i] < 0 and not _make_row(source, rows, i):
                return False
            for at in range(0, width, lane_count(gradient)):
                accumulate(gradient, at, load(rows.matrix, rows.slots[i] * width + at), -coef[i])
    for i in range(coef.size):
        gradient[i] += linear[i]
    return True


@merged
def _solve(
    source: RowSource,
    rows: _Rows,
    block: Block,
    linear: Floats,
    tol: float,
    max_steps: float,
    finish: bool,
) -> None:
    """Bring the gap within tol and then, on the smallest problems, down to rounding."""
    coef, tally = block.variables.coef, block.tally
    good_enough, finishing = np.empty(coef.size), False
    while True:
        outcome = advance(block, tol, max_steps, WORK_PER_CALL, finishing)
        if outcome >= 0 and _make_row(source, rows, outcome):
            continue
        if finishing and outcome != SOLVED:
            for i in range(coef.size):
                coef[i] = good_enough[i]
        if finishing or not finish or outcome != SOLVED or coef.size > FINISHED_EXACTLY:
            return
        for i in range(coef.size):
            good_enough[i] = coef[i]
        finishing, tally[NEXT_CHECK] = True, tally[TAKEN]
        tol = min(tol, 100 * rounding(coef, linear, block.diagonal))
        max_steps = min(max_steps, tally[TAKEN] + 200 + 2 * coef.size)


@compiled
def solve_batch(
    source: RowSource, batch: Batch, chosen: Indices, max_steps: float, finish: bool, kept: KeptRows
) -> int:
    """Work through the chosen problems for a while, and return how many were tried.

    A problem that outgrows the scratch space or its share of work keeps its coefficients as they
    stand, and an infinite gap if it could not be certified.
    """
    work, (coef, lower, upper, group, epsilon) = 0.0, batch.variables
    for tried, problem in enumerate(chosen):
        if work > WORK_PER_CALL:
            return tried
        span, report = (
            slice(batch.bounds[problem], batch.bounds[problem + 1]),
            batch.reports[problem],
        )
        rows, linear = _open_rows(source, batch.samples[span], kept), batch.linear[span]
        variables = Variables(coef[span], lower[span], upper[span], group[span], epsilon)
        gradient, diagonal = aligned(rows.matrix.shape[1], linear), np.empty(linear.size)
        for i in range(linear.size):
            diagonal[i] = source.diagonal[rows.samples[i]]
        if not _rebuild_gradient(source, rows, variables.coef, linear, gradient):
            continue
        block = open_block(variables, batch.groups, gradient, diagonal, rows.matrix, rows.slots)
        aim = max(AIM * batch.tols[problem], rounding(variables.coef, linear, diagonal) / 10)
        _solve(source, rows, block, linear, aim, max_steps - report[STEPS], finish)
        if block.tally[TAKEN]:
            _rebuild_gradient(source, rows, variables.coef, linear, gradient)
        certify(variables, batch.groups, linear, gradient, diagonal, report)
        report[STEPS] += block.tally[TAKEN]
        for i in range(linear.size):
            batch.scores[span.start + i] = linear[i] - gradient[i]
        work += work_done(block) + rows.used[0] * gradient.size * (1 + source.points.width / 10)
    return chosen.size
