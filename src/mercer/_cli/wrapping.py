"""Wrap the estimator as the options ask: a search, a threshold, a coverage, outputs."""

from typing import Any

import numpy as np

from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import TrainOptions
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of
from mercer._meta.conformal import Conformal
from mercer._meta.multi_output import MultiOutput
from mercer._search.estimators import SearchCV, search_over
from mercer._search.kernel_axes import default_widths
from mercer._search.scoring import OF_A_CLASS
from mercer._search.threshold import usual_positive
from mercer._tables.preprocess.answers import named_class


def positive_classes(options: TrainOptions, labels: list[Any], outputs: int) -> list[Any]:
    """Return each output's positive class, or None unless it has two. A classifier has `labels`."""
    positives: list[Any] = [None] * outputs
    for at, y in enumerate(labels):
        classes, counts = np.unique(np.array(y.tolist()), return_counts=True)
        if (asked := options.decision.positive) is not None:
            positives[at] = named_class(asked, classes)
        elif classes.size == 2:
            positives[at] = classes.tolist()[usual_positive(classes, counts)]
    return positives


def wrapped(
    estimator: Any, options: TrainOptions, kernel: KernelChoice, positives: list[Any]
) -> Any:
    """Their folds come from the groups that each fit is given."""
    if options.tune or options.decision.threshold:
        estimator = _search(estimator, options, kernel, positives)
    if options.decision.coverage is not None:
        estimator = Conformal(estimator, options.decision.coverage)
    return MultiOutput(estimator) if len(positives) > 1 else estimator


def _search(
    estimator: BaseSVM, options: TrainOptions, kernel: KernelChoice, positives: list[Any]
) -> Any:
    """Return a search for whatever the options have left open."""
    settings, threshold = options.settings, options.decision.threshold
    how: dict[str, Any] = {"scoring": (scoring := options.validation.scoring)}
    if threshold is not None:
        how["threshold"] = threshold
    elif settings.balanced:
        how["scoring"] = scoring or "balanced_accuracy"
    if (threshold or scoring in OF_A_CLASS) and len(set(positives)) == 1:
        how["pos_label"] = positives[0]
    if not options.tune:  # one point, for its out-of-fold values
        name = formulation_of(estimator).path[-1]
        how["scoring"] = "accuracy"  # which a fold of one class has too
        return SearchCV(estimator, {name: [getattr(estimator, name)]}, **how)
    given = {"C": settings.C, "nu": settings.nu, "epsilon": settings.epsilon}
    if isinstance(estimator.kernel, str):
        given["gamma"] = kernel.given.get("gamma")
    fixed = {name: [value] for name, value in given.items() if value is not None}
    if options.search.per_column:
        how["per_column"] = True
    if options.search.tune_kernel:
        return search_over(estimator, fixed, tune_kernel=True, **how)
    if not kernel.is_expression:  # an option fixes a width, even at the class's default
        fixed |= {name: [estimator.get_params()[name]] for name in default_widths(estimator.kernel)}
    return search_over(estimator, fixed | kernel.grid(estimator.kernel), **how)
