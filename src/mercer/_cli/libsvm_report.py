"""The lines that LIBSVM prints for each problem that it has solved."""

from typing import Any

import numpy as np

from mercer._arrays import Floats, sums_by
from mercer._cli.libsvm_predict import LAPLACE_LINES
from mercer._loops.optimality import DUAL, OFFSET, SECOND_OFFSET, STEPS
from mercer._model.voting import class_pairs
from mercer.io._fitted import reports_of
from mercer.io._libsvm_format import LibsvmModel
from mercer.io._pairwise import moved_pairs


def training_report(model: LibsvmModel, machine: Any, y: Floats) -> list[str]:
    if machine is None:
        return ["Total nSV = 0"]
    pairs, reports, total = model.pairs, reports_of(machine), model.pairs.rho.size
    functions, sizes = pairs.functions(), np.abs(pairs.coef)
    sums = sums_by(functions.ravel(), sizes.ravel(), total)
    costs = np.full(2, getattr(machine, "C", 1.0))  # of each class
    rows, first, second = np.full(1, y.size), *class_pairs(len(sizes) + 1)
    if pairs.labels is not None:
        order = np.searchsorted(machine.classes_, pairs.labels)
        counts = np.unique(y, return_counts=True)[1][order]
        reports, rows = reports[moved_pairs(order)[0]], counts[first] + counts[second]
        costs = costs[0] * machine.class_weight_[order]
    objectives, limits = -reports[:, DUAL], costs[pairs.owners()]
    if model.svm_type == "nu_svc":  # it is scaled to a margin of 1, which gives it a C
        scales = sums / (machine.nu * rows)
        objectives, limits = objectives * scales**2, scales[functions]
        extras = [f"C = {scale:f}" for scale in scales]
    elif model.svm_type == "nu_svr":
        extras = [f"epsilon = {reports[0, OFFSET] - reports[0, SECOND_OFFSET]:f}"]
    else:
        has_nu = (
            (costs[first] == costs[second]) & (costs[first] > 0) & (model.svm_type != "one_class")
        )
        extras = [
            f"nu = {sums[p] / costs[first[p]] / rows[p]:f}" if has_nu[p] else ""
            for p in range(total)
        ]
    support = np.bincount(functions[sizes > 0], minlength=total)
    bounded = np.bincount(functions[(sizes > 0) & (sizes >= limits * (1 - 1e-9))], minlength=total)
    lines = []
    for p in range(total):
        lines += [
            f"optimization finished, #iter = {reports[p, STEPS]:.0f}",
            *filter(None, [extras[p]]),
            f"obj = {objectives[p]:f}, rho = {pairs.rho[p]:f}",
            f"nSV = {support[p]}, nBSV = {bounded[p]}",
        ]
    if model.laplace_scale is not None:
        lines.append(f"{LAPLACE_LINES} {model.laplace_scale:g}")
    return lines if pairs.labels is None else [*lines, f"Total nSV = {sizes.shape[1]}"]
