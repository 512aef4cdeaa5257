"""`mercer svm-train`: fit an estimator to LIBSVM data, and write it in LIBSVM's order and signs."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Indices
from mercer._cli.libsvm.flags import Arguments, UsageError
from mercer._cli.libsvm.predict import Predictor, Tally
from mercer._cli.libsvm.report import training_report
from mercer._cli.margin import check_margin
from mercer._cli.output import check_model_output
from mercer._cli.terminal import on_terminal
from mercer._messages import DataError, notice
from mercer._tables.preprocess.targets import MAX_CLASSES
from mercer._tables.read.libsvm import LibsvmRows, chosen_columns, read_rows
from mercer.io._libsvm.folds import class_order, splits
from mercer.io._libsvm.format import (
    KERNELS,
    LARGEST_INTEGER,
    TYPES,
    LibsvmModel,
    serial_numbers,
    write_model,
)
from mercer.io._libsvm.model import dense_if_cheap, libsvm_model_of, unfitted
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.kernels import Precomputed

_ROUNDING = 1e-5  # relative; kernel values are often written with six digits
_UNLIMITED_CACHE = 2.0**30  # megabytes


class TrainFlags:
    """What the flags ask for, with the default gamma taken from the whole file."""

    def __init__(self, arguments: Arguments, rows: LibsvmRows, name: str) -> None:
        self.arguments, self.svm_type, self.name = arguments, list(TYPES)[arguments["s"]], name
        self.classifies, self.largest = self.svm_type.endswith("svc"), rows.features.shape[1] - 1
        gamma = arguments["g"] or (1 / self.largest if self.largest else 0.0)
        values = {"degree": arguments["d"], "gamma": gamma, "coef0": arguments["r"]}
        kind, keys = list(KERNELS.values())[arguments["t"]]
        self.kernel = kind(*(values[key] for key in keys))
        self._noted_asymmetry = False

    def train(
        self, rows: LibsvmRows, with_probabilities: bool, shown: bool = False
    ) -> tuple[LibsvmModel, Any]:
        """Return the model, and the estimator that it came from; a single class needs none."""
        y = rows.labels.astype(np.intp) if self.classifies else rows.labels
        order = class_order(y) if self.classifies else None
        if order is not None and order.size == 1:
            return self._constant(order, with_probabilities), None
        if isinstance(self.kernel, Precomputed):
            indices = serial_numbers(rows, self.name, self.largest)
            X = self._symmetric_part(rows.features[:, indices].toarray(), rows.lines)
        else:
            indices = np.unique(rows.features.indices) if rows.features.nnz else np.ones(1, np.intp)
            X = dense_if_cheap(chosen_columns(rows.features, indices))
        estimator = self._estimator(y, with_probabilities, shown)
        estimator.fit(X, y).set_params(verbose=False)
        model = libsvm_model_of(estimator, X if with_probabilities else None, y, indices)
        if order is not None:
            positions = np.searchsorted(estimator.classes_, order)
            model = replace(model, pairs=model.pairs.reordered(positions))
        return model, estimator

    def _symmetric_part(self, gram: Floats, lines: Indices) -> Floats:
        """The dual objective depends on nothing else, and the estimators take nothing else."""
        excess = gram - gram.T
        i, j = np.unravel_index(excess.argmax(), excess.shape)
        if excess[i, j] > _ROUNDING * max(gram.max(), -gram.min()) and not self._noted_asymmetry:
            self._noted_asymmetry = True
            notice(
                f"The kernel in {self.name} is not symmetric: lines {lines[i]} and {lines[j]} give "
                f"{gram[i, j]:g} and {gram[j, i]:g} for each other. Training uses the mean of each "
                "such pair."
            )
        return np.divide(np.add(gram, gram.T, out=excess), 2, out=excess)

    def _class_weights(self, y: Indices) -> dict[int, float]:
        weights = {label: self.arguments.weights.get(label, 1.0) for label in np.unique(y).tolist()}
        unbounded = [label for label, weight in weights.items() if weight == math.inf]
        if len(unbounded) > 1:
            raise UsageError("Only one class may have the weight inf. For all of them, use -c inf.")
        # A class's coefficients sum to those of its rival, so this bound is never reached.
        bound = 2 * y.size * max(weight for weight in weights.values() if weight < math.inf)
        return weights | dict.fromkeys(unbounded, bound)

    def _estimator(self, y: Any, with_probabilities: bool, shown: bool) -> Any:
        flags, weights = self.arguments, None
        if self.svm_type == "c_svc" and flags.weights:
            weights = self._class_weights(y)
        return unfitted(
            self.svm_type,
            self.kernel,
            C=flags["c"],
            nu=flags["n"],
            epsilon=flags["p"],
            cache_size=min(flags["m"], _UNLIMITED_CACHE),
            tol=flags["e"],
            shrinking=bool(flags["h"]),
            class_weight=weights,
            probability=with_probabilities,
            random_state=0,
            verbose=shown,
        )

    def _constant(self, labels: Any, with_probabilities: bool) -> LibsvmModel:
        nothing, stored = np.zeros(0), isinstance(self.kernel, Precomputed)
        points = np.zeros(0, np.intp) if stored else sparse.csr_array((0, 1))
        parts = points, np.zeros((0, 0)), nothing, labels, np.zeros(1, np.intp)
        sigmoids = (nothing, nothing) if with_probabilities else None
        return LibsvmModel(self.svm_type, PairwiseModel(self.kernel, *parts, sigmoids))


def run(arguments: Arguments) -> None:
    _check_flags(arguments)
    data, *given = arguments.files
    output = given[0] if given else f"{'stdin' if data == '-' else Path(data).name}.model"
    if not arguments["v"]:
        check_model_output(output, data)
    rows, name = read_rows(data)
    flags = TrainFlags(arguments, rows, name)
    needs_labels = flags.svm_type != "one_class" or arguments["v"]
    if needs_labels and (bare := np.isnan(rows.labels)).any():
        raise DataError(f"{name}, line {rows.lines[bare.argmax()]} has no label, or the label nan.")
    if flags.classifies:
        _check_labels(rows, name, arguments.weights)
    if arguments.weights and flags.svm_type != "c_svc":
        notice("As in LIBSVM, -w has no effect except with -s 0.")
    if arguments["v"]:
        _cross_validate(flags, rows, arguments["v"])
        return
    model, estimator = flags.train(rows, bool(arguments["b"]), on_terminal() and not arguments["q"])
    if estimator is not None:
        check_margin(estimator)
    write_model(model, output)
    if not arguments["q"]:
        print(*training_report(model, estimator, rows.labels), sep="\n")


def _cross_validate(flags: TrainFlags, rows: LibsvmRows, folds: int) -> None:
    y, tally = rows.labels, Tally()
    if folds > y.size:
        notice(f"-v {folds} is more than the {y.size:,} rows, so each row is a fold.")
    with_probabilities = flags.classifies and bool(flags.arguments["b"])
    for train, test in splits(y, folds, flags.classifies):
        fold = LibsvmRows(y[train], rows.features[train], rows.lines[train])
        model, _ = flags.train(fold, with_probabilities)
        tally.add(Predictor(model).predict(rows.features[test], with_probabilities)[0], y[test])
    if tally.rows < y.size:
        raise DataError(f"{flags.name} has too few rows in each class to cross-validate.")
    if flags.svm_type.endswith("svr"):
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
