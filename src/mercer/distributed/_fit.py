"""Choose how a cluster shares out a fit."""

import os
from functools import partial
from typing import Any, TypeVar

from mercer._estimators.base import Machine
from mercer._search.base import Search
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import in_memory
from mercer.distributed._many import ClusterRunner, ClusterTrainer
from mercer.distributed._sharded import fit_sharded, is_one_problem

Estimator = TypeVar("Estimator", bound=Machine | Search)


def fit(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    *,
    client: Any,
    sample_weight: Any = None,
    groups: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Estimator:
    """Fit the estimator on the workers of a `dask.distributed.Client`, and return it.

    If X is a Dask array or DataFrame, its rows stay in their partitions and no process holds them
    all; that takes an `SVC` or an `SVR`. If X is in memory, it is sent to each worker once, and the
    workers share out the class pairs, or a search's folds and grid lines, or one problem's rows.
    Either way the result is an ordinary fitted estimator, at the same optimum as a local fit.

        with Client() as client:
            model = mercer.distributed.fit(SVC(C=10), X, y, client=client)
    """
    if not isinstance(estimator, Machine | Search):
        raise TypeError(f"Expected one of mercer's estimators, got {type(estimator).__name__}.")
    if isinstance(estimator, Search) and checkpoint is not None:
        raise ValueError(
            "A search takes no checkpoint. Use max_time, then fit its best point with one."
        )
    if isinstance(estimator, Machine) and groups is not None:
        raise ValueError(f"groups are for a search's folds; {type(estimator).__name__} has none.")
    with Cluster(client) as cluster:
        if not is_collection(X):
            y, sample_weight, groups = in_memory(
                cluster, y=y, sample_weight=sample_weight, groups=groups
            )
        if is_collection(X) or is_one_problem(estimator, X, y):
            fit_sharded(estimator, X, y, sample_weight, checkpoint, cluster)
        elif isinstance(estimator, Search):
            refit = partial(fit, client=client)
            estimator._fit(X, y, sample_weight, groups, partial(ClusterRunner, cluster), refit)
        else:
            with estimator._draft() as draft:
                draft._fit(X, y, sample_weight, checkpoint, partial(ClusterTrainer, cluster))
    return estimator
