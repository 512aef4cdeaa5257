"""Approximate a model at one size or several, and measure each result on held-out rows."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mercer._compression.least_squares import PoolCandidates, moved, ranked
from mercer._compression.original import CHUNK, MOST_VALUES, Approximation, Original
from mercer._evaluators.compiled import CANCELLATION
from mercer._evaluators.tiling import dense_dual_coef, whole_block
from mercer._model.expansion import Expansion
from mercer._model.model import Compression, Model
from mercer._model.output import Regression
from mercer._solver.problem import Outcome, Reports
from mercer._utils.arrays import EPSILON, Array, Floats, Indices, Mask, Samples, spans
from mercer._utils.messages import counted, for_reader, option, parameter, warn
from mercer._utils.samples import count, take
from mercer._utils.threads import Threads
from mercer.kernels._base import evaluator_for, redacted

FEWEST_FITTED, MOST_FITTED, ROWS_PER_POINT = 16_000, 54_000, 24
MOST_ROWS = 60_000  # of a sample: those that are fitted, and a tenth held out
AGREEMENT = 0.995  # where neither it nor a size is given
RARE_HELD_OUT = 200  # rows of a class, which can show that agreement
LARGEST_SOUGHT = 4096  # points, for an agreement, unless more are allowed
NEAR_ENOUGH = 1.1  # the ratio of a size that reaches the agreement to one that does not
MOST_FUNCTIONS = 2**13


def reduced(
    model: Model, X: Samples | None, most: int | None, agreement: float | None, threads: Threads
) -> Model:
    """Return the model on `most` points, or on the fewest that reach `agreement`."""
    size, functions = count(model.expansion.points), model.expansion.intercepts.size
    sample = "points" if X is None else "X"
    if is_default := most is None and agreement is None:
        agreement = AGREEMENT
    fewest = most if most and agreement is None else 1
    if size <= fewest:
        return _whole(model, sample)
    if functions > MOST_FUNCTIONS:
        raise ValueError(
            f"This model has {functions:,} functions, and at most {MOST_FUNCTIONS:,} can be "
            f"compressed. With {option('multi_class', 'ovr')} there is only one for each class."
        )
    original = Original(model, X, threads)
    reduction = _Reduction(original, X, fewest, most or LARGEST_SOUGHT)
    limit = reduction.largest
    if agreement is not None and not isinstance(model.output, Regression):
        _check_rows(reduction.held_out, agreement)
    if agreement is None:
        chosen = (trials := reduction.trials(limit, halvings=True))[-1]
    else:
        trials = _search(reduction, limit, agreement)
        if not (reaching := [trial for trial in trials if trial.agreement >= agreement]):
            reason = _not_reached(trials, agreement, size, limit, X is None)
            if not is_default:
                raise ValueError(reason)
            warn(f"{reason} All points are kept. For fewer, give {parameter('n_components')}.")
            return _whole(model, sample)
        chosen = reaching[0]
    curve = {"n_components": np.array([trial.size for trial in trials])}
    curve["agreement"] = np.array([trial.agreement for trial in trials])
    bound = _error_bound(original, chosen.approximation)
    record = Compression(size, chosen.agreement, reduction.held_out, sample, curve, bound)
    return _recorded(reduction.model(chosen.approximation), record)


class _SizeTrial(NamedTuple):
    size: int
    agreement: float
    approximation: Approximation


class _Reduction:
    def __init__(self, original: Original, X: Samples | None, at_least: int, at_most: int) -> None:
        """Prepare for a range of sizes. Without X the sample is the points themselves."""
        self.original = original
        rows_at = original.own_rows if X is None else partial(take, X)
        size = original.size if X is None else count(X)
        order = np.random.default_rng(0).permutation(size)
        self._rows, self._has_rows = rows_at(order), X is not None
        self._expected = original.model.on("cpu").predict(self._rows, original.threads.count)
        classes = np.zeros(size, np.intp)
        if self._has_rows and not isinstance(original.model.output, Regression):
            classes = np.unique(self._expected, return_inverse=True)[1]
        self._held = _held_out(classes, most=size if self._has_rows else size - at_least)
        self.held_out = int(self._held.sum())
        held_points = np.zeros(0, np.intp) if self._has_rows else order[self._held]
        self._candidates = PoolCandidates(original, held_points)
        self.largest = min(self._candidates.positions.size, original.size - 1, at_most)
        most = min(_rows_for(self.largest), MOST_VALUES // original.functions)
        fitted = order[~self._held][_rare_first(classes[~self._held])]
        self._sample = original.sample(rows_at(fitted[:most]))

    def trials(self, size: int, halvings: bool) -> list[_SizeTrial]:
        """Return the model of this size, after those on half its points, a quarter and so on."""
        original = self.original
        pool = self._candidates.pool(max(size + min(size, 2048), min(4 * size, 1024), 64))
        if not pool.size:  # every K(z, z) is 0, so any point does as well as all
            pool = self._candidates.positions[:1]
        sample = self._sample.subset(slice(_rows_for(size)))
        ranking = ranked(original, pool, sample, size)
        size = ranking.positions.size
        sizes = [size >> shift for shift in range(size.bit_length() if halvings else 1)]
        *smaller, last = (self._trial(ranking.solution(original, each)) for each in sizes[::-1])
        if (further := moved(original, last.approximation, sample)) is not None:
            last = max(self._trial(further), last, key=lambda trial: trial.agreement)
        return [*smaller, last]

    def model(self, small: Approximation) -> Model:
        model, dual_coef = self.original.model, dense_dual_coef(small.coef)
        intercepts = model.expansion.intercepts + small.shifts
        expansion = Expansion(self.original.kernel, small.points, dual_coef, intercepts)
        return replace(model, expansion=expansion, training=None)

    def _trial(self, small: Approximation) -> _SizeTrial:
        """The agreement is the least share of equal predictions in a class, or for a regressor R^2."""
        model, held, threads = self.model(small), self._held, self.original.threads.count
        if not isinstance(model.output, Regression):
            expected, predicted = self._expected, model.predict(self._rows, threads)
            same = predicted == expected
            shares = [_least_share(same[held], expected[held])]
            if self._has_rows:  # a rare class has few held-out rows, and must not gain rows either
                shares += [_least_share(same, expected), _least_share(same, predicted)]
            return _SizeTrial(len(small.coef), min(shares), small)
        expected = self._expected[held]
        predicted = model.predict(take(self._rows, np.flatnonzero(held)), threads)
        unit = np.abs(expected).max() or 1.0  # keeps the squares finite
        spread = max(np.var(expected / unit), EPSILON)  # so that a constant can be matched
        unexplained = np.mean(((predicted - expected) / unit) ** 2) / spread
        return _SizeTrial(len(small.coef), float(1 - unexplained), small)


def _rows_for(size: int) -> int:
    return min(max(ROWS_PER_POINT * size, FEWEST_FITTED), MOST_FITTED)


def _ranks_within(classes: Indices) -> Indices:
    """Number the rows of each class from 0."""
    order, counts = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.empty(classes.size, np.intp)
    ranks[order] = np.arange(classes.size) - np.repeat(np.cumsum(counts) - counts, counts)
    return ranks


def _held_out(classes: Indices, most: int) -> Mask:
    """Hold out a tenth of each class, or a fifth of few rows, and more of a rare class."""
    counts, share = np.bincount(classes), min(max(1000 / classes.size, 1 / 10), 1 / 5)
    wanted = share * counts
    if counts.size > 1:
        wanted = np.maximum(wanted, np.minimum(counts / 3, RARE_HELD_OUT))
    wanted[counts.argmax()] = max(wanted.max(), 1)
    return np.asarray(_ranks_within(classes) < np.minimum(wanted.astype(np.intp), most)[classes])


def _rare_first(classes: Indices) -> Indices:
    """Order the rows so that any first part has as many of each class as there are."""
    return np.argsort(_ranks_within(classes), kind="stable")


def _least_share(same: Mask, labels: Array) -> float:
    classes = np.unique(labels, return_inverse=True)[1]
    return float((np.bincount(classes, same) / np.bincount(classes)).min())


def _check_rows(held_out: int, agreement: float) -> None:
    if held_out < round(1 / max(1 - agreement, 1e-3)):
        raise ValueError(
            f"Only {counted(held_out, 'row')} could be held out, too few to show "
            f"{option('agreement', agreement)}. Give more rows as {for_reader('X', 'DATA')}, ask for "
            f"less, or give {parameter('n_components')} alone."
        )


def _search(reduction: _Reduction, limit: int, agreement: float) -> list[_SizeTrial]:
    """Double the size until the agreement is reached, then bisect. Return the trials by size."""
    trials, short, enough = dict[int, _SizeTrial](), 0, math.inf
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
    trials: list[_SizeTrial], agreement: float, size: int, limit: int, on_points: bool
) -> str:
    best = max(trials, key=lambda trial: trial.agreement)
    data = for_reader("X", "DATA")
    harder = f" Without {data} it is measured on the model's own points, the hardest rows."
    return (
        f"No model on up to {limit:,} of the {size:,} points reaches "
        f"{option('agreement', agreement)}. The best has {best.agreement:.6g}, with "
        f"{counted(best.size, 'component')}.{harder if on_points else ''}"
    )


def _whole(model: Model, sample: str) -> Model:
    size, bound = count(model.expansion.points), np.zeros(model.expansion.intercepts.size)
    curve = {"n_components": np.array([size]), "agreement": np.ones(1)}
    return _recorded(model, Compression(size, 1.0, 0, sample, curve, bound))


def _recorded(model: Model, record: Compression) -> Model:
    if model.compression is not None:  # by the triangle inequality, the sum bounds both changes
        record = record._replace(error_bound=record.error_bound + model.compression.error_bound)
    reports = Reports.uncertified(model.reports.gap.size, Outcome.STALLED)
    reports.steps[:] = model.reports.steps
    # A stored model's points may still have the columns that its kernel does not read.
    points = redacted(model.expansion.kernel, model.expansion.points)
    model = replace(model, expansion=replace(model.expansion, points=points))
    return replace(model, reports=reports, training=None, validation_curve=None, compression=record)


def _error_bound(original: Original, small: Approximation) -> Floats:
    """Bound the change in each function, at any x with K(x, x) <= 1.

    Without the intercepts, |f(x) - g(x)| = |<f - g, K(x, .)>| <= |f - g| sqrt(K(x, x)), by
    Cauchy-Schwarz. And |f - g|^2 = <f, f> + <g, g - 2 f>, where
    <sum_j c_j K(z_j, .), h> = sum_j c_j h(z_j).
    """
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
