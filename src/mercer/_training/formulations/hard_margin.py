"""C = inf: solve under a cap, and raise the cap until no coefficient comes near it."""

from collections.abc import Callable

import numpy as np

from mercer._arrays import EPSILON, Floats
from mercer._loops.optimality import DUAL, OUTCOME, STEPS
from mercer._solver.problem import Outcome
from mercer._solver.solve import Solver
from mercer._training.formulations.base import Guess, Solved, guessing


def solve_uncapped(
    solve_at: Callable[[float, Guess, Solver], Solved],
    linear_term: Callable[[Solved], Floats],
    target_size: float,
    guess: Guess,
    solver: Solver,
    refusal: str,
) -> Solved:
    """Raise ValueError(refusal) once the coefficients are proved too large for float64.

    `linear_term` gives each problem's objective without its quadratic term.
    """
    kernel_size = float(np.abs(solver.gram.exact.diagonal).max()) or 1.0
    cap, steps = 100 * target_size / kernel_size, np.zeros(1)
    while True:
        result = solve_at(
            cap, guess, solver.spending(max_steps=solver.budget.max_steps - np.max(steps))
        )
        steps = result.reports[:, STEPS] = steps + result.reports[:, STEPS]
        cut_short = np.isin(result.reports[:, OUTCOME], (Outcome.MAX_ITER, Outcome.MAX_TIME))
        if np.abs(result.coef).max(initial=0) <= cap / 2:
            return result
        if cut_short.any():  # the others may still lean on the cap
            result.reports[:, OUTCOME] = result.reports[cut_short, OUTCOME][0]
            return result
        # Along this solution's ray the objective reaches L^2 / (2 |w|^2), so the optimum's
        # coefficients sum to at least L^2 / (|w|^2 target_size).
        gain = linear_term(result)
        squared_norm = np.maximum(2 * (gain - result.reports[:, DUAL]), 0)
        hopeless = EPSILON * kernel_size * gain**2 > 1e-3 * target_size**2 * squared_norm
        if hopeless.any() or EPSILON * kernel_size * cap > target_size:
            raise ValueError(refusal)
        cap, guess = 100 * cap, guessing(result.coef)
