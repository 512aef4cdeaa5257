"""Gather the solutions of a fit's problems into a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mercer._loops.points import DualCoef
from mercer._model.expansion import Expansion
from mercer._model.model import Model, TrainingInfo
from mercer._solver.problem import Outcome, Reports
from mercer._training.calibration import Observed
from mercer._training.formulations.base import Formulation, Terms
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Floats, Indices, Samples, sums_by
from mercer._utils.samples import count
from mercer.kernels import Kernel
from mercer.kernels._base import support_of

_NO_TERMS = Terms(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0), np.zeros(0))


class Part(NamedTuple):
    """What is kept of one batch's solutions."""

    ids: Indices
    reports: Reports
    terms: Terms
    observed: Observed | None = None


def assemble(
    formulation: Formulation,
    layout: Layout,
    parts: Sequence[Part],
    kernel: Kernel,
    X: Samples,
    convex: bool,
) -> Model:
    reports, terms = _joined(formulation, layout, parts)
    intercepts, classes = formulation.intercepts(layout, reports), layout.targets.classes.size
    support, dual_coef = _by_point(terms, layout, intercepts.size)
    counts, margins = np.array([support.size]), None
    if classes:
        counts = np.bincount(layout.y[support], minlength=classes)
        norms = sums_by(terms.functions, terms.coef * terms.decision_values, intercepts.size)
        with np.errstate(divide="ignore", invalid="ignore"):
            margins = 1 / np.sqrt(norms.clip(0) if convex else norms)
    shape = tuple(X.shape) if hasattr(X, "shape") else (count(X),)
    training = TrainingInfo(support, counts, shape, formulation.C, margins)
    expansion = Expansion(kernel, support_of(kernel, X, support), dual_coef, intercepts)
    return Model(expansion, formulation.output(layout), reports, convex, training)


def stack(
    fits: Sequence[tuple[Formulation, Layout, Sequence[Part]]],
) -> tuple[Indices, DualCoef, Floats]:
    """Return the support rows, coefficients and intercepts of all these fits' functions, in turn."""
    intercepts, stacked = list[Floats](), []
    for formulation, layout, parts in fits:
        reports, terms = _joined(formulation, layout, parts)
        stacked.append(terms._replace(functions=terms.functions + sum(map(len, intercepts))))
        intercepts.append(formulation.intercepts(layout, reports))
    joined = np.concatenate(intercepts)
    return *_by_point(_concatenated(stacked), fits[0][1], joined.size), joined


def _joined(
    formulation: Formulation, layout: Layout, parts: Sequence[Part]
) -> tuple[Reports, Terms]:
    reports = Reports.uncertified(layout.sizes.size, Outcome.MAX_TIME)
    if sum(part.ids.size for part in parts) < layout.sizes.size:
        reports.intercept[:] = formulation.constants(layout)
    for part in parts:
        for column, values in zip(reports, part.reports, strict=True):
            column[part.ids] = values
    if len(parts) == 1:
        return reports, parts[0].terms
    in_order = sorted(parts, key=lambda part: part.ids[0])  # whichever thread finished first
    return reports, _concatenated([part.terms for part in in_order])


def _concatenated(terms: Sequence[Terms]) -> Terms:
    return Terms(*map(np.concatenate, zip(_NO_TERMS, *terms, strict=True)))


def _by_point(terms: Terms, layout: Layout, functions: int) -> tuple[Indices, DualCoef]:
    """Return the rows that have a term, in the layout's order, and their coefficients."""
    size = layout.y.size
    counts = np.bincount(terms.samples, minlength=size)
    support = layout.rows[counts[layout.rows] > 0]
    rank = np.empty(size, np.min_scalar_type(size))  # NumPy sorts 16-bit keys in linear time
    rank[support] = np.arange(support.size)
    order = np.argsort(rank[terms.samples], kind="stable")
    starts = np.concatenate([[0], np.cumsum(counts[support])])
    return support, DualCoef(starts, terms.functions[order], terms.coef[order], functions)
