"""The fits of `mercer train`: those that are scored, and the last, on all rows."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector

import mercer
from mercer._arrays import Indices, Samples
from mercer._cli.advice import mention_long_fit
from mercer._cli.model_choice import is_nystroem
from mercer._cli.options import TrainOptions
from mercer._cli.predictor import Predicted, Predictor, joined, over_classes
from mercer._cli.scores import Scores, over_folds, overall, score
from mercer._cli.terminal import on_terminal, tell
from mercer._cli.train_checks import OF_HOLDOUT
from mercer._cli.validation import Split, Validation, some
from mercer._cli.wrapping import Wrapping
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import with_model
from mercer._messages import DataError
from mercer._meta.outputs import parts_of
from mercer._meta.table_model import TableModel, TrainingTable, preprocessing_of, set_fitted
from mercer._samples import take
from mercer._search.base import BaseSearch
from mercer._solver.problem import Outcome


@dataclass
class Fitter:
    model: TableModel  # which each fit leaves fitted
    table: TrainingTable
    estimator: BaseSVM
    wrapping: Wrapping
    validation: Validation
    options: TrainOptions
    remote: Any  # the RemoteParts, if the table is only a sample

    def scores(self, splits: list[Split]) -> Scores:
        """Return the scores of all held-out rows together, and for several splits their spread."""
        doing, folds = "Tuning" if self.options.tune else "Fitting", list[list[Predicted]]()
        for at, (kept, held) in enumerate(splits, 1):
            step = f"{doing} on {kept.size:,} rows, to score on the other {held.size:,}"
            step = f"Fitting, to score on {held.size:,} rows" if self.remote else step
            self._check_classes(kept)
            X = self._fit(kept, f"Fold {at}: {step.lower()}" if splits[1:] else step, OF_HOLDOUT)
            predictor = Predictor(self.model)
            folds.append(predictor.for_scoring(take(X, held)))
            for at, one in enumerate(predictor.outputs if is_classifier(self.estimator) else ()):
                classes = np.unique(self.table.targets[at])
                folds[-1][at] = over_classes(folds[-1][at], one.estimator.classes_, classes)
        rows = [held for _, held in splits]
        pooled = self._score(
            np.concatenate(rows), [joined([*each]) for each in zip(*folds, strict=True)]
        )
        if len(splits) == 1:
            return pooled
        weights = self.validation.weights
        scored = [
            each
            for each in zip(rows, folds, strict=True)
            if weights is None or weights[each[0]].any()
        ]
        return over_folds(pooled, [self._score(*each) for each in scored]) | {"folds": len(splits)}

    def fit_all(self, anomaly: str) -> None:
        """The model keeps its positive class, or its label of anomalies, for later scores."""
        rows = np.arange(self.validation.size)
        size = "" if self.remote else f"{rows.size:,} "
        self._fit(rows, f"Fitting on all {size}rows", "")
        set_fitted(
            self.model,
            replace(preprocessing_of(self.model), anomaly=anomaly),
            self.model.estimator_,
        )
        for one, label in zip(parts_of(self.model).outputs, self.wrapping.positives, strict=True):
            if label is not None and not hasattr(one.estimator, "pos_label_"):
                position = one.estimator.classes_.tolist().index(label)
                with_model(one.estimator, one.model.with_output(positive=position))

    def fitted_rows(self) -> int | None:
        """Count the rows of the last fit. None means that the time ran out part of the way through."""
        models = [one.model for one in parts_of(self.model).outputs]
        if subsamples := [model.fitted_rows for model in models if model.fitted_rows]:
            return min(subsamples)
        if any(Outcome.MAX_TIME in model.reports.outcome for model in models):
            return None
        if self.remote:
            return self.remote.rows
        weights = self.validation.weights
        used = np.ones(self.validation.size, bool) if weights is None else weights > 0
        if is_outlier_detector(self.estimator) and self.table.targets:
            used &= self.table.targets[0] > 0  # labelled anomalies are left out
        return int(used.sum())

    def _fit(self, rows: Indices, step: str, suffix: str) -> Samples:
        """Fit the model on these rows, and return the features of all rows."""
        options, weights = self.options, some(self.validation.weights, rows)
        used = slice(None) if weights is None else weights > 0
        preprocessing, X, y = self.table.learn(
            rows[used], None if weights is None else weights[used]
        )
        earlier = getattr(self.model, "estimator_", None)
        checkpoint, scheduler = options.long_fit.checkpoint, options.long_fit.scheduler
        # A cluster's time cannot be told from this machine's.
        if earlier is None and not (
            options.settings.max_time or is_nystroem(self.estimator) or scheduler
        ):
            mention_long_fit(
                self.estimator,
                X,
                y.iloc[:, 0].to_numpy() if hasattr(y, "iloc") else y,
                options.tune,
            )
        if on_terminal():
            tell(step, "step")
        given = {"sample_weight": weights, "checkpoint": checkpoint and checkpoint + suffix}
        is_last = rows.size == self.validation.size
        if (
            is_last
            and isinstance(earlier, BaseSearch)
            and not (earlier.threshold or options.validation.cv)
        ):
            # A search that has been made is not made again: only its best estimator is refitted.
            fitted, part = earlier, earlier.best_estimator_
            fitted.__dict__.pop("out_of_fold_values_", None)  # which are of other rows
        else:
            self.model.estimator = self.wrapping.on(rows)
            fitted = part = self.wrapping.on(rows)
        if options.settings.probability or (fitted is part and self.wrapping.has_folds):
            given["groups"] = self.validation.units(rows)
        given = {name: value for name, value in given.items() if value is not None}
        _set_verbose(part, on_terminal())
        if scheduler:
            from mercer.distributed._parquet import connected
        with connected(scheduler) if scheduler else nullcontext() as client:
            data = X if is_last else take(X, rows), some(y, rows)
            if self.remote:
                *found, given["sample_weight"] = self.remote.collections(
                    client, preprocessing, rows
                )
                data = found[0], found[1]
            if client is None:
                part.fit(*data, **given)
            else:
                mercer.distributed.fit(part, *data, client=client, **given)
        _set_verbose(part, False)
        set_fitted(self.model, preprocessing, fitted)
        return X

    def _check_classes(self, kept: Indices) -> None:
        for labels in self.table.targets if is_classifier(self.estimator) else ():
            if np.unique(labels[kept]).size < 2:
                raise DataError(
                    f"A {self.validation.kind} split leaves only the class {labels[kept].tolist()[0]!r} "
                    "to fit on. Add rows of the others, or use --holdout 0 and no --cv."
                )

    def _score(self, rows: Indices, found: list[Predicted]) -> Scores:
        sample, (_, outputs, several) = self.validation.sample(rows), parts_of(self.model)
        truths, each = [y[rows] for y in self.table.targets], {}
        for at, one in enumerate(outputs):
            classes = np.unique(self.table.targets[at]) if is_classifier(self.estimator) else None
            truth = truths[at] if truths else None
            positive = getattr(one.estimator, "pos_label_", self.wrapping.positives[at])
            each[one.target.name] = score(one, truth, found[at], sample, classes, positive)
        return overall(each, truths, found, sample) if several else each.popitem()[1]


def _set_verbose(model: Any, verbose: bool) -> None:
    if isinstance(model, BaseSVM | BaseSearch):
        model.set_params(verbose=verbose)
        return
    own = vars(model)
    inner = [own["estimator"], own.get("estimator_"), *own.get("estimators_", ())]
    for each in filter(None, inner):
        _set_verbose(each, verbose)
