"""The values that rows get from models that were fitted without them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_outlier_detector
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from mercer._arrays import Floats, Indices, Mask, Samples
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of, running, solver_options
from mercer._estimators.inputs import checked_data, checked_samples, checked_weights
from mercer._estimators.wrappers import unwrap
from mercer._formulations.layout import Targets
from mercer._loops.compile_clock import clock
from mercer._messages import option
from mercer._model.output import Classification, Novelty
from mercer._samples import count, take
from mercer._search.base import BaseSearch
from mercer._search.results import gathered
from mercer._search.runner import CrossValidation, Runner
from mercer._search.scoring import NO_SCORE, Scoring
from mercer._search.task import Split, Task, make_splits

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
        if cv is None or isinstance(cv, int | np.integer):
            kind = (
                GroupKFold if self.groups is not None else StratifiedKFold if stratified else KFold
            )
            cv = kind(FOLDS if cv is None else cv, shuffle=True, random_state=0)
        classes, y = np.zeros(0), np.zeros(count(self.X), np.intp)
        if stratified:
            classes, y = np.unique(self.y, return_inverse=True)
        splits = make_splits(cv, self.X, y, self.groups, Targets.of(y, self.weights, classes))
        if not self.anomalies.any():
            return splits
        return [Split(*(rows[~self.anomalies[rows]] for rows in split)) for split in splits]

    def fit(self, estimator: Any, rows: Indices) -> Any:
        """Return a clone that is fitted on these rows, and that takes samples as X has them."""
        fitted, size = clone(estimator), count(self.X)
        X, y, weights, groups = self.X, self.y, self.sample_weight, self.groups
        if isinstance(fitted, BaseSearch) and self.anomalies.any():
            return self._search_by_anomalies(fitted, rows)
        if rows.size < size and get_tags(fitted).input_tags.pairwise:
            weights = self.weights * np.bincount(rows, minlength=size)
        elif rows.size < size:
            X, y, weights, groups = (
                v if v is None else take(v, rows) for v in (X, y, weights, groups)
            )
        last, prefix = fitted, ""
        while isinstance(last, Pipeline):
            last, prefix = last[-1], f"{prefix}{last.steps[-1][0]}__"
        given = {"sample_weight": weights, "groups": groups if hasattr(last, "cv") else None}
        return fitted.fit(X, y, **{prefix + k: v for k, v in given.items() if v is not None})

    def _search_by_anomalies(self, search: BaseSearch, rows: Indices) -> BaseSearch:
        """Score each fold by how well it tells the anomalies from its held-out rows."""
        cv, anomalies = search.cv, np.flatnonzero(self.anomalies)
        groups = None if self.groups is None else take(self.groups, rows)
        normal = Rows(rows, None, None, groups, np.zeros(rows.size, bool))
        folds = [
            (rows[train], np.union1d(rows[test], anomalies))
            for train, test in normal.splits(cv, stratified=False)
        ]
        search.set_params(cv=folds, scoring=search.scoring or "roc_auc")
        search.fit(self.X, np.where(self.anomalies, -1, 1), self.sample_weight)
        weights = self.weights * np.bincount(rows, minlength=count(self.X))
        search.best_estimator_.fit(self.X, sample_weight=weights)
        return search.set_params(cv=cv)  # type: ignore[no-any-return]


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


def out_of_fold(fitted: Any, rows: Rows, splits: Sequence[Split]) -> Floats:
    """Return `scores_at` each row under the fitted parameters, or NaN where it is never held out."""
    _, steps, estimator = unwrap(fitted, pipelines=True)
    if not (steps or is_outlier_detector(estimator)):
        return _by_warm_starts(estimator, rows, splits)
    template, weights, found = _at_best_point(fitted), rows.weights, []
    for train, test in splits:
        fold = rows.fit(template, train)
        scores = scores_at(fold, take(rows.X, test))
        if is_outlier_detector(estimator):  # whose coefficients sum to nu times the weight
            scores *= weights.sum() / weights[train].sum()
        elif is_classifier(estimator):
            known, scores = scores, np.full((test.size, estimator.classes_.size), -np.inf)
            scores[:, np.searchsorted(estimator.classes_, fold.classes_)] = known
        found.append((test, scores))
    return gathered(weights.size, found)


def _at_best_point(fitted: Any) -> Any:
    """Return the model with its search, if it has one, replaced by the best estimator."""
    if isinstance(fitted, Pipeline):
        name, last = fitted.steps[-1]
        return Pipeline([*fitted.steps[:-1], (name, _at_best_point(last))])
    return getattr(fitted, "best_estimator_", fitted)


def _no_score(*_: Any) -> float:
    return 0.0


def _by_warm_starts(estimator: BaseSVM, rows: Rows, splits: Sequence[Split]) -> Floats:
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
    if (values := trial.out_of_fold()) is None:
        raise ValueError(f"No fold was fitted within {option('max_time', template.max_time)}.")
    if trial.unconverged or trial.timed_out:
        warnings.warn(
            "A fold's fit stopped short of tol, so the coverage may be off.",
            ConvergenceWarning,
            stacklevel=5,
        )
    return values
