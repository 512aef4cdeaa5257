"""Choose a two-class model's threshold on decision values that rows got out of fold."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.utils import compute_class_weight

from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Array, Floats, Mask
from mercer._utils.checks import ParameterError
from mercer._utils.messages import listed, option, parameter

Z = 1.645  # of a one-sided 95% confidence bound
TIED_SHARE = 0.05  # of a class: if more lie within the solver's error of a cut, it splits a tie
_LIMITS = {"recall": 1, "precision": 1, "cost": math.inf}


class Threshold(NamedTuple):
    value: float
    is_in_tie: bool = False  # whether the best cut fell where the function is flat
    refusal: str = ""  # why even the best cut does not do what was asked


class ThresholdRule(NamedTuple):
    text: str
    metric: str
    value: float

    @classmethod
    def of(cls, text: Any) -> "ThresholdRule":
        metric, _, number = (part.strip() for part in str(text).lower().partition("="))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        in_range = math.isfinite(value) and (
            metric == "score" or 0 < value <= _LIMITS.get(metric, 0)
        )
        if not (isinstance(text, str) and (in_range or text.lower() == "f1")):
            raise ParameterError(
                f"{parameter('threshold')} must be f1, or like recall=0.8, precision=0.9 (shares "
                f"above 0 and up to 1), cost=5 (of a miss against a false alarm) or score=-0.4 (a "
                f"decision value). Got {text!r}."
            )
        return cls(text, metric, value)

    def choose(
        self, values: Floats, targets: Targets, positive: int, precision: float
    ) -> Threshold:
        """Take each row's held-out decision value or NaN, and how exactly the solver gave them."""
        if self.metric == "score":
            return Threshold(self.value)
        sign = 1 if positive else -1
        rows = np.flatnonzero(~np.isnan(values) & (targets.weights > 0))
        held, scores = targets.take(rows), sign * values[rows]
        is_positive, weights = held.y == positive, _independent_weights(held)
        if is_positive.all() or not is_positive.any():
            raise ValueError(
                f"The held-out rows are all of one class, so {self._given} has nothing to go by."
            )
        cut, refusal = self._best_cut(is_positive, scores, weights)
        # The rows on a margin all have one value, so a cut beside them is as coarse as one within.
        lowest = scores[scores > cut].min(initial=scores.max())
        level = lowest if abs(abs(lowest) - 1) <= 2 * precision else cut
        tied = np.abs(scores - level) <= 2 * precision
        most = np.maximum(TIED_SHARE * np.bincount(is_positive), 3)
        if is_in_tie := bool((np.bincount(is_positive, tied) > most).any()):
            # New rows would fall on either side by the solver's error.
            cut, refusal = self._best_cut(is_positive, np.where(tied, level, scores), weights)
        return Threshold(sign * cut, is_in_tie, refusal)

    def _best_cut(self, is_positive: Mask, scores: Floats, weights: Floats) -> tuple[float, str]:
        """Return the score above which rows are positive, and any reason why it will not do."""
        # Entry i calls the rows positive that score at least cuts[i]. The first calls none.
        alarms, recall, cuts = roc_curve(
            is_positive, scores, sample_weight=weights, drop_intermediate=False
        )
        positives, refusal = weights[is_positive].sum(), ""
        hits, false_alarms = recall * positives, alarms * weights[~is_positive].sum()
        if self.metric == "f1":
            best = np.argmax(hits / (hits + false_alarms + positives))
        elif self.metric == "cost":
            best = np.argmin(self.value * (positives - hits) + false_alarms)
        elif self.metric == "recall":
            best = np.argmax(recall >= self.value - 1e-12)
        else:  # the best of many observed precisions is far too hopeful
            called = hits[1:] + false_alarms[1:]
            bound = np.append(0, wilson_interval(hits[1:] / called, called, Z)[0])
            best = np.argmax(np.where(bound >= min(self.value, bound.max()), hits, -1))
            if bound.max() < self.value:
                refusal = (
                    f"No threshold gives {self._given} with confidence: out of fold, the highest "
                    f"precision that can be shown is {bound.max():.3f}. Ask for less, or add rows."
                )
        # Halfway to the next score, so that rounding moves no row across.
        edges = np.concatenate([[cuts[1] + 1], cuts[1:], [cuts[-1] - 1]])
        return float(edges[best : best + 2].mean()), refusal

    @property
    def _given(self) -> str:
        return option("threshold", self.text)


def _independent_weights(held: Targets) -> Floats:
    """Scale the weights so that an independent row, or a whole group, weighs about 1."""
    weights, units, rows_per_unit = held.weights, held.units, 1.0
    if units is not None and units.kind == "copy":  # new rows will not be copied
        weights = weights / np.bincount(units.codes)[units.codes]
    if units is not None and units.kind != "time":
        rows_per_unit = weights.size / units.size
    return np.asarray(weights / (weights @ weights / weights.sum() * rows_per_unit))


def wilson_interval(p: Any, n: Any, z: float) -> Floats:
    """Return the lower and upper bounds of a share p that was observed in n independent rows."""
    centre, half = p + z**2 / (2 * n), z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    return np.asarray(np.clip(np.array([centre - half, centre + half]) / (1 + z**2 / n), 0, 1))


def weights_against_ties(given: Any, targets: Targets) -> Iterator[Any]:
    """Yield values of `class_weight` to try in turn, where a threshold has fallen into a tie.

    With a rare class the best function may be a constant, so the classes are balanced first. On
    coarse columns most rows may still lie on a margin, and lighter weights take them off it.
    """
    if given is None:
        given = "balanced"
        yield given
    classes = targets.classes
    weights = compute_class_weight(given, classes=classes, y=classes[targets.y])
    for factor in 0.1, 0.01:
        yield dict(zip(classes.tolist(), (factor * weights).tolist(), strict=True))


def not_two_classes(name: str, classes: int) -> ValueError:
    found = f"there are {classes}" if classes else "this is no classifier"
    return ValueError(f"{parameter(name)} is for two classes, and {found}.")


def position_of(label: Any, classes: Array) -> int:
    """Return the position of a `pos_label` among two classes."""
    if classes.size != 2:
        raise not_two_classes("pos_label", classes.size)
    if label not in (names := classes.tolist()):
        raise ValueError(f"{option('pos_label', label)} is not one of the classes {listed(names)}.")
    return int(names.index(label))


def usual_positive(classes: Array, totals: Array) -> int:
    """Return 1 of 0 and 1, yes of no and yes, and the like; or else the clearly rarer, or the second."""
    names = tuple(str(label).lower().removesuffix(".0") for label in classes.tolist())
    pairs = ("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive")
    for pair in pairs:
        if set(names) == set(pair):
            return names.index(pair[1])
    return int(totals[0] >= 0.8 * totals[1])
