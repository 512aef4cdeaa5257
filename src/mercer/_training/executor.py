"""Where a fit or a search runs: on threads here, or with `distributed._cluster` on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from mercer._solver.options import SolverOptions
from mercer._threads import Threads

Item = TypeVar("Item", contravariant=True)  # noqa: PLC0105
Result = TypeVar("Result", covariant=True)  # noqa: PLC0105


class Job(Protocol[Item, Result]):
    """Work that can be cut between its items, and pickled."""

    def run(
        self, items: Sequence[Item], on: "Executor", emit: Callable[[Result], None]
    ) -> None: ...


@dataclass(frozen=True)
class Executor:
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
