"""Say when a score would mislead."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mercer._cli.options import TrainOptions
from mercer._cli.terminal import tell
from mercer._estimators.base import BaseSVM
from mercer._messages import counted, quoted
from mercer._validation.scores import Scores

RARE = 0.2  # of an even share of the rows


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
    mention_less_probable(found, scores["rows"] * len(each))


def mention_less_probable(found: int, predictions: int) -> None:
    if found:
        tell(
            f"In {found:,} of {counted(predictions, 'prediction')} the label is not the most probable "
            "class. Labels follow the decision values and any --threshold; the probabilities are "
            "calibrated apart from them."
        )
