"""Fit one estimator to several targets on solvers that keep their kernel rows from one to the next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._arrays import Indices, Samples
from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.inputs import checked_data
from mercer._estimators.kernel_choice import given_kernel, named_kernel
from mercer._estimators.nystroem import NystroemSVM
from mercer._formulations.layout import InRowOrder, Layout, OneVsOne, Targets
from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._solver.solve import Solver
from mercer._training.schedule import SHARES
from mercer._training.trainer import Fit, PreparedData, Trainer
from mercer._training.warm_start import zeros

ONLY = np.zeros(1, np.intp)  # the id of a fit's one problem


def can_share(estimator: Any, targets: Sequence[Targets]) -> bool:
    """Whether each output is one exact problem on all rows, with no time limit of its own."""
    exact = isinstance(estimator, BaseSVM) and not isinstance(estimator, NystroemSVM)
    return exact and estimator.max_time is None and all(t.classes.size <= 2 for t in targets)


def fit_together(
    estimator: BaseSVM, X: Samples, y: Any, targets: Sequence[Targets]
) -> list[BaseSVM]:
    """`y` is any one of the targets, as it was given."""
    formulation, weights = fitting.formulation_of(estimator), targets[0].weights
    kernel = given_kernel(estimator.kernel)
    X, _, columns = checked_data(estimator, kernel, X, y, weights)
    data = PreparedData(kernel or named_kernel(estimator, X, weights), X)
    fits = []
    for layout in map(formulation.layout, targets):
        if isinstance(layout, OneVsOne):
            layout = InRowOrder(layout.targets, layout.class_weights)
        fits.append(Fit(data, formulation, layout, zeros, fitting.calibrator_of(estimator, layout)))
    # Two rows may share a variable only if all their targets agree.
    alike = np.unique(np.column_stack([t.y for t in targets]), axis=0, return_inverse=True)[1]
    common = Layout(Targets.of(alike.ravel(), weights, np.zeros(0)))

    def solve(some: Indices, solver: Solver) -> list[Model]:
        models = []
        for at in some:
            with solver.part(1 / len(fits)) as own:
                models.append(fits[at].model([fits[at].solve(ONLY, own)[0]]))
            solver.options.progress.finished(1)
        return models

    with fitting.running(estimator, fitting.solver_options(estimator, clock())) as on:
        on.options.progress.expect(len(fits))
        # Cheap kernel rows are made again sooner than a thread is left idle.
        solvers = 1 if Trainer(data, common, on).schedule.caches_rows else min(len(fits), SHARES)
        trainer = Trainer(data, common, on, solvers)
        shares = np.array_split(np.arange(len(fits)), solvers)
        solved = trainer.schedule.run(solve, shares, trainer.options)
    fitted = [clone(estimator) for _ in fits]
    for each, model in zip(fitted, (model for some in solved for model in some), strict=True):
        fitting.publish(each, replace(model, **columns), fitting.with_columns(data.kernel, X))
    return fitted
