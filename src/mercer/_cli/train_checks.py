"""Refuse options of `mercer train` that are out of range, conflict, or do not suit the task."""

import difflib
from pathlib import Path

from sklearn.metrics import get_scorer_names

from mercer._cli.model_choice import is_nystroem, named_estimator
from mercer._cli.options import TrainOptions, ValidationOptions
from mercer._cli.output import CHECKPOINT, check_model_output, check_output
from mercer._search.threshold import ThresholdRule, not_two_classes

OF_HOLDOUT = ".holdout"  # ends the name of the checkpoint of the fit that is scored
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


def check_options(options: TrainOptions, output: str, path: str) -> None:
    how, checkpoint = options.validation, options.long_fit.checkpoint
    if not 0 <= how.holdout < 1:
        raise ValueError(f"--holdout is a share of the rows, such as 0.2. Got {how.holdout:g}.")
    if how.cv and how.holdout not in (0, ValidationOptions.holdout):
        raise ValueError("--cv holds out every row in turn, so --holdout would have no effect.")
    if how.group is not None and how.time is not None:
        raise ValueError("Rows are split either by --group or by --time. Give one of them.")
    _check_decision(options)
    check_model_output(output, path)
    check_long_fit(options, 1)
    for file in (checkpoint, checkpoint + OF_HOLDOUT) if checkpoint else ():
        if Path(file).resolve() == Path(output).resolve():
            raise ValueError("--checkpoint and -o must name different files.")
        check_output(file, CHECKPOINT, path)


def check_long_fit(options: TrainOptions, targets: int) -> None:
    settings, decision, long_fit = options.settings, options.decision, options.long_fit
    name = settings.estimator
    on_basis = settings.n_components or (name and is_nystroem(named_estimator(name)))
    wrappers = {"--coverage": decision.coverage, "several targets": targets > 1}
    if on_basis and long_fit.checkpoint:
        raise ValueError("--checkpoint is for an exact fit, and not for one on --components.")
    if on_basis and long_fit.scheduler and (options.tune or decision.threshold):
        raise ValueError("With --components, --tune and --threshold do not go with --scheduler.")
    for flag, given in ("--checkpoint", long_fit.checkpoint), ("--scheduler", long_fit.scheduler):
        if given and (used := [each for each, value in wrappers.items() if value]):
            raise ValueError(f"{flag} does not go with {used[0]}.")
    many = {
        "--tune": options.tune,
        "--threshold": decision.threshold,
        "--cv": options.validation.cv,
    }
    if long_fit.checkpoint and (used := [each for each, value in many.items() if value]):
        raise ValueError(f"--checkpoint is for one long fit. Use --max-time to bound {used[0]}.")


def _check_decision(options: TrainOptions) -> None:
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


def check_task(options: TrainOptions, regression: bool, classes: int) -> None:
    decision, scoring = options.decision, options.validation.scoring
    if decision.threshold is not None and classes != 2:
        raise not_two_classes("threshold", classes)
    if decision.positive is not None and (regression or classes > 2):
        raise not_two_classes("pos_label", classes)
    if scoring is None:
        return
    if any(part in scoring for part in _OF_NUMBERS) != regression:
        task = "regression, such as r2" if regression else "classes, such as f1 or roc_auc"
        raise ValueError(f"--scoring {scoring} does not suit the task. Choose one for {task}.")
    if any(part in scoring for part in _OF_AMOUNTS) and not options.columns.no_scale:
        raise ValueError(f"--scoring {scoring} needs the target as it is. Use --no-scale.")
    if classes > 2 and scoring in ("roc_auc", "precision", "recall", "f1", "jaccard"):
        other = "roc_auc_ovr --probability" if scoring == "roc_auc" else f"{scoring}_macro"
        raise ValueError(f"--scoring {scoring} is for two classes. For {classes}, use {other}.")
