"""From a model to a smaller one: share out the rows, choose the size, and put it together."""

from dataclasses import replace
from functools import partial

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples, sums_by
from mercer._compression.agreement import agreement_curve
from mercer._compression.bound import error_bound
from mercer._compression.least_squares import normal_equations
from mercer._compression.original import Original
from mercer._compression.selection import Path, select
from mercer._loops.points import DualCoef
from mercer._messages import counted, for_reader, option
from mercer._model.expansion import Expansion
from mercer._model.model import Compression, Model
from mercer._samples import count, take
from mercer._solver.problem import Outcome, Reports
from mercer._threads import Threads

HELD_OUT, MOST_HELD_OUT = 0.2, 10_000  # a share of the rows, and a number
FEWEST_FITTED, MOST_FITTED, ROWS_PER_POINT = 16_000, 50_000, 24
SMALLEST_POOL, USUAL_POOL, POOL_PER_POINT = 1024, 3072, 6
STAGES = (256, 1024, 4096)  # the sizes up to which an agreement is sought, each on a larger pool
MOST_COEFFICIENTS = 2**26


def reduced(
    model: Model, X: Samples | None, most: int | None, agreement: float | None, threads: Threads
) -> Model:
    """Return the model on `most` points, or on the fewest that reach `agreement`."""
    original, rng = Original(model, X, threads), np.random.default_rng(0)
    sample = "points" if X is None else "X"
    if original.size <= (1 if agreement or most is None else most):
        curve = {"n_components": np.array([original.size]), "agreement": np.ones(1)}
        unchanged = Compression(original.size, 1.0, 0, sample, curve, np.zeros(original.functions))
        return _assembled(model, model.expansion, unchanged)
    rows_at = original.own_rows if X is None else partial(take, X)
    order = rng.permutation(original.size if X is None else count(X))
    spare = min(max(int(HELD_OUT * order.size), 1), MOST_HELD_OUT)
    candidates = _by_importance(model.expansion.dual_coef, rng)
    if X is None:  # a held-out point must not be a candidate
        spare = spare if agreement or most is None else min(spare, original.size - most)
        candidates = candidates[~np.isin(candidates, order[:spare])]
    held, fitted = order[:spare], order[spare:]
    limit = min(most or STAGES[-1], candidates.size, original.size - 1)
    for stage in [*(size for size in STAGES if agreement and size < limit), limit]:
        pool = candidates[: _pool_size(stage)]
        _check_affordable(original.functions, pool.size)
        rows = fitted[: min(max(ROWS_PER_POINT * stage, FEWEST_FITTED), MOST_FITTED)]
        path = select(normal_equations(original, pool, rows_at, rows), pool, stage, threads)
        curve = agreement_curve(original, path, rows_at, held)
        if agreement is None or curve["agreement"].max() >= agreement:
            break
    else:
        raise ValueError(_not_reached(curve, agreement or 1, original.size, limit, X is None))
    at = -1 if agreement is None else int(np.argmax(curve["agreement"] >= agreement))
    expansion, bound = _expansion(original, path, int(curve["n_components"][at]))
    measured = float(curve["agreement"][at])
    return _assembled(model, expansion, Compression(original.size, measured, spare, sample, curve, bound))


def _pool_size(points: int) -> int:
    return max(min(POOL_PER_POINT * points, USUAL_POOL), SMALLEST_POOL, points + points // 4)


def _by_importance(dual_coef: DualCoef, rng: np.random.Generator) -> Indices:
    """Draw all the points without replacement, each in proportion to its coefficients."""
    size = dual_coef.starts.size - 1
    owners = np.repeat(np.arange(size), np.diff(dual_coef.starts))
    mass = sums_by(owners, np.abs(dual_coef.values), size)
    return np.argsort(-mass / rng.exponential(size=size), kind="stable")


def _check_affordable(functions: int, candidates: int) -> None:
    if functions * candidates > MOST_COEFFICIENTS:
        raise ValueError(
            f"This model has {functions:,} functions, too many to compress: each would have a "
            f"coefficient on every point. With {option('multi_class', 'ovr')} there is one a class."
        )


def _not_reached(
    curve: dict[str, Array], agreement: float, size: int, limit: int, on_points: bool
) -> str:
    best = curve["agreement"].argmax()
    data = for_reader("X", "DATA")
    harder = f" Without {data} it is measured on the model's own points, the hardest rows."
    return (
        f"No model on up to {limit:,} of the {size:,} points reaches "
        f"{option('agreement', agreement)}. The best has {curve['agreement'][best]:.6g}, with "
        f"{counted(curve['n_components'][best], 'component')}.{harder if on_points else ''}"
    )


def _expansion(original: Original, path: Path, size: int) -> tuple[Expansion, Floats]:
    """Return the solution of this size, and its error bound."""
    coef, shifts = original.threads.interruptibly(lambda: path.solution(size))
    order, total = np.argsort(path.points[:size]), original.functions
    chosen, coef = path.points[order], coef[order]
    functions = np.tile(np.arange(total), size)
    dual_coef = DualCoef(np.arange(size + 1) * total, functions, coef.ravel(), total)
    intercepts = original.model.expansion.intercepts + shifts
    expansion = Expansion(original.kernel, take(original.points, chosen), dual_coef, intercepts)
    return expansion, error_bound(original, chosen, coef, shifts)


def _assembled(model: Model, expansion: Expansion, compression: Compression) -> Model:
    if model.compression is not None:  # by the triangle inequality, it then holds for both
        bound = compression.error_bound + model.compression.error_bound
        compression = compression._replace(error_bound=bound)
    reports = Reports.uncertified(model.reports.gap.size, Outcome.STALLED)
    reports.steps[:] = model.reports.steps
    smaller = replace(model, expansion=expansion, reports=reports, compression=compression)
    return replace(smaller, training=None, validation_curve=None)
