"""Refuse options of `mercer train` that are out of range, conflict, or do not suit the task."""

import difflib
from pathlib import Path
from typing import Any

from sklearn.metrics import get_scorer_names

from mercer._cli.options import TrainOptions, ValidationOptions
from mercer._cli.output import CHECKPOINT, check_model_output, check_output
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import is_exact
from mercer._validation.threshold import not_two_classes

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
    if sum([how.group is not None, how.time is not None, how.shuffle]) > 1:
        raise ValueError("Rows are split by --group, by --time or by --shuffle. Give one of them.")
    _check_scoring(options)
    check_model_output(output, path)
    if not checkpoint:
        return
    for file in checkpoint, checkpoint + OF_HOLDOUT:
        if Path(file).resolve() == Path(output).resolve():
            raise ValueError("--checkpoint and -o must name different files.")
        check_output(file, CHECKPOINT, path)


def check_checkpoint(options: TrainOptions, estimator: Any) -> None:
    is_one_fit = (
        isinstance(estimator, BaseSVM) and is_exact(estimator) and not options.validation.cv
    )
    if options.long_fit.checkpoint and not is_one_fit:
        raise ValueError(
            "--checkpoint is for one long fit of an exact model. It does not go with --components, "
            "--tune, --threshold, --coverage, --cv or several targets: use --max-time to bound those."
        )


def _check_scoring(options: TrainOptions) -> None:
    if (scoring := options.validation.scoring) is None:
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
