"""Choose the size, and give the smaller model its record of what was measured.

Without the intercepts, |f(x) - g(x)| = |<f - g, K(x, .)>| <= |f - g| sqrt(K(x, x)), by
Cauchy-Schwarz. And |f - g|^2 = <f, f> + <g, g - 2 f>, where <sum_j c_j K(z_j, .), h> = sum_j c_j h(z_j).
"""

import math
from dataclasses import replace

import numpy as np

from mercer._compression.original import CHUNK, Approximation, Original
from mercer._compression.reduction import Reduction, SizeTrial
from mercer._evaluators.compiled import CANCELLATION
from mercer._evaluators.tiling import whole_block
from mercer._model.model import Compression, Model
from mercer._model.output import Regression
from mercer._solver.problem import Outcome, Reports
from mercer._utils.arrays import EPSILON, Floats, Samples, spans
from mercer._utils.messages import counted, for_reader, option, parameter
from mercer._utils.samples import count
from mercer._utils.threads import Threads
from mercer.kernels._base import evaluator_for, redacted

LARGEST_SOUGHT = 4096  # points, for an agreement, unless more are allowed
NEAR_ENOUGH = 1.1  # the ratio of a size that reaches the agreement to one that does not
MOST_FUNCTIONS = 2**13


def error_bound(original: Original, small: Approximation) -> Floats:
    if not original.is_semidefinite:
        return np.full(original.functions, np.inf)
    expansion, evaluator = original.model.expansion, evaluator_for(original.kernel, small.points)
    before, squares = expansion.matrix(), np.zeros(original.functions)
    for part in spans(original.size, CHUNK):
        sums = original.sample(original.own_rows(np.arange(part.start, part.stop))).sums
        squares += np.einsum("ij,ij->i", before[:, part].toarray(), sums)
    gram = whole_block(evaluator.for_queries(small.rows), evaluator, original.threads)
    values = gram @ small.coef - 2 * original.sample(small.rows).sums.T
    squares += np.einsum("ij,ij->j", small.coef, values)
    # That sum cancels. Its terms add up to at most mass^2 in size, as |K_ij| <= sqrt(K_ii K_jj).
    # Each has been through two sums and a kernel, whose dot product may itself cancel.
    mass = abs(before) @ np.sqrt(np.abs(original.diagonal))
    mass += np.sqrt(np.abs(gram.diagonal())) @ np.abs(small.coef)
    rounding = 2 * EPSILON * (original.size + CANCELLATION * (original.evaluator.width + 4))
    bound = np.sqrt(np.maximum(squares, 0) + rounding * mass**2) + np.abs(small.shifts)
    # The two predictions are rounded too.
    return np.asarray(bound + rounding * (bound + mass + np.abs(expansion.intercepts)))


def reduced(
    model: Model, X: Samples | None, most: int | None, agreement: float | None, threads: Threads
) -> Model:
    """Return the model on `most` points, or on the fewest that reach `agreement`."""
    size, functions = count(model.expansion.points), model.expansion.intercepts.size
    sample = "points" if X is None else "X"
    fewest = most if most and agreement is None else 1
    if size <= fewest:
        curve = {"n_components": np.array([size]), "agreement": np.ones(1)}
        return _recorded(model, Compression(size, 1.0, 0, sample, curve, np.zeros(functions)))
    if functions > MOST_FUNCTIONS:
        raise ValueError(
            f"This model has {functions:,} functions, and at most {MOST_FUNCTIONS:,} can be "
            f"compressed. With {option('multi_class', 'ovr')} there is only one for each class."
        )
    original = Original(model, X, threads)
    reduction = Reduction(original, X, fewest, most or LARGEST_SOUGHT)
    limit = reduction.largest
    if agreement is not None and not isinstance(model.output, Regression):
        _check_rows(reduction.held_out, agreement)
    if agreement is None:
        chosen = (trials := reduction.trials(limit, halvings=True))[-1]
    else:
        trials = _search(reduction, limit, agreement)
        if not (reaching := [trial for trial in trials if trial.agreement >= agreement]):
            raise ValueError(_not_reached(trials, agreement, size, limit, X is None))
        chosen = reaching[0]
    curve = {"n_components": np.array([trial.size for trial in trials])}
    curve["agreement"] = np.array([trial.agreement for trial in trials])
    bound = error_bound(original, chosen.approximation)
    record = Compression(size, chosen.agreement, reduction.held_out, sample, curve, bound)
    return _recorded(reduction.model(chosen.approximation), record)


def _check_rows(held_out: int, agreement: float) -> None:
    if held_out < round(1 / max(1 - agreement, 1e-3)):
        raise ValueError(
            f"Only {counted(held_out, 'row')} could be held out, too few to show "
            f"{option('agreement', agreement)}. Give more rows as {for_reader('X', 'DATA')}, ask for "
            f"less, or give {parameter('n_components')} alone."
        )


def _search(reduction: Reduction, limit: int, agreement: float) -> list[SizeTrial]:
    """Double the size until the agreement is reached, then bisect. Return the trials by size."""
    trials, short, enough = dict[int, SizeTrial](), 0, math.inf
    while short < limit and enough > max(NEAR_ENOUGH * short, short + 1):
        size = min(max(2 * short, 1), limit) if enough == math.inf else int(short + enough) // 2
        (trial,) = reduction.trials(size, halvings=False)
        trials[trial.size] = max(trial, trials.get(trial.size, trial), key=lambda t: t.agreement)
        if trial.agreement >= agreement:
            enough = trial.size
        elif trial.size < size:  # these points span all the others
            break
        else:
            short = size
    return [trials[size] for size in sorted(trials)]


def _not_reached(
    trials: list[SizeTrial], agreement: float, size: int, limit: int, on_points: bool
) -> str:
    best = max(trials, key=lambda trial: trial.agreement)
    data = for_reader("X", "DATA")
    harder = f" Without {data} it is measured on the model's own points, the hardest rows."
    return (
        f"No model on up to {limit:,} of the {size:,} points reaches "
        f"{option('agreement', agreement)}. The best has {best.agreement:.6g}, with "
        f"{counted(best.size, 'component')}.{harder if on_points else ''}"
    )


def _recorded(model: Model, record: Compression) -> Model:
    if model.compression is not None:  # by the triangle inequality, the sum bounds both changes
        record = record._replace(error_bound=record.error_bound + model.compression.error_bound)
    reports = Reports.uncertified(model.reports.gap.size, Outcome.STALLED)
    reports.steps[:] = model.reports.steps
    # A stored model's points may still have the columns that its kernel does not read.
    points = redacted(model.expansion.kernel, model.expansion.points)
    model = replace(model, expansion=replace(model.expansion, points=points))
    return replace(model, reports=reports, training=None, validation_curve=None, compression=record)
