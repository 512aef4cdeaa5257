"""Learn a gamma for each column from the fitted function's gradients, round by round.

A column's gamma follows the mean square of the derivative along it, as in recursive feature
machines (Radhakrishnan et al., 2024). Each fold learns its own widths, without its held-out rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mercer._estimators.fitting import checked_problem, trained
from mercer._model.expansion import Expansion
from mercer._utils.arrays import Floats, Indices, Samples, spans
from mercer._utils.samples import count, dense, take
from mercer._validation.results import Trial, is_clearly_better
from mercer._validation.search.grid import default_cost
from mercer._validation.steps import Params
from mercer._validation.task import Task
from mercer.kernels import RBF
from mercer.kernels._numbers import gamma_of

ROUNDS, PATIENCE = 10, 2  # at the most, and in a row that are worse than the best
SETTLED = 0.05  # a relative change in the widths that ends the rounds
NARROW, FLEXIBLE_C = 3.0, 4.0  # the least gamma times the mean squared distance, and its C
GRADIENT_ROWS = 2000
MOST_COLUMNS = 10_000

# Searches a task from a grid point on, and returns its best trial; None if there was no time.
Explore = Callable[[Task, Params], Trial | None]


class Round(NamedTuple):
    trial: Trial
    widths: Floats  # (folds + 1, columns): gamma's factors in each fold, and last on all rows


def learnt_widths(
    task: Task, plain: Trial, explore: Explore, seconds_left: Callable[[], float]
) -> Round | None:
    """Return the round with the best score, if there was time for any."""
    weights = [*map(task.training_weights, range(len(task.splits))), task.targets.weights]
    last, best, waited = Round(plain, np.ones((len(weights), task.X.shape[1]))), None, 0
    variances = _floats(take(task.X, _some_rows(weights[-1]))).var(axis=0)
    for _ in range(ROUNDS):
        params, found = _flexible(task, last.trial.params, 2 * variances.sum()), []
        for own, widths in zip(weights, last.widths, strict=True):
            if (seconds := seconds_left()) <= 0:
                return best
            found.append(_next_widths(task, params, own, widths, seconds))
        change = np.abs(found[-1] - last.widths[-1]) @ variances
        if (trial := explore(replace(task, widths=np.array(found)), params)) is None:
            return best
        last = Round(trial, np.array(found))
        waited = waited + 1 if best and is_clearly_better(best.trial, trial) else 0
        best = last if best is None or trial.mean > best.trial.mean else best
        if waited == PATIENCE or change <= SETTLED * variances.sum():
            break
    return best


def _flexible(task: Task, params: Params, squared_distance: float) -> Params:
    """Among many useless columns the best fit is nearly flat, and its gradients show no detail."""
    if not params["gamma"] * squared_distance < NARROW or not squared_distance:
        return params
    unit = task.spread * default_cost(task.targets.weights)
    cost = {"C": FLEXIBLE_C * unit} if "C" in params else {}
    return params | {"gamma": NARROW / squared_distance} | cost


def _some_rows(weights: Floats) -> Indices:
    return np.random.default_rng(0).permutation(np.flatnonzero(weights))[:GRADIENT_ROWS]


def kernel_of(params: Params, widths: Floats) -> Params:
    """Return a grid point with its gamma and these factors made into one kernel."""
    others = {name: value for name, value in params.items() if name != "gamma"}
    return others | {"kernel": RBF(params["gamma"] * widths)}


def _next_widths(
    task: Task, params: Params, weights: Floats, widths: Floats, seconds: float
) -> Floats:
    estimator = task.estimator(kernel_of(params, widths))
    estimator.set_params(gamma="scale", degree=3, coef0=0.0, verbose=False, warm_start=False)
    estimator.max_time = None if math.isinf(seconds) else seconds
    if hasattr(estimator, "probability"):
        estimator.probability = False
    y = task.targets.classes[task.targets.y] if task.targets.classes.size else task.targets.y
    expansion = trained(estimator, checked_problem(estimator, task.X, y, weights)).expansion
    X = _floats(take(task.X, _some_rows(weights)))
    squares, variances = mean_square_gradients(expansion, X), X.var(axis=0)
    if not (total := squares @ variances) > 0:
        return widths
    return np.asarray(squares * (variances.sum() / total))  # which keeps the mean squared distance


def mean_square_gradients(expansion: Expansion, X: Floats) -> Floats:
    """Return for each column k the mean over X of sum over functions of (df / dx_k)^2.

    df / dx_k = 2 gamma_k sum_i coef_i K(x, z_i) (z_ik - x_k)
    """
    kernel = expansion.kernel
    assert isinstance(kernel, RBF)
    centre, coef, sums = X.mean(axis=0), expansion.matrix().tocsr(), np.zeros(X.shape[1])
    points = _floats(expansion.points)
    for part in spans(len(X) * bool(len(points)), 2**22 // (count(points) + 1) + 1):
        block = kernel(X[part], points)
        for start, end in zip(coef.indptr, coef.indptr[1:], strict=False):
            terms = block[:, (own := coef.indices[start:end])] * coef.data[start:end]
            pulls = terms @ (points[own] - centre) - terms.sum(axis=1)[:, None] * (X[part] - centre)
            sums += (pulls**2).sum(axis=0)
    return np.asarray(sums / len(X) * (2 * gamma_of(kernel)) ** 2)


def _floats(X: Samples) -> Floats:
    return np.asarray(dense(X), float)
