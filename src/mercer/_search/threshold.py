"""Choose a two-class model's threshold on decision values that rows got out of fold."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from mercer._arrays import Array, Floats, Mask
from mercer._checks import ParameterError
from mercer._messages import counted, listed, option, parameter, warn

FEWEST_ROWS = 10  # of the positive class above a threshold, for its precision to mean much
_LIMITS = {"recall": 1, "precision": 1, "cost": math.inf}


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

    def choose(self, is_positive: Mask, scores: Floats, weights: Floats) -> float:
        """Return the score above which rows are to be called positive."""
        if is_positive.all() or not is_positive.any():
            raise ValueError(
                f"The held-out rows are all of one class, so {self._given} has nothing to go by."
            )
        # Entry i calls the rows positive that score at least cuts[i]. The first calls none.
        alarms, recall, cuts = roc_curve(
            is_positive, scores, sample_weight=weights, drop_intermediate=False
        )
        positives = weights[is_positive].sum()
        hits, false_alarms = recall * positives, alarms * weights[~is_positive].sum()
        if self.metric == "f1":
            best = np.argmax(hits / (hits + false_alarms + positives))
        elif self.metric == "cost":
            best = np.argmin(self.value * (positives - hits) + false_alarms)
        elif self.metric == "recall":
            best = np.argmax(recall >= self.value - 1e-12)
        else:
            best = 1 + self._for_precision(hits[1:], false_alarms[1:])
        # Halfway to the next score, so that rounding moves no row across.
        edges = np.concatenate([[cuts[1] + 1], cuts[1:], [cuts[-1] - 1]])
        threshold = float(edges[best : best + 2].mean())
        found = np.count_nonzero(is_positive & (scores > threshold))
        if found < min(FEWEST_ROWS, np.count_nonzero(is_positive) / 2):
            warn(
                f"{self._given} finds only {found} of the "
                f"{counted(int(is_positive.sum()), 'positive row')} out of fold, so the "
                "threshold is unreliable."
            )
        return threshold

    def _for_precision(self, hits: Floats, false_alarms: Floats) -> np.intp:
        """Of the cuts that reach the precision, return the first with the most hits."""
        precision = hits / (hits + false_alarms)
        if not (reached := precision >= self.value - 1e-12).any():
            raise ValueError(
                f"No threshold gives {self._given}: out of fold, the best precision is "
                f"{precision.max():.3f}."
            )
        return np.argmax(np.where(reached, hits, -1))

    @property
    def _given(self) -> str:
        return option("threshold", self.text)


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
