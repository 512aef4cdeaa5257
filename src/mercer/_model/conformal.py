"""Conformal rules: from the ranks of held-out scores to intervals, sets and p-values."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from mercer._model.checks import floats, indices, require
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, DecisionRule, Novelty
from mercer._utils.arrays import Floats, Indices, Mask, Samples
from mercer._utils.messages import counted, for_reader, listed, option, warn
from mercer._utils.samples import count

ROUNDING = 1e-9  # relative: a new row that ties with a held-out one must not fall below it
A_SHARE = "a share above 0 and below 1, such as 0.9"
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

    def thinned(self) -> Self:
        """Keep a few hundred scores. No p-value falls, and none rises by more than 1% of itself."""
        steps = np.floor(np.log(self.levels) / np.log(1.01))
        ends = np.flatnonzero(np.diff(steps))  # the last level of each step
        return type(self)(self.scores[ends], np.append(self.levels[ends], self.levels[-1]))

    def p_values(self, scores: Floats) -> Floats:
        return self.levels[np.searchsorted(self.scores, scores, "right")]

    def cut(self, coverage: float) -> float:
        """Return the least score with p > 1 - coverage, or -inf if the scores are too few."""
        rejected = int(np.count_nonzero(self.levels[:-1] <= 1 - coverage + SLACK))
        return float(self.scores[rejected - 1]) if rejected else -math.inf

    def check(self, output: DecisionRule) -> None:
        require(isinstance(output, Novelty), "only a one-class model has p-values")
        self.check_order()

    def check_order(self) -> None:
        floats(self.levels, "the p-values", floats(self.scores, "the held-out scores").size + 1)
        require((np.diff(self.scores) >= 0).all(), "the held-out scores must rise")


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The scores from which any coverage gets its cuts. High scores are typical."""

    scores: Floats
    weights: Floats | None  # unless all are equal
    kind: str  # of the units that the folds kept whole
    units: Indices | None = None  # whose rows are not independent, and together count as one
    labels: Indices | None = None  # each row's class

    def ranks(self, rows: Indices | slice = slice(None)) -> Ranks:
        scores, units = self.scores[rows], None if self.units is None else self.units[rows]
        weights = np.ones(scores.size) if self.weights is None else self.weights[rows]
        return Ranks.of(scores, weights, units)

    def needed(self, coverage: float) -> str:
        noun = {"group": "group", "copy": "distinct row"}.get(self.kind, "row")
        return counted(rows_needed(coverage), f"held-out {noun}")

    @lru_cache(8)  # noqa: B019 - a server asks for the same coverage with each row
    def cut(self, coverage: float) -> float:
        if not math.isinf(cut := self.ranks().cut(coverage)):
            return cut
        found = self.scores.size if self.units is None else np.unique(self.units).size
        uneven = ", whose weights are too uneven" if found >= rows_needed(coverage) else ""
        alike = "not be later ones" if self.kind == "time" else "be of the same groups"
        shuffle = "" if self.kind == "row" else f" If new rows will {alike}, use --shuffle."
        raise ValueError(
            f"{option('coverage', coverage)} needs at least {self.needed(coverage)}, and there are "
            f"{found:,}{uneven}. Lower it, or add rows.{for_reader('', shuffle)}"
        )

    @lru_cache(8)  # noqa: B019
    def cuts_by_class(self, coverage: float, classes: int) -> Floats:
        """Each class gets a cut of its own, and those with too few rows for that share one."""

        def cut_of(chosen: Any) -> float:
            rows = np.flatnonzero(np.isin(self.labels, chosen))  # type: ignore[arg-type]
            return self.ranks(rows).cut(coverage) if rows.size else -math.inf

        self.cut(coverage)
        cuts = np.array([cut_of(label) for label in range(classes)])
        rare = np.flatnonzero(np.isinf(cuts))
        cuts[rare] = cut_of(rare)
        return cuts

    def check(self, output: DecisionRule) -> None:
        size = floats(self.scores, "the held-out scores").size
        if self.weights is not None:
            require(
                (floats(self.weights, "the weights", size) > 0).all(), "a weight is not positive"
            )
        require(size and type(self.kind) is str, "it needs held-out rows of some kind")
        if self.units is not None:
            indices(self.units, "the held-out groups", size, size)
        if output.labels is not None:
            indices(self.labels, "the held-out classes", size, output.labels.size)


class Domain(NamedTuple):
    """A row's *familiarity* is its likeness to the nearest of every `step`-th of a model's points."""

    ranks: Ranks  # of the held-out rows' familiarities
    step: int

    def columns(self, expansion: Expansion) -> Indices:
        return np.arange(0, count(expansion.points), self.step)

    def p_values(self, expansion: Expansion, X: Samples, n_jobs: int | None) -> Floats:
        return self.ranks.p_values(expansion.familiarity(X, n_jobs, self.columns(expansion)))

    def check(self, _: DecisionRule) -> None:
        require(type(self.step) is int and self.step > 0, "its domain's step must be positive")
        self.ranks.check_order()


@dataclass(frozen=True, eq=False)
class Intervals:
    """The prediction +- width * exp(g(x) + widening * (1 - p(x))).

    g predicts the logarithm of the error's size, and p is the row's p-value in the `Domain`.
    """

    width: float
    limits: Floats  # the least and the most that g may be
    widening: float = 0.0

    def half_widths(self, log_errors: Floats, p_values: Floats | float) -> Floats:
        exponents = np.clip(log_errors, *self.limits) + self.widening * (1 - p_values)
        return np.asarray(self.width * np.exp(exponents))

    def covering(self, coverage: float, held_out: HeldOut, _: DecisionRule) -> Self:
        return replace(self, width=-held_out.cut(coverage))

    def check(self, output: DecisionRule) -> None:
        require(output.labels is None, "only a regressor has intervals")
        require(floats(np.array([self.width]), "the width", 1) >= 0, "the width is negative")
        floats(self.limits, "the limits of the width", 2)
        floats(np.array([self.widening]), "the widening", 1)


@dataclass(frozen=True, eq=False)
class Sets:
    """The predicted class, and each other one whose margin reaches its cut."""

    cuts: Floats

    def members(self, output: Classification, values: Floats) -> Mask:
        found: Mask = output.margins(values) >= self.cuts
        found[np.arange(len(found)), output.decide(values)] = True
        return found

    def covering(self, coverage: float, held_out: HeldOut, output: DecisionRule) -> Self:
        assert output.labels is not None
        cuts = held_out.cuts_by_class(coverage, output.labels.size)
        if (always := output.labels[np.isinf(cuts)]).size:
            warn(
                f"{option('coverage', coverage)} needs {held_out.needed(coverage)} of a class, so "
                f"every set will include {listed(always.tolist())}."
            )
        return replace(self, cuts=cuts)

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
