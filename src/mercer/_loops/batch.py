"""Solve many small problems in one call: each as a single block, with rows made on demand."""

from typing import NamedTuple

import numpy as np

from mercer._loops.block import VECTORS, advance, begin, block_of, work_done
from mercer._loops.jit import entry_no_alloc, inlined, inner_no_alloc, merged
from mercer._loops.on_demand import (
    VALUES,
    KeptRows,
    Rows,
    RowSource,
    make_row,
    rebuild_gradient,
    rows_of,
)
from mercer._loops.optimality import STEPS, Variables, certify, ridge, rounding
from mercer._loops.signatures import Matrix, Reals
from mercer._loops.smo import SOLVED, TAKEN, TALLY_WIDTH
from mercer._utils.arrays import Floats, Indices, aligned_empty

FINISHED_EXACTLY = 512  # variables; up to here the last digits cost next to nothing
AIM = 0.9  # of tol, so that another order of summation still finds the gap within tol
WORK_PER_CALL = 1e8  # nanoseconds
# Steps times variables. A problem that needs more is better left to a solver that shrinks it.
TRIAL = 2.5e7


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
    diagonal: Floats  # by sample


class Memory(NamedTuple):
    """What a solver works in, for problems up to some padded size."""

    kept: KeptRows
    vectors: Reals  # of a block
    floats: Matrix  # the gradient, the diagonal and a copy of the coefficients
    tally: Floats

    @classmethod
    def empty(cls, source: RowSource, widest: int, scratch: Reals) -> "Memory":
        vectors = aligned_empty((VECTORS * widest,), scratch.dtype)
        floats = aligned_empty((3, widest), np.float64)
        return cls(
            KeptRows.empty(source, widest, scratch), vectors, floats, np.zeros(TALLY_WIDTH + 1)
        )

    def suits(self, source: RowSource, widest: int) -> bool:
        height = source.points.width + (not source.points.dense)
        alike = self.vectors.dtype == source.stored.dtype and self.kept.panels.spare.size == height
        return alike and self.floats.shape[1] >= widest


WORK = TALLY_WIDTH  # the place after a block's tally: the nanoseconds of the whole call


class Small(NamedTuple):
    """One problem, and the state of its solution."""

    variables: Variables
    groups: int
    linear: Floats
    diagonal: Floats
    gradient: Floats
    tol: float
    max_steps: float
    report: Floats
    rows: Rows
    memory: Memory


@inner_no_alloc
def problem_at(batch: Batch, number: int, source: RowSource, memory: Memory) -> Small:
    coef, lower, upper, group, epsilon, smoothing = batch.variables
    span = slice(batch.indptr[number], batch.indptr[number + 1])
    variables = Variables(coef[span], lower[span], upper[span], group[span], epsilon, smoothing)
    samples, gradient, diagonal = batch.samples[span], memory.floats[0], memory.floats[1]
    for i, sample in enumerate(samples):
        diagonal[i] = batch.diagonal[np.uint64(sample)]
    limits = batch.tols[number], batch.max_steps[number], batch.reports[number]
    rows = rows_of(source, samples, memory.kept)
    return Small(
        variables, batch.groups, batch.linear[span], diagonal, gradient, *limits, rows, memory
    )


@inlined
def trial_steps(problem: Small) -> float:
    return float(np.ceil(TRIAL / max(problem.linear.size, 1)))


@inner_no_alloc
def is_worth_trying(batch: Batch, number: int) -> bool:
    """Whether the problem starts with few enough support vectors, each of which needs its row."""
    coef, support = batch.variables.coef[batch.indptr[number] : batch.indptr[number + 1]], 0
    for i in range(coef.size):
        support += coef[i] != 0
    return bool(support * coef.size <= TRIAL)


@merged
def refresh(problem: Small) -> bool:
    """Sum the gradient afresh, and return whether there was room for the rows."""
    return rebuild_gradient(problem.rows, problem.variables.coef, problem.linear, problem.gradient)


@inner_no_alloc
def improve(problem: Small, aim: float, most_steps: float, eager: bool) -> bool:
    """Run the block solver, making each row that it asks for. Return whether it reached the aim."""
    rows, tally, width = problem.rows, problem.memory.tally, problem.rows.matrix.shape[1]
    vectors = problem.memory.vectors[: VECTORS * width].reshape((VECTORS, width))
    block = block_of(problem.variables, problem.groups, rows.matrix, rows.slots, vectors, tally)
    for i in range(rows.slots.size):
        block.diagonal[i] = problem.diagonal[i] + ridge(problem.variables, i)
    begin(block, problem.gradient)
    allowed = min(most_steps, problem.max_steps - problem.report[STEPS])
    while True:
        outcome = advance(block, aim, allowed, WORK_PER_CALL, eager)
        if outcome < 0 or not make_row(rows, outcome):
            break
        own = rows.matrix[rows.slots[outcome], outcome]
        block.diagonal[outcome] = own + ridge(problem.variables, outcome)
    problem.report[STEPS] += tally[TAKEN]
    tally[WORK] += work_done(block)
    if tally[TAKEN]:  # a certificate must not rest on accumulated rounding
        refresh(problem)
    return outcome == SOLVED


@merged
def solve_in_float64(problem: Small, to_last_digit: bool) -> bool:
    """Go on from a gradient that is up to date, and return whether the gap is within tol."""
    coef, linear, diagonal = problem.variables.coef, problem.linear, problem.diagonal
    aim = max(AIM * problem.tol, rounding(coef, linear, diagonal) / 10)
    solved = improve(problem, aim, np.inf if to_last_digit else trial_steps(problem), False)
    if solved and to_last_digit:
        before, aim = problem.memory.floats[2], min(aim, 100 * rounding(coef, linear, diagonal))
        for i in range(coef.size):
            before[i] = coef[i]
        if not improve(problem, aim, 200.0 + 2 * coef.size, True):
            for i in range(coef.size):  # it may have stopped at a worse gap than it began with
                coef[i] = before[i]
            refresh(problem)
    return solved


@inner_no_alloc
def conclude(problem: Small, scores: Floats) -> None:
    variables, groups, linear, diagonal, gradient = problem[:5]
    certify(variables, groups, linear, gradient, diagonal, problem.report)
    for i in range(linear.size):
        scores[i] = linear[i] - gradient[i]


@inner_no_alloc
def has_worked_enough(source: RowSource, memory: Memory) -> bool:
    for_rows = memory.kept.counts[VALUES] * (1 + source.points.width / 10)
    return bool(memory.tally[WORK] + for_rows > WORK_PER_CALL)


@entry_no_alloc
def solve_batch(
    source: RowSource, memory: Memory, batch: Batch, chosen: Indices, finish: bool
) -> int:
    """Work through the chosen problems for a while, and return how many were tried.

    A problem that outgrows the scratch space or its share of work keeps its coefficients as they
    stand, and an infinite gap if it could not be certified.
    """
    memory.tally[WORK] = memory.kept.counts[VALUES] = 0
    for tried, number in enumerate(chosen):
        if has_worked_enough(source, memory):
            return tried
        if not is_worth_trying(batch, number):
            continue
        problem = problem_at(batch, number, source, memory)
        if refresh(problem):
            solve_in_float64(problem, finish and problem.linear.size <= FINISHED_EXACTLY)
            conclude(problem, batch.scores[batch.indptr[number] :])
    return chosen.size
