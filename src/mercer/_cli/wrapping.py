"""Wrap the estimator as the options ask: a search, a threshold, a coverage, outputs."""

from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from mercer._arrays import Array, Indices
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import TrainOptions
from mercer._cli.train_checks import check_task
from mercer._cli.validation import Validation
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of
from mercer._meta.conformal import Conformal
from mercer._meta.multi_output import MultiOutput
from mercer._search.estimators import SearchCV, search_over
from mercer._search.kernel_axes import default_widths
from mercer._search.scoring import OF_A_CLASS
from mercer._search.threshold import usual_positive
from mercer._tables.preprocess.answers import named_class


class Wrapping:
    """`targets` has each output's values, for all rows."""

    def __init__(
        self,
        estimator: BaseSVM,
        options: TrainOptions,
        kernel: KernelChoice,
        targets: list[Array],
        validation: Validation,
    ) -> None:
        self._estimator, self._options, self._kernel = estimator, options, kernel
        self._validation, self._several = validation, len(targets) > 1
        self._labels = targets if is_classifier(estimator) else []
        classes = [np.unique(labels, return_counts=True) for labels in self._labels]
        most = max([each.size for each, _ in classes], default=0)
        check_task(options, is_regressor(estimator), most)
        # Each output's positive class, if it has two.
        self.positives: list[Any] = [None] * max(len(targets), 1)
        for at, (labels, counts) in enumerate(classes):
            if (asked := options.decision.positive) is not None:
                self.positives[at] = named_class(asked, labels)
            elif labels.size == 2:
                self.positives[at] = labels.tolist()[usual_positive(labels, counts)]

    @property
    def has_folds(self) -> bool:
        return self._options.tune or self._options.decision.needs_folds

    def on(self, rows: Indices) -> Any:
        """Return the unfitted estimator for these rows, whose number decides that of its folds."""
        options, estimator = self._options, clone(self._estimator)
        decision, cv = options.decision, None
        if self.has_folds:
            flag = (
                "--tune" if options.tune else "--threshold" if decision.threshold else "--coverage"
            )
            cv = self._validation.inner_splitter(rows, self._labels, flag)
        if options.tune or decision.threshold:
            estimator = self._search(estimator, cv)
        if decision.coverage is not None:
            estimator = Conformal(estimator, decision.coverage, cv)
        return MultiOutput(estimator) if self._several else estimator

    def _search(self, estimator: BaseSVM, cv: Any) -> Any:
        """Return a search for whatever the options have left open."""
        options, settings = self._options, self._options.settings
        scoring, threshold = options.validation.scoring, options.decision.threshold
        how: dict[str, Any] = {"cv": cv, "scoring": scoring}
        if threshold is not None:
            how["threshold"] = threshold
        elif settings.balanced:
            how["scoring"] = scoring or "balanced_accuracy"
        if (threshold or scoring in OF_A_CLASS) and len(set(self.positives)) == 1:
            how["pos_label"] = self.positives[0]
        if not options.tune:  # one point, for its out-of-fold values
            name = formulation_of(estimator).path[-1]
            how["scoring"] = "accuracy"  # which a fold of one class has too
            return SearchCV(estimator, {name: [getattr(estimator, name)]}, **how)
        given = {"C": settings.C, "nu": settings.nu, "epsilon": settings.epsilon}
        if isinstance(estimator.kernel, str):
            given["gamma"] = self._kernel.given.get("gamma")
        fixed = {name: [value] for name, value in given.items() if value is not None}
        if options.search.per_column:
            how["per_column"] = True
        if options.search.tune_kernel:
            return search_over(estimator, fixed, tune_kernel=True, **how)
        grid = self._kernel.grid(estimator.kernel)
        if (
            not self._kernel.is_expression
        ):  # an option fixes a width even where it equals the class's default
            widths = default_widths(estimator.kernel)
            fixed |= {name: [estimator.get_params()[name]] for name in widths}
        return search_over(estimator, fixed | grid, **how)
