"""A checked problem, and where it is fitted: on threads here, or on a cluster's workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from mercer._model.model import Model
from mercer._solver.options import SolverOptions
from mercer._training.calibration import Calibrator
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.threads import Threads
from mercer.kernels import Kernel

EarlierTerms = tuple[Indices, Indices, Floats]  # the rows, functions and coefficients to start near
Item = TypeVar("Item", contravariant=True)  # noqa: PLC0105
Result = TypeVar("Result", covariant=True)  # noqa: PLC0105


class Problem(NamedTuple):
    kernel: Kernel
    X: Samples
    formulation: Formulation
    layout: Layout
    columns: dict[str, Any]  # the fields of a `Model` that describe X
    began: float  # on the clock, from when `max_time` counts
    digests: list[str] | None = None  # of the shards, if the rows are not in this process


class Job(Protocol[Item, Result]):
    """Work that can be cut between its items, and pickled."""

    def run(
        self, items: Sequence[Item], on: "Executor", emit: Callable[[Result], None]
    ) -> None: ...


@dataclass(frozen=True)
class Executor:
    """Works in this process. A cluster's overrides `run`, `spread` and `train_by_rows`."""

    options: SolverOptions
    threads: Threads
    memory: int  # bytes for kernel values
    device: str
    is_local = True

    def run(
        self, job: Job[Item, Result], items: Sequence[Item], emit: Callable[[Result], None]
    ) -> None:
        """Call `emit` in this process with each result, as it comes."""
        job.run(items, self, emit)

    def spread(self, problem: Problem) -> Samples:
        """Return the rows, placed where the passes over them are to be made."""
        return problem.X

    def train_by_rows(
        self, problem: Problem, earlier: EarlierTerms | None, calibrator: Calibrator | None
    ) -> Model | None:
        """Return the exact model, if this executor divides the problem's rows among its workers."""
        return None

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    @contextmanager
    def part(self, share: float, **changes: Any) -> Iterator[Self]:
        """Yield an executor whose progress counts as this share of the work."""
        with self.options.progress.part(share) as progress:
            yield self.with_options(progress=progress, **changes)


# Takes a fit's local executor, and its `device` and `max_time`, and opens the one to use instead.
Site = Callable[[Executor, str, float | None], AbstractContextManager[Executor]]
current_site: ContextVar[Site | None] = ContextVar("site", default=None)


@contextmanager
def working_at(site: Site | None) -> Iterator[None]:
    """Send every fit and search that this thread begins to the site, or with None keep them here."""
    token = current_site.set(site)
    try:
        yield
    finally:
        current_site.reset(token)
