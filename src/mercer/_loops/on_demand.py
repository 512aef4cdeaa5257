"""The kernel rows of a small problem, each made when it is first needed."""

from typing import NamedTuple

import numpy as np

from mercer._loops.formulas import EXP2, POWER, PRODUCT, Formula, Panel, apply_link, pack, sum_terms
from mercer._loops.jit import inlined, inner_no_alloc
from mercer._loops.lanes import lane_count, load, store
from mercer._loops.points import Points, entries
from mercer._loops.rows import add_rows
from mercer._loops.signatures import ReadOnly, RealMatrix, Reals
from mercer._utils.arrays import PADDING, Array, Floats, Indices, aligned_empty, readonly

MADE, SAMPLES, RUNS, VALUES = range(4)  # the places in the counts


class RowSource(NamedTuple):
    """Where kernel rows come from: the stored matrix, or the formula where that is empty."""

    stored: ReadOnly[RealMatrix]
    formula: Formula
    points: Points


def stored_source(matrix: Array) -> RowSource:
    nothing = np.zeros(0, matrix.dtype)
    points = Points(
        np.zeros(1, np.intp), np.zeros(0, np.uint32), readonly(nothing), nothing, 0, dense=True
    )
    return RowSource(readonly(matrix), Formula(PRODUCT, POWER, 1.0), points)


class KeptRows(NamedTuple):
    """A solver's memory. The next problem uses the last one's kernel rows if it has the same samples."""

    samples: Indices
    slots: Indices
    runs: Indices  # where each run of consecutive samples starts
    support: Indices  # room to list the rows of a sum
    weights: Floats
    counts: Indices
    scratch: Reals
    panels: Panel

    @classmethod
    def empty(cls, source: RowSource, widest: int, scratch: Array) -> "KeptRows":
        points = source.points
        height = points.width + (not points.dense)
        lines = np.arange(1, points.width + 1, dtype=np.uint32)
        reals = aligned_empty((height + 1, widest), scratch.dtype)
        panels = Panel(
            reals[:height].ravel(), reals[height], lines, np.zeros(height, scratch.dtype)
        )
        samples, slots, runs, support = np.full((4, widest + 1), -1)
        return cls(
            samples, slots, runs, support, np.empty(widest), np.zeros(4, np.intp), scratch, panels
        )


class Rows(NamedTuple):
    """One problem's view of the kept rows."""

    source: RowSource
    kept: KeptRows
    matrix: Array
    slots: Indices  # each variable's row of the matrix, or -1


@inner_no_alloc
def rows_of(source: RowSource, samples: Indices, kept: KeptRows) -> Rows:
    size, width = samples.size, max(-(-samples.size // PADDING), 1) * PADDING
    same = kept.counts[SAMPLES] == size
    for i in range(size):
        same &= kept.samples[i] == samples[i]
    if not same:
        _take_samples(source, samples, kept, width)
    capacity = min(size, kept.scratch.size // width)
    matrix = kept.scratch[: capacity * width].reshape((capacity, width))
    return Rows(source, kept, matrix, kept.slots[:size])


@inner_no_alloc
def _take_samples(source: RowSource, samples: Indices, kept: KeptRows, width: int) -> None:
    runs = 0
    for i in range(samples.size):
        kept.samples[i], kept.slots[i], kept.runs[runs] = samples[i], -1, i
        runs += i == 0 or samples[i] != samples[i - 1] + 1
    kept.counts[MADE], kept.counts[SAMPLES], kept.counts[RUNS] = 0, samples.size, runs
    kept.runs[runs] = samples.size
    if source.stored.size == 0:
        points, panels, lanes = source.points, kept.panels, lane_count(kept.scratch)
        height = panels.spare.size
        for top in range(0, width, lanes):
            pack(points, samples[top : top + lanes], panels, top * height, height)
        for i in range(width):
            panels.bias[i] = points.bias[samples[i]] if i < samples.size else 0.0


@inlined
def _copy_row(stored: Array, kept: KeptRows, row: Array) -> None:
    size, runs = kept.counts[SAMPLES], kept.counts[RUNS]
    lanes = lane_count(row)
    for run in range(runs if 4 * runs <= size else 0):
        start, stop = kept.runs[run], kept.runs[run + 1]
        shift = kept.samples[start] - start
        # A vector may pass the end of its run, but not that of either row.
        while start < stop and start + lanes <= min(row.size, stored.size - shift):
            store(row, start, load(stored, shift + start))
            start += lanes
        for j in range(start, stop):
            row[np.uint64(j)] = stored[np.uint64(shift + j)]
    for j in range(size if 4 * runs > size else 0):
        row[j] = stored[np.uint64(kept.samples[j])]
    for j in range(np.uint64(size), np.uint64(row.size)):
        row[j] = 0


@inner_no_alloc
def compute_row(formula: Formula, points: Points, sample: int, panels: Panel, row: Array) -> None:
    """Write the kernel values between one of the points and those of the panels."""
    own, height, lanes = entries(points, sample), panels.spare.size, lane_count(row)
    for top in range(0, row.size, lanes):
        if formula.term == PRODUCT:  # with a constant, the compiler leaves no branch in the loop
            store(row, top, sum_terms(PRODUCT, panels, top * height, height, points, own))
        else:
            store(row, top, sum_terms(formula.term, panels, top * height, height, points, own))
    link_row(formula, panels.bias, points.bias[sample], row)


@inner_no_alloc
def link_row(formula: Formula, biases: Array, own_bias: float, row: Array) -> None:
    gaussian = Formula(PRODUCT, EXP2, formula.scale, 1, formula.floor)
    for top in range(0, row.size, lane_count(row)):
        bias = load(biases, top) + own_bias
        if formula.link == EXP2:
            store(row, top, apply_link(gaussian, load(row, top), bias))
        else:
            store(row, top, apply_link(formula, load(row, top), bias))


@inlined
def make_row(rows: Rows, i: int) -> bool:
    """Give variable i its kernel row, and return whether there was room."""
    source, kept, slot = rows.source, rows.kept, rows.kept.counts[MADE]
    if slot == len(rows.matrix):
        return False
    rows.slots[i] = slot
    kept.counts[MADE] += 1
    kept.counts[VALUES] += rows.slots.size
    if source.stored.size:
        _copy_row(source.stored[kept.samples[i]], kept, rows.matrix[slot])
    else:
        compute_row(source.formula, source.points, kept.samples[i], kept.panels, rows.matrix[slot])
    return True


@inner_no_alloc
def rebuild_gradient(rows: Rows, coef: Floats, linear: Floats, gradient: Floats) -> bool:
    """Sum it afresh in float64, into a padded vector. Return whether the rows had room."""
    kept, count = rows.kept, 0
    for i in range(coef.size):
        kept.support[count], kept.weights[count] = i, -coef[i]
        count += coef[i] != 0
    for place, i in enumerate(kept.support[:count]):
        if rows.slots[i] < 0 and not make_row(rows, i):
            return False
        kept.support[place] = rows.slots[i]
    sums = gradient[: rows.matrix.shape[1]]
    for i in range(sums.size):
        sums[i] = 0
    add_rows(rows.matrix, kept.support[:count], kept.weights, 0, sums)
    for i in range(coef.size):
        sums[i] += linear[i]
    return True
