"""The values that rows get from models that were fitted without them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_outlier_detector
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mercer._arrays import Floats, Indices, Mask, Samples
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, running, solver_options
from mercer._estimators.inputs import checked_data, checked_samples, checked_weights
from mercer._estimators.predictor import last_step
from mercer._estimators.wrappers import unwrap
from mercer._formulations.layout import Targets
from mercer._loops.compile_clock import clock
from mercer._messages import parameter
from mercer._meta.base import fitted_clone
from mercer._model.output import Classification, Novelty
from mercer._samples import count, take
from mercer._search.base import BaseSearch
from mercer._search.out_of_fold import NO_ROWS, FoldValues, gathered, reference_rows, rows_to_score
from mercer._search.runner import CrossValidation, Runner
from mercer._search.scoring import NO_SCORE, Scoring
from mercer._search.task import Split, Task, in_groups, is_count, make_splits
from mercer._solver.problem import Outcome

FOLDS = 5


@dataclass(frozen=True)
class Rows:
    """What `fit` was given."""

    X: Samples
    y: Any
    sample_weight: Floats | None
    groups: Any
    anomalies: Mask  # the rows that a one-class model is told not to learn from

    @property
    def weights(self) -> Floats:
        return checked_weights(self.sample_weight, count(self.X)) * ~self.anomalies

    def splits(self, cv: Any, stratified: bool) -> Sequence[Split]:
        """Split the rows that are not anomalies. A number of folds are shuffled."""
        if self.groups is not None:
            cv = in_groups(cv, stratified)
        elif is_count(cv):
            cv = (StratifiedKFold if stratified else KFold)(
                FOLDS if cv is None else cv, shuffle=True, random_state=0
            )
        classes, y = np.zeros(0), np.zeros(count(self.X), np.intp)
        if stratified:
            classes, y = np.unique(self.y, return_inverse=True)
        splits = make_splits(cv, self.X, y, self.groups, Targets.of(y, self.weights, classes))
        if not self.anomalies.any():
            return splits
        return [Split(*(rows[~self.anomalies[rows]] for rows in split)) for split in splits]

    def fit(self, estimator: Any, rows: Indices) -> Any:
        """Return a clone that is fitted on these rows, and that takes samples as X has them."""
        (last, prefix), size = last_step(estimator), count(self.X)
        X, y, weights, groups = self.X, self.y, self.sample_weight, self.groups
        if isinstance(last, BaseSearch) and self.anomalies.any():
            if prefix:
                raise ValueError(
                    "To search by labelled anomalies, put the Pipeline round Conformal."
                )
            return self._search_by_anomalies(clone(last), rows)
        cv = getattr(last, "cv", None)
        lists_rows = not is_count(cv) and (hasattr(cv, "test_fold") or not hasattr(cv, "split"))
        if rows.size < size and (lists_rows or get_tags(estimator).input_tags.pairwise):
            weights = self.weights * np.bincount(rows, minlength=size)
        elif rows.size < size:
            X, y, weights, groups = (
                v if v is None else take(v, rows) for v in (X, y, weights, groups)
            )
        return fitted_clone(estimator, X, y, weights, groups)

    def _search_by_anomalies(self, search: BaseSearch, rows: Indices) -> BaseSearch:
        """Score each fold by how well it ranks the anomalies below its held-out rows."""
        cv, scoring, anomalies = search.cv, search.scoring, np.flatnonzero(self.anomalies)
        among = rows if is_count(cv) else np.arange(self.anomalies.size)
        groups = None if self.groups is None else take(self.groups, among)
        splits = Rows(among, None, None, groups, np.zeros(among.size, bool)).splits(cv, False)
        normal = [[np.intersect1d(among[side], rows) for side in split] for split in splits]
        folds = [
            (train, np.union1d(test, anomalies))
            for train, test in normal
            if train.size and test.size
        ]
        if isinstance(scoring, str) and scoring not in ANOMALY_SCORES:
            allowed = f"{' or '.join(ANOMALY_SCORES)} with labelled anomalies"
            raise ValueError(f"{parameter('scoring')} must be {allowed}. Got {scoring!r}.")
        search.set_params(cv=folds, scoring=ANOMALY_SCORES.get(scoring or "roc_auc", scoring))
        search.fit(self.X, np.where(self.anomalies, -1, 1), self.sample_weight)
        weights = self.weights * np.bincount(rows, minlength=count(self.X))
        search.best_estimator_.fit(self.X, sample_weight=weights)
        return search.set_params(cv=cv, scoring=scoring or "roc_auc")  # type: ignore[no-any-return]


def _precision_of_anomalies(model: Any, X: Samples, y: Any, sample_weight: Any = None) -> float:
    return float(
        average_precision_score(y < 0, -model.decision_function(X), sample_weight=sample_weight)
    )


ANOMALY_SCORES = {"roc_auc": "roc_auc", "average_precision": _precision_of_anomalies}


def features_of(fitted: Any, X: Samples) -> tuple[BaseSVM, Samples]:
    """Return the estimator inside, and the checked samples that it takes for X."""
    _, steps, estimator = unwrap(fitted, pipelines=True)
    for step in steps:
        X = step.transform(X)
    return estimator, checked_samples(estimator, estimator.kernel_, X, fitting=False)


def scores_at(fitted: Any, X: Samples) -> Floats:
    """Return predictions, each class's margin, or a one-class model's sums without intercept."""
    estimator, X = features_of(fitted, X)
    expansion, output = (model := model_of(estimator)).expansion, model.output
    if isinstance(output, Novelty):
        expansion = replace(expansion, intercepts=np.zeros(1))
    rule = output.margins if isinstance(output, Classification) else output.decision_values
    return expansion.values(X, estimator.n_jobs, rule)


def out_of_fold(fitted: Any, rows: Rows, splits: Sequence[Split]) -> Floats | None:
    """Return `scores_at` each row under the fitted parameters, or NaN where it is never held out.

    Return None if `max_time` stops a fit, since the folds' models then say little of the final one.
    """
    _, steps, estimator = unwrap(fitted, pipelines=True)
    if _ran_out_of_time(fitted):
        return None
    if not (steps or is_outlier_detector(estimator)):
        return _by_warm_starts(estimator, rows, splits)
    template, weights, found = _at_best_point(fitted), rows.weights, []
    reference = reference_rows(weights, len(splits)) if is_classifier(estimator) else NO_ROWS
    for train, test in splits:
        fold, (scored, seen) = rows.fit(template, train), rows_to_score(train, test, reference)
        if _ran_out_of_time(fold):
            return None
        scores = scores_at(fold, take(rows.X, scored))
        if is_outlier_detector(estimator):  # whose coefficients sum to nu times the weight
            scores *= weights.sum() / weights[train].sum()
        elif is_classifier(estimator):
            known, scores = scores, np.full((scored.size, estimator.classes_.size), -np.inf)
            scores[:, np.searchsorted(estimator.classes_, fold.classes_)] = known
        found.append(FoldValues(test, seen, scores))
    final = scores_at(fitted, take(rows.X, reference)) if reference.size else None
    return gathered(weights.size, found, final)


def _ran_out_of_time(fitted: Any) -> bool:
    return Outcome.MAX_TIME in model_of(unwrap(fitted, pipelines=True).estimator).reports.outcome


def _at_best_point(fitted: Any) -> Any:
    """Return the model with its search, if it has one, replaced by the best estimator."""
    if isinstance(fitted, Pipeline):
        name, last = fitted.steps[-1]
        return Pipeline([*fitted.steps[:-1], (name, _at_best_point(last))])
    return getattr(fitted, "best_estimator_", fitted)


def _no_score(*_: Any) -> float:
    return 0.0


def _by_warm_starts(estimator: BaseSVM, rows: Rows, splits: Sequence[Split]) -> Floats | None:
    """Run a search of one point, whose folds share the fitted kernel and its values."""
    template = clone(estimator)
    template.set_params(kernel=estimator.kernel_, gamma="scale", degree=3, coef0=0.0)
    X, targets, columns = checked_data(template, estimator.kernel_, rows.X, rows.y, rows.weights)
    keeps = "margins" if is_classifier(template) else "decision_values"
    scoring = Scoring(NO_SCORE, _no_score, X, targets.y, None)
    task = Task(template, X, targets, columns, 1.0, splits, scoring, keeps, needs_values=True)
    options = solver_options(template, clock())
    with running(template, options, template) as executor:
        executor.threads.seconds_left = options.seconds_to_cutoff
        (trial,) = Runner(executor).evaluate(CrossValidation(task), [{}])
    if trial.error is not None:
        raise trial.error
    return None if trial.timed_out else trial.out_of_fold(task.at_reference(estimator))
