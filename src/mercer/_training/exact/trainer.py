"""Solve a formulation's problems on one training set under one kernel."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.callback import StoredEvaluator
from mercer._evaluators.tiling import near_product
from mercer._folds.splits import FOLDS
from mercer._loops.batch import FINISHED_EXACTLY
from mercer._model.model import Model
from mercer._solver.gram.cache import Gram
from mercer._solver.options import Checkpointer
from mercer._solver.problem import Outcome, Solutions
from mercer._solver.solve import Solver, work_shares
from mercer._training.assembly import Part, assemble, stack
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.exact.repeats import Merged, first_alike
from mercer._training.exact.schedule import Schedule
from mercer._training.exact.warm_start import given
from mercer._training.executor import Executor
from mercer._training.formulations.base import Formulation, InitialCoef, Run, Solution
from mercer._training.formulations.layout import Layout
from mercer._training.kernel_checks import Vetted, vetted
from mercer._utils.arrays import EPSILON, Floats, Indices, Samples, spans
from mercer._utils.threads import OutOfTimeError
from mercer.kernels import Kernel
from mercer.kernels._base import evaluator_for

HELD_OUT_VALUES = 2**21  # that are computed at a time


def solve(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Solution:
    """Solve these problems of the layout, starting near the initial coefficients."""
    method = _run_hard_margin if math.isinf(formulation.C) else _run
    return formulation.finish(method(formulation, layout, ids, initial, solver))


def _run(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Run:
    problems, options = formulation.state(layout, ids), solver.options
    functions = problems.functions(ids)
    solutions = Solutions.empty(functions.shape, ids.size)
    run = Run(layout, ids, problems, solutions, options, lambda: solver.gram.exact.diagonal)
    solutions.coef[:] = formulation.start(run, initial)
    alike, large = solver.gram.first_alike, layout.sizes[ids].max() > FINISHED_EXACTLY
    # A held-out row would lose its float64 score inside a variable that has weight.
    if alike is None or not large or options.held_out_values:
        problems.make_feasible(solutions.coef)
        options.checkpointer.watch(problems.samples, functions, solutions.coef.copy)
        for request in formulation.requests(run):
            solver.solve(problems, solutions, request)
        return run
    merged = Merged.of(problems, solutions, alike)
    options.checkpointer.watch(problems.samples, functions, merged.stated_coef)
    for request in formulation.requests(run):
        solver.solve(merged.problems, merged.solutions, request)
        merged.write_to(solutions)
    return run


def _run_hard_margin(
    formulation: Formulation, layout: Layout, ids: Indices, initial: InitialCoef, solver: Solver
) -> Run:
    """Solve with a finite C, and raise it until no coefficient comes near it."""
    layout = layout.with_weights(np.sign(layout.weights))
    target_size = (
        1.0 if layout.targets.classes.size else float(np.ptp(layout.y[layout.rows])) or 1.0
    )
    kernel_size = float(np.abs(solver.gram.exact.diagonal).max()) or 1.0
    cap, steps = 100 * target_size / kernel_size, np.zeros(1)
    while True:
        limited = solver.with_options(max_steps=solver.options.max_steps - steps.max())
        run = _run(replace(formulation, C=cap), layout, ids, initial, limited)
        coef, reports = run.solutions.coef, run.solutions.reports
        steps = reports.steps[:] = steps + reports.steps
        if np.abs(coef).max(initial=0) <= cap / 2:
            return run
        if (cut_short := np.isin(reports.outcome, (Outcome.MAX_ITER, Outcome.MAX_TIME))).any():
            reports.outcome[:] = reports.outcome[cut_short][0]  # the others may be at the cap too
            return run
        # Along this solution's ray the objective reaches L^2 / (2 |w|^2) for the linear term L, so
        # the optimum's coefficients sum to at least L^2 / (|w|^2 target_size).
        linear = run.problems.linear_terms(coef)
        squared_norm = np.maximum(2 * (linear - reports.dual), 0)
        hopeless = EPSILON * kernel_size * linear**2 > 1e-3 * target_size**2 * squared_norm
        if hopeless.any() or EPSILON * kernel_size * cap > target_size:
            raise ValueError(formulation.infeasible.format(formulation))
        cap, initial = 100 * cap, given(formulation.finish(run).coef)


class PreparedData:
    """Samples under a kernel. They are prepared once in each process, on first use."""

    def __init__(self, kernel: Kernel, X: Samples) -> None:
        self.kernel, self.X, self.convex = kernel, X, kernel.is_psd
        self._lock = threading.Lock()
        self._vetted: Vetted | None = None
        self.first_alike: Indices | None = None

    def get(self, layout: Layout, on: Executor) -> Vetted:
        """Every layout that is given must have the same targets."""
        with self._lock:
            if self._vetted is None:
                gram = Gram(evaluator_for(self.kernel, self.X, on.device), on.threads, on.memory)
                self._vetted = vetted(self.kernel, self.X, gram, layout.rows, self.convex)
                self.convex = self._vetted.convex
                if not isinstance(self._vetted.evaluator, StoredEvaluator):
                    self.first_alike = first_alike(self.X, layout.y)
            return self._vetted

    def __reduce__(self) -> tuple[Any, ...]:
        return PreparedData, (self.kernel, self.X), {"convex": self.convex}


class Trainer:
    """`layout` may be any fold's. `tasks` is how many solvers may work on one problem at a time."""

    def __init__(self, data: PreparedData, layout: Layout, on: Executor, tasks: int = 1) -> None:
        self.data, self.executor, self.options = data, on, on.options
        self.evaluator: KernelEvaluator = data.get(layout, on).evaluator
        gram = Gram(self.evaluator, on.threads, on.memory, data.first_alike)
        self.schedule = Schedule(gram, layout, tasks)

    def held_out(
        self, fits: Sequence[tuple[Formulation, Layout, Sequence[Part]]], rows: Indices
    ) -> Iterator[list[Floats]]:
        """Yield each fit's (functions, rows) values, for some of these rows at a time."""
        support, dual_coef, intercepts = stack(fits)
        evaluator, threads = self.evaluator, self.executor.threads
        for part in spans(rows.size, max(HELD_OUT_VALUES // intercepts.size, 64)):
            values = near_product(evaluator, rows[part], evaluator, support, dual_coef, threads)
            values += intercepts[:, None]
            yield np.split(np.ascontiguousarray(values), len(fits))


class Fit(NamedTuple):
    """One fit, as a job whose items are batches of its problems."""

    data: PreparedData
    formulation: Formulation
    layout: Layout
    initial: InitialCoef
    calibrator: Calibrator | None

    def train(self, on: Executor) -> Model:
        """Return the model. A problem that there is no time to begin gets a constant."""
        parts, options = list[Part](), on.options

        def keep(part: Part) -> None:
            parts.append(part)
            options.progress.finished(part.ids.size)
            options.checkpointer.finished(*part.terms[:3])
            options.checkpointer.tick()

        with suppress(OutOfTimeError):
            trainer = Trainer(self.data, self.layout, on)
            batches = trainer.schedule.batches(self.calibrator is not None, on.is_local)
            if on.is_local:
                self._run(trainer, batches, keep)
            else:
                on.run(self, batches, keep)
        return self.model(parts)

    def run(self, items: Sequence[Indices], on: Executor, emit: Callable[[Part], None]) -> None:
        self._run(Trainer(self.data, self.layout, on), items, emit)

    def _run(
        self, trainer: Trainer, items: Sequence[Indices], emit: Callable[[Part], None]
    ) -> None:
        def task(ids: Indices, solver: Solver) -> None:
            with suppress(OutOfTimeError), solver.part(shares[ids].sum()) as own:
                trainer.executor.threads.check()
                emit(self.solve(ids, own)[0])

        shares = work_shares(self.layout.sizes)
        trainer.schedule.run(task, items, trainer.options)

    def solve(self, ids: Indices, solver: Solver) -> tuple[Part, Solution]:
        """Return what is kept of a batch, and its whole solution."""
        with solver.part(1 - FOLDS * FOLD_SHARE if self.calibrator else 1) as own:
            solution = solve(self.formulation, self.layout, ids, self.initial, own)

        def solve_fold(layout: Layout, tol: float) -> Floats:
            solver.gram.threads.check()
            with solver.part(FOLD_SHARE, tol=tol, exact=False, checkpointer=Checkpointer()) as own:
                return solve(
                    self.formulation, layout, ids, given(solution.coef), own
                ).decision_values

        found = self.calibrator.observe(ids, solution, solve_fold) if self.calibrator else None
        return Part(ids, solution.reports, solution.terms(), found), solution

    def model(self, parts: Sequence[Part]) -> Model:
        kernel, X, convex = self.data.kernel, self.data.X, bool(self.data.convex)
        model = assemble(self.formulation, self.layout, parts, kernel, X, convex)
        if self.calibrator is None:
            return model
        found = [part.observed for part in parts if part.observed]
        return model.with_output(calibration=self.calibrator.calibration(found))
