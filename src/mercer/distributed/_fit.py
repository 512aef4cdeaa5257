"""Choose how a cluster shares out a fit."""

from typing import Any, TypeVar

from sklearn import config_context
from sklearn.base import BaseEstimator

from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.predictor import innermost, last_step
from mercer._meta.conformal import Conformal
from mercer._meta.multi_output import MultiOutput
from mercer._search.base import BaseSearch
from mercer.distributed._checking import checked_collection, needs_memory
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._collections import in_memory
from mercer.distributed._executor import on_workers

Estimator = TypeVar("Estimator", bound=BaseEstimator)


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
