"""`mercer svm-train`: check LIBSVM's flags and labels, and train or cross-validate."""

import math
from pathlib import Path

import numpy as np

from mercer._cli.libsvm.flags import Arguments
from mercer._cli.libsvm.predict import LAPLACE_LINES, Tally
from mercer._cli.notices import check_margin
from mercer._cli.output import check_model_output
from mercer._cli.terminal import on_terminal
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._solver.problem import Reports
from mercer._tables.preprocess.targets import MAX_CLASSES
from mercer._tables.read.libsvm import LibsvmRows, read_rows
from mercer._utils.arrays import Floats, class_pairs, sums_by
from mercer._utils.messages import DataError, notice
from mercer.io._libsvm.format import (
    KERNELS,
    LARGEST_INTEGER,
    TYPES,
    LibsvmModel,
    write_model,
)
from mercer.io._libsvm.pairwise import moved_pairs
from mercer.io._libsvm.probability import splits
from mercer.io._libsvm.programs import LibsvmPredictor, LibsvmTrainer

_UNLIMITED_CACHE = 2.0**30  # megabytes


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


def run(arguments: Arguments) -> None:
    _check_flags(arguments)
    data, *given = arguments.files
    output = given[0] if given else f"{'stdin' if data == '-' else Path(data).name}.model"
    if not arguments["v"]:
        check_model_output(output, data)
    rows, name = read_rows(data)
    trainer = _trainer(arguments, rows, name)
    needs_labels = trainer.svm_type != "one_class" or arguments["v"]
    if needs_labels and (bare := np.isnan(rows.labels)).any():
        raise DataError(f"{name}, line {rows.lines[bare.argmax()]} has no label, or the label nan.")
    if trainer.classifies:
        _check_labels(rows, name, arguments.weights)
    if arguments.weights and trainer.svm_type != "c_svc":
        notice("As in LIBSVM, -w has no effect except with -s 0.")
    if arguments["v"]:
        _cross_validate(trainer, rows, arguments["v"], trainer.classifies and bool(arguments["b"]))
        return
    model, estimator = trainer.train(
        rows, bool(arguments["b"]), on_terminal() and not arguments["q"]
    )
    if estimator is not None:
        check_margin(estimator)
    write_model(model, output)
    if not arguments["q"]:
        print(*training_report(model, estimator, rows.labels), sep="\n")


def _trainer(flags: Arguments, rows: LibsvmRows, name: str) -> LibsvmTrainer:
    """The default gamma comes from the whole file, also in a fold."""
    largest = rows.features.shape[1] - 1
    gamma = flags["g"] or (1 / largest if largest else 0.0)
    values = {"degree": flags["d"], "gamma": gamma, "coef0": flags["r"]}
    kind, keys = list(KERNELS.values())[flags["t"]]
    parameters = {"C": flags["c"], "nu": flags["n"], "epsilon": flags["p"], "tol": flags["e"]}
    parameters |= {"cache_size": min(flags["m"], _UNLIMITED_CACHE), "shrinking": bool(flags["h"])}
    svm_type, kernel = list(TYPES)[flags["s"]], kind(*(values[key] for key in keys))
    return LibsvmTrainer(svm_type, kernel, parameters, flags.weights, name, largest)


def _cross_validate(
    trainer: LibsvmTrainer, rows: LibsvmRows, folds: int, with_probabilities: bool
) -> None:
    y, tally = rows.labels, Tally()
    if folds > y.size:
        notice(f"-v {folds} is more than the {y.size:,} rows, so each row is a fold.")
    for train, test in splits(y, folds, trainer.classifies):
        fold = LibsvmRows(y[train], rows.features[train], rows.lines[train])
        model, _ = trainer.train(fold, with_probabilities)
        tally.add(
            LibsvmPredictor(model).predict(rows.features[test], with_probabilities)[0], y[test]
        )
    if tally.rows < y.size:
        raise DataError(f"{trainer.source} has too few rows in each class to cross-validate.")
    if trainer.svm_type.endswith("svr"):
        print(f"Cross Validation Mean squared error = {tally.mean_squared_error:g}")
        print(f"Cross Validation Squared correlation coefficient = {tally.squared_correlation:g}")
    else:
        print(f"Cross Validation Accuracy = {tally.percent_correct:g}%")


def _check_flags(flags: Arguments) -> None:
    """As in LIBSVM, a value that the chosen type does not use may be anything."""
    kind, kernel, finite = flags["s"], flags["t"], "finite and at least 0"
    flags.require("d", kernel != 1 or flags["d"] >= 0, "at least 0")
    flags.require("g", kernel in (0, 4) or 0 <= (flags["g"] or 0) < math.inf, finite)
    flags.require("r", kernel not in (1, 3) or math.isfinite(flags["r"]), "finite")
    flags.require("c", kind in (1, 2) or flags["c"] > 0, "above 0")
    flags.require("c", kind != 4 or flags["c"] < math.inf, "finite with -s 4")
    flags.require("n", kind in (0, 3) or 0 < flags["n"] <= 1, "above 0 and at most 1")
    flags.require("p", kind != 3 or 0 <= flags["p"] < math.inf, finite)
    flags.require("m", flags["m"] > 0, "above 0")
    flags.require("e", 0 < flags["e"] < math.inf, "finite and above 0")


def _check_labels(rows: LibsvmRows, name: str, weights: dict[int, float]) -> None:
    y = rows.labels
    if (odd := (y % 1 != 0) | (np.abs(y) > LARGEST_INTEGER)).any():
        raise DataError(
            f"{name}, line {rows.lines[odd.argmax()]}: the label {y[odd.argmax()]:g} is not a whole "
            f"number up to {LARGEST_INTEGER:,}, so it cannot be a class. For regression use -s 3."
        )
    if (labels := np.unique(y)).size > MAX_CLASSES:
        raise DataError(
            f"{name} has {labels.size:,} classes, and the limit is {MAX_CLASSES:,}. "
            "For regression use -s 3."
        )
    if labels.size == 1:
        notice(
            f"Every row of {name} has the label {y[0]:g}, so the model will always predict that."
        )
    for label in sorted(weights.keys() - set(labels.tolist())):
        notice(f"-w{label} has no effect: {name} has no class {label}.")
