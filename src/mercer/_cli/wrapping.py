"""Put round the estimator what the options ask for: a search, a threshold, a coverage, outputs."""

import difflib
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import get_scorer_names

from mercer._arrays import Array, Indices
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import TrainOptions
from mercer._cli.target import named_class
from mercer._cli.validation import Validation
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of
from mercer._meta.conformal import Conformal
from mercer._meta.multi_output import MultiOutput
from mercer._search.estimators import SearchCV, search_over
from mercer._search.kernel_axes import mention_untuned
from mercer._search.scoring import OF_A_CLASS
from mercer._search.threshold import ThresholdRule, not_two_classes, usual_positive

_OF_NUMBERS = (
    "error",
    "r2",
    "explained_variance",
    "deviance",
    "d2_absolute",
    "d2_pinball",
    "d2_tweedie",
)
_OF_AMOUNTS = ("percentage", "log_error", "deviance", "tweedie")  # which standardising would void
_OF_PROBABILITIES = ("log_loss", "brier", "roc_auc_ov")


def check_options(options: TrainOptions) -> None:
    """Refuse what is wrong whatever the data is."""
    decision, scoring = options.decision, options.validation.scoring
    if decision.threshold is not None:
        ThresholdRule.of(decision.threshold)
    if decision.coverage is not None and not 0 < decision.coverage < 1:
        raise ValueError(f"--coverage is a share, such as 0.9. Got {decision.coverage:g}.")
    if scoring is None:
        return
    if not options.tune:
        raise ValueError("--scoring says what --tune is to maximise, so it needs --tune.")
    if scoring not in (names := get_scorer_names()):
        near = difflib.get_close_matches(scoring, names) or ["accuracy", "f1", "roc_auc", "r2"]
        raise ValueError(
            f"--scoring {scoring} is none of scikit-learn's scorers. Try {' or '.join(near)}."
        )
    if any(part in scoring for part in _OF_PROBABILITIES) and not options.settings.probability:
        raise ValueError(f"--scoring {scoring} needs --probability.")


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
        self._check(max([each.size for each, _ in classes], default=0))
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
        if self._kernel.is_expression:
            mention_untuned(estimator.kernel, "--tune-kernel")
        return search_over(estimator, fixed | grid, **how)

    def _check(self, classes: int) -> None:
        decision, scoring = self._options.decision, self._options.validation.scoring
        regression = is_regressor(self._estimator)
        if decision.threshold is not None and classes != 2:
            raise not_two_classes("threshold", classes)
        if decision.positive is not None and (regression or classes > 2):
            raise not_two_classes("pos_label", classes)
        if scoring is None:
            return
        if any(part in scoring for part in _OF_NUMBERS) != regression:
            task = "regression, such as r2" if regression else "classes, such as f1 or roc_auc"
            raise ValueError(f"--scoring {scoring} does not suit the task. Choose one for {task}.")
        if any(part in scoring for part in _OF_AMOUNTS) and not self._options.columns.no_scale:
            raise ValueError(f"--scoring {scoring} needs the target as it is. Use --no-scale.")
        if classes > 2 and scoring in ("roc_auc", "precision", "recall", "f1", "jaccard"):
            other = "roc_auc_ovr --probability" if scoring == "roc_auc" else f"{scoring}_macro"
            raise ValueError(f"--scoring {scoring} is for two classes. For {classes}, use {other}.")
