"""The fits of `mercer train`: those that are scored, and the last, on all rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.utils.validation import has_fit_parameter

from mercer._cli.options import TrainOptions
from mercer._cli.terminal import on_terminal, tell
from mercer._cli.validation import Validation
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import with_model
from mercer._estimators.predictor import Predicted, predictor_of
from mercer._folds.units import Units, each_row
from mercer._solver.problem import Outcome
from mercer._tables.preprocess.columns import Preprocessing
from mercer._utils.arrays import Indices, Samples
from mercer._utils.messages import notice, quoted
from mercer._utils.samples import count, take
from mercer._validation.scores import (
    ScoredRows,
    Scores,
    for_scoring,
    over_classes,
    over_folds,
    scores_of,
)
from mercer._validation.search.base import BaseSearch
from mercer._wrappers.table_training import TrainingTable

if TYPE_CHECKING:
    from mercer._cli.cluster import OnCluster  # which needs Dask

OF_HOLDOUT = ".holdout"  # ends the name of the checkpoint of the fit that is scored


@dataclass
class Fitter:
    """Each fit leaves the table's model fitted."""

    table: TrainingTable
    options: TrainOptions
    positives: list[Any]
    cluster: "OnCluster | None"
    fewest_groups: int  # with fewer, a fit's own folds ignore them
    _searched: Validation | None = None  # under which the model was last fitted

    def scores(self, validation: Validation) -> Scores | None:
        """Return the scores of all held-out rows together, and for several splits their spread."""
        if not (splits := validation.splits()):
            return None
        doing, folds = "Tuning" if self.options.tune else "Fitting", []
        for at, split in enumerate(splits, 1):
            step = f"{doing}, to score on {split.test.size:,} held-out rows"
            X = self._fit(
                validation, split.train, f"Fold {at}: {step.lower()}" if splits[1:] else step
            )
            folds.append(self._predicted(take(X, split.test)))
        rows, weights = [split.test for split in splits], self.table.weights
        pooled = self._score(validation.units, np.concatenate(rows), folds)
        if len(splits) == 1:
            return pooled
        each = [
            self._score(validation.units, own, [found])
            for own, found in zip(rows, folds, strict=True)
            if weights is None or weights[own].any()
        ]
        return over_folds(pooled, each) | {"folds": len(splits)}

    def fit_all(self, validation: Validation) -> None:
        """The model keeps its positive class, for later scores."""
        self._fit(validation, np.arange(count(self.table.X)), "Fitting on all rows")
        for one, label in zip(predictor_of(self.table.model).outputs, self.positives, strict=True):
            if label is not None and not hasattr(one.estimator, "pos_label_"):
                position = one.estimator.classes_.tolist().index(label)
                with_model(one.estimator, one.model.with_output(positive=position))

    def keep_lines(self, lines: Any) -> None:
        """Let `explain` say where the support vectors are, given the file's index of the rows."""
        for one in predictor_of(self.table.model).outputs:
            if training := one.model.training:
                own = np.asarray(lines, np.intp)[training.support]
                training = training._replace(lines=own, line_unit=lines.name)
                with_model(one.estimator, replace(one.model, training=training))

    def fitted_rows(self, rows: int) -> int | None:
        """Count those of the last fit. None means that the time ran out part of the way through."""
        table = self.table
        models = [one.model for one in predictor_of(table.model).outputs]
        if subsamples := [model.fitted_rows for model in models if model.fitted_rows]:
            return min(subsamples)
        if any(Outcome.MAX_TIME in model.reports.outcome for model in models):
            return None
        unused = np.zeros(count(table.X), bool) if table.weights is None else table.weights == 0
        if is_outlier_detector(table.model) and table.targets:
            unused |= table.targets[0] < 0  # labelled anomalies
        return rows - int(unused.sum()) if rows == unused.size else rows

    def _fit(self, validation: Validation, rows: Indices, step: str) -> Samples:
        """Fit the model on these rows, and return the features of all rows."""
        if on_terminal():
            tell(step, "step")
        return self.table.fit(rows, {}, partial(self._train, validation, rows))

    def _train(
        self,
        validation: Validation,
        rows: Indices,
        estimator: Any,
        preprocessing: Preprocessing,
        X: Samples,
        y: Any,
        given: dict[str, Any],
    ) -> Any:
        options, part = self.options, estimator
        earlier: Any = getattr(self.table.model, "estimator_", None)
        is_last = rows.size == count(self.table.X)
        is_searched = isinstance(earlier, BaseSearch) and self._searched is validation
        self._searched = validation
        if is_last and is_searched and not (earlier.threshold or options.validation.cv):
            # A search that has been made is not made again: only its best estimator is refitted.
            estimator, part = earlier, earlier.best_estimator_
            vars(estimator).pop("out_of_fold_values_", None)  # which are of other rows
        if checkpoint := options.long_fit.checkpoint:
            given["checkpoint"] = checkpoint if is_last else checkpoint + OF_HOLDOUT
        if has_fit_parameter(part, "groups"):
            given["groups"] = self._units(validation, rows).as_groups(options.validation.seed)
        _set_verbose(part, on_terminal())
        if self.cluster:
            self.cluster.fit(part, preprocessing, X, y, given, validation, rows)
        else:
            part.fit(X, y, **given)
        _set_verbose(part, False)
        return estimator

    def _units(self, validation: Validation, rows: Indices) -> Units:
        units = validation.units.take(rows)
        if units.kind != "group" or units.size >= self.fewest_groups:
            return units
        notice(
            f"{quoted(validation.column)} has too few groups to calibrate the false alarms on, so "
            "they are calibrated on its rows, and a new group may raise more."
        )
        return each_row(rows.size)

    def _predicted(self, features: Samples) -> list[Predicted]:
        found = for_scoring(predictor := predictor_of(self.table.model), features)
        for at, classes in enumerate(self.table.classes):
            found[at] = over_classes(found[at], predictor.outputs[at].estimator.classes_, classes)
        return found

    def _score(self, units: Units, rows: Indices, parts: list[list[Predicted]]) -> Scores:
        table, predictor = self.table, predictor_of(self.table.model)
        weights = None if table.weights is None else table.weights[rows]
        sample = ScoredRows.of(rows.size, weights, units.take(rows))
        truths = [y[rows] for y in table.targets]
        outputs = zip(predictor.outputs, self.positives, strict=True)
        positives = [getattr(one.estimator, "pos_label_", usual) for one, usual in outputs]
        return scores_of(predictor, truths, parts, sample, positives, table.classes)


def _set_verbose(model: Any, verbose: bool) -> None:
    if isinstance(model, BaseSVM | BaseSearch):
        model.set_params(verbose=verbose)
        return
    own = vars(model)
    inner = [own["estimator"], own.get("estimator_"), *own.get("estimators_", ())]
    for each in filter(None, inner):
        _set_verbose(each, verbose)
