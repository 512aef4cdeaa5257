"""Say when a fit will be long, or a model or its score would mislead."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from mercer._cli.options import TrainOptions
from mercer._cli.terminal import tell
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.kernel_choice import learns_kernel
from mercer._loops.compile_clock import clock
from mercer._solver.problem import Outcome
from mercer._solver.small import LARGEST_SMALL
from mercer._training.exact.subsamples import FIRST_ROWS, LOCAL_POWER, POWER
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Samples
from mercer._utils.messages import counted, option, parameter, quoted
from mercer._utils.samples import count, sample_rows, take
from mercer._validation.scores import Scores
from mercer._wrappers.table_default import MOST_EXACT

LONG = 600  # seconds
# The trials end at this share of the rows, so together they take at most 4% of the fit's time.
LAST_TRIAL = 1 / 16
LONG_TRIAL = 5  # seconds: a trial that takes this long is the last
WORST_POWER = 2.5
CLEAR_GAIN = 0.005  # of accuracy or R^2
NOISE = 1.4  # over sqrt(rows): two standard errors, where a tenth of a held-out fifth changes
RARE = 0.2  # of an even share of the rows


def mention_default(estimator: BaseSVM) -> None:
    if learns_kernel(estimator):
        tell("Chose to learn the kernel from the table. --kernel rbf gives a plain one.")
    else:
        tell(
            "Chose a plain RBF kernel for these many columns of numbers, since on a sample a learnt "
            "one did no better. --kernel learned gives that."
        )


def mention_long_fit(estimator: BaseSVM, X: Samples, y: Any, tuning: bool) -> None:
    if (seconds := forecast(estimator, X, y)) <= LONG:
        return
    minutes = float(f"{seconds / 60:.1g}")  # a second digit would mislead
    time = (
        f"{minutes:.0f} minutes"
        if minutes < 100
        else f"{float(f'{seconds / 3600:.1g}'):,.0f} hours"
    )
    tell(
        f"An exact fit on {count(X):,} rows looks like taking about {time}"
        f"{', and --tune makes many' if tuning else ''}. --components 1000 trains a smaller svc or "
        "svr in a time that is linear in the rows, and --max-time SECONDS sets a limit."
    )


def forecast(estimator: BaseSVM, X: Samples, y: Any) -> float:
    """Return a fit's seconds, from those of doubling subsamples; or 0 if it is plainly not long."""
    rows = count(X)
    if (trials := int(LAST_TRIAL * rows / FIRST_ROWS).bit_length()) < 2:
        return 0
    if learns_kernel(estimator):  # which takes as long whatever the number of rows
        if rows <= MOST_EXACT:
            return 0
        some = sample_rows(rows, 4 * FIRST_ROWS)
        with suppress(ValueError):
            kernel = clone(estimator).fit(take(X, some), y[some]).kernel_
            estimator = clone(estimator).set_params(kernel=kernel)
    classes, codes = (
        np.unique(y, return_inverse=True)
        if is_classifier(estimator)
        else (np.zeros(0), np.zeros(rows))
    )
    targets, last_size, last_seconds = Targets.of(codes, np.ones(rows), classes), 0, 0.0
    for halvings in reversed(range(trials)):
        some = targets.subsample(int(LAST_TRIAL * rows) >> halvings, np.random.default_rng(0))
        seconds = _timed(estimator, take(X, some), None if y is None else y[some])
        if seconds * (rows / some.size) ** WORST_POWER <= LONG:
            return 0
        power = POWER
        if some.size > last_size > LARGEST_SMALL:  # smaller ones have a solver of their own
            measured = math.log(seconds / last_seconds, some.size / last_size)
            power = min(max(measured, LOCAL_POWER), POWER)
        last_size, last_seconds = some.size, seconds
        if seconds > LONG_TRIAL:
            break
    return float(last_seconds * (rows / last_size) ** power)


def _timed(estimator: BaseSVM, X: Samples, y: Any) -> float:
    """Whatever is wrong with the problem is for the fit itself to say."""
    began = clock()
    with warnings.catch_warnings(action="ignore"):
        try:
            clone(estimator).fit(X, y)
        except ValueError:
            return 0
    return clock() - began


def mention_small_basis(estimator: BaseSVM, rows: int) -> None:
    if (curve := getattr(estimator, "validation_curve_", None)) is None:
        return
    sizes, scores = curve["n_components"], curve["score"]
    if count(estimator.components_) < estimator.n_components or not sizes.size:
        return  # more would not be used
    clear = max(CLEAR_GAIN, NOISE / math.sqrt(rows))
    halves = np.flatnonzero(sizes <= (sizes[-1] + 1) // 2)
    if halves.size and scores[-1] - scores[before := halves[-1]] >= clear:
        tell(
            f"The held-out score rose from {scores[before]:.4f} with {sizes[before]:,} components "
            f"to {scores[-1]:.4f} with {sizes[-1]:,}, so more may do better: try --components "
            f"{2 * estimator.n_components}."
        )


def check_margin(estimator: BaseSVM) -> None:
    reports = model_of(estimator).reports
    # The gap is measured in margins. Below one, the margin is only narrow and the model is near.
    if ((reports.outcome == Outcome.NO_MARGIN) & (reports.gap >= 1)).any():
        raise ValueError(
            f"No model was saved: the classes overlap too much for {option('nu', estimator.nu)}, so "
            "the margin collapses and the predictions would be arbitrary. Raise "
            f"{parameter('nu')}, or use a more flexible kernel."
        )


def after_training(
    estimator: BaseSVM, ys: list[Any], scores: Scores | None, options: TrainOptions
) -> None:
    decision, settings = options.decision, options.settings
    if is_classifier(estimator) and not (decision.threshold or settings.balanced):
        tallies = [(y.name, y.value_counts().to_dict()) for y in ys]
        mention_rare_class(tallies, advise=True)
    if scores:
        mention_less_probable_in(scores)


def after_evaluating(scores: Scores) -> None:
    tallies = []
    for name, each in scores.get("outputs", {"": scores}).items():
        if (matrix := each.get("confusion_matrix")) and "outlier_share" not in each:
            pairs = zip(matrix["labels"], map(sum, matrix["counts"]), strict=True)
            tallies.append((name, {label: rows for label, rows in pairs if rows}))
    mention_rare_class(tallies, advise=False)
    mention_less_probable_in(scores)


def mention_rare_class(tallies: list[tuple[str, dict[Any, int]]], advise: bool) -> None:
    """`tallies` has each target's name, and its rows by class."""

    def evenness(tally: tuple[str, dict[Any, int]]) -> float:
        return float(min(tally[1].values()) / np.mean([*tally[1].values()]))

    if not tallies or evenness(rarest := min(tallies, key=evenness)) >= RARE:
        return
    name, counts = rarest
    label = min(counts, key=counts.__getitem__)
    of = f" of {quoted(name)}" if len(tallies) > 1 else ""
    advice = "--threshold f1 or recall=0.8, or --balanced," if len(counts) == 2 else "--balanced"
    tell(
        f"The class {quoted(label)}{of} has only {100 * counts[label] / sum(counts.values()):.2g}% of "
        "the rows, so accuracy hides how often it is missed: go by recall and average precision."
        + (f" {advice} finds more of it." if advise else "")
    )


def mention_less_probable_in(scores: Scores) -> None:
    each = scores.get("outputs", {"": scores}).values()
    found = sum(own.get("less_probable_rows", 0) for own in each)
    mention_less_probable(found, sum(own["rows"] for own in each))


def mention_less_probable(found: int, predictions: int) -> None:
    if found:
        tell(
            f"In {found:,} of {counted(predictions, 'prediction')} the label is not the most probable "
            "class. Labels follow the decision values and any --threshold; the probabilities are "
            "calibrated apart from them."
        )
