"""Run a fit's problems, and gather their solutions into functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices, Samples
from mercer._loops.optimality import OFFSET, REPORT_WIDTH
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._solver.budget import Budget
from mercer._solver.problem import Problems
from mercer._solver.solve import solve
from mercer._threads import Threads
from mercer._training.convexity import looks_convex
from mercer._training.schedule import in_batches, open_gram
from mercer.kernels import Kernel


class Terms(NamedTuple):
    """The coefficients that are not zero."""

    samples: Indices
    functions: Indices
    values: Floats


@dataclass(frozen=True)
class Fit:
    expansion: Expansion
    support: Indices  # the training rows that are its points
    reports: Floats
    convex: bool


class Trainer:
    """One training set under one kernel."""

    def __init__(
        self, kernel: Kernel, X: Samples, budget: Budget, memory: int, threads: Threads
    ) -> None:
        self.kernel, self.X, self.budget = kernel, X, budget
        self.memory, self.threads = memory, threads
        self.embedding = kernel._embed(X)

    def fit(self, sizes: Indices, build: Callable[[Indices], Problems], order: Indices) -> Fit:
        """Solve problems of these sizes, built by number. Support rows are kept in `order`."""
        convex = self.kernel.is_psd
        if convex is None:
            convex = looks_convex(self.embedding, order, self.kernel, self.threads)
        gram = open_gram(self.embedding, sizes, self.memory, self.threads)
        reports = np.empty((sizes.size, REPORT_WIDTH))
        self.budget.listener.expect(sizes.size)

        def run(numbers: Indices) -> Terms:
            problems = build(numbers)
            solutions = solve(problems, gram, self.budget)
            reports[numbers] = solutions.reports
            used = solutions.coef.nonzero()[0]
            owners = np.searchsorted(problems.bounds, used, side="right") - 1
            return Terms(problems.samples[used], numbers[owners], solutions.coef[used])

        parts = in_batches(run, sizes, gram, self.memory)
        terms = Terms(*map(np.concatenate, zip(*parts, strict=True)))
        support, weights = _by_point(terms, order, self.embedding.size, sizes.size)
        points = self.kernel._support(self.X, support)
        expansion = Expansion(self.kernel, points, weights, reports[:, OFFSET].copy())
        return Fit(expansion, support, reports, convex)


def _by_point(terms: Terms, order: Indices, size: int, functions: int) -> tuple[Indices, Weights]:
    counts = np.bincount(terms.samples, minlength=size)
    support = order[counts[order] > 0]
    rank = np.empty(size, np.min_scalar_type(size))  # NumPy sorts 16-bit keys in linear time
    rank[support] = np.arange(support.size)
    sorting = np.argsort(rank[terms.samples], kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts[support])])
    return support, Weights(starts, terms.functions[sorting], terms.values[sorting], functions)
