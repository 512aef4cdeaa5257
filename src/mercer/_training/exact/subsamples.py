"""Under a time limit, fit growing subsamples until it is known whether there is time for all rows.

A solver that is stopped early has fitted the worst outliers and little else. The optimum of as many
rows as there is time for is a far better model.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._solver.options import Checkpointer, ProgressCallback
from mercer._solver.problem import Outcome, Reports
from mercer._solver.small import LARGEST_SMALL
from mercer._training.calibration import Calibrator
from mercer._training.exact.trainer import Fit
from mercer._training.exact.warm_start import looked_up, terms_of, zeros
from mercer._training.executor import Executor
from mercer._training.formulations.layout import Layout
from mercer._utils.threads import OutOfTimeError

FIRST_ROWS, ROWS_PER_CLASS = 1000, 100
LOOSER = 10  # times tol: a subsample's optimum is further than that from the whole's
PLANNED = 0.75  # of the time that is left
POWER, LOCAL_POWER = 2.0, 1.35  # time grows as this power of the rows; the second, with locality
LAST_STEP = 16  # times the last subsample's time: with less left, the next one takes it all
NEAR = 0.1  # a relative duality gap, within which an unfinished fit is better than a subsample's


def train_in_time(
    fit: Fit, calibrator_of: Callable[[Layout], Calibrator | None], on: Executor
) -> Model:
    """Return the fit's model, or that of a subsample if the deadline allows no better."""
    rows, options = fit.layout.rows.size, on.options
    options.progress.expect(fit.layout.sizes.size)
    size = max(FIRST_ROWS, ROWS_PER_CLASS * fit.layout.targets.classes.size)
    # A fit that goes on from another is let go on, or a series of short ones would never converge.
    limited = options.deadline < math.inf and on.is_local and fit.formulation.subsampled
    if not limited or fit.initial is not zeros or 4 * size > rows:
        return fit.train(on)
    with suppress(OutOfTimeError):
        fit.data.get(fit.layout, on)  # or its time would count as the first subsample's
    best, warm, last_size, last_seconds = None, fit, size / 2, 1e-9
    while size < rows:
        options.progress.status(f"a subsample of {size:,} rows")
        began, layout = clock(), _subsample(fit, size)
        model = warm._replace(layout=layout, calibrator=calibrator_of(layout)).train(_quick(on))
        model = replace(model, fitted_rows=layout.rows.size)
        if Outcome.MAX_TIME in model.reports.outcome:
            return _stopped(fit, model if best is None or _is_near(model) else best, on)
        best, seconds = model, max(clock() - began, 1e-9)
        warm = fit._replace(initial=looked_up(*terms_of(model)))
        power = math.log(seconds / last_seconds, size / last_size) + 0.3
        if 2 * seconds * (rows / size) ** min(max(power, 1.5), 3) < options.seconds_left():
            warm = fit  # so that a limit with room to spare does not change the model
            break
        spare = PLANNED * max(options.seconds_left(), 0) / seconds
        growth = spare ** (1 / _power(fit, size, on))
        if growth < 1.1:
            return _stopped(fit, model, on)
        last_size, last_seconds = size, seconds
        size = int(size * (growth if spare < LAST_STEP else 2))
    model = warm.train(on)
    if best is None or _is_near(model) or Outcome.MAX_TIME not in model.reports.outcome:
        return model
    return _stopped(fit, best, on)


def _is_near(model: Model) -> bool:
    return bool(model.reports.duality_gap.sum() < NEAR * abs(model.reports.dual.sum()))


def _power(fit: Fit, size: int, on: Executor) -> float:
    if size <= LARGEST_SMALL:  # so far, nothing has had to measure the locality of all rows
        return POWER
    evaluator = fit.data.get(fit.layout, on).evaluator
    return POWER if (evaluator.float32 or evaluator).local is None else LOCAL_POWER


def _subsample(fit: Fit, size: int) -> Layout:
    """Each holds the smaller ones. The classes keep their totals, and so their weights."""
    targets = fit.layout.targets
    rows, weights = targets.subsample(size, np.random.default_rng(0)), np.zeros(targets.y.size)
    weights[rows] = targets.weights[rows]
    return fit.formulation.layout(targets._replace(weights=weights))


def _quick(on: Executor) -> Executor:
    options = replace(on.options, progress=ProgressCallback(), checkpointer=Checkpointer())
    return replace(on, options=replace(options, tol=LOOSER * options.tol, exact=False))


def _stopped(fit: Fit, model: Model, on: Executor) -> Model:
    """Give a subsample's model a certificate over all rows, if there is time for one."""
    terms, formulation = terms_of(model), fit.formulation
    on.options.checkpointer.finished(*terms)
    reports = Reports.uncertified(model.reports.gap.size, Outcome.MAX_TIME)
    reports.intercept[:], steps = model.reports.intercept, model.reports.steps
    # Only then is it a feasible point of the whole problem.
    if formulation.starts_at_zero and math.isfinite(formulation.C):
        with suppress(OutOfTimeError):
            on.threads.check()
            cost = fit.data.get(fit.layout, on).evaluator.cost / on.threads.count
            if terms[0].size * fit.layout.sizes.mean() * cost < 1e9 * on.threads.seconds_left():
                still = replace(on.options, max_steps=0, progress=ProgressCallback())
                unmoved = fit._replace(initial=looked_up(*terms), calibrator=None)
                certified = unmoved.train(replace(on, options=still))
                if certified.reports.gap.max() < np.inf:
                    model = replace(certified, output=model.output, fitted_rows=model.fitted_rows)
                    reports = certified.reports
                    reports.outcome[reports.outcome == Outcome.MAX_ITER] = Outcome.MAX_TIME
    return replace(model, reports=reports._replace(steps=steps))
