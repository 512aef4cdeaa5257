"""Conformal rules: from the ranks of held-out scores to intervals, sets and p-values."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mercer._model.checks import floats, require
from mercer._model.output import Classification, DecisionRule, Novelty
from mercer._utils.arrays import Floats, Indices, Mask

ROUNDING = 1e-9  # relative: a new row that ties with a held-out one must not fall below it
SLACK = 1e-12  # for the rounding of 1 - coverage


def rows_needed(coverage: float) -> int:
    """Return the least n with 1 / (n + 1) <= 1 - coverage."""
    return max(math.ceil(1 / (1 - coverage + SLACK) - 1), 1)


@dataclass(frozen=True, eq=False)
class Ranks:
    """p(s) = (1 + the number of held-out scores <= s) / (n + 1), where high scores are typical."""

    scores: Floats  # rising
    levels: Floats  # p below the first score, and from each score on

    @classmethod
    def of(cls, scores: Floats, weights: Floats, groups: Indices | None = None) -> Self:
        """With groups, each weighs as its mean row, and so does the new one (Lee et al., 2023)."""
        order, weights = np.argsort(scores), weights / weights.max()
        totals = weights
        if groups is not None:
            weights = weights / np.bincount(groups)[groups]
            totals = np.bincount(groups, weights)
        own = totals @ totals / totals.sum()  # the expected weight of the new row
        below = np.cumsum(np.concatenate([[own], weights[order]]))
        return cls(scores[order] - ROUNDING * np.abs(scores[order]), below / below[-1])

    def p_values(self, scores: Floats) -> Floats:
        return self.levels[np.searchsorted(self.scores, scores, "right")]

    def cut(self, coverage: float) -> float:
        """Return the least score with p > 1 - coverage, or -inf if the scores are too few."""
        rejected = int(np.count_nonzero(self.levels[:-1] <= 1 - coverage + SLACK))
        return float(self.scores[rejected - 1]) if rejected else -math.inf

    def check(self, output: DecisionRule) -> None:
        require(isinstance(output, Novelty), "only a one-class model has p-values")
        floats(self.levels, "the p-values", floats(self.scores, "the held-out scores").size + 1)
        require((np.diff(self.scores) >= 0).all(), "the held-out scores must rise")


@dataclass(frozen=True, eq=False)
class Intervals:
    """The prediction +- width * exp(g(x)), where g predicts the logarithm of the error's size."""

    width: float
    limits: Floats  # the least and the most that g may be

    def half_widths(self, log_errors: Floats) -> Floats:
        return np.asarray(self.width * np.exp(np.clip(log_errors, *self.limits)))

    def around(self, predicted: Floats, log_errors: Floats) -> Floats:
        half = self.half_widths(log_errors)
        return np.column_stack([predicted - half, predicted + half])

    def check(self, output: DecisionRule) -> None:
        require(output.labels is None, "only a regressor has intervals")
        require(floats(np.array([self.width]), "the width", 1) >= 0, "the width is negative")
        floats(self.limits, "the limits of the width", 2)


@dataclass(frozen=True, eq=False)
class Sets:
    """The predicted class, and each other one whose margin reaches its cut."""

    cuts: Floats

    def members(self, output: Classification, values: Floats) -> Mask:
        found: Mask = output.margins(values) >= self.cuts
        found[np.arange(len(found)), output.decide(values)] = True
        return found

    def check(self, output: DecisionRule) -> None:
        require(isinstance(output, Classification), "only a classifier has prediction sets")
        cuts = floats(self.cuts, "the cuts", np.size(output.labels), finite=False)  # type: ignore[arg-type]
        require(not np.isnan(cuts).any(), "the cuts must be numbers")


Rule = Intervals | Sets | Ranks
_RULES: dict[str, Any] = {"intervals": Intervals, "sets": Sets, "ranks": Ranks}


def rule_record(rule: Rule) -> dict[str, Any]:
    return {"kind": type(rule).__name__.lower(), **vars(rule)}


def rule_from(kind: str, **fields: Any) -> Rule:
    return _RULES[kind](**fields)  # type: ignore[no-any-return]
