"""What can still be said of a problem that was stopped short of its optimum."""

from contextlib import suppress

import numpy as np

from mercer._arrays import PADDING, Floats, Indices, Mask, spans
from mercer._gram.source import Gram
from mercer._loops.optimality import GAP, INTERCEPT, Variables, objectives
from mercer._solver.options import SolverOptions
from mercer._solver.problem import Outcome
from mercer._threads import OutOfTimeError, Threads

SAMPLE = 2048  # variables, from whose scores the intercept is estimated
OVERTIME = 0.3  # of the grace, which that may take


def sampled_scores(gram: Gram, samples: Indices, coef: Floats, options: SolverOptions) -> Floats:
    """Return coef @ K for a random sample of the variables, and NaN for the rest."""
    scores = np.full(coef.shape, np.nan)
    chosen = np.random.default_rng(0).choice(samples.size, min(samples.size, SAMPLE), replace=False)
    with Threads(1) as threads, suppress(OutOfTimeError):
        threads.seconds_left = lambda: options.seconds_to_cutoff() + OVERTIME * options.grace
        alone = Gram(gram.exact, threads, gram.memory)
        for part in spans(chosen.size, PADDING):
            threads.check()
            rows = samples[chosen[part]]
            scores[:, chosen[part]] = alone.product(gram.exact, rows, samples, coef)
    return scores


def is_stopped(outcomes: Floats, groups: int) -> Mask:
    """With two groups, a limit on the steps may be only one stage of the formulation's plan."""
    return np.asarray(
        (outcomes == Outcome.MAX_TIME) | ((outcomes == Outcome.MAX_ITER) & (groups == 1))
    )


def best_intercepts(
    variables: Variables, groups: int, linear: Floats, scores: Floats, report: Floats
) -> None:
    """Far from the optimum, the KKT conditions leave the intercepts open. Choose them by the loss."""
    for group in range(groups):
        report[INTERCEPT + group] = primal_intercept(variables, group, linear, scores)
    if report[GAP] < np.inf:
        objectives(variables, linear, linear - scores, report)


def primal_intercept(variables: Variables, group: int, linear: Floats, scores: Floats) -> float:
    """Return the intercept that minimises the primal objective over the rows whose scores are known.

    There the variables, each at the bound that its slope favours, add up to the group's total. That
    makes it a weighted quantile of the gradient.
    """
    coef, lower, upper, groups, epsilon = variables
    member = groups == group
    room = (upper - lower)[member].sum()
    known = member & (upper > lower) & ~np.isnan(scores)
    if not known.any():
        known, scores = member & (upper > lower), np.zeros(scores.size)
    if not known.any():
        return 0.0
    gradient = linear[known] - scores[known]
    kinks = np.concatenate([gradient - epsilon, gradient + epsilon])
    weights = np.concatenate([upper[known], -lower[known]])
    share = np.clip((upper - coef)[member].sum() / room, 0, 1)
    return float(np.quantile(kinks, share, weights=weights, method="inverted_cdf"))
