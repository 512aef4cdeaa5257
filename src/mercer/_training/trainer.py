"""Run a formulation's problems, and gather their solutions into functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, Samples, sums_by
from mercer._loops.optimality import REPORT_WIDTH
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._model.probability import Calibration
from mercer._solver.budget import Budget
from mercer._solver.solve import Solver
from mercer._threads import Threads
from mercer._training.calibration import Calibrator
from mercer._training.convexity import looks_convex
from mercer._training.formulations.base import Formulation, Guess, Solved, Terms, cold
from mercer._training.schedule import Schedule
from mercer.kernels import Kernel


@dataclass(frozen=True)
class Fit:
    expansion: Expansion
    support: Indices  # the training rows that are its points
    reports: Floats
    convex: bool
    squared_norms: Floats  # of the functions, where their coefficients sum to zero
    calibration: Calibration | None = None


class Part(NamedTuple):
    """What is kept of one batch's solutions."""

    numbers: Indices
    reports: Floats
    terms: Terms

    @classmethod
    def of(cls, numbers: Indices, solved: Solved) -> "Part":
        return cls(numbers, solved.reports, solved.terms())


class Trainer:
    """One training set under one kernel."""

    def __init__(
        self, kernel: Kernel, X: Samples, budget: Budget, memory: int, threads: Threads
    ) -> None:
        self.kernel, self.X, self.budget = kernel, X, budget
        self.memory, self.threads = memory, threads
        self.embedding = kernel._embed(X)
        self._convex = kernel.is_psd

    def schedule(self, formulation: Formulation) -> Schedule:
        if self._convex is None:
            self._convex = looks_convex(self.embedding, formulation.rows, self.kernel, self.threads)
        return Schedule(self.embedding, formulation, self.memory, self.threads)

    def fit(
        self, formulation: Formulation, guess: Guess = cold, calibrator: Calibrator | None = None
    ) -> Fit:
        def task(numbers: Indices, solver: Solver) -> Part:
            solved = formulation.solve(numbers, guess, solver)
            if calibrator is not None:
                calibrator.observe(numbers, solved, solver)
            self.budget.listener.finished(numbers.size)
            return Part.of(numbers, solved)

        self.budget.listener.expect(formulation.sizes.size)
        parts = self.schedule(formulation).run(task, self.budget, repeated=calibrator is not None)
        return self.assemble(formulation, parts, calibrator.calibration() if calibrator else None)

    def assemble(
        self,
        formulation: Formulation,
        parts: Sequence[Part],
        calibration: Calibration | None = None,
    ) -> Fit:
        reports = np.empty((formulation.sizes.size, REPORT_WIDTH))
        for part in parts:
            reports[part.numbers] = part.reports
        offsets = formulation.offsets(reports)
        terms = Terms(*map(np.concatenate, zip(*(part.terms for part in parts), strict=True)))
        support, weights = by_point(terms, formulation.rows, self.embedding.size, offsets.size)
        expansion = Expansion(self.kernel, self.kernel._support(self.X, support), weights, offsets)
        norms = sums_by(terms.functions, terms.values * terms.heights, offsets.size)
        norms = norms.clip(0) if self._convex else norms
        return Fit(expansion, support, reports, bool(self._convex), norms, calibration)


def by_point(terms: Terms, order: Indices, size: int, functions: int) -> tuple[Indices, Weights]:
    """Return the samples that have a term, in the given order, and their weights."""
    counts = np.bincount(terms.samples, minlength=size)
    support = order[counts[order] > 0]
    rank = np.empty(size, np.min_scalar_type(size))  # NumPy sorts 16-bit keys in linear time
    rank[support] = np.arange(support.size)
    sorting = np.argsort(rank[terms.samples], kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts[support])])
    return support, Weights(starts, terms.functions[sorting], terms.values[sorting], functions)
