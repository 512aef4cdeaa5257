"""Turn the functions' values, (functions, rows), into decisions and probabilities."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from mercer._loops.rows import count_votes
from mercer._utils.arrays import Array, Floats, Indices, Mask, class_pairs, spans

CLOSEST_TO_CERTAIN = 1e-7  # LIBSVM's limit on a pair's probability
COUPLED_AT_ONCE = 2**17  # pairs, over all rows; each row takes several square matrices


@dataclass(frozen=True, eq=False)
class PairwiseSigmoids:
    """P(first | first or second) = 1 / (1 + exp(-(slope f + shift))) for each pair, then coupled."""

    slopes: Floats
    shifts: Floats

    def probabilities(self, values: Floats) -> Floats:
        pairwise = special.expit(self.slopes[:, None] * values + self.shifts[:, None]).T
        pairwise = pairwise.clip(CLOSEST_TO_CERTAIN, 1 - CLOSEST_TO_CERTAIN)
        if len(values) == 1:
            return np.hstack([pairwise, 1 - pairwise])
        parts = spans(len(pairwise), COUPLED_AT_ONCE // len(values) + 1)
        return np.concatenate([_couple(pairwise[part]) for part in parts])

    def after_adding(self, constants: Floats) -> "PairwiseSigmoids":
        """Return what gives the same probabilities once these are added to the functions."""
        return PairwiseSigmoids(self.slopes, self.shifts - self.slopes * constants)


def _couple(pairwise: Floats) -> Floats:
    """Minimise sum_ij (r_ji p_i - r_ij p_j)^2 with sum(p) = 1, after Wu, Lin and Weng (2004)."""
    classes = math.isqrt(2 * pairwise.shape[1]) + 1
    (first, second), diagonal = class_pairs(classes), np.arange(classes)
    r = np.zeros((len(pairwise), classes, classes))
    r[:, first, second], r[:, second, first] = pairwise, 1 - pairwise
    quadratic = -r * r.transpose(0, 2, 1)
    quadratic[:, diagonal, diagonal] = (r * r).sum(axis=1)
    # Adding 1 1' changes nothing where sum(p) is fixed, and makes the matrix definite.
    p: Floats = np.linalg.solve(quadratic + 1, np.ones((classes, 1)))[..., 0].clip(1e-16)
    p /= p.sum(axis=1, keepdims=True)
    return p


@dataclass(frozen=True, eq=False)
class Softmax:
    """P(class) is proportional to exp(slope f + shift), for one function f a class."""

    slope: float
    shifts: Floats

    def probabilities(self, values: Floats) -> Floats:
        p: Floats = special.softmax(self.slope * values.T + self.shifts, axis=1)
        return p.clip(1e-300)  # keeps the logarithm finite

    def after_adding(self, constants: Floats) -> "Softmax":
        return Softmax(self.slope, self.shifts - self.slope * constants)


Calibration = PairwiseSigmoids | Softmax


@dataclass(frozen=True, eq=False)
class Regression:
    laplace_scale: float | None = None  # LIBSVM's estimate of the errors
    labels = None

    def decision_values(self, values: Floats) -> Floats:
        return values[0] if len(values) == 1 else values.T

    def decide(self, values: Floats, error_bound: Floats | None = None) -> Array:
        return self.decision_values(values)


@dataclass(frozen=True, eq=False)
class Novelty:
    density_marks: Floats | None = None  # LIBSVM's quantiles of the training rows' values

    @property
    def labels(self) -> Array:
        return np.array([-1, 1])

    def decision_values(self, values: Floats) -> Floats:
        return np.asarray(values[0])

    def decide(self, values: Floats, error_bound: Floats | None = None) -> Array:
        """Return 1 where the function is at least zero, and 0 elsewhere."""
        sides = (values[0] >= 0).astype(np.intp)
        if error_bound is not None:
            sides[np.abs(values[0]) <= error_bound[0]] = -1
        return np.asarray(sides)


@dataclass(frozen=True, eq=False)
class Classification:
    """A function for each pair, positive for its first class; or one for each class."""

    labels: Array
    class_weights: Floats
    method: str = "ovo"
    calibration: Calibration | None = None
    break_ties: bool = False
    decision_function_shape: str = "ovr"
    # Only of two classes: the decision value that parts them, and the one that is looked for.
    threshold: float | None = None
    positive: int | None = None

    @property
    def in_pairs(self) -> bool:
        return is_in_pairs(self.method, self.labels.size)

    def decision_values(self, values: Floats) -> Floats:
        if self.labels.size == 2:
            return np.asarray(-values[0] if self.in_pairs else values[1] - values[0])
        voted = self.in_pairs and self.decision_function_shape == "ovr"
        return np.ascontiguousarray((_class_scores(values) if voted else values).T)

    @property
    def threshold_shifts(self) -> Floats:
        """What to add to the (functions, 1) values, to bring the threshold to zero."""
        shift = self.threshold or 0.0
        return np.array([[shift]] if self.in_pairs else [[shift], [0.0]])

    def margins(self, values: Floats) -> Floats:
        """Return the (rows, classes) margin of each class over its strongest rival."""
        if not self.in_pairs:
            second, first = np.partition(values, -2, axis=0)[-2:]
            return np.asarray(values - np.where(values == first, second, first)).T
        pairs, is_first = opponents(self.labels.size)
        signs = np.where(is_first, 1.0, -1.0)[..., None]
        return np.asarray((values[pairs] * signs).min(axis=1)).T

    def decide(self, values: Floats, error_bound: Floats | None = None) -> Array:
        """Return each row's position in `labels`, or -1 where the error could change it.

        Of classes with equal votes the first wins, or under `break_ties` that with the best margins.
        """
        self.check()
        if self.threshold:
            values = values + self.threshold_shifts
        if not self.in_pairs:
            slack = 0 if error_bound is None else error_bound
            least, most = values - slack, values + slack
        elif error_bound is None and self.break_ties and len(values) > 1:
            least = most = _class_scores(values)
        else:
            least, losses, _ = _tally(values, error_bound)
            most = len(least) - 1 - losses
        winners: Indices = least.argmax(axis=0)
        if error_bound is not None:
            winners[(most >= least.max(axis=0)).sum(axis=0) > 1] = -1
        return winners

    def check(self) -> None:
        if self.in_pairs and self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")


DecisionRule = Regression | Novelty | Classification


def is_in_pairs(method: str, classes: int) -> bool:
    return method == "ovo" or (method == "ovr" and classes == 2)


def opponents(classes: int) -> tuple[Indices, Mask]:
    """Return each class's pairs, as (classes, classes - 1), and whether it is their first."""
    (first, second), pairs = class_pairs(classes), np.zeros((classes, classes - 1), np.intp)
    pairs[first, second - 1] = pairs[second, first] = np.arange(first.size)
    return pairs, np.arange(classes)[:, None] <= np.arange(classes - 1)


def _tally(values: Floats, error_bound: Floats | None) -> tuple[Floats, Floats, Floats]:
    classes = math.isqrt(2 * len(values)) + 1
    wins, losses, sums = np.zeros((3, classes, values.shape[1]))
    slack = np.zeros((0, 0)) if error_bound is None else error_bound
    count_votes(np.ascontiguousarray(values), slack, wins, losses, sums)
    return wins, losses, sums


def _class_scores(values: Floats) -> Floats:
    """Return (classes, rows) votes, plus the summed margins squeezed into (-1/3, 1/3)."""
    wins, _, sums = _tally(values, None)
    return np.asarray(wins + sums / (3 * (np.abs(sums) + 1)))
