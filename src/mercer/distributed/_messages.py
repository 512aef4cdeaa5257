"""What the driver and the shards of one large problem tell each other."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._formulations.base import Formulation
from mercer._formulations.layout import Layout, Targets
from mercer._loops.optimality import Variables
from mercer._solver.problem import Problems
from mercer.kernels import Kernel


class ShardedProblem(NamedTuple):
    """One function's problem, which each shard states for its own rows."""

    formulation: Formulation
    targets: Targets  # for the classes and their totals over all shards
    ids: Indices  # the one problem
    totals: Floats  # (1, groups), over all shards
    epsilon: float
    kernel: Kernel
    device: str
    held_out: Array | None = None  # of a fold: a bit for each row, as `np.packbits` has them

    @property
    def groups(self) -> int:
        return int(self.totals.shape[1])

    def on(self, rows: Indices, y: Array, weights: Floats) -> tuple[Layout, Problems, Indices]:
        """State it for these rows. A variable's id is twice its row, plus its group."""
        layout = self.formulation.layout(self.targets.of_rows(y, weights))
        if self.held_out is not None:
            layout = layout.without(np.unpackbits(self.held_out)[rows] == 1)
        box = self.formulation.state(layout, self.ids)
        assert isinstance(box, Problems)
        return layout, replace(box, totals=self.totals), 2 * rows[box.samples] + box.group


class Candidates(NamedTuple):
    """Some variables, by id."""

    ids: Indices
    linear: Floats
    lower: Floats
    upper: Floats
    coef: Floats
    gradient: Floats

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def group(self) -> Array:
        return (self.ids % 2).astype(np.uint8)

    def take(self, positions: Indices) -> Self:
        columns: list[Any] = [column[positions] for column in self]
        return type(self)(*columns)

    def variables(self, epsilon: float) -> Variables:
        return Variables(self.coef, self.lower, self.upper, self.group, epsilon)

    def slopes(self, epsilon: float) -> tuple[Floats, Floats]:
        """Return the objective's slopes upwards and downwards; infinite at a bound."""
        _, _, lower, upper, coef, gradient = self
        up = np.where(coef < upper, gradient - np.where(coef >= 0, epsilon, -epsilon), -np.inf)
        return up, np.where(coef > lower, gradient - np.where(coef > 0, epsilon, -epsilon), np.inf)


class Coefficients(NamedTuple):
    """Those that have moved, or all that are not zero."""

    ids: Indices
    points: Samples
    coef: Floats


class Move(NamedTuple):
    change: Floats


class Rebuild(NamedTuple):
    float32: bool


class Refine(NamedTuple):
    """Make exact the scores of the support vectors, and those that may reach into an interval."""

    interval: Floats  # (2, groups): the low and the high end of the slopes that matter
    error: float | None  # of a score; None for the shard's own bound
    scores: Floats | None = None  # of the support vectors, if all are to be computed afresh


@dataclass(frozen=True)
class Update:
    problem: ShardedProblem
    action: Move | Rebuild | Refine | None
    intercepts: Floats  # of each group
    wanted: float  # candidates each way, for each row
    reply: Literal["free", "support", "all"] = "free"  # the variables to send besides those
    number: int = 0  # counts the fit's updates, so that a shard knows if it has missed one


class Reply(NamedTuple):
    candidates: Candidates
    points: Samples  # with "free", of those whose coefficient is zero: the driver has the others
    violators: int
    loss: float  # of the rows at zero that are not among the candidates
    error: float  # the most that the given scores changed one
