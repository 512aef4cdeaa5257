"""A formulation states its dual problems for any rows, and reads their solutions. It solves nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mercer._model.output import DecisionRule
from mercer._solver.options import SolverOptions
from mercer._solver.problem import AnyProblems, Problems, Reports, Request, Solutions
from mercer._training.formulations.layout import Layout, Targets
from mercer._utils.arrays import Floats, Indices

# Takes each variable's sample and function, and returns the coefficients to start near.
InitialCoef = Callable[[Indices, Indices], Floats]


class Run(NamedTuple):
    """Some of a fit's problems, with the solutions that the solver improves in place."""

    layout: Layout
    ids: Indices
    problems: AnyProblems
    solutions: Solutions
    options: SolverOptions
    diagonal: Callable[[], Floats]  # K(x, x) of every row

    @property
    def box(self) -> Problems:
        """The problems, of any formulation but Crammer and Singer's."""
        assert isinstance(self.problems, Problems)
        return self.problems


class Terms(NamedTuple):
    """The dual coefficients that are not zero."""

    samples: Indices
    functions: Indices
    coef: Floats
    decision_values: Floats  # of the function at the sample


class Solution(NamedTuple):
    """Some of a fit's functions. The last three arrays are (channels, variables)."""

    reports: Reports
    samples: Indices
    functions: Indices
    coef: Floats
    decision_values: Floats  # of the variable's function at its sample

    def terms(self) -> Terms:
        used = np.flatnonzero(self.coef != 0)
        samples, functions = self.samples.take(used, mode="wrap"), self.functions.take(used)
        return Terms(samples, functions, self.coef.take(used), self.decision_values.take(used))


@dataclass(frozen=True, kw_only=True)
class Formulation(ABC):
    """A subclass defines `state` and `output`. The rest suits one equality constraint, sum = 0."""

    C: float = 1.0
    # The parameters that a search chooses besides the kernel's, from the slowest to change.
    path: ClassVar[tuple[str, ...]] = ("C",)
    starts_at_zero: ClassVar[bool] = True  # whether zero is feasible, and `finish` is this class's
    subsampled: ClassVar[bool] = True  # whether a subsample's model may stand in, under `max_time`
    infeasible: ClassVar[str] = ""  # the error for data that allows no C=inf

    @abstractmethod
    def state(self, layout: Layout, ids: Indices) -> AnyProblems:
        """Return these problems of the layout."""

    @abstractmethod
    def output(self, layout: Layout) -> DecisionRule:
        """Return the rule that turns the functions' values into predictions."""

    def layout(self, targets: Targets) -> Layout:
        return Layout(targets)

    def start(self, run: Run, initial: InitialCoef) -> Floats:
        """Turn a fitted model's coefficients into values for the problems' variables."""
        return initial(run.problems.samples, run.problems.functions(run.ids))

    def requests(self, run: Run) -> Iterator[Request]:
        """Yield what the solver is to do. Each request is carried out before the next is made."""
        yield Request()

    def finish(self, run: Run) -> Solution:
        """Turn the variables into functions."""
        problems, coef, reports = run.box, run.solutions.coef, run.solutions.reports
        values = run.solutions.scores + reports.intercept.repeat(problems.sizes)
        return Solution(reports, problems.samples, problems.functions(run.ids), coef, values)

    def intercepts(self, layout: Layout, reports: Reports) -> Floats:
        """Return each function's intercept, given the reports on all problems."""
        return reports.intercept.copy()

    def constants(self, layout: Layout) -> Floats:
        """Return each problem's constant function, for when there is no time to solve it."""
        return layout.mean_targets()

    def scorer(self) -> Any:
        """Return the scorer that a search should use, if accuracy or R^2 would not do."""
        return None
