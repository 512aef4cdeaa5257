"""Choose how a cluster shares out a fit."""

from functools import partial
from typing import Any, TypeVar

from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.kernel_choice import given_kernel
from mercer._estimators.nystroem import NystroemSVM
from mercer._search.base import BaseSearch, template_of
from mercer.distributed._cluster import Cluster, DaskExecutor, dask, is_collection
from mercer.distributed._collections import in_memory
from mercer.distributed._sharded import fit_sharded, is_split_by_rows
from mercer.kernels import Precomputed

Estimator = TypeVar("Estimator", bound=BaseSVM | BaseSearch)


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
    all. That refuses a search, `multi_class="crammer_singer"`, `C=inf` and a precomputed kernel.
    If X is in memory, it is sent to each worker once, and they share out the class pairs, a search's
    folds, or one problem's rows. Either way the result is an ordinary fitted estimator, at the same
    optimum as a local fit.

        with Client() as client:
            model = mercer.distributed.fit(SVC(C=10), X, y, client=client)

    Parameters
    ----------
    estimator : estimator
        A mercer estimator or search, but not a wrapper around one. It is fitted in place.
    X : array-like, sparse matrix, or Dask array or DataFrame
        The training rows.
    y : array-like or Dask collection of shape (n_samples,), default=None
        The classes or targets, paired with the rows by position. A one-class model needs none. Beside a
        Dask collection, a pandas index that disagrees with X's is an error.
    client : dask.distributed.Client
        The cluster. Each worker needs mercer installed.
    sample_weight : array-like or Dask collection of shape (n_samples,), default=None
        The weight of each row.
    groups : array-like of shape (n_samples,), default=None
        Each row's group, which the folds of a search or of `probability=True` keep together. It must be
        in memory if X is not.
    checkpoint : str or path-like, default=None
        A file to save the progress in, and to resume from if it exists. A search or a Nystroem estimator
        takes none.

    Returns
    -------
    estimator
        The one that was given, now fitted.
    """
    if not isinstance(estimator, BaseSVM | BaseSearch):
        raise TypeError(
            f"Expected one of mercer's estimators or searches, got {type(estimator).__name__}. "
            "A wrapper around one is fitted on one machine only."
        )
    inner = template_of(estimator) if isinstance(estimator, BaseSearch) else estimator
    if isinstance(inner, NystroemSVM) and inner is not estimator:
        raise ValueError(
            f"A search over {type(inner).__name__} runs on one machine only. Tune on a sample there."
        )
    if isinstance(inner, NystroemSVM) and isinstance(given_kernel(inner.kernel), Precomputed):
        raise ValueError(
            f"{type(inner).__name__} with a precomputed kernel runs on one machine only. "
            "Call its own fit."
        )
    if isinstance(estimator, BaseSearch) and checkpoint is not None:
        raise ValueError(
            "A search takes no checkpoint. Use max_time, then fit its best point with one."
        )
    if (
        isinstance(estimator, BaseSVM)
        and groups is not None
        and not hasattr(estimator, "predict_proba")
    ):
        raise ValueError(f"groups are for a search's folds; {type(estimator).__name__} has none.")
    # Some parts of Dask take no client, and use the current one.
    large_tasks = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})
    with large_tasks, Cluster(client, inner.max_time) as cluster, client.as_current():
        place = partial(DaskExecutor.of, cluster, inner.device)
        if not is_collection(X):
            columns = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
            _, y, sample_weight, groups = in_memory(cluster, columns)
        elif is_collection(groups):
            raise ValueError("Beside rows in a Dask collection, give groups as an array in memory.")
        if is_collection(X) or is_split_by_rows(estimator, X, y):
            fit_sharded(estimator, (X, y, sample_weight), groups, checkpoint, cluster)
        elif isinstance(estimator, BaseSearch):
            refit = partial(fit, client=client)
            estimator._fit(X, y, sample_weight, groups, place, refit)  # noqa: SLF001 - `fit`, on a cluster
        else:
            fitting.fit(estimator, X, y, sample_weight, checkpoint, place, groups)
    return estimator
