"""Fit an SVC or an SVR to rows that stay in their shards."""

import copy
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._arrays import Floats, Indices, Samples, sums_by
from mercer._estimators.base import Machine
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR
from mercer._loops.notice import clock
from mercer._loops.optimality import OFFSET, REPORT_WIDTH
from mercer._model.expansion import Expansion
from mercer._model.voting import class_pairs
from mercer._samples import count, take
from mercer._solver.decomposition import decompose
from mercer._threads import Threads
from mercer._training.formulations.base import Terms, one_group
from mercer._training.formulations.classification import NEVER
from mercer._training.kernel_checks import looks_convex
from mercer._training.trainer import Fit, by_point, concatenated, squared_norms
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._iterate import ShardedIterate, chosen, stacked
from mercer.distributed._partitions import Shards
from mercer.distributed._points import stacked_points
from mercer.distributed._shard import Candidates, Problem, Summary
from mercer.kernels import Kernel, Precomputed


def _obstacle(estimator: Any) -> str | None:
    """Name what keeps the estimator from working on shards."""
    if not isinstance(estimator, SVC | SVR):
        return type(estimator).__name__
    reasons = {
        "multi_class='crammer_singer'": getattr(estimator, "multi_class", "") == "crammer_singer",
        "probability=True": hasattr(estimator, "predict_proba"),
        "C=inf": math.inf == estimator.C,
        "a precomputed kernel": isinstance(given_kernel(estimator.kernel), Precomputed),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def is_one_problem(estimator: Any, X: Samples, y: Any) -> bool:
    """Whether data in memory is best split by rows, there being no class pairs to share out."""
    if _obstacle(estimator) or y is None or not hasattr(X, "shape") or not count(X):
        return False
    return isinstance(estimator, SVR) or np.unique(np.asarray(y)).size == 2


def fit_sharded(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    checkpoint: str | os.PathLike[str] | None,
    cluster: Cluster,
) -> None:
    if obstacle := _obstacle(estimator):
        raise ValueError(
            f"Rows in a Dask collection can train an SVC or an SVR, but not with {obstacle}. Pass "
            "X.compute() to share that fit among the workers."
        )
    began = clock()
    with estimator._draft() as machine:
        machine._check_parameters()
        shards = Shards(cluster, clone(machine), X, y, weights)
        summaries: list[Summary] = shards.call("summary")
        vars(machine).update(_common_columns(summaries))
        totals = _learn_targets(machine, summaries)
        moments = [summary.moments for summary in summaries if summary.moments]
        width = getattr(machine, "n_features_in_", 0)
        kernel = given_kernel(machine.kernel) or kernel_for(machine, width, moments)
        data: Any = shards.digests
        if checkpoint is not None and not is_collection(X):  # as a local fit knows it
            data = copy.copy(machine)._checked_data(kernel, X, y, weights)
        with machine._running(began, checkpoint, kernel, data) as (budget, memory, threads):
            problems = list(_problems(machine, kernel, totals))
            budget.listener.expect(len(problems))
            earlier = budget.recorder.found or machine._warm_terms()
            middle = (
                0.0 if isinstance(machine, SVC) else float(np.mean([s.labels for s in summaries]))
            )
            reports, terms, points = np.zeros((len(problems), REPORT_WIDTH)), [], []
            for number, problem in enumerate(problems):
                start = _start(shards, problem, number, earlier)
                iterate = ShardedIterate(
                    shards, problem, start, middle, number, budget.recorder, memory, threads
                )
                decompose(iterate, budget, reports[number])
                terms.append(iterate.terms())
                points.append(iterate.points)
                budget.listener.finished(1)
            _publish(
                machine,
                shards,
                kernel,
                concatenated(terms),
                stacked_points(points),
                reports,
                totals,
                threads,
            )
        machine._warn_if_short(reports, None)


def _common_columns(summaries: list[Summary]) -> dict[str, Any]:
    """Dask does not always hold a partition to the columns that its collection declares."""
    first, *others = (
        list(summary.columns.get("feature_names_in_", [])) or summary.columns.get("n_features_in_")
        for summary in summaries
    )
    for other in others:
        if other != first:
            raise ValueError(
                f"The partitions of X differ in their columns: one has {first!s:.200}, and another "
                f"{other!s:.200}. They must be the same, in the same order."
            )
    return summaries[0].columns


def _learn_targets(machine: Machine, summaries: list[Summary]) -> Floats:
    """Set a classifier's classes and their weights, and return each class's total sample weight."""
    labels, totals = (
        np.concatenate([getattr(s, name) for s in summaries]) for name in ("labels", "totals")
    )
    if not totals.any():
        raise ValueError(
            "sample_weight is zero for every row; at least one weight must be positive."
        )
    if not isinstance(machine, SVC):
        return totals
    places = machine._checked_targets(labels, totals)
    machine._row_weights(places, totals)
    return sums_by(places, totals, len(machine.classes_))


def _problems(machine: SVC | SVR, kernel: Kernel, totals: Floats) -> Iterator[Problem]:
    if isinstance(machine, SVR):
        yield Problem(
            kernel, machine.device, None, np.ones(1), np.array([machine._C]), float(machine.epsilon)
        )
        return
    own = np.eye(totals.size)
    pairs = (
        own[first] - own[second] for first, second in zip(*class_pairs(totals.size), strict=True)
    )
    for signs in pairs if machine._in_pairs else 2 * own - 1:
        costs = machine._C * machine.class_weight_ * np.abs(signs)
        yield Problem(kernel, machine.device, machine.classes_, signs, costs, 0.0)


def _start(
    shards: Shards, problem: Problem, function: int, earlier: tuple[Indices, Indices, Floats] | None
) -> tuple[Candidates, Samples]:
    """Return feasible support vectors near a checkpoint's or an earlier fit's, or none."""
    ids, values = np.zeros(0, np.intp), np.zeros(0)
    if earlier is not None:
        own = np.flatnonzero(earlier[1] == function)
        own = own[np.argsort(earlier[0][own])]
        ids, values = earlier[0][own], earlier[2][own]
    found, points = zip(*shards.call("fetch", problem, ids), strict=True)
    support = stacked(found)
    box = one_group(
        np.array([0, support.ids.size]), support.ids, support.linear, support.lower, support.upper
    )
    coef = box.start_near(values[None, np.searchsorted(ids, support.ids)]).coef[0]
    used = np.flatnonzero(coef)
    return chosen(support._replace(coef=coef), used), take(stacked_points(points), used)


def _publish(
    machine: Machine,
    shards: Shards,
    kernel: Kernel,
    terms: Terms,
    points: Samples,
    reports: Floats,
    totals: Floats,
    threads: Threads,
) -> None:
    """`points` has a row for each term. The fit is put together on the support vectors alone."""
    ids, firsts, numbers = np.unique(terms.samples, return_index=True, return_inverse=True)
    offsets, labels = reports[:, OFFSET].copy(), np.zeros(ids.size, np.intp)
    if isinstance(machine, SVC):
        labels = np.searchsorted(machine.classes_, np.concatenate(shards.call("labels_of", ids)))
        if not machine._in_pairs:
            offsets[totals * machine.class_weight_ == 0] = NEVER
    order = np.argsort(labels, kind="stable")
    support, weights = by_point(terms._replace(samples=numbers), order, ids.size, len(reports))
    expansion = Expansion(kernel, take(points, firsts[support]), weights, offsets)
    convex = kernel.is_psd
    if convex is None:
        convex = not ids.size or looks_convex(
            kernel._embed(expansion.points), np.arange(ids.size), kernel, threads
        )
    norms = squared_norms(terms, len(reports), convex)
    machine._publish(Fit(expansion, support, reports, convex, norms), expansion.points, labels)
    machine.support_ = ids[support].astype(np.int32 if shards.rows < 2**31 else np.int64)
    machine.shape_fit_ = (shards.rows, *machine.shape_fit_[1:])
