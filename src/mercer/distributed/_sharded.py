"""Fit an estimator to rows that stay in their shards."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from mercer._arrays import Floats, Indices, Samples
from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import FilePath
from mercer._estimators.inputs import checked_data, checked_targets, checked_weights
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._samples import count, stacked_points, take
from mercer._solver.decomposition import decompose
from mercer._solver.problem import Problems, Solutions
from mercer._solver.solve import work_shares
from mercer._training.assembly import Part, assemble
from mercer._training.executor import Executor
from mercer._training.kernel_checks import looks_convex
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._iterate import ShardedIterate, chosen, stacked
from mercer.distributed._partitions import Shards
from mercer.distributed._shard import Candidates, ShardedProblem, Summary
from mercer.kernels import Precomputed
from mercer.kernels._base import evaluator_for


def _obstacle(estimator: Any) -> str | None:
    """Name what keeps the estimator from working on shards."""
    if not isinstance(estimator, BaseSVM):
        return type(estimator).__name__
    formulation = fitting.formulation_of(estimator)
    reasons = {
        "multi_class='crammer_singer'": getattr(estimator, "multi_class", "") == "crammer_singer",
        type(estimator).__name__: not formulation.shardable,
        "probability=True": hasattr(estimator, "predict_proba"),
        "C=inf": math.isinf(formulation.C),
        "a precomputed kernel": isinstance(given_kernel(estimator.kernel), Precomputed),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def is_one_problem(estimator: Any, X: Samples, y: Any) -> bool:
    """Whether data in memory is best split by rows, there being no class pairs to share out."""
    if _obstacle(estimator) or y is None or not hasattr(X, "shape") or not count(X):
        return False
    return not is_classifier(estimator) or np.unique(np.asarray(y)).size == 2


def fit_sharded(
    estimator: Any, X: Any, y: Any, weights: Any, checkpoint: FilePath | None, cluster: Cluster
) -> None:
    if obstacle := _obstacle(estimator):
        raise ValueError(
            f"Rows in a Dask collection can train an SVC, an SVR or a QuantileSVR, but not with "
            f"{obstacle}. Pass X.compute() to share that fit among the workers."
        )
    began, formulation = clock(), fitting.formulation_of(estimator)
    shards = Shards(cluster, clone(estimator), X, y, weights)
    summaries: list[Summary] = shards.call("summary")
    columns = _common_columns(summaries)
    # Each shard stands in as one row for each of its classes, or one row with its mean target.
    labels = np.concatenate([summary.labels for summary in summaries])
    totals = np.concatenate([summary.totals for summary in summaries])
    targets = checked_targets(estimator, labels, checked_weights(totals, totals.size))
    layout = formulation.layout(targets)
    moments = [summary.moments for summary in summaries if summary.moments]
    kernel = given_kernel(estimator.kernel) or kernel_for(estimator, columns["n_features"], moments)
    data: Any = shards.digests
    if checkpoint is not None and not is_collection(X):  # as a local fit knows it
        samples, local, _ = checked_data(estimator, kernel, X, y, weights)
        data = samples, local.y, local.weights
    checkpointer = fitting.open_checkpoint(estimator, checkpoint, kernel, data)
    earlier = fitting.earlier_terms(estimator, checkpointer)
    intercept, solved = 0.0 if targets.classes.size else float(labels.mean()), []
    with fitting.running(estimator, fitting.solver_options(estimator, began, checkpointer)) as on:
        on.options.progress.expect(layout.sizes.size)
        shares = work_shares(layout.sizes)
        for ids in np.arange(layout.sizes.size)[:, None]:
            box = formulation.state(layout, ids)
            assert isinstance(box, Problems)
            problem = ShardedProblem(formulation, targets, ids, box.epsilon, kernel, on.device)
            start = _start(shards, problem, earlier)
            iterate = ShardedIterate(shards, problem, start, intercept, on)
            solutions = Solutions.empty((0,), 1)
            with on.options.progress.part(shares[ids].sum()) as progress:
                decompose(iterate, replace(on.options, progress=progress), solutions.table[0])
            solved.append((Part(ids, solutions.reports, iterate.terms()), iterate.points))
            on.options.progress.finished(1)
        model = _model(shards, problem, solved, on)
    fitting.publish(estimator, replace(model, **columns), None)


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


def _start(
    shards: Shards, problem: ShardedProblem, earlier: tuple[Indices, Indices, Floats] | None
) -> tuple[Candidates, Samples]:
    """Return feasible support vectors near a checkpoint's or an earlier fit's, or none."""
    rows, values = np.zeros(0, np.intp), np.zeros(0)
    if earlier is not None:
        own = np.flatnonzero(earlier[1] == problem.ids[0])
        own = own[np.argsort(earlier[0][own])]
        rows, values = earlier[0][own], earlier[2][own]
    found, points = zip(*shards.call("fetch", problem, rows), strict=True)
    support = stacked(found)
    coef, indptr = values[None, np.searchsorted(rows, support.ids)], np.array([0, support.ids.size])
    box = Problems.in_box(indptr, support.ids, support.linear, support.lower, support.upper)
    box.make_feasible(coef)
    used = np.flatnonzero(coef[0])
    return chosen(support._replace(coef=coef[0]), used), take(stacked_points(points), used)


def _model(
    shards: Shards, problem: ShardedProblem, solved: list[tuple[Part, Samples]], on: Executor
) -> Model:
    """Assemble the model as one trained on its support vectors alone, and then renumber them."""
    parts, points = zip(*solved, strict=True)
    rows, firsts = np.unique(np.concatenate([p.terms.samples for p in parts]), return_index=True)
    X, kernel = take(stacked_points(points), firsts), problem.kernel
    targets = problem.targets_of(np.concatenate(shards.call("labels_of", rows)), np.ones(rows.size))
    local = [
        p._replace(terms=p.terms._replace(samples=np.searchsorted(rows, p.terms.samples)))
        for p in parts
    ]
    if (convex := kernel.is_psd) is None and rows.size:
        convex = looks_convex(evaluator_for(kernel, X), np.arange(rows.size), kernel, on.threads)
    layout = problem.formulation.layout(targets)
    model = assemble(problem.formulation, layout, local, kernel, X, convex is None or convex)
    assert model.training is not None
    return model.renumbered(rows[model.training.support], shards.rows)
