"""Fit probabilities to the values that rows get from models that have not seen them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from sklearn.utils import check_random_state

from mercer._folds.splits import FOLDS, dealt, forward_folds
from mercer._folds.units import Units, each_row
from mercer._loops.sigmoid import fit_sigmoids
from mercer._model.output import CLOSEST_TO_CERTAIN, Calibration, PairwiseSigmoids, Softmax
from mercer._training.formulations.base import Solution
from mercer._training.formulations.layout import Layout, OneVsOne
from mercer._utils.arrays import Array, Floats, Indices, Mask, sums_by
from mercer._utils.threads import OutOfTimeError, current_threads

FOLD_SHARE = 0.125  # of the time of a fit with its folds
# Of the margin, or of a smaller range of values: far below the noise of a sigmoid's fit.
FOLD_TOL = 0.02
# Platt's targets stop short of 1, as if one row of each class were of another. With more than two
# classes that is too much, and this share of a row gives a mean confidence near the accuracy.
STRAY, SOFTMAX_STRAY = 0.2, 0.5
SHARPEST, SHARPENED_ON = 10, 2**20  # the largest power, and the most logits that it is fitted to

# Takes a fold's layout and a tolerance, and returns the decision values of all its variables.
FoldSolver = Callable[[Layout, float], Floats]
Values = Callable[[int, Indices], Array]  # of one function at some rows


class Observed(NamedTuple):
    """What the folds have shown of a batch of problems."""

    ids: Indices
    # A row for each function: its sigmoid, or else its values out of fold, and then each class's
    # best value in the full fit.
    table: Floats
    rows: Indices | None = None  # some of the pairs' members
    logits: Floats | None = None  # of their own class in each pair, out of fold


class Calibrator:
    """Solves each batch's folds from its full solution, while its kernel rows are at hand."""

    def __init__(self, layout: Layout, random_state: Any, sharpens: bool = True) -> None:
        self._labels, self._rows = layout.y, layout.rows
        self._classes = layout.targets.classes.size
        self._pairs = layout if isinstance(layout, OneVsOne) else None
        weights = np.where(layout.weights > 0, layout.targets.weights, 0)
        # The smoothing counts rows, so small weights must not make the sample look tiny.
        self._weights = weights / min(weights[weights > 0].mean(), 1)
        units = layout.targets.units or each_row(weights.size)
        folds = _folds(units, layout.y, np.flatnonzero(weights), check_random_state(random_state))
        if any((held != unseen).any() for held, unseen in folds):  # the earliest rows get no value
            self._weights = self._weights * np.any([held for held, _ in folds], axis=0)
        self._folds = [(held, layout.without(unseen)) for held, unseen in folds]
        self._sharpening = np.zeros(weights.size, bool)  # the rows that set the power
        if sharpens and self._classes > 2:
            self._sharpening[self._rows[:: self._rows.size * self._classes // SHARPENED_ON + 1]] = 1

    def observe(self, ids: Indices, full: Solution, solve_fold: FoldSolver) -> Observed:
        values, is_whole = self._out_of_fold(full, solve_fold)
        found = self._summary(ids, full.functions, full.decision_values, values)
        return found if is_whole else Observed(ids, found.table)

    def _summary(
        self, ids: Indices, functions: Indices, fitted: Floats, values: Floats
    ) -> Observed:
        if self._pairs is None:
            values, fitted = (v.reshape(-1, self._rows.size) for v in (values, fitted))
            return Observed(ids, np.hstack([values, self._margins(np.unique(functions), fitted)]))
        indptr, samples, signs = self._pairs.members(ids)
        weights = np.where(np.isnan(values[0]), 0, self._weights[samples])
        sigmoids = np.empty((ids.size, 2))
        fit_sigmoids(indptr, np.nan_to_num(values[0]), fitted[0], signs, weights, sigmoids)
        kept = np.flatnonzero(self._sharpening[samples] & (weights > 0))
        slopes, shifts = sigmoids[indptr.searchsorted(kept, "right") - 1].T
        logits = signs[kept] * (slopes * values[0, kept] + shifts)
        return Observed(ids, sigmoids, samples[kept], logits)

    def _power(self, observed: Sequence[Observed]) -> float:
        """Return the factor for all logits that gives the rows' own classes the least log loss.

        Each rival takes a little from the winner, so with many classes or few rows the coupled
        probabilities are too flat. A class's is nearly 1 / (1 + the sum of exp(-logit) over its
        pairs), after Price et al. (1994), and that needs no values of other pairs.
        """
        is_whole = sum(each.ids.size for each in observed if each.rows is not None)
        if not self._sharpening.any() or is_whole < np.count_nonzero(self._pairs.sizes):  # type: ignore[union-attr]
            return 1.0
        observed = sorted(observed, key=lambda each: each.ids[0])  # whichever thread was first
        rows, logits = (
            np.concatenate(parts) for parts in zip(*(o[2:] for o in observed), strict=True)
        )
        if not rows.size:
            return 1.0
        logits = logits.clip(*special.logit([CLOSEST_TO_CERTAIN, 1 - CLOSEST_TO_CERTAIN]))
        weights = self._weights * (np.bincount(rows, minlength=self._weights.size) > 0)
        share = weights.sum() / self._weights.sum()  # of the rows
        stray = STRAY * self._classes * share * np.average(logits, weights=weights[rows])

        def loss(power: float) -> float:
            odds = sums_by(rows, np.exp(-power * logits), weights.size)
            return float(weights @ np.log1p(odds) + power * stray)

        limits = {"bounds": (1, SHARPEST), "options": {"xatol": 0.01}}
        return float(optimize.minimize_scalar(loss, **limits).x)

    def calibration(self, observed: Sequence[Observed]) -> Calibration:
        """Batches may be missing."""
        if self._pairs is not None:
            sigmoids = np.zeros((self._pairs.sizes.size, 2))
            for each in observed:
                sigmoids[each.ids] = each.table
            return PairwiseSigmoids(*np.ascontiguousarray(self._power(observed) * sigmoids.T))
        labels, weights = self._labels[self._rows], self._weights[self._rows]
        totals = sums_by(labels, weights, self._classes)
        if sum(len(each.table) for each in observed) == self._classes:
            order = np.argsort(np.concatenate([each.ids for each in observed]))
            table = np.concatenate([each.table for each in observed])
            values, margins = np.hsplit(table[order] if order.size > 1 else table, [labels.size])
            weights = np.where(np.isnan(values).any(axis=0), 0, weights)
            if np.array_equal(sums_by(labels, weights, self._classes) > 0, totals > 0):
                with suppress(OutOfTimeError):
                    return _fit_softmax(values, margins, labels, weights)
        return Softmax(0.0, np.log(np.maximum(totals, 1e-300)))  # out of time

    def by_refits(
        self,
        fitted: Callable[[Indices], Floats],
        refit: Callable[[Layout, Indices, float], Floats],
    ) -> Calibration:
        """Calibrate on folds that share nothing with the full fit.

        Both return the (functions, rows) values at some rows: of the full fit, and of a fit on a
        fold's layout in a share of the time left. Rows that there is no time for do not count.
        """
        parts = [fitted(rows) for rows in np.array_split(np.arange(self._labels.size), FOLDS)]
        seen = np.hstack([part.astype(np.float32) for part in parts])
        unseen = np.full_like(seen, np.nan)
        with suppress(OutOfTimeError):
            for at, (held_out, layout) in enumerate(self._folds):
                rows = np.flatnonzero(held_out)
                unseen[:, rows] = refit(layout, rows, 1 / (len(self._folds) - at))
        if np.isnan(unseen).all():
            unseen, self._sharpening[:] = seen, False
        return self.of_values(lambda *at: seen[at], lambda *at: unseen[at])

    def of_values(self, seen: Values, unseen: Values) -> Calibration:
        """Calibrate on values that are at hand: those of the full fit, and those out of fold."""
        observed = []
        for function in range(self._classes if self._pairs is None else self._pairs.sizes.size):
            ids = np.array([function])
            rows = self._rows if self._pairs is None else self._pairs.members(ids)[1]
            if rows.size:
                own, others = (
                    np.array(values(function, rows), float)[None] for values in (seen, unseen)
                )
                observed.append(self._summary(ids, ids, own, others))
        return self.calibration(observed)

    def _out_of_fold(self, full: Solution, solve_fold: FoldSolver) -> tuple[Floats, bool]:
        """Also say if there was time for every fold. The others' rows keep the full fit's values."""
        values = full.decision_values.copy()
        ranges = np.ptp(np.nan_to_num(values), axis=1)
        if self._pairs is not None:  # each pair has a range of its own
            starts = np.flatnonzero(np.diff(full.functions[0], prepend=-1))
            ranges = np.fmax.reduceat(values[0], starts) - np.fmin.reduceat(values[0], starts)
        tol = FOLD_TOL * np.clip(np.min(ranges, where=ranges > 0, initial=1), 1e-6, 1)
        with suppress(OutOfTimeError):
            for held_out, layout in self._folds:
                if (unseen := held_out[full.samples]).any():
                    found = solve_fold(layout, float(tol))
                    np.copyto(values, found, where=unseen & ~np.isnan(found))
            return values, True
        return values, False

    def _margins(self, functions: Indices, values: Floats) -> Floats:
        """Return each function's value on each class's margin: +-1, if the class gets that far."""
        classes, starts = np.unique(self._labels[self._rows], return_index=True)
        margins = np.full((functions.size, self._classes), -1.0)
        lowest, highest = (ends.reduceat(values, starts, axis=1) for ends in (np.fmin, np.fmax))
        own = functions[:, None] == classes
        margins[:, classes] = np.where(own, np.fmin(highest, 1), np.fmax(lowest, -1))
        return margins


def _folds(units: Units, y: Indices, rows: Indices, random: Any) -> list[tuple[Mask, Mask]]:
    """Return the rows that each fold scores, and those that it is not fitted on."""

    def marked(some: Indices) -> Mask:
        return np.bincount(some, minlength=y.size) > 0

    if units.kind == "time":
        forward = forward_folds(units.take(rows), FOLDS)
        classes = np.unique(y[rows]).size
        whole = [split for split in forward if np.unique(y[rows[split.train]]).size == classes]
        if whole and np.unique(y[rows[np.concatenate([s.test for s in whole])]]).size == classes:
            return [(marked(rows[test]), ~marked(rows[train])) for train, test in whole]
        units = Units("group", units.codes * FOLDS // units.size)  # a class comes or goes
    if np.ptp(units.codes[rows]) == 0:
        units = each_row(y.size)
    # A unit that has all of a class is never held out, or its fold would lack the class.
    pairs = np.unique(units.codes[rows] * y.size + y[rows])
    alone = pairs[np.bincount(pairs % y.size)[pairs % y.size] == 1] // y.size
    if not (rows := rows[~np.isin(units.codes[rows], alone)]).size:
        return []
    folds = dealt(units.take(rows), FOLDS, y[rows], random)
    return [(held := marked(rows[folds == fold]), held) for fold in range(folds.max() + 1)]


def _fit_softmax(values: Floats, margins: Floats, labels: Indices, weights: Floats) -> Softmax:
    """Minimise the cross-entropy of softmax(slope * values + shifts), with Platt's smoothing."""
    totals = sums_by(labels, weights, len(values))
    live, rows = np.flatnonzero(totals), np.flatnonzero(weights)
    classes = live.size
    # As for the sigmoid, half a row of each class on its margin steadies a tiny sample.
    values = np.hstack([values[np.ix_(live, rows)], margins[np.ix_(live, live)]])
    labels = np.concatenate([np.searchsorted(live, labels[rows]), np.arange(classes)])
    shares = np.concatenate([weights[rows], np.full(classes, 0.5)])
    shares /= shares.sum()
    stray = SOFTMAX_STRAY if classes > 2 else 1
    smoothing = stray / (totals[live] + 2 * stray)[labels]
    targets = np.where(
        labels == np.arange(classes)[:, None], 1 - smoothing, smoothing / (classes - 1)
    )
    unit = np.sqrt(values.var(axis=0) @ shares) or 1.0

    def loss(point: Floats) -> tuple[float, Floats]:
        current_threads().check()
        logs = special.log_softmax(point[0] / unit * values + point[1:, None], axis=0)
        errors = (np.exp(logs) - targets) * shares
        gradient = np.concatenate([[np.vdot(errors, values) / unit], errors.sum(axis=1)])
        return -float((targets * logs).sum(axis=0) @ shares), gradient

    limits = [(0, None)] + [(None, None)] * classes
    start = np.concatenate([[1.0], np.zeros(classes)])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=limits, tol=1e-9).x
    shifts = np.full(totals.size, -700.0)
    shifts[live] = best[1:]
    return Softmax(float(best[0] / unit), shifts)
