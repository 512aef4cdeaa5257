"""Spread an evaluator's tiles over threads, in tasks that do not depend on how many there are."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise

import numpy as np

from mercer._evaluators.base import TILE, KernelEvaluator
from mercer._evaluators.locality import Locality, OrderedColumns, OrderedRows
from mercer._loops.points import DualCoef, one_function
from mercer._loops.rows import mirror
from mercer._loops.tiles import Transposed
from mercer._utils.arrays import (
    PADDING,
    Array,
    Floats,
    Indices,
    aligned_empty,
    in_use,
    padded,
    spans,
)
from mercer._utils.threads import Threads

SHORTEST_TASK = 6e5  # nanoseconds: worth another thread
LONGEST_TASK = 3e7  # nanoseconds: short enough to interrupt
TASKS = 16
CALL = 2000  # nanoseconds, at the least, that a tile costs whatever its size
WHOLE = slice(None)
STRIP, STRETCH = 128, 2048  # the sides of a tile that is read twice, and so must stay in the cache


def bands(rows: int, work_per_row: float, overhead: float = 0) -> list[slice]:
    """Cut the rows into tasks of whole vectors."""
    work = min(max(rows * work_per_row / TASKS, SHORTEST_TASK, 15 * overhead), LONGEST_TASK)
    tasks = max(int(rows * work_per_row / work), 1)
    return spans(rows, padded(max(-(-rows // tasks), 1)))


def _stretch(evaluator: KernelEvaluator) -> int:
    """Return a number of columns against which one vector of rows is soon done."""
    return max(int(LONGEST_TASK / (PADDING * evaluator.cost)), TILE // 16)


def _strip(evaluator: KernelEvaluator) -> int:
    return 2 * STRIP if max(evaluator.overhead, CALL) > 1000 * evaluator.cost else STRIP


def fill_block(
    left: KernelEvaluator,
    rows: Indices,
    right: KernelEvaluator,
    cols: Indices,
    out: Array,
    threads: Threads,
    clear: bool = True,
) -> None:
    """Set out[c, r] = K(left[rows[r]], right[cols[c]]), and `clear` the padding."""

    def fill(band: slice) -> None:
        for part in spans(cols.size, _stretch(left)):
            threads.check()
            left.fill(rows[band], right, cols[part], out[part], band.start)

    threads.map(fill, bands(rows.size, cols.size * left.cost, left.overhead))
    if clear:
        out[:, rows.size :] = 0


def block_of(
    left: KernelEvaluator, rows: Indices, right: KernelEvaluator, cols: Indices, threads: Threads
) -> Floats:
    """Return the (cols, rows) block, without padding."""
    out = aligned_empty((cols.size, padded(rows.size)), left.dtype)
    fill_block(left, rows, right, cols, out, threads)
    return out[:, : rows.size]


def whole_block(left: KernelEvaluator, right: KernelEvaluator, threads: Threads) -> Floats:
    """Return the (right, left) block of every pair."""
    return block_of(left, np.arange(left.size), right, np.arange(right.size), threads)


def fill_symmetric(
    evaluator: KernelEvaluator, points: Indices, out: Array, threads: Threads, known: int = 0
) -> None:
    """Set out = K[points, points] from one triangle, and the padding to zero.

    The first `known` rows are there already.
    """
    size, every = points.size, np.arange(points.size)
    first_strip = known if known == size else known // PADDING * PADDING

    def fill(span: slice) -> None:
        strip = slice(first_strip + span.start, first_strip + span.stop)
        for first in range(strip.start, size, _stretch(evaluator)):
            threads.check()
            part = slice(first, first + _stretch(evaluator))
            evaluator.fill(points[strip], evaluator, points[part], out[part], strip.start)
        mirror(out, every[:first_strip], strip.start, strip.stop)
        mirror(out, every[strip.stop :], strip.start, strip.stop)

    quick = size * size * evaluator.cost < 2 * SHORTEST_TASK
    threads.map(fill, spans(size - first_strip, _strip(evaluator)), 1 if quick else None)
    out[:, size:] = 0


def product(
    left: KernelEvaluator,
    rows: Indices,
    right: KernelEvaluator,
    cols: Indices,
    dual_coef: DualCoef,
    threads: Threads,
) -> Floats:
    """Return the (functions, rows) values of sum_c dual_coef[c] K(left[row], right[cols[c]])."""
    if rows.size == 0 or cols.size == 0:
        return np.zeros((dual_coef.total, rows.size))
    work = (cols.size + 8) * left.cost + dual_coef.values.size / 10  # for each row
    if left.uses_primal_weights(dual_coef) or rows.size * work < SHORTEST_TASK:
        return left.apply(rows, right, cols, dual_coef)

    def over(band: slice, part: slice) -> Floats:
        threads.check()
        share = dual_coef._replace(starts=dual_coef.starts[part.start : part.stop + 1])
        return left.apply(rows[band], right, cols[part], share)

    def apply(band: slice) -> Floats:
        return reduce(np.add, (over(band, part) for part in spans(cols.size, _stretch(left))))

    found = threads.map(apply, bands(rows.size, work, left.overhead))
    return found[0] if len(found) == 1 else np.hstack(found)


def local_product(
    left: Locality, rows: OrderedRows, right: Locality, columns: OrderedColumns, threads: Threads
) -> Floats:
    """As `product`, without the tiles that are negligible."""
    out, panels = np.zeros((columns.dual_coef.total, rows.order.size)), len(rows.panels.lower)
    if not (panels and columns.points.size):
        return out
    work_per_column = right.lanes * (
        right.cost + columns.dual_coef.values.size / columns.points.size / 10
    )
    ends = np.array([panels])
    if panels * columns.points.size * work_per_column > 2 * SHORTEST_TASK:
        counts = right.near_counts(rows, columns, max(min(panels // 8, 512), 16))
        work = np.cumsum(counts + 8.0) * work_per_column * panels / counts.size
        task = min(max(work[-1] / TASKS, SHORTEST_TASK), LONGEST_TASK)
        targets = np.linspace(0, work[-1], max(int(work[-1] / task), 1) + 1)[1:]
        ends = np.interp(targets, [0, *work], np.linspace(0, panels, work.size + 1)).round()

    def apply(band: slice) -> None:
        threads.check()
        members = rows.order[band.start * right.lanes : band.stop * right.lanes]
        out[:, members] = right.apply(left, rows, band, columns)

    threads.map(apply, [slice(*band) for band in pairwise(sorted({0, *map(int, ends)}))])
    return out


def near_product(
    left: KernelEvaluator,
    rows: Indices,
    right: KernelEvaluator,
    cols: Indices,
    dual_coef: DualCoef,
    threads: Threads,
) -> Floats:
    """As `product`, and by locality where that pays among the left's points."""
    local, other = left.local, right.locality
    if local is None or other is None or rows.size == 0 or cols.size == 0:
        return product(left, rows, right, cols, dual_coef, threads)
    return local_product(local, local.rows(rows), other, other.columns(cols, dual_coef), threads)


def share_of_symmetric_product(
    evaluator: KernelEvaluator, coef: Floats, threads: Threads, share: slice
) -> Floats:
    """Return the part of coef @ K that these strips of its triangle make. The parts add up."""
    every = np.arange(coef.size)
    if evaluator.is_linear:
        out = np.zeros(coef.size)
        rows = every[share].copy()
        out[rows] = product(evaluator, rows, evaluator, every, one_function(coef), threads)[0]
        return out
    if evaluator.local is None:
        return symmetric_product(evaluator, every, coef, threads, share)
    return local_symmetric_product(evaluator.local, every, coef, threads, share)


def symmetric_product(
    evaluator: KernelEvaluator,
    points: Indices,
    coef: Floats,
    threads: Threads,
    share: slice = WHOLE,
) -> Floats:
    """Return coef @ K[points, points] for one function, from one triangle of K."""
    stretch = min(
        _stretch(evaluator), max(STRETCH, int(SHORTEST_TASK * 2 / STRIP / evaluator.cost))
    )

    def apply(strip: slice, sums: Floats) -> Floats:
        out = np.zeros(strip.stop - strip.start)
        for first in range(strip.start, points.size, stretch):
            threads.check()
            part = slice(first, first + stretch)
            transposed = Transposed(coef[strip], sums[part])
            out += evaluator.apply_both_ways(
                points[strip], evaluator, points[part], coef[part], transposed
            )
        return out

    return _by_triangle(apply, points.size, _strip(evaluator), threads, share)


def local_symmetric_product(
    local: Locality, points: Indices, coef: Floats, threads: Threads, share: slice = WHOLE
) -> Floats:
    """As `symmetric_product`, without the tiles that are negligible."""
    rows, columns = local.rows(points), local.columns(points, one_function(coef))

    def apply(strip: slice, sums: Floats) -> Floats:
        threads.check()
        panels = slice(strip.start // local.lanes, -(-strip.stop // local.lanes))
        transposed = Transposed(columns.dual_coef.values[strip], sums)
        later = columns._replace(first=strip.start)
        return local.apply(local, rows, panels, later, transposed).ravel()

    out = np.empty(points.size)
    out[rows.order] = _by_triangle(apply, points.size, STRIP, threads, share)
    return out


def _by_triangle(
    apply: Callable[[slice, Floats], Floats], size: int, width: int, threads: Threads, share: slice
) -> Floats:
    """`apply` takes a strip of rows against the columns from its first on.

    It returns the rows' sums, and adds the columns' sums to the array that it is given.
    """

    def add_up(strips: list[slice]) -> Floats:
        sums = np.zeros(size)
        for strip in strips:
            before = sums[strip].copy()  # the block on the diagonal must count only once
            sums[strip] = before + apply(strip, sums)
        return sums

    strips = spans(size, width)[share]
    shares = [strips[task::TASKS] for task in range(min(TASKS, len(strips)))]
    return sum(threads.map(add_up, shares), np.zeros(size))


def dense_dual_coef(coef: Floats) -> DualCoef:
    """Return every entry of a (points, functions) array, with its zeros."""
    size, total = coef.shape
    functions = np.tile(np.arange(total), size)
    return DualCoef(np.arange(size + 1) * total, functions, coef.flatten(), total)


def dual_coef_of(coef: Floats) -> tuple[Indices, DualCoef]:
    """Return the columns of a (functions, points) array that are not all zero, and their entries."""
    if len(coef) == 1:
        cols = in_use(coef).nonzero()[0]
        return cols, one_function(coef[0, cols])
    points, functions = coef.T.nonzero()
    cols, firsts = np.unique(points, return_index=True)
    starts = np.append(firsts, points.size)
    return cols, DualCoef(starts, functions.copy(), coef[functions, points], len(coef))
