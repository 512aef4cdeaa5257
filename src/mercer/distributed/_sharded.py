"""Fit an estimator to rows that stay in their shards."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from mercer._arrays import Floats, Samples
from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import FilePath
from mercer._estimators.inputs import checked_data, checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._estimators.nystroem import NystroemSVM, fit_nystroem, refuse_checkpoint
from mercer._folds.splits import FOLDS
from mercer._formulations.base import Formulation
from mercer._formulations.layout import Layout
from mercer._loops.compile_clock import clock
from mercer._model.model import Model
from mercer._samples import count
from mercer._solver.options import Checkpointer
from mercer._solver.solve import work_shares
from mercer._training.assembly import Part, assemble
from mercer._training.calibration import FOLD_SHARE, Calibrator
from mercer._training.executor import Executor
from mercer._training.kernel_checks import looks_convex
from mercer.distributed._cluster import Cluster, is_collection
from mercer.distributed._nystroem import ShardedRows
from mercer.distributed._one_problem import Earlier, OneProblem
from mercer.distributed._partitions import Shards
from mercer.distributed._placement import place_rows
from mercer.distributed._shard import Shard, Summary
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import evaluator_for


def _obstacle(estimator: Any) -> str | None:
    """Name what keeps the estimator from working on shards."""
    if not isinstance(estimator, BaseSVM):
        return type(estimator).__name__
    reasons = {
        "C=inf": math.isinf(fitting.formulation_of(estimator).C),
        "multi_class='crammer_singer'": getattr(estimator, "multi_class", "") == "crammer_singer",
        "a precomputed kernel": isinstance(given_kernel(estimator.kernel), Precomputed),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def is_split_by_rows(estimator: Any, X: Samples, y: Any) -> bool:
    """Whether data in memory is best split by rows, there being no class pairs to share out."""
    if isinstance(estimator, NystroemSVM):
        return True
    if _obstacle(estimator) or not hasattr(X, "shape") or not count(X):
        return False
    return not is_classifier(estimator) or (y is not None and np.unique(np.asarray(y)).size == 2)


def fit_sharded(
    estimator: Any,
    data: tuple[Any, Any, Any],
    groups: Any,
    checkpoint: FilePath | None,
    cluster: Cluster,
) -> None:
    """`data` is X, y and the weights."""
    if obstacle := _obstacle(estimator):
        raise ValueError(
            f"Rows can stay on the workers with any estimator, but not with {obstacle}. "
            "For an exact fit, pass X.compute() to share it among the workers."
        )
    if on_basis := isinstance(estimator, NystroemSVM):
        refuse_checkpoint(estimator, checkpoint)
    began, formulation, unfitted = clock(), fitting.formulation_of(estimator), clone(estimator)
    shards = Shards(cluster, unfitted, *data, groups)
    summaries: list[Summary] = shards.call(Shard.summary, unfitted)
    columns = _common_columns(summaries)
    if on_basis or hasattr(estimator, "predict_proba"):
        y, weights = shards.targets(None)
    else:  # each shard stands in as one row for each of its classes, or one with its mean target
        y, groups = np.concatenate([summary.labels for summary in summaries]), None
        weights = np.concatenate([summary.totals for summary in summaries])
    layout = formulation.layout(
        with_units(
            estimator,
            None,
            checked_targets(estimator, y, checked_weights(weights, weights.size)),
            groups,
        )
    )
    moments = [summary.moments for summary in summaries if summary.moments]
    kernel = given_kernel(estimator.kernel) or kernel_for(estimator, columns["n_features"], moments)
    if on_basis:
        rows = ShardedRows(shards, width := columns["n_features"], estimator.device)
        model = fit_nystroem(estimator, kernel, rows, layout, width, began)
    else:
        known: Any = shards.digests
        if checkpoint is not None and not is_collection(data[0]):  # as a local fit knows it
            samples, local, _ = checked_data(estimator, kernel, *data)
            known = samples, local.y, local.weights
        checkpointer = fitting.open_checkpoint(estimator, checkpoint, kernel, known)
        model = _fit_exactly(estimator, shards, layout, kernel, checkpointer, began)
    fitting.publish(estimator, replace(model, **columns), None)


def _fit_exactly(
    estimator: BaseSVM,
    shards: Shards,
    layout: Layout,
    kernel: Kernel,
    checkpointer: Checkpointer,
    began: float,
) -> Model:
    place_rows(shards, kernel)
    formulation, parts = fitting.formulation_of(estimator), []
    earlier = fitting.earlier_terms(estimator, checkpointer)
    calibrator, shares = fitting.calibrator_of(estimator, layout), work_shares(layout.sizes)
    with fitting.running(estimator, fitting.solver_options(estimator, began, checkpointer)) as on:
        on.options.progress.expect(layout.sizes.size)
        for ids in np.arange(layout.sizes.size)[:, None]:
            problem = OneProblem(shards, formulation, layout, ids, kernel, estimator.device)
            with on.options.progress.part(shares[ids].sum()) as progress:
                own = replace(on, options=replace(on.options, progress=progress))
                parts.append(_solve(problem, earlier, calibrator, own))
            checkpointer.finished(*parts[-1].terms[:3])
            on.options.progress.finished(1)
        model = _model(shards, formulation, layout, kernel, parts, on)
    if calibrator is None:
        return model
    found = [(p.ids, p.calibration_data) for p in parts if p.calibration_data is not None]
    return model.with_output(calibration=calibrator.calibration(found))


def _solve(
    problem: OneProblem, earlier: Earlier | None, calibrator: Calibrator | None, on: Executor
) -> Part:
    with on.options.progress.part(1 - FOLDS * FOLD_SHARE if calibrator else 1) as progress:
        own = replace(on, options=replace(on.options, progress=progress))
        solution = problem.solve(earlier, own, all_rows=calibrator is not None)
    terms = solution.terms()

    def solve_fold(layout: Layout, tol: float) -> Floats:
        if on.options.seconds_left() < 0:  # so the rows keep the values of the full fit
            return np.full_like(solution.decision_values, np.nan)
        fold = replace(problem, layout=layout, held_out=np.packbits(layout.weights == 0))
        with on.options.progress.part(FOLD_SHARE) as progress:
            rough = replace(on.options, tol=tol, exact=False, checkpointer=Checkpointer())
            own = replace(on, options=replace(rough, progress=progress))
            return fold.solve(terms[:3], own, all_rows=True).decision_values

    found = None
    if calibrator and solution.samples.size:
        found = calibrator.observe(problem.ids, solution, solve_fold)
    return Part(problem.ids, solution.reports, terms, found)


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


def _model(
    shards: Shards,
    formulation: Formulation,
    whole: Layout,
    kernel: Kernel,
    parts: list[Part],
    on: Executor,
) -> Model:
    """Assemble the model as one trained on its support vectors alone, and then renumber them."""
    rows = np.unique(np.concatenate([part.terms.samples for part in parts]))
    X, layout = (
        shards.points(rows),
        formulation.layout(whole.targets.of_rows(*shards.targets(rows))),
    )
    local = [
        p._replace(terms=p.terms._replace(samples=np.searchsorted(rows, p.terms.samples)))
        for p in parts
    ]
    if (convex := kernel.is_psd) is None and rows.size:
        convex = looks_convex(evaluator_for(kernel, X), np.arange(rows.size), kernel, on.threads)
    model = assemble(formulation, layout, local, kernel, X, convex is None or convex)
    assert model.training is not None
    return model.renumbered(rows[model.training.support], shards.rows)
