"""Fit probabilities to the values that rows get from models that have not seen them."""

from typing import Any

import numpy as np
from scipy import optimize, special

from mercer._arrays import Floats, Indices, sums_by
from mercer._loops.sigmoid import fit_sigmoids
from mercer._model.probability import Calibration, PairwiseSigmoids, Softmax
from mercer._solver.budget import Recorder
from mercer._solver.solve import Solver
from mercer._training.formulations.base import Formulation, Solved, guessing
from mercer._training.formulations.classification import TwoSided
from mercer._training.sides import Pairs

FOLDS = 5
FOLD_TOL = 0.02  # of the margin: far below the noise of a sigmoid's fit


class Calibrator:
    """Solves each batch's folds from its full solution, while its kernel rows are at hand."""

    def __init__(
        self, formulation: Formulation, labels: Indices, weights: Floats, random: Any
    ) -> None:
        self._labels = labels
        weights = np.where(formulation.weights > 0, weights, 0)
        # The smoothing counts rows, so small weights must not make the sample look tiny.
        self._weights = weights / min(weights[weights > 0].mean(), 1)
        fold = _stratified_folds(labels, np.flatnonzero(weights), random)
        self._folds = [(fold == f, formulation.without(fold == f)) for f in range(fold.max() + 1)]
        sides = formulation.sides if isinstance(formulation, TwoSided) else None
        self._pairs = sides if isinstance(sides, Pairs) else None
        self._rows = formulation.rows

    def observe(self, numbers: Indices, full: Solved, solver: Solver) -> Floats:
        """Return a row for each of the batch's functions: its sigmoid, or its out-of-fold values."""
        values = full.values.copy()
        solver = solver.spending(tol=FOLD_TOL, exact=False, recorder=Recorder())
        for held_out, formulation in self._folds:
            if (unseen := held_out[full.samples]).any():
                values[:, unseen] = formulation.solve(numbers, guessing(full.coef), solver).values[
                    :, unseen
                ]
        if self._pairs is None:
            return values.reshape(-1, self._rows.size)
        bounds, samples, signs = self._pairs.members(numbers)
        sigmoids = np.empty((numbers.size, 2))
        fit_sigmoids(bounds, values[0], signs, self._weights[samples], sigmoids)
        return sigmoids

    def calibration(self, findings: Floats) -> Calibration:
        """Take what `observe` returned, for all functions in order."""
        if self._pairs is None:
            return _fit_softmax(findings, self._labels[self._rows], self._weights[self._rows])
        return PairwiseSigmoids(*np.ascontiguousarray(findings.T))


def _stratified_folds(labels: Indices, rows: Indices, random: Any) -> Indices:
    """Return each row's fold. The only row of a class gets none, or its fold would lack the class."""
    rows = random.permutation(rows[np.bincount(labels[rows])[labels[rows]] > 1])
    fold = np.full(labels.size, -1)
    fold[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(rows.size) % FOLDS
    return fold


def _fit_softmax(values: Floats, labels: Indices, weights: Floats) -> Softmax:
    """Minimise the cross-entropy of softmax(slope * values + shifts), with Platt's smoothing."""
    totals = sums_by(labels, weights, len(values))
    live, rows = np.flatnonzero(totals), np.flatnonzero(weights)
    classes = live.size
    # As for the sigmoid, half a row of each class on its margin steadies a tiny sample.
    values = np.hstack([values[np.ix_(live, rows)], 2 * np.eye(classes) - 1])
    labels = np.concatenate([np.searchsorted(live, labels[rows]), np.arange(classes)])
    shares = np.concatenate([weights[rows], np.full(classes, 0.5)])
    shares /= shares.sum()
    doubt = 1 / (totals[live] + 2)[labels]
    targets = np.where(labels == np.arange(classes)[:, None], 1 - doubt, doubt / (classes - 1))
    unit = np.sqrt(values.var(axis=0) @ shares)

    def loss(point: Floats) -> tuple[float, Floats]:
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
