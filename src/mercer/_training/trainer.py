"""Run a formulation's problems, and gather their solutions into functions."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, Samples, sums_by
from mercer._embedding.base import Embedding
from mercer._embedding.device import placed
from mercer._gram.source import Gram
from mercer._loops.optimality import OFFSET
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._model.probability import Calibration
from mercer._samples import count
from mercer._solver.budget import Budget
from mercer._solver.solve import Solver
from mercer._solver.unfinished import uncertified
from mercer._threads import OutOfTimeError, Threads
from mercer._training.calibration import Calibrator
from mercer._training.formulations.base import Formulation, Guess, Solved, Terms
from mercer._training.kernel_checks import vetted
from mercer._training.schedule import Schedule, caches_rows
from mercer.kernels import Kernel

PATIENCE = 300  # rounds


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
    findings: Floats | None = None  # of the calibrator

    @classmethod
    def of(cls, numbers: Indices, solved: Solved, findings: Floats | None = None) -> "Part":
        return cls(numbers, solved.reports, solved.terms(), findings)


class Trainer:
    """One training set under one kernel."""

    def __init__(
        self,
        kernel: Kernel,
        X: Samples,
        budget: Budget,
        memory: int,
        threads: Threads,
        device: str = "cpu",
    ) -> None:
        self.kernel, self.X, self.budget, self.device = kernel, X, budget, device
        self.memory, self.threads = memory, threads
        self.convex = kernel.is_psd
        self._schedule: Schedule | None = None

    @cached_property
    def embedding(self) -> Embedding:
        return placed(self.kernel._embed(self.X), self.device, self.kernel)

    def schedule(self, formulation: Formulation, tasks: int = 1) -> Schedule:
        """Return the schedule, which all of a trainer's formulations share with their layout."""
        if self._schedule is None:
            gram = Gram(self.embedding, self.threads, self.memory)
            self.embedding, self.convex, consistent = vetted(
                self.kernel, self.X, gram, formulation.rows, self.convex
            )
            if not consistent:  # every round would seem to gain, for ever
                self.budget = replace(self.budget, patience=PATIENCE)
            self._schedule = Schedule(self.embedding, formulation, self.memory, self.threads, tasks)
        return self._schedule

    def caches_rows(self, formulation: Formulation) -> bool:
        return caches_rows(Gram(self.embedding, self.threads, self.memory), formulation.sizes)

    def fit(self, formulation: Formulation, guess: Guess, calibrator: Calibrator | None) -> Fit:
        self.budget.listener.expect(formulation.sizes.size)
        parts: list[Part] = []
        with suppress(OutOfTimeError):
            batches = self.schedule(formulation).batches(repeated=calibrator is not None)
            parts = self.solve_batches(formulation, guess, calibrator, batches)
        return self.assemble(formulation, parts, calibrator)

    def solve_batches(
        self,
        formulation: Formulation,
        guess: Guess,
        calibrator: Calibrator | None,
        batches: Sequence[Indices],
    ) -> list[Part]:
        """Return the parts that there was time to begin."""

        def task(numbers: Indices, solver: Solver) -> Part | None:
            try:
                self.threads.check()
                solved = formulation.solve(numbers, guess, solver)
            except OutOfTimeError:
                return None
            part = Part.of(
                numbers, solved, calibrator.observe(numbers, solved, solver) if calibrator else None
            )
            self.note(part)
            return part

        return list(filter(None, self.schedule(formulation).run(task, batches, self.budget)))

    def note(self, part: Part) -> None:
        self.budget.listener.finished(part.numbers.size)
        self.budget.recorder.finished(*part.terms[:3])
        self.budget.recorder.tick()

    def assemble(
        self, formulation: Formulation, parts: Sequence[Part], calibrator: Calibrator | None = None
    ) -> Fit:
        reports, terms = _joined(formulation, parts)
        offsets, calibration = formulation.offsets(reports), None
        support, weights = by_point(terms, formulation.rows, count(self.X), offsets.size)
        points = self.kernel._support(self.X, support)
        norms = squared_norms(terms, offsets.size, bool(self.convex))
        if calibrator is not None:
            calibration = calibrator.calibration(
                [(part.numbers, part.findings) for part in parts if part.findings is not None]
            )
        expansion = Expansion(self.kernel, points, weights, offsets, self.device)
        return Fit(expansion, support, reports, bool(self.convex), norms, calibration)

    def stack(
        self, fits: Sequence[tuple[Formulation, Sequence[Part]]]
    ) -> tuple[Indices, Weights, Floats]:
        """Return the support rows, weights and offsets of all these fits' functions, in turn."""
        offsets, stacked = list[Floats](), []
        for formulation, parts in fits:
            reports, terms = _joined(formulation, parts)
            stacked.append(terms._replace(functions=terms.functions + sum(map(len, offsets))))
            offsets.append(formulation.offsets(reports))
        rows, size, joined = fits[0][0].rows, self.embedding.size, np.concatenate(offsets)
        return *by_point(concatenated(stacked), rows, size, joined.size), joined


def squared_norms(terms: Terms, functions: int, convex: bool) -> Floats:
    norms = sums_by(terms.functions, terms.values * terms.heights, functions)
    return norms.clip(0) if convex else norms


def _joined(formulation: Formulation, parts: Sequence[Part]) -> tuple[Floats, Terms]:
    reports = uncertified(formulation.sizes.size)
    if sum(part.numbers.size for part in parts) < len(reports):
        reports[:, OFFSET] = formulation.baseline()
    for part in parts:
        reports[part.numbers] = part.reports
    return reports, concatenated([part.terms for part in parts])


def concatenated(terms: Sequence[Terms]) -> Terms:
    none = Terms(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), np.zeros(0))
    return Terms(*map(np.concatenate, zip(none, *terms, strict=True)))


def by_point(terms: Terms, order: Indices, size: int, functions: int) -> tuple[Indices, Weights]:
    """Return the samples that have a term, in the given order, and their weights."""
    counts = np.bincount(terms.samples, minlength=size)
    support = order[counts[order] > 0]
    rank = np.empty(size, np.min_scalar_type(size))  # NumPy sorts 16-bit keys in linear time
    rank[support] = np.arange(support.size)
    sorting = np.argsort(rank[terms.samples], kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts[support])])
    return support, Weights(starts, terms.functions[sorting], terms.values[sorting], functions)
