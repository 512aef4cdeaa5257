"""Run a formulation's problems, and gather their solutions into functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, Samples, sums_by
from mercer._gram.source import Gram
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
from mercer._training.schedule import Schedule, caches_rows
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

    def schedule(self, formulation: Formulation, tasks: int = 1) -> Schedule:
        if self._convex is None:
            self._convex = looks_convex(self.embedding, formulation.rows, self.kernel, self.threads)
        return Schedule(self.embedding, formulation, self.memory, self.threads, tasks)

    def caches_rows(self, formulation: Formulation) -> bool:
        return caches_rows(Gram(self.embedding, self.threads, self.memory), formulation.sizes)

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
        schedule = self.schedule(formulation)
        parts = schedule.run(task, schedule.batches(repeated=calibrator is not None), self.budget)
        return self.assemble(formulation, parts, calibrator.calibration() if calibrator else None)

    def assemble(
        self,
        formulation: Formulation,
        parts: Sequence[Part],
        calibration: Calibration | None = None,
    ) -> Fit:
        reports, terms = _joined(formulation, parts)
        offsets = formulation.offsets(reports)
        support, weights = _by_point(terms, formulation.rows, self.embedding.size, offsets.size)
        expansion = Expansion(self.kernel, self.kernel._support(self.X, support), weights, offsets)
        norms = sums_by(terms.functions, terms.values * terms.heights, offsets.size)
        norms = norms.clip(0) if self._convex else norms
        return Fit(expansion, support, reports, bool(self._convex), norms, calibration)

    def stack(
        self, fits: Sequence[tuple[Formulation, Sequence[Part]]]
    ) -> tuple[Indices, Weights, Floats]:
        """Return the support rows, weights and offsets of all these fits' functions, in turn."""
        offsets, stacked = list[Floats](), []
        for formulation, parts in fits:
            reports, terms = _joined(formulation, parts)
            stacked.append(terms._replace(functions=terms.functions + sum(map(len, offsets))))
            offsets.append(formulation.offsets(reports))
        rows, size = fits[0][0].rows, self.embedding.size
        return *_by_point(
            _concatenated(stacked), rows, size, sum(map(len, offsets))
        ), np.concatenate(offsets)


def _joined(formulation: Formulation, parts: Sequence[Part]) -> tuple[Floats, Terms]:
    reports = np.empty((formulation.sizes.size, REPORT_WIDTH))
    for part in parts:
        reports[part.numbers] = part.reports
    return reports, _concatenated([part.terms for part in parts])


def _concatenated(terms: Sequence[Terms]) -> Terms:
    return Terms(*map(np.concatenate, zip(*terms, strict=True)))


def _by_point(terms: Terms, order: Indices, size: int, functions: int) -> tuple[Indices, Weights]:
    """Return the samples that have a term, in the given order, and their weights."""
    counts = np.bincount(terms.samples, minlength=size)
    support = order[counts[order] > 0]
    rank = np.empty(size, np.min_scalar_type(size))  # NumPy sorts 16-bit keys in linear time
    rank[support] = np.arange(support.size)
    sorting = np.argsort(rank[terms.samples], kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts[support])])
    return support, Weights(starts, terms.functions[sorting], terms.values[sorting], functions)
