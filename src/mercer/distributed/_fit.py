"""Choose how a cluster shares out a fit: by its subproblems or folds, or by its rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from sklearn import config_context
from sklearn.base import BaseEstimator

from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.predictor import innermost, last_step
from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._solver.options import Checkpointer, ProgressCallback, SolverOptions
from mercer._training.calibration import Calibrator
from mercer._training.executor import EarlierTerms, Executor, Item, Job, Problem, Result, working_at
from mercer._utils.arrays import Samples
from mercer._utils.threads import threads_for
from mercer._validation.search.base import BaseSearch
from mercer._wrappers.conformal import Conformal
from mercer._wrappers.multi_output import MultiOutput
from mercer.distributed._cluster import Cluster, StopIfCancelled, dask, is_collection
from mercer.distributed._loading import (
    checked_collection,
    in_memory,
    needs_memory,
    shards_in_memory,
)
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._sharded import obstacle, train_on_shards

TASKS_PER_THREAD = 8
Estimator = TypeVar("Estimator", bound=BaseEstimator)


@contextmanager
def on_workers(client: Any) -> Iterator[None]:
    """Send to the cluster every fit and search that this thread begins."""

    @contextmanager
    def site(here: Executor, device: str, max_time: float | None) -> Iterator[Executor]:
        with Cluster(client, max_time) as cluster:  # what one fit puts there goes when it ends
            yield DaskExecutor(here.options, here.threads, here.memory, "cpu", cluster, device)

    large_tasks = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})
    # Some parts of Dask take no client, and use the current one.
    with large_tasks, client.as_current(), working_at(site):
        yield


@dataclass(frozen=True)
class DaskExecutor(Executor):
    cluster: Cluster
    workers_device: str
    shared: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # by id: a job and its future
    is_local = False

    def run(
        self, job: Job[Item, Result], items: Sequence[Item], emit: Callable[[Result], None]
    ) -> None:
        cluster = self.cluster
        if id(job) not in self.shared:
            self.shared[id(job)] = job, cluster.share(job)
        # The deadline travels on the clock that machines share.
        deadline = time.time() + self.options.seconds_left()
        silent = replace(self.options, progress=ProgressCallback(), checkpointer=Checkpointer())
        options = replace(silent, deadline=deadline)
        tasks = min(len(items), TASKS_PER_THREAD * len(cluster.slots()))
        # In a partial, the items are not searched for Dask's own tasks.
        calls = (
            partial(_run, items[task::tasks], options, self.memory, self.workers_device)
            for task in range(tasks)
        )
        futures = [cluster.submit(call, self.shared[id(job)][1]) for call in calls]
        for _, results in cluster.completed(futures):
            for result in results:
                emit(result)

    def spread(self, problem: Problem) -> Samples:
        if isinstance(problem.X, ShardedRows) or obstacle(problem.formulation, problem.kernel):
            return problem.X
        shards = Shards(self.cluster, shards_in_memory(self.cluster, problem))
        return ShardedRows(shards, problem.columns["n_features"], self.workers_device)

    def train_by_rows(
        self, problem: Problem, earlier: EarlierTerms | None, calibrator: Calibrator | None
    ) -> Model | None:
        """Rows in memory are split only if there are no subproblems to share out instead."""
        rows = self.spread(problem) if problem.layout.sizes.size == 1 else problem.X
        if not isinstance(rows, ShardedRows):
            return None
        return train_on_shards(rows, problem, earlier, calibrator, self)


def _run(
    items: Sequence[Item], options: SolverOptions, memory: int, device: str, job: Job[Item, Result]
) -> list[Result]:
    deadline = options.deadline - time.time() + clock()
    options = replace(options, deadline=deadline, progress=StopIfCancelled())
    results: list[Result] = []
    # Dask gives each of a worker's threads its own task, and the fits within that task stay in it.
    with threads_for(1) as threads, working_at(None):
        threads.seconds_left = options.seconds_to_cutoff
        job.run(items, Executor(options, threads, memory, device), results.append)
    return results


def fit(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    *,
    client: Any,
    sample_weight: Any = None,
    groups: Any = None,
    checkpoint: fitting.FilePath | None = None,
) -> Estimator:
    """Fit an estimator on the workers of a Dask cluster.

    If X is a Dask array or DataFrame, its rows stay in their partitions and no process holds them
    all. That refuses a search or any other wrapper, `multi_class="crammer_singer"`, `C=inf` and a
    precomputed kernel. If X is in memory, each fit or search sends it to each worker once, and they
    share out the class pairs, the outputs, a search's folds, or one problem's rows. Either way the
    result is an ordinary fitted estimator, at the same optimum as a local fit.

        with Client() as client:
            model = mercer.distributed.fit(SVC(C=10), X, y, client=client)

    Parameters
    ----------
    estimator : estimator
        A mercer estimator, alone or inside any wrappers, searches and pipelines. It is fitted in place.
    X : array-like, sparse matrix, or Dask array or DataFrame
        The training rows.
    y : array-like or Dask collection of shape (n_samples,), default=None
        The classes or targets, paired with the rows by position. A one-class model needs none. Beside a
        Dask collection, a pandas index that disagrees with X's is an error.
    client : dask.distributed.Client
        The cluster. Each worker needs mercer installed.
    sample_weight : array-like or Dask collection of shape (n_samples,), default=None
        The weight of each row. A pipeline gives it to its last step, as it does the next two.
    groups : array-like of shape (n_samples,), default=None
        Each row's group, which any folds keep together. It must be in memory if X is not.
    checkpoint : str or path-like, default=None
        A file to save the progress in, and to resume from if it exists. A search, `Conformal`,
        `MultiOutput` or a Nystroem estimator takes none.

    Returns
    -------
    estimator
        The one that was given, now fitted.
    """
    svm, prefix = innermost(estimator)[0], last_step(estimator)[1]
    if not isinstance(svm, BaseSVM):
        raise TypeError(
            f"Expected one of mercer's estimators, alone or in wrappers, got {type(svm).__name__}."
        )
    several_fits = BaseSearch, Conformal, MultiOutput
    repeating, _ = innermost(estimator, until=several_fits)
    if checkpoint is not None and isinstance(repeating, several_fits):
        raise ValueError(
            f"{type(repeating).__name__} takes no checkpoint, since it makes several fits. "
            "Use max_time."
        )
    with Cluster(client, svm.max_time) as cluster, on_workers(client):
        if not is_collection(X):
            columns = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
            _, y, sample_weight, groups = in_memory(cluster, columns)
            given = {"sample_weight": sample_weight, "groups": groups, "checkpoint": checkpoint}
            with config_context(enable_metadata_routing=False):  # these are for the last step alone
                estimator.fit(X, y, **{prefix + k: v for k, v in given.items() if v is not None})
        elif estimator is svm:
            fitting.fit(
                svm, checked_collection(cluster, svm, X, y, sample_weight, groups), checkpoint
            )
        else:
            raise needs_memory(type(estimator).__name__)
    return estimator
