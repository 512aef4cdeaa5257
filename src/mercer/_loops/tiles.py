"""Tiles of a formula's values, and their products with coefficients.

Every point is run against a panel while that sits in the cache, and the link and the sum over
coefficients follow at once, so no tile ever travels to memory.
"""

from typing import NamedTuple

import numpy as np

from mercer._loops.boxes import Neighbours, near_columns
from mercer._loops.formulas import (
    ABSOLUTE_DIFFERENCE,
    EXP2,
    MINIMUM,
    PAIRED,
    PRODUCT,
    Formula,
    Panel,
    add_term,
    apply_link,
    pack,
    sum_terms,
)
from mercer._loops.jit import allocating, compiled, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    accumulate,
    filled,
    from_integers,
    lane_count,
    lane_sum,
    load,
    multiply_add,
    prefetch,
    store,
)
from mercer._loops.points import DualCoef, Points, entries
from mercer._loops.signatures import Matrix, RealMatrix, UInt32s
from mercer._loops.target import HAS_AVX512
from mercer._utils.arrays import CACHE_LINE, EPSILON32, Array, Floats, Indices

SHARED = 6 if HAS_AVX512 else 2  # points that share each load; their sums fill the registers
STRIP = 48  # points per pass over a panel; a multiple of SHARED
SUMMED = 12  # terms of a function that are added in float32, at the most
FLOAT32_SUM = (SUMMED + 1) * EPSILON32 / 2  # bounds the relative error that this adds to each term
RUN = 112  # features summed on their own; short sums keep the bound on float32's error tight


class Strip(NamedTuple):
    """Some of the columns, and a vector of kernel values for each."""

    positions: Array  # among the columns, followed by five more that are safe to read
    first: int  # among the positions
    size: int
    values: Array


class Columns(NamedTuple):
    """What the loops read of each column. Indices are unsigned, which spares a test of their sign."""

    starts: Array
    ends: Array
    bias: Array
    coef: Array  # of a single function, in the tile's precision; or empty
    unit: float  # of those coefficients, since float32 has a narrow range


class Outputs(NamedTuple):
    """Where a panel's values go. Those that are not wanted are empty."""

    block: Array
    offset: int  # of the panel in the block's rows
    dual_coef: DualCoef
    sums: Floats  # a vector for each function
    carry: Array  # a single function's, in the tile's precision
    row_coef: Array
    column_sums: Floats


class Transposed(NamedTuple):
    """Coefficients on the rows, and the sums that they make at the columns."""

    coef: Floats
    sums: Floats


NOT_TRANSPOSED = Transposed(np.zeros(0), np.zeros(0))


@allocating
def aligned(size: int, like: Array) -> Array:
    raw = np.empty(size + CACHE_LINE, like.dtype)
    start = (CACHE_LINE - np.intp(raw.ctypes.data) % CACHE_LINE) // raw.itemsize
    return raw[start : start + size]


@inlined
def _column(strip: Strip, c: int) -> np.uint64:
    return np.uint64(strip.positions[np.uint64(strip.first + c)])


@inlined
def _sum_dense(term: int, values: Array, points: Points, starts: Array, strip: Strip) -> None:
    """Take SHARED points at a time, and a run of their features at a time."""
    lanes, sums, z = lane_count(values), strip.values, points.values
    for first in range(0, strip.size, SHARED):
        at0, at1 = starts[_column(strip, first)], starts[_column(strip, first + 1)]
        at2, at3 = starts[_column(strip, first + 2)], starts[_column(strip, first + 3)]
        at4, at5 = starts[_column(strip, first + 4)], starts[_column(strip, first + 5)]
        for start in range(0, points.width, RUN):
            run = range(np.uint64(start), np.uint64(min(start + RUN, points.width)))
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = filled(values, 0)
            for k in run:
                x = load(values, np.intp(k) * lanes)
                sum0 = add_term(term, sum0, x, z[at0 + k])
                sum1 = add_term(term, sum1, x, z[at1 + k])
                sum2 = add_term(term, sum2, x, z[at2 + k])
                sum3 = add_term(term, sum3, x, z[at3 + k])
                sum4 = add_term(term, sum4, x, z[at4 + k])
                sum5 = add_term(term, sum5, x, z[at5 + k])
            _add_to_strip(term, sums, first, sum0, start == 0)
            _add_to_strip(term, sums, first + 1, sum1, start == 0)
            if SHARED > 2:  # otherwise the compiler drops these sums
                _add_to_strip(term, sums, first + 2, sum2, start == 0)
                _add_to_strip(term, sums, first + 3, sum3, start == 0)
                _add_to_strip(term, sums, first + 4, sum4, start == 0)
                _add_to_strip(term, sums, first + 5, sum5, start == 0)


@inlined
def _add_to_strip(term: int, strip: Array, place: int, total: Lanes, is_first: bool) -> None:
    at, total = place * lane_count(strip), from_integers(total) if term == PAIRED else total
    store(strip, at, total if is_first else total + load(strip, at))


@inlined
def _sum_sparse(term: int, panel: Panel, points: Points, columns: Columns, strip: Strip) -> None:
    """Take two points at a time for as long as both have entries, since one alone would wait."""
    values, lines, features, z = panel.values, panel.lines, points.features, points.values
    lanes = lane_count(values)
    for c in range(0, strip.size, 2):
        at = _column(strip, c), _column(strip, c + 1)
        start0, start1 = columns.starts[at[0]], columns.starts[at[1]]
        end0, end1 = columns.ends[at[0]], columns.ends[at[1]]
        both = min(end0 - start0, end1 - start1)
        sum0 = sum1 = filled(values, 0)
        for k in range(both):
            at0, at1 = start0 + k, start1 + k
            sum0 = add_term(term, sum0, load(values, lines[features[at0]] * lanes), z[at0])
            sum1 = add_term(term, sum1, load(values, lines[features[at1]] * lanes), z[at1])
        for k in range(start0 + both, end0):
            sum0 = add_term(term, sum0, load(values, lines[features[k]] * lanes), z[k])
        for k in range(start1 + both, end1):
            sum1 = add_term(term, sum1, load(values, lines[features[k]] * lanes), z[k])
        store(strip.values, c * lanes, sum0)
        store(strip.values, (c + 1) * lanes, sum1)


@inlined
def _sum_each(
    term: int, panel: Panel, height: int, points: Points, columns: Columns, strip: Strip
) -> None:
    for c in range(strip.size):
        at = _column(strip, c)
        total = sum_terms(
            term, panel, 0, height, points, range(columns.starts[at], columns.ends[at])
        )
        store(strip.values, c * lane_count(strip.values), total)


@inlined
def _sum_strip(
    term: int, panel: Panel, height: int, points: Points, columns: Columns, strip: Strip
) -> None:
    """Store each point's sum of terms. With a constant, the compiler leaves no branch in a loop."""
    if points.dense and term == PRODUCT:
        _sum_dense(PRODUCT, panel.values, points, columns.starts, strip)
    elif term == PAIRED and strip.values.itemsize == 4:
        _sum_dense(PAIRED, panel.values, points, columns.starts, strip)
    elif points.dense and term == ABSOLUTE_DIFFERENCE:
        _sum_dense(ABSOLUTE_DIFFERENCE, panel.values, points, columns.starts, strip)
    elif term == PRODUCT:
        _sum_sparse(PRODUCT, panel, points, columns, strip)
    elif term == MINIMUM and strip.values.itemsize == 8 and points.dense:
        _sum_dense(MINIMUM, panel.values, points, columns.starts, strip)
    elif term == MINIMUM and strip.values.itemsize == 8:
        _sum_sparse(MINIMUM, panel, points, columns, strip)
    else:
        _sum_each(term, panel, height, points, columns, strip)


@inlined
def _link_and_add(
    formula: Formula, bias: Lanes, columns: Columns, strip: Strip, out: Outputs, keep: bool
) -> None:
    lanes = lane_count(strip.values)
    for first in range(0, strip.size, SUMMED):
        partial = load(out.carry, 0)
        for c in range(first, min(first + SUMMED, strip.size)):
            at, place = _column(strip, c), c * lanes
            value = apply_link(formula, load(strip.values, place), bias + columns.bias[at])
            if keep:
                store(strip.values, place, value)
            if not keep or columns.coef.size:
                partial = multiply_add(value, columns.coef[at], partial)
        if lanes == lane_count(out.sums):  # one running sum, which no skipped column can change
            store(out.carry, 0, partial)
        elif columns.coef.size:
            accumulate(out.sums, 0, partial, columns.unit)


@inlined
def _link_strip(
    formula: Formula, panel: Panel, columns: Columns, strip: Strip, out: Outputs
) -> None:
    """Make the kernel values, and add up a single function. For any other use, keep them."""
    bias, gaussian = load(panel.bias, 0), Formula(PRODUCT, EXP2, formula.scale, 1, formula.floor)
    if formula.link != EXP2:
        _link_and_add(formula, bias, columns, strip, out, True)
    elif out.dual_coef.total != 1 or out.column_sums.size:
        _link_and_add(gaussian, bias, columns, strip, out, True)
    else:
        _link_and_add(gaussian, bias, columns, strip, out, False)


@allocating
def _columns(points: Points, cols: Indices, dual_coef: DualCoef) -> Columns:
    spans, bias = np.empty((2, cols.size), np.uint64), np.empty(cols.size, points.bias.dtype)
    for c, point in enumerate(cols):
        own = entries(points, point)
        spans[0, c], spans[1, c], bias[c] = own.start, own.stop, points.bias[np.uint64(point)]
    starts, _, values, total = dual_coef
    coef, unit = np.zeros(cols.size if total == 1 else 0, bias.dtype), 1e-300
    for value in values[starts[0] : starts[coef.size]]:
        unit = max(unit, abs(value))
    unit = 2.0 ** np.ceil(np.log2(unit))
    for c in range(coef.size):
        for e in range(starts[c], starts[c + 1]):
            coef[c] += values[e] * (1 / unit)
    return Columns(spans[0], spans[1], bias, coef, unit)


@inlined
def _add_to_functions(strip: Strip, dual_coef: DualCoef, sums: Floats) -> None:
    starts, lanes = dual_coef.starts, lane_count(strip.values)
    for c in range(strip.size):
        values, at = load(strip.values, c * lanes), _column(strip, c)
        for e in range(np.uint64(starts[at]), np.uint64(starts[at + np.uint64(1)])):
            accumulate(sums, dual_coef.functions[e] * lanes, values, dual_coef.values[e])


@inner_no_alloc
def _run_panel(
    formula: Formula,
    panel: Panel,
    height: int,
    points: Points,
    columns: Columns,
    near: Strip,
    out: Outputs,
) -> None:
    """Run the panel against all the columns that are near it, a strip at a time."""
    values, lanes, width = near.values, lane_count(near.values), out.block.shape[1]
    store(out.carry, 0, filled(values, 0))
    for first in range(0, near.size, STRIP):
        strip = Strip(near.positions, first, min(STRIP, near.size - first), values)
        _sum_strip(formula.term, panel, height, points, columns, strip)
        _link_strip(formula, panel, columns, strip, out)
        for c in range(strip.size if out.block.size else 0):
            at = np.intp(_column(strip, c)) * width + out.offset
            store(out.block, at, load(values, c * lanes))
            prefetch(out.block, at + STRIP * width)
        if out.dual_coef.total > 1:
            _add_to_functions(strip, out.dual_coef, out.sums)
        for c in range(strip.size if out.column_sums.size else 0):
            terms = load(values, c * lanes) * load(out.row_coef, 0)
            out.column_sums[_column(strip, c)] += lane_sum(terms)
    if columns.coef.size:
        accumulate(out.sums, 0, load(out.carry, 0), columns.unit)


@inner_no_alloc
def _tallest_panel(points: Points, rows: Indices) -> int:
    lanes, tallest, size = lane_count(points.values), 0, 0
    for r in range(rows.size):
        size = size * (r % lanes != 0) + points.starts[rows[r] + 1] - points.starts[rows[r]]
        tallest = max(tallest, size)
    return min(tallest, points.width) + 1


@compiled
def evaluate(
    formula: Formula,
    left: Points,
    rows: Indices,
    right: Points,
    cols: Indices,
    near: Neighbours,
    lines: UInt32s,
    block: RealMatrix,
    offset: int,
    dual_coef: DualCoef,
    product: Matrix,
    transposed: Transposed,
) -> None:
    """Compute K(left[rows], right[cols]) and either store it or apply it, whichever has room.

    `block` is (cols, padded rows) and `product` is (functions, rows). A block is written from
    column `offset` on, so that threads can share it. `lines` holds a zero for each feature.
    Each panel meets only the columns that are `near` it. By symmetry, one tile can also serve a
    `transposed` product.
    """
    like, lanes = left.values, lane_count(left.values)
    # Where a panel has most features anyway, each keeps a line for good.
    fixed_lines = left.dense or lanes * left.values.size > 4 * left.width * left.bias.size
    tallest = left.width + 1 if fixed_lines else _tallest_panel(left, rows)
    for feature in range(lines.size if fixed_lines else 0):
        lines[feature] = feature + 1
    panel = Panel(
        aligned(tallest * lanes, like), aligned(lanes, like), lines, aligned(tallest, like)
    )
    panel.spare[:] = 0
    values = aligned(STRIP * lanes, like)
    carry, row_coef = aligned(lanes, like), aligned(lanes, like)
    sums = aligned(product.shape[0] * lanes, product)
    scratch = aligned(2 * lane_count(near.coordinates), near.coordinates)
    positions, count = np.zeros(cols.size + 6, np.uint64), cols.size
    for c in range(cols.size if near.limit == np.inf else 0):
        positions[c] = c
    columns = _columns(right, cols, dual_coef)
    for top in range(0, rows.size, lanes):
        members = rows[top : top + lanes]
        if near.limit < np.inf:
            count = near_columns(near, top // lanes, scratch, positions)
            if count == 0:
                continue
        height = pack(left, members, panel, 0, tallest if fixed_lines else 1)
        for lane in range(lanes):
            panel.bias[lane] = left.bias[members[min(lane, members.size - 1)]]
            row_coef[lane] = transposed.coef[top + lane] if top + lane < transposed.coef.size else 0
        sums[:] = 0
        outputs = Outputs(block, offset + top, dual_coef, sums, carry, row_coef, transposed.sums)
        _run_panel(
            formula, panel, height, right, columns, Strip(positions, 0, count, values), outputs
        )
        for function in range(product.shape[0]):
            for lane in range(members.size):
                product[function, top + lane] = sums[function * lanes + lane]
        for row in members[: 0 if fixed_lines else lanes]:
            for entry in entries(left, row):
                lines[left.features[entry]] = 0
