"""Grow a basis on a sample of the rows, and then solve on all of them."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.metrics import r2_score

from mercer._evaluators.tiling import dense_dual_coef
from mercer._folds.splits import FOLDS, hold_out
from mercer._loops.points import DualCoef
from mercer._model.expansion import Expansion
from mercer._model.model import Model
from mercer._model.output import Calibration
from mercer._solver.options import ProgressCallback
from mercer._solver.problem import Outcome, Reports
from mercer._training.calibration import Calibrator, Observed
from mercer._training.exact.trainer import HELD_OUT_VALUES
from mercer._training.executor import Executor
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.classification import NEVER
from mercer._training.formulations.layout import Layout, Targets
from mercer._training.nystroem.features import Basis, stream_and_gram
from mercer._training.nystroem.solving import ROUGH_TOL, BasisFit, better_rows, solve_all
from mercer._training.nystroem.stream import RemoteRows
from mercer._utils.arrays import Floats, Indices, Samples, spans, sums_by
from mercer._utils.samples import as_numbers, count, stacked_points
from mercer._utils.threads import OutOfTimeError
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import support_of

DOUBLINGS = 3  # of the basis, from a uniform sample
SAMPLE_PER_POINT, SAMPLE_SHARE = 50, 1 / 10  # the larger of the two, up to four rows in five
MOST_HELD_OUT = 20_000
MIXTURES = 16  # random sums that stand for more functions than this, when points are chosen
GROWTH_SHARE = 0.25  # of the time, for the progress bar


class HeldOut:
    def __init__(self, formulation: Formulation, layout: Layout, rows: Indices) -> None:
        self.formulation, self.layout, self.rows = formulation, layout, rows

    def score(self, functions: BasisFit) -> float:
        """Return the accuracy or R^2."""
        output, targets = self.formulation.output(self.layout), self.layout.targets
        parts = spans(self.rows.size, HELD_OUT_VALUES // len(functions.weights) + 1)
        values = (self._values(functions, slice(None), self.rows[part]) for part in parts)
        predicted = np.concatenate([output.decide(each) for each in values])
        y, weights = targets.y[self.rows], targets.weights[self.rows]
        if targets.classes.size:
            return float(np.average(predicted == y, weights=weights))
        return float(r2_score(y, predicted, sample_weight=weights))

    def calibration(self, functions: BasisFit) -> Calibration:
        """These rows are unseen as they are, so they need no folds."""
        targets, weights = self.layout.targets, np.zeros(self.layout.y.size)
        weights[self.rows] = targets.weights[self.rows]
        layout = self.formulation.layout(targets._replace(weights=weights))

        def values(function: int, rows: Indices) -> Floats:
            return self._values(functions, np.array([function]), rows)[0]  # type: ignore[no-any-return]

        return Calibrator(layout, 0).of_values(values, values)

    def _values(self, functions: BasisFit, ids: Indices | slice, rows: Indices) -> Floats:
        intercepts = self.formulation.intercepts(self.layout, functions.reports)[ids, None]
        coef = functions.basis.coef(functions.weights[ids, :-1])
        return functions.basis.stream.values(rows, coef) + intercepts


@dataclass
class NystroemFit:
    kernel: Kernel
    X: Samples
    formulation: Formulation
    layout: Layout
    size: int  # of the basis
    random: np.random.Generator
    calibrator: Calibrator | None = None
    earlier: Expansion | None = None  # to start from, with the same kernel and functions
    _latest: BasisFit | None = None
    _early_calibration: Calibration | None = None  # for when there is no time for the folds
    _curve: list[tuple[int, float]] = field(default_factory=list)

    def train(self, on: Executor) -> Model:
        """Out of time, return the latest functions, which may be a sample's on a smaller basis."""
        progress, observed = on.options.progress, list[Observed]()
        progress.expect(self.layout.sizes.size)
        with suppress(OutOfTimeError):
            with progress.part(GROWTH_SHARE):
                start = self._grow(on)
            with progress.part(1 - GROWTH_SHARE) as rest:
                on = replace(on, options=replace(on.options, progress=rest))
                self._latest, observed = solve_all(
                    self.formulation,
                    self.layout,
                    start,
                    on,
                    lambda *_: progress.finished(1),
                    self.calibrator,
                )
        model = self._model()
        if self.calibrator is None:
            return model
        if self._early_calibration and len(observed) < np.count_nonzero(self.layout.sizes):
            return model.with_output(calibration=self._early_calibration)
        return model.with_output(calibration=self.calibrator.calibration(observed))

    def _grow(self, on: Executor) -> BasisFit:
        """Return a start for the fit on all rows."""
        rows, earlier = self.layout.rows, self.earlier
        sizes = sorted({-(-self.size // 2**times) for times in range(DOUBLINGS + 1)})
        if rows.size <= self.size:
            return self._on_points(self._points(rows), on)
        if earlier is None or not self._are_rows(earlier.points, on):
            first = self._points(self.random.choice(rows, sizes[0], replace=False))
            functions = self._on_points(first, on)
        else:
            functions = self._on_points(earlier.points, on, earlier)
            sizes = [size for size in sizes if size > count(earlier.points)]
            if not sizes:
                return functions
            sizes.insert(0, functions.basis.size)
        sample, held_out = self._split()
        if isinstance(self.X, RemoteRows):
            self.X.keep(np.append(sample.rows, held_out.rows))
        quick = replace(on.options, tol=ROUGH_TOL, exact=False, progress=ProgressCallback())
        for next_size in [*sizes[1:], 0]:
            on.options.progress.status(f"{functions.basis.size:,} components on a sample")
            functions, coef = self._solve_sample(sample, functions, replace(on, options=quick))
            self._latest = BasisFit.unsolved(functions.basis, functions.weights, functions.hessian)
            if on.options.seconds_left() < 0:
                raise OutOfTimeError
            if held_out.rows.size > 1:
                self._curve.append((functions.basis.size, held_out.score(functions)))
                if self.calibrator and on.options.deadline < math.inf:
                    self._early_calibration = held_out.calibration(functions)
            if (wanted := next_size - functions.basis.size) <= 0:
                break
            basis = functions.basis
            new = better_rows(self.kernel, basis, sample.rows, coef, wanted, self.random, on)
            if new.size == 0:  # the span has every row already
                break
            points = stacked_points([basis.points, self._points(new)])
            functions = self._on_points(points, on, self._expansion(functions))
        assert self._latest is not None
        return self._latest

    def _are_rows(self, points: Samples, on: Executor) -> bool:
        """Points from other data may lie nowhere near these rows."""
        stream, gram = stream_and_gram(self.kernel, points, self.X, on)
        distances = stream.nearest(self.layout.rows, gram.diagonal())
        return bool((distances <= 1e-9 * gram.diagonal()).all())

    def _points(self, rows: Indices) -> Samples:
        points = support_of(self.kernel, self.X, rows)
        numeric = self.kernel.input_kind == "numbers" and not isinstance(self.kernel, Precomputed)
        return as_numbers(points, self.kernel) if numeric else points

    def _on_points(self, points: Samples, on: Executor, old: Expansion | None = None) -> BasisFit:
        """Return the old functions, whose points are the first of these, or else constants."""
        on.threads.check()
        coef = np.zeros((self.layout.sizes.size, 0)) if old is None else old.matrix().toarray()
        basis, weights = Basis.with_weights(self.kernel, points, coef, self.X, on)
        intercepts = self.layout.mean_targets() if old is None else old.intercepts
        intercepts = np.where(intercepts == NEVER, -1, intercepts)
        self._latest = BasisFit.unsolved(basis, np.column_stack([weights, intercepts]))
        return self._latest

    def _split(self) -> tuple[Layout, HeldOut]:
        """Return a sample in which each class has its whole weight, and some rows outside it."""
        targets, rows = self.layout.targets, self.layout.rows
        size = min(max(SAMPLE_PER_POINT * self.size, SAMPLE_SHARE * rows.size), 0.8 * rows.size)
        used = targets._replace(weights=targets.weights * (self.layout.weights > 0))
        allowed, held = self._whole_units(used)
        chosen, weights = allowed.subsample(int(size), self.random), np.zeros(targets.y.size)
        labels = targets.y if targets.classes.size else np.zeros(targets.y.size, np.intp)
        totals = sums_by(labels, used.weights, max(targets.classes.size, 1))
        kept = sums_by(labels[chosen], used.weights[chosen], totals.size)
        weights[chosen] = used.weights[chosen] * totals[labels[chosen]] / kept[labels[chosen]]
        outside = self.random.permutation(held[weights[held] == 0])
        sample = self.formulation.layout(targets._replace(weights=weights))
        return sample, HeldOut(self.formulation, self.layout, np.sort(outside[:MOST_HELD_OUT]))

    def _whole_units(self, used: Targets) -> tuple[Targets, Indices]:
        """Return the targets that a sample may be drawn from, and the rows that may be held out."""
        rows = self.layout.rows
        if used.units is None or used.units.kind == "row":
            return used, rows
        own = used.take(rows)
        assert own.units is not None
        train, test = hold_out(own.units, 1 / FOLDS, own.labels, self.random.integers(2**31))
        if used.classes.size:
            test = test[np.isin(own.y[test], own.y[train])]  # the sample needs every class
        weights = used.weights.copy()
        weights[rows[test]] = 0
        return used._replace(weights=weights), rows[test]

    def _solve_sample(
        self, sample: Layout, start: BasisFit, on: Executor
    ) -> tuple[BasisFit, Floats]:
        """Return the functions, and the dual coefficients of them or of their mixtures."""
        total, places = sample.sizes.size, np.empty(sample.y.size, np.intp)
        places[sample.rows] = np.arange(sample.rows.size)
        mixing = np.eye(total) if total <= MIXTURES else self.random.normal(size=(total, MIXTURES))
        terms: dict[int, tuple[Indices, Floats]] = {}

        def keep(function: int, rows: Indices, coef: Floats) -> None:
            terms[function] = places[rows[coef != 0]], coef[coef != 0]

        functions, _ = solve_all(self.formulation, sample, start, on, keep)
        mixed = np.zeros((mixing.shape[1], sample.rows.size))
        for function, (where, coef) in sorted(terms.items()):  # whichever thread finished first
            mixed[:, where] += np.outer(mixing[function], coef)
        return functions, mixed

    def _intercepts(self, reports: Reports) -> Floats:
        return self.formulation.intercepts(self.layout, reports)

    def _expansion(self, functions: BasisFit) -> Expansion:
        coef = functions.basis.coef(functions.weights[:, :-1])
        intercepts = self._intercepts(functions.reports)
        return Expansion(self.kernel, functions.basis.points, dense_dual_coef(coef.T), intercepts)

    def _model(self) -> Model:
        if (functions := self._latest) is None:  # there was no time for anything
            reports = Reports.uncertified(self.layout.sizes.size, Outcome.MAX_TIME)
            reports.intercept[:] = self.layout.mean_targets()
            none = DualCoef(
                np.zeros(2, np.intp), np.zeros(0, np.intp), np.zeros(0), reports.gap.size
            )
            point = self._points(self.layout.rows[:1])
            expansion = Expansion(self.kernel, point, none, self._intercepts(reports))
        else:
            expansion, reports = self._expansion(functions), functions.reports
        model = Model(expansion, self.formulation.output(self.layout), reports, True, None)
        if not self._curve:
            return model
        sizes, scores = map(np.array, zip(*self._curve, strict=True))
        return replace(model, validation_curve={"n_components": sizes, "score": scores})
