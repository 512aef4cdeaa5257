"""Fit one estimator to several targets on solvers that keep their kernel rows from one to the next."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from mercer._arrays import Indices, Samples
from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._formulations.layout import InRowOrder, Layout, OneVsOne, Targets
from mercer._solver.solve import Solver
from mercer._training.assembly import Part
from mercer._training.executor import Executor
from mercer._training.schedule import SHARES
from mercer._training.trainer import Fit, PreparedData, Trainer
from mercer._training.warm_start import zeros

ONLY = np.zeros(1, np.intp)  # the id of a fit's one problem


def can_share(estimator: Any, targets: Sequence[Targets]) -> bool:
    """Whether each output is one exact problem on all rows, with no time limit of its own."""
    exact = isinstance(estimator, BaseSVM) and fitting.is_exact(estimator)
    return exact and estimator.max_time is None and all(t.classes.size <= 2 for t in targets)


class SharedFit(NamedTuple):
    """Fits on the same prepared data, as a job whose items are their positions."""

    fits: list[Fit]
    common: Layout  # whose rows have equal targets only if they do in every fit

    def run(
        self, items: Sequence[int], on: Executor, emit: Callable[[tuple[int, Part]], None]
    ) -> None:
        def solve(some: Indices, solver: Solver) -> None:
            for at in some:
                with solver.part(1 / len(self.fits)) as own:
                    emit((at, self.fits[at].solve(ONLY, own)[0]))

        data = self.fits[0].data
        # One solver keeps costly kernel rows for all outputs. Cheap ones let several work at once.
        caches_rows = Trainer(data, self.common, on).schedule.caches_rows
        solvers = 1 if caches_rows else min(len(items), SHARES)
        trainer = Trainer(data, self.common, on, solvers)
        trainer.schedule.run(solve, np.array_split(np.array(items), solvers), trainer.options)


def fit_together(
    estimator: BaseSVM, X: Samples, y: Any, targets: Sequence[Targets]
) -> list[BaseSVM]:
    """`y` is any one of the targets, as it was given."""
    problem = fitting.checked_problem(estimator, X, y, targets[0].weights)
    data, formulation, fits = PreparedData(problem.kernel, problem.X), problem.formulation, []
    for layout in map(formulation.layout, targets):
        if isinstance(layout, OneVsOne):
            layout = InRowOrder(layout.targets, layout.class_weights)
        fits.append(Fit(data, formulation, layout, zeros, fitting.calibrator_of(estimator, layout)))
    alike = np.unique(np.column_stack([t.y for t in targets]), axis=0, return_inverse=True)[1]
    common = Layout(Targets.of(alike.ravel(), targets[0].weights, np.zeros(0)))
    parts = dict[int, Part]()

    def keep(solved: tuple[int, Part]) -> None:
        parts[solved[0]] = solved[1]
        on.options.progress.finished(1)

    with fitting.running(estimator, fitting.solver_options(estimator, problem.began)) as on:
        on.options.progress.expect(len(fits))
        data.get(common, on)  # which finds out whether the problems are convex, as a model records
        on.run(SharedFit(fits, common), range(len(fits)), keep)
        models = on.threads.map(lambda at: fits[at].model([parts[at]]), range(len(fits)))
    fitted = [clone(estimator) for _ in fits]
    for each, model in zip(fitted, models, strict=True):
        fitting.publish(each, problem, replace(model, **problem.columns))
    return fitted
