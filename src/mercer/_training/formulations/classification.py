"""Classifiers: made of two-class problems, or the joint one of Crammer and Singer (2002)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from mercer._loops.batch import FINISHED_EXACTLY
from mercer._model.output import Classification, is_in_pairs
from mercer._solver.problem import JointProblem, Outcome, Problems, Reports, Request
from mercer._training.formulations.base import Formulation, InitialCoef, Run, Solution
from mercer._training.formulations.layout import ByClass, Layout, OneVsOne, OneVsRest, Targets
from mercer._utils.arrays import Floats, Indices, Mask, sums_by
from mercer._utils.messages import for_reader, option

NEVER = -1e30  # the value of a class that has no weight, where the largest value wins
MOST_PAIRS = 2**24  # of 5,793 classes, whose fit takes several gigabytes with one row in each
# The steps that NuSVC may spend on its margin, in multiples of those that it took to reach tol.
COLLAPSED_EFFORT, NARROW_EFFORT, FEWEST_STEPS = 2.5, 30, 10_000
VANISHED = 1 / 30  # of the gap: a margin below this gets no more than a small problem's effort


@dataclass(frozen=True, kw_only=True)
class ClassifierFormulation(Formulation):
    class_weight: dict[Any, float] | str | None
    method: str = "ovo"
    infeasible = (
        "C=inf asks for a hard margin, but the classes are not separable with this kernel, or only "
        "by a margin too thin for float64. Use a finite C."
    )

    def layout(self, targets: Targets) -> ByClass:
        classes = targets.classes.size
        if not is_in_pairs(self.method, classes):
            return OneVsRest(targets, self._class_weights(targets))
        if (pairs := math.comb(classes, 2)) > MOST_PAIRS:
            raise ValueError(
                f"y has {classes:,} distinct labels, which make {pairs:,} pairs of classes; the "
                f"limit is {MOST_PAIRS:,}. If y is a quantity, use SVR."
            )
        return OneVsOne(targets, self._class_weights(targets))

    def output(self, layout: Layout) -> Classification:
        assert isinstance(layout, ByClass)
        return Classification(layout.targets.classes, layout.class_weights, self.method)

    def _class_weights(self, targets: Targets) -> Floats:
        classes, totals, weights = targets.classes, targets.totals, np.ones(targets.totals.size)
        if self.class_weight == "balanced":  # among the classes that have any weight
            weights = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        elif self.class_weight is not None:
            weights = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if np.count_nonzero(totals * weights) < 2:
            source = for_reader("sample_weight and class_weight", "--weight", "the -wi options")
            raise ValueError(f"Fewer than two classes have any weight. Check {source}.")
        return weights


@dataclass(frozen=True, kw_only=True)
class CSVCFormulation(ClassifierFormulation):
    """Maximise sum(a) - (y a).K.(y a) / 2 with 0 <= a <= C weight and y.a = 0; coef is y a.

    The squared hinge has no upper bound, and 1 / (2 C weight) on the diagonal of K.
    """

    squared: bool = False

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, samples, signs = layout.members(ids)
        bound = self.C * signs * layout.weights[samples]
        box = Problems.in_box(indptr, samples, signs, np.minimum(bound, 0), np.maximum(bound, 0))
        return box.squared() if self.squared else box

    def intercepts(self, layout: Layout, reports: Reports) -> Floats:
        if isinstance(layout, OneVsRest):
            return np.where(layout.totals > 0, reports.intercept, NEVER)
        return super().intercepts(layout, reports)


@dataclass(frozen=True, kw_only=True)
class NuSVCFormulation(ClassifierFormulation):
    """Maximise -(y a).K.(y a) / 2 with 0 <= a <= weight, each side's a summing to nu W / 2.

    W is the pair's total weight. The function is then scaled to a margin of 1.
    """

    nu: float
    path, starts_at_zero = ("nu",), False

    def layout(self, targets: Targets) -> ByClass:
        layout = super().layout(targets)
        totals, limit = layout.totals, self.largest_nu(targets)
        if self.nu > limit * (1 + 1e-12):
            most, least = totals.argmax(), np.where(totals > 0, totals, np.inf).argmin()
            names, unit = targets.classes.tolist(), 10.0 ** (math.floor(math.log10(limit)) - 1)
            size = "{:g} rows" if np.all(layout.weights == 1) else "weight {:g}"
            largest = f"{math.floor(limit / unit + 1e-11) * unit:g}"
            advice = for_reader(
                f"nu <= {largest}, or SVC with class_weight",
                f"--nu {largest} or less, or -e svc --balanced",
                f"-n {largest} or less, or -s 0 with -wi",
            )
            raise ValueError(
                f"{option('nu', self.nu)} is infeasible for classes {names[most]!r} "
                f"({size.format(totals[most])}) and {names[least]!r} ({size.format(totals[least])}): "
                f"use {advice}."
            )
        return layout

    def largest_nu(self, targets: Targets) -> float:
        totals = targets.totals * self._class_weights(targets)
        return float(2 / (1 + totals.max() / totals[totals > 0].min()))

    def state(self, layout: Layout, ids: Indices) -> Problems:
        indptr, samples, signs = layout.members(ids)
        bound, group = signs * layout.weights[samples], (signs < 0).astype(np.uint8)
        sides = _side_weights(indptr, bound)
        # The minimum matters only in a fold, where nu may fall just short of feasible.
        totals = np.outer(np.minimum(self.nu * sides.sum(axis=1) / 2, sides.min(axis=1)), [1, -1])
        lower, upper = np.minimum(bound, 0), np.maximum(bound, 0)
        return Problems(indptr, samples, np.zeros(samples.size), lower, upper, group, totals)

    def start(self, run: Run, initial: InitialCoef) -> Floats:
        """Undo the scaling to a margin of 1, by the bounds or by the sum."""
        problems, coef = run.box, super().start(run, initial)
        index, sizes, half = problems.problem_index, np.abs(coef[0]), problems.totals[:, 0]
        room, by_bounds = problems.upper - problems.lower, np.zeros(half.size)
        np.maximum.at(by_bounds, index, sizes / np.where(room, room, np.inf))
        by_sum = sums_by(index, sizes, half.size) / np.where(half, 2 * half, np.inf)
        scales = np.where(by_sum > 1.1 * by_bounds, by_sum, np.where(by_bounds, by_bounds, 1))
        return np.asarray(coef / scales[index])

    def requests(self, run: Run) -> Iterator[Request]:
        """Tighten the tolerance until it also holds at a margin of 1.

        That is a C-SVC with C = 1 / margin, so as the margin collapses the work must have a limit.
        """
        reports, strictness = run.solutions.reports, np.full(run.ids.size, 0.5)
        yield Request(strictness)
        usual_steps = np.maximum(reports.steps, FEWEST_STEPS)
        while True:
            margins, gaps, collapsed = _margins(run)
            limits = usual_steps * np.where(collapsed, COLLAPSED_EFFORT, NARROW_EFFORT)
            vanished = reports.second_intercept - reports.intercept < 2 * VANISHED * reports.gap
            limits[vanished] = 1.5 * FEWEST_STEPS
            resume = np.isin(reports.outcome, (Outcome.CONVERGED, Outcome.MAX_ITER))
            resume &= reports.steps < np.minimum(limits, run.options.max_steps)
            resume &= ((gaps > run.options.tol) | collapsed) & (strictness > 1e-30)
            if not resume.any():
                return
            # A gap swings while it falls, so only a goal that is reached shows how small it can be.
            wanted = np.where(collapsed, strictness / np.where(vanished, 1000, 4), 0.4 * margins)
            strictness = np.minimum(strictness / 2, wanted)
            yield Request(strictness, np.flatnonzero(resume), limits)

    def finish(self, run: Run) -> Solution:
        problems, reports = run.box, run.solutions.reports
        margins, gaps, collapsed = _margins(run)
        causes = np.where(gaps > 1e-3, Outcome.NO_MARGIN, Outcome.STALLED)
        causes[reports.steps >= run.options.max_steps] = Outcome.MAX_ITER
        causes[reports.outcome == Outcome.MAX_TIME] = Outcome.MAX_TIME
        reports.outcome[:] = np.where((gaps > run.options.tol) | collapsed, causes, 0)
        reports.gap[:] = np.where(collapsed, np.maximum(gaps, 2), gaps)
        reports.intercept[:] = (reports.intercept + reports.second_intercept) / 2 / margins
        if (one_sided := problems.totals[:, 0] == 0).any():
            sides = _side_weights(problems.indptr, problems.lower + problems.upper)
            reports.intercept[one_sided] = np.sign(sides[:, 0] - sides[:, 1])[one_sided]
        for values in (run.solutions.coef, run.solutions.scores):
            values /= margins[problems.problem_index]
        return super().finish(run)


def _side_weights(indptr: Indices, bound: Floats) -> Floats:
    """Return each problem's weight on its positive and on its negative side."""
    sides = 2 * np.repeat(np.arange(indptr.size - 1), np.diff(indptr)) + (bound < 0)
    return sums_by(sides, np.abs(bound), 2 * indptr.size - 2).reshape(-1, 2)


def _margins(run: Run) -> tuple[Floats, Floats, Mask]:
    """Return the margins, the KKT gaps at a margin of 1, and which margins are within the gap."""
    reports = run.solutions.reports
    margins, certified = (reports.second_intercept - reports.intercept) / 2, reports.gap < np.inf
    margins[(run.box.totals[:, 0] == 0) | (~certified & (margins <= 0))] = 1
    collapsed = certified & (margins <= reports.gap)
    margins = np.maximum(np.where(collapsed, reports.gap, margins), 1e-150)
    # At a margin of 1 the two sides share one intercept, so their gaps may add up.
    return margins, reports.gap * np.maximum(2 / margins, 1), collapsed


class CrammerSingerFormulation(ClassifierFormulation):
    starts_at_zero = False

    def layout(self, targets: Targets) -> ByClass:
        return ByClass(targets, self._class_weights(targets))

    def state(self, layout: Layout, ids: Indices) -> JointProblem:
        live, rows = _has_weight(layout), layout.rows
        labels = np.maximum(np.cumsum(live) - 1, 0)[layout.y[rows]]
        return JointProblem(rows, np.flatnonzero(live), labels, self.C * layout.weights[rows])

    def start(self, run: Run, initial: InitialCoef) -> Floats:
        return initial(run.layout.rows, _functions(run.layout))[_has_weight(run.layout)]

    def requests(self, run: Run) -> Iterator[Request]:
        """A small problem is finished to rounding error, as the usual ones are."""
        yield Request()
        reports, size = run.solutions.reports, run.layout.rows.size
        if size <= FINISHED_EXACTLY and run.options.exact and not reports.outcome[0]:
            gap, before = reports.gap[0], [array.copy() for array in run.solutions]
            yield Request(1e-10 / run.options.tol, None, reports.steps + 5000 + 200 * size)
            if reports.gap[0] >= gap:
                for array, earlier in zip(run.solutions, before, strict=True):
                    array[:] = earlier
            reports.outcome[0] = Outcome.CONVERGED

    def finish(self, run: Run) -> Solution:
        functions, live = _functions(run.layout), _has_weight(run.layout)
        coef, values = np.zeros(functions.shape), np.full(functions.shape, NEVER)
        coef[live], values[live] = run.solutions.coef, run.solutions.scores
        return Solution(run.solutions.reports, run.layout.rows, functions, coef, values)

    def intercepts(self, layout: Layout, reports: Reports) -> Floats:
        return np.where(_has_weight(layout), 0.0, NEVER)


def _has_weight(layout: Layout) -> Mask:
    """A class without weight takes no part, as if its rows were not there."""
    return sums_by(layout.y, layout.weights, layout.targets.classes.size) > 0


def _functions(layout: Layout) -> Indices:
    classes = layout.targets.classes.size
    return np.broadcast_to(np.arange(classes)[:, None], (classes, layout.rows.size))
