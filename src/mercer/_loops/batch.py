"""Solve many small problems in one call: each as a single float64 block, with rows made on demand."""

from typing import NamedTuple

import numpy as np

from mercer._loops.block import VECTORS, advance, block_of, reset, work_done
from mercer._loops.jit import entry_no_alloc, inner_no_alloc
from mercer._loops.lanes import accumulate, lane_count, load, store
from mercer._loops.optimality import STEPS, Variables, certify, rounding
from mercer._loops.points import Points, entries
from mercer._loops.signatures import (
    Matrix,
    ReadOnly,
)
from mercer._loops.smo import NEXT_CHECK, SOLVED, TAKEN, TALLY_WIDTH, Block
from mercer._loops.tiles import Formula, Panel, apply_link, pack, sum_terms
from mercer._utils.arrays import PADDING, Floats, Indices, aligned_empty

FINISHED_EXACTLY = 512  # variables; up to here the last digits cost next to nothing
AIM = 0.9  # of tol, so that another order of summation still finds the gap within tol
WORK_PER_CALL = 1e8  # nanoseconds


class RowSource(NamedTuple):
    """Where kernel rows come from: the stored matrix, or the formula where that is empty."""

    stored: ReadOnly[Matrix]
    formula: Formula
    points: Points
    diagonal: Floats


class Batch(NamedTuple):
    """The arrays of `Problems` and of their `Solutions`."""

    variables: Variables
    groups: int
    indptr: Indices
    samples: Indices
    linear: Floats
    tols: Floats
    max_steps: Floats
    scores: Floats
    reports: Matrix


class KeptRows(NamedTuple):
    """A solver's memory. The next problem uses the last one's kernel rows if it has the same samples."""

    samples: Indices
    slots: Indices
    positions: Indices  # 0, 1, 2, ...
    counts: Indices  # of the rows made, of the samples, and of all kernel values so far
    scratch: Floats
    panels: Panel
    vectors: Floats
    tally: Floats

    @classmethod
    def empty(cls, source: RowSource, widest: int, scratch: Floats) -> "KeptRows":
        points = source.points
        height = points.width + (not points.dense)
        lines = np.arange(1, points.width + 1, dtype=np.uint32)
        floats = aligned_empty((height + VECTORS + 2, widest), np.float64)
        panels = Panel(floats[:height].ravel(), floats[height], lines, np.zeros(height))
        samples, slots = np.full((2, widest), -1)
        vectors, tally = floats[height + 1 :].ravel(), np.empty(TALLY_WIDTH)
        return cls(
            samples, slots, np.arange(widest), np.zeros(3, np.intp), scratch, panels, vectors, tally
        )


class _Rows(NamedTuple):
    samples: Indices
    panels: Panel
    matrix: Floats
    slots: Indices
    used: Indices


@inner_no_alloc
def _take_samples(source: RowSource, samples: Indices, kept: KeptRows, width: int) -> None:
    same = kept.counts[1] == samples.size
    for i in range(samples.size):
        same &= kept.samples[i] == samples[i]
    if same:
        return
    kept.counts[0], kept.counts[1] = 0, samples.size
    for i in range(samples.size):
        kept.samples[i], kept.slots[i] = samples[i], -1
    if source.stored.size == 0:
        points, panels, lanes = source.points, kept.panels, lane_count(kept.scratch)
        for top in range(0, width, lanes):
            pack(
                points,
                samples[top : top + lanes],
                panels,
                top * panels.spare.size,
                panels.spare.size,
            )
        for i in range(width):
            panels.bias[i] = points.bias[samples[i]] if i < samples.size else 0.0


@inner_no_alloc
def _make_row(source: RowSource, rows: _Rows, i: int) -> bool:
    """Give variable i its kernel row, and return whether there was room."""
    slot, (capacity, width), sample = rows.used[0], rows.matrix.shape, rows.samples[i]
    if slot == capacity:
        return False
    rows.slots[i], rows.used[0], rows.used[2] = slot, slot + 1, rows.used[2] + rows.samples.size
    if source.stored.size:
        for j in range(width):
            inside = j < rows.samples.size
            rows.matrix[slot, j] = source.stored[sample, rows.samples[j]] if inside else 0.0
        return True
    formula, points, height = source.formula, source.points, rows.panels.spare.size
    own = entries(points, sample)
    for top in range(0, width, lane_count(rows.matrix)):
        total = sum_terms(formula.term, rows.panels, top * height, height, points, own)
        store(rows.matrix, slot * width + top, total)
    for top in range(0, width, lane_count(rows.matrix)):
        bias = load(rows.panels.bias, top) + points.bias[sample]
        values = apply_link(formula, load(rows.matrix, slot * width + top), bias)
        store(rows.matrix, slot * width + top, values)
    return True


@inner_no_alloc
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


@inner_no_alloc
def _solve(
    source: RowSource, rows: _Rows, block: Block, tol: float, max_steps: float, eager: bool
) -> bool:
    """Run the block solver, making each row that it asks for. Return whether it reached tol."""
    while True:
        outcome = advance(block, tol, max_steps, WORK_PER_CALL, eager)
        if outcome < 0 or not _make_row(source, rows, outcome):
            return outcome == SOLVED


@entry_no_alloc
def solve_batch(
    source: RowSource, batch: Batch, chosen: Indices, finish: bool, kept: KeptRows
) -> int:
    """Work through the chosen problems for a while, and return how many were tried.

    A problem that outgrows the scratch space or its share of work keeps its coefficients as they
    stand, and an infinite gap if it could not be certified.
    """
    all_coef, lower, upper, group, epsilon = batch.variables
    work, tally = 0.0, kept.tally
    for tried, problem in enumerate(chosen):
        if work > WORK_PER_CALL:
            return tried
        span = slice(batch.indptr[problem], batch.indptr[problem + 1])
        report = batch.reports[problem]
        coef, linear, samples = all_coef[span], batch.linear[span], batch.samples[span]
        size, made = coef.size, kept.counts[2]
        width = max(-(-size // PADDING), 1) * PADDING
        _take_samples(source, samples, kept, width)
        capacity = min(size, kept.scratch.size // width)
        matrix = kept.scratch[: capacity * width].reshape((capacity, width))
        vectors = kept.vectors[: (VECTORS + 1) * width].reshape((VECTORS + 1, width))
        rows = _Rows(samples, kept.panels, matrix, kept.slots[:size], kept.counts)
        variables = Variables(coef, lower[span], upper[span], group[span], epsilon)
        block = block_of(variables, batch.groups, matrix, rows.slots, vectors, tally)
        if not _rebuild_gradient(source, rows, coef, linear, block.gradient):
            continue
        for i in range(size):
            block.diagonal[i] = source.diagonal[samples[i]]
        reset(block)
        aim = max(AIM * batch.tols[problem], rounding(coef, linear, block.diagonal) / 10)
        allowed = batch.max_steps[problem] - report[STEPS]
        if _solve(source, rows, block, aim, allowed, False) and finish and size <= FINISHED_EXACTLY:
            for i in range(size):
                vectors[VECTORS, i] = coef[i]
            tally[NEXT_CHECK] = tally[TAKEN]
            aim = min(aim, 100 * rounding(coef, linear, block.diagonal))
            if not _solve(
                source, rows, block, aim, min(allowed, tally[TAKEN] + 200 + 2 * size), True
            ):
                for i in range(size):  # it may have stopped at a worse gap than it began with
                    coef[i] = vectors[VECTORS, i]
        if tally[TAKEN] and finish:  # a certificate must not rest on accumulated rounding
            _rebuild_gradient(source, rows, coef, linear, block.gradient)
        certify(
            variables,
            batch.groups,
            kept.positions[:size],
            linear,
            block.gradient,
            block.diagonal,
            report,
        )
        report[STEPS] += tally[TAKEN]
        for i in range(size):
            batch.scores[span.start + i] = linear[i] - block.gradient[i]
        work += work_done(block) + (kept.counts[2] - made) * (1 + source.points.width / 10)
    return chosen.size
