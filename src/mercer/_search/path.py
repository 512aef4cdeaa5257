"""Cross-validate values of C and epsilon under one kernel, each starting from the last."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.base import is_classifier

from mercer._arrays import Array, Floats, Indices, spans
from mercer._embedding.tiling import product
from mercer._estimators.base import Machine
from mercer._loops.optimality import OUTCOME
from mercer._samples import take
from mercer._search.results import Trial
from mercer._search.task import Split, Task
from mercer._solver.problem import Outcome
from mercer._solver.solve import Solver
from mercer._threads import OutOfTimeError
from mercer._training.calibration import Calibrator
from mercer._training.formulations.base import Formulation, Guess, cold, guessing
from mercer._training.trainer import Fit, Part, Trainer
from mercer._training.warm_start import stretched
from mercer.kernels import Precomputed

HELD_OUT_VALUES = 2**21  # that are computed at a time


@dataclass
class _Case:
    """One grid point on one fold."""

    trial: Trial
    fold: int
    machine: Machine
    formulation: Formulation
    calibrator: Calibrator | None
    parts: list[Part] = field(default_factory=list)


def predictions(machine: Machine, values: Floats) -> Array:
    """Return what the formulations would take as y, from (functions, rows) values."""
    return machine._rule()(values, None) if is_classifier(machine) else values[0]  # type: ignore[no-any-return]


class Path:
    """Some folds under one kernel. A batch of problems runs through all cases on one solver, which
    keeps its kernel rows, since a held-out row only has its bounds set to zero.
    """

    def __init__(self, task: Task, trainer: Trainer) -> None:
        self.task, self.trainer = task, trainer
        self._last: dict[tuple[int, int], tuple[float, Floats]] = {}  # by batch and fold: C, coef

    def run(self, trials: Sequence[Trial], folds: Sequence[int], protected: Trial | None) -> None:
        """Fill in the trials' scores. After the deadline only the protected trial is begun."""
        cases = [case for trial in trials for fold in folds if (case := self._case(trial, fold))]
        if not cases:
            return
        schedule = self.trainer.schedule(cases[0].formulation)
        batches, problems = schedule.batches(repeated=True), cases[0].formulation.sizes.size

        def run_batch(numbers: Indices, solver: Solver) -> None:
            for case in cases:
                case.trial.late |= solver.budget.seconds_left() < 0 and case.trial is not protected
                if not (case.trial.late and case.trial is not protected) and not case.trial.error:
                    self._solve(case, numbers, solver)
                solver.budget.listener.finished(numbers.size / problems)

        schedule.run(run_batch, batches, self.trainer.budget)
        whole = [case for case in cases if len(case.parts) == len(batches)]
        self.trainer.threads.map(
            self._score, [[c for c in whole if c.fold == fold] for fold in folds]
        )
        self._last = {key: last for key, last in self._last.items() if key[1] in folds}

    def _case(self, trial: Trial, fold: int) -> _Case | None:
        task = self.task
        self.trainer.threads.check()
        machine, weights = task.machine(trial.params), task.training_weights(fold)
        try:
            formulation = machine._formulation(task.y, weights, task.variables)
        except ValueError as error:
            trial.error = error
            return None
        calibrator = (
            None if task.scoring.direct else machine._calibrator(formulation, task.y, weights)
        )
        return _Case(trial, fold, machine, formulation, calibrator)

    def _solve(self, case: _Case, numbers: Indices, solver: Solver) -> None:
        began, batch, C = time.perf_counter(), int(numbers[0]), case.machine._C
        guess: Guess = cold
        # The same fold at the last C is the nearer start; failing that, the fold before.
        if last := self._last.get((batch, case.fold)) or self._last.get((batch, case.fold - 1)):
            guess = stretched(guessing(last[1]), case.formulation.weights, last[0], C)
        try:
            solved = case.formulation.solve(numbers, guess, solver)
            findings = case.calibrator.observe(numbers, solved, solver) if case.calibrator else None
        except ValueError as error:
            case.trial.error = error
            return
        self._last[batch, case.fold] = C, solved.coef
        case.parts.append(Part.of(numbers, solved, findings))
        case.trial.fit_times[case.fold] += time.perf_counter() - began

    def _score(self, cases: list[_Case]) -> None:
        """Score the cases of one fold."""
        if not cases:
            return
        began, task, split = time.perf_counter(), self.task, self.task.split(cases[0].fold)
        predicted = self._held_out(cases, split.test) if task.scoring.direct else None
        for place, case in enumerate(cases):
            self.trainer.threads.check()
            outcomes = np.concatenate([part.reports[:, OUTCOME] for part in case.parts])
            case.trial.late |= bool((outcomes == Outcome.MAX_TIME).any())
            case.trial.unconverged += bool(outcomes.any())
            try:
                if predicted is None:
                    score = self._score_model(case, split)
                else:
                    score = task.scoring.of_predictions(
                        task.y[split.test], predicted[place], split.test
                    )
                case.trial.scores[case.fold] = score
            except OutOfTimeError:
                raise
            except Exception as error:  # noqa: BLE001 - a scorer is the user's code
                case.trial.error = error
        for case in cases:
            case.trial.score_times[case.fold] = (time.perf_counter() - began) / len(cases)

    def _held_out(self, cases: list[_Case], rows: Indices) -> Array:
        """Return each case's predictions, with each kernel value computed once for all of them."""
        embedding, threads = self.trainer.embedding, self.trainer.threads
        support, weights, offsets = self.trainer.stack([(c.formulation, c.parts) for c in cases])
        chunks = []
        for part in spans(rows.size, max(HELD_OUT_VALUES // offsets.size, 64)):
            values = product(embedding, rows[part], embedding, support, weights, threads)
            by_case = zip(cases, np.split(values + offsets[:, None], len(cases)), strict=True)
            chunks.append([predictions(case.machine, own) for case, own in by_case])
        return np.concatenate(chunks, axis=1)

    def _score_model(self, case: _Case, split: Split) -> float:
        """Hand the scorer the estimator that a fit on the fold's training rows would be."""
        task, model = self.task, copy.copy(case.machine)
        fit = _renumbered(
            self.trainer.assemble(case.formulation, case.parts, case.calibrator), split.train
        )
        X_train, X_test = take(task.X, split.train), take(task.scoring.X, split.test)
        if isinstance(fit.expansion.kernel, Precomputed):
            X_train, X_test = X_train[:, split.train], task.X[np.ix_(split.test, split.train)]
            model.n_features_in_ = split.train.size
            model.__dict__.pop("feature_names_in_", None)
        model._publish(fit, X_train, task.y[split.train])
        return task.scoring.of_model(model, X_test, split.test)


def _renumbered(fit: Fit, train: Indices) -> Fit:
    """Number the support vectors by their places among the training rows."""
    order = np.argsort(train, kind="stable")
    support = order[np.searchsorted(train[order], fit.support)]
    if isinstance(fit.expansion.kernel, Precomputed):
        fit = replace(fit, expansion=replace(fit.expansion, points=support))
    return replace(fit, support=support)
