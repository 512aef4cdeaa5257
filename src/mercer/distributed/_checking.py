"""Check rows that stay in their partitions, from a summary of each."""

from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact
from mercer._estimators.inputs import checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._loops.compile_clock import clock
from mercer._training.problem import Problem
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._loading import shards_of_collection
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Shard, Summary
from mercer.distributed._sharded import obstacle


def checked_collection(
    cluster: Cluster, estimator: BaseSVM, X: Any, y: Any, weights: Any, groups: Any
) -> Problem:
    """Return what `checked_problem` would, for a Dask collection."""
    began, formulation, unfitted = clock(), formulation_of(estimator), clone(estimator)
    kernel = given_kernel(estimator.kernel)
    if reason := obstacle(formulation, kernel):
        raise needs_memory(reason)
    if is_collection(groups):
        raise ValueError("Beside rows in a Dask collection, give groups as an array in memory.")
    shards = Shards(cluster, shards_of_collection(cluster, unfitted, X, y, weights, groups))
    summaries: list[Summary] = shards.call(Shard.summary, unfitted)
    columns = _common_columns(summaries)
    if is_exact(estimator) and not hasattr(estimator, "predict_proba"):
        # Each shard stands in as one row for each of its classes, or one with its mean target.
        y = np.concatenate([summary.labels for summary in summaries])
        weights = np.concatenate([summary.totals for summary in summaries])
    else:
        y, weights = shards.targets(None)
    targets = checked_targets(estimator, y, checked_weights(weights, weights.size))
    layout = formulation.layout(with_units(estimator, None, targets, groups))
    moments = [summary.moments for summary in summaries if summary.moments]
    kernel = kernel or kernel_for(estimator, columns["n_features"], moments)
    rows = ShardedRows(shards, columns["n_features"], estimator.device)
    return Problem(kernel, rows, formulation, layout, columns, began, shards.digests)


def needs_memory(reason: str) -> ValueError:
    return ValueError(
        f"Rows can stay on the workers with any estimator, but not with {reason}. "
        "Pass X.compute() to share the work among them."
    )


def _common_columns(summaries: list[Summary]) -> dict[str, Any]:
    """Dask does not always hold a partition to the columns that its collection declares."""
    first, *others = (
        each["n_features"] if each["feature_names"] is None else list(each["feature_names"])
        for each, *_ in summaries
    )
    for other in others:
        if other != first:
            raise ValueError(
                f"The partitions of X differ in their columns: one has {first!s:.200}, and another "
                f"{other!s:.200}. They must be the same, in the same order."
            )
    return summaries[0].columns
