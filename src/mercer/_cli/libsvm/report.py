"""The lines that LIBSVM prints for each problem that it has solved."""

import numpy as np

from mercer._arrays import Floats, class_pairs, sums_by
from mercer._cli.libsvm.predict import LAPLACE_LINES
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._solver.problem import Reports
from mercer.io._libsvm.format import LibsvmModel
from mercer.io._libsvm.pairwise import moved_pairs


def training_report(model: LibsvmModel, estimator: BaseSVM | None, y: Floats) -> list[str]:
    if estimator is None:
        return ["Total nSV = 0"]
    pairs, reports, total = model.pairs, model_of(estimator).reports, model.pairs.rho.size
    functions, sizes = pairs.functions(), np.abs(pairs.coef)
    sums = sums_by(functions.ravel(), sizes.ravel(), total)
    costs = np.full(2, getattr(estimator, "C", 1.0))  # of each class
    rows, first, second = np.full(1, y.size), *class_pairs(len(sizes) + 1)
    if pairs.labels is not None:
        order = np.searchsorted(estimator.classes_, pairs.labels)
        counts = np.unique(y, return_counts=True)[1][order]
        reports = Reports(*(column[moved_pairs(order)[0]] for column in reports))
        rows = counts[first] + counts[second]
        costs = costs[0] * estimator.class_weight_[order]
    objectives, limits = -reports.dual, costs[pairs.owners()]
    if model.svm_type == "nu_svc":  # it is scaled to a margin of 1, which gives it a C
        scales = sums / (estimator.nu * rows)
        objectives, limits = objectives * scales**2, scales[functions]
        extras = [f"C = {scale:f}" for scale in scales]
    elif model.svm_type == "nu_svr":
        extras = [f"epsilon = {reports.intercept[0] - reports.second_intercept[0]:f}"]
    else:
        cost = costs[first]
        has_nu = (cost == costs[second]) & (cost > 0) & (model.svm_type != "one_class")
        extras = [
            f"nu = {sums[p] / cost[p] / rows[p]:f}" if has_nu[p] else "" for p in range(total)
        ]
    support = np.bincount(functions[sizes > 0], minlength=total)
    bounded = np.bincount(functions[(sizes > 0) & (sizes >= limits * (1 - 1e-9))], minlength=total)
    lines = []
    for p in range(total):
        lines += [
            f"optimization finished, #iter = {reports.steps[p]:.0f}",
            *filter(None, [extras[p]]),
            f"obj = {objectives[p]:f}, rho = {pairs.rho[p]:f}",
            f"nSV = {support[p]}, nBSV = {bounded[p]}",
        ]
    if model.laplace_scale is not None:
        lines.append(f"{LAPLACE_LINES} {model.laplace_scale:g}")
    return lines if pairs.labels is None else [*lines, f"Total nSV = {sizes.shape[1]}"]
