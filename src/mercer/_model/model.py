"""A fitted model: all that prediction, files, ONNX and pictures read, and scikit-learn's view of it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from mercer._loops.points import DualCoef
from mercer._model.certificate import Certificate, certificate_of
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, DecisionRule, Novelty, PairwiseSigmoids
from mercer._solver.problem import Reports
from mercer._utils.arrays import Array, Floats, Indices, Samples, class_pairs
from mercer._utils.messages import counted
from mercer._utils.samples import count
from mercer.kernels import Precomputed


class TrainingInfo(NamedTuple):
    """How the points of an expansion came from the training rows."""

    support: Indices  # the row of each point
    counts: Indices  # of the points in each class, by which they are grouped
    shape: tuple[int, ...]
    C: float
    margins: Floats | None = None  # 1 / |w| of a classifier's functions, where that is known
    lines: Indices | None = None  # of the points, in the file that `mercer train` read
    line_unit: str = "line"  # or "row", in a file that has no lines


class Compression(NamedTuple):
    """How a compressed model differs from its original. `mercer.compress` explains the fields."""

    original_size: int
    agreement: float
    held_out_rows: int
    sample: str  # "X" or "points"
    curve: dict[str, Array]  # "n_components" and "agreement"
    error_bound: Floats  # for each function of the expansion


@dataclass(frozen=True, eq=False)
class Model:
    expansion: Expansion
    output: DecisionRule
    reports: Reports
    convex: bool
    training: TrainingInfo | None  # None where the points are not training rows
    n_features: int | None = None  # None for samples that have no columns
    feature_names: Array | None = None
    validation_curve: dict[str, Array] | None = None  # held-out "score" against "n_components"
    compression: Compression | None = None
    fitted_rows: int | None = None  # where `max_time` left a subsample's model; never stored
    row_labels: Any = None  # the training frame's index; never stored, since it may identify people

    @property
    def why_no_support(self) -> str:
        """What a refusal says of a model without `training`."""
        origin = "was compressed to" if self.compression else "was fitted on a basis of"
        size = counted(count(self.expansion.points), "component")
        return f"this model {origin} {size}, and has no support vectors"

    @property
    def is_from_libsvm_file(self) -> bool:
        """Such a file records neither the fit's settings nor its support vectors' rows."""
        return not (np.isfinite(self.reports.gap).all() or self.reports.steps.any())

    @property
    def certificate(self) -> Certificate:
        return certificate_of(self.reports, self.convex)

    def values(self, X: Samples, n_jobs: int | None = None) -> Floats:
        """Return the (functions, rows) values, as the output rule takes them."""
        return self.expansion.values(X, n_jobs, np.transpose).T

    def decision_function(self, X: Samples, n_jobs: int | None = None) -> Floats:
        return self.expansion.values(X, n_jobs, self.output.decision_values)

    def predict(self, X: Samples, n_jobs: int | None = None) -> Array:
        if (labels := self.output.labels) is None:
            return self.decision_function(X, n_jobs)
        output = self.output
        if votes := isinstance(output, Classification) and output.in_pairs and labels.size > 2:
            output.check()
        return labels[self.expansion.decide(X, n_jobs, output.decide, votes)]

    def renumbered(self, rows: Indices, size: int) -> Self:
        """Return the model as one fitted on `size` rows, among which its points are at `rows`."""
        assert self.training is not None
        training = self.training._replace(support=rows, shape=(size, *self.training.shape[1:]))
        if not isinstance(self.expansion.kernel, Precomputed):
            return replace(self, training=training, row_labels=None)
        square = replace(self, n_features=size, feature_names=None)
        expansion = replace(self.expansion, points=rows)
        return replace(square, expansion=expansion, training=training._replace(shape=(size, size)))

    def with_zero_at(self, threshold: float) -> Self:
        """Move a two-class model's intercept, so that whoever cuts at zero cuts at the threshold."""
        output = self.output
        assert isinstance(output, Classification)
        shifts = replace(output, threshold=threshold).threshold_shifts[:, 0]
        expansion = replace(self.expansion, intercepts=self.expansion.intercepts + shifts)
        calibration = output.calibration and output.calibration.after_adding(shifts)
        return replace(self, expansion=expansion).with_output(
            threshold=0.0, calibration=calibration
        )

    def on(self, device: str) -> Self:
        return replace(self, expansion=replace(self.expansion, device=device))

    def with_output(self, **changes: Any) -> Self:
        return replace(self, output=replace(self.output, **changes))


def fitted_attributes(model: Model) -> dict[str, Any]:
    expansion, output, certificate = model.expansion, model.output, model.certificate
    found: dict[str, Any] = {
        "kernel_": expansion.kernel,
        "certificate_": certificate,
        "fit_status_": int(not certificate.converged),
        "n_features_in_": model.n_features,
        "feature_names_in_": model.feature_names,
        "intercept_": (_signs(model)[:, None] * expansion.intercepts).ravel(),
        "n_iter_": int(model.reports.steps.sum()),
    }
    if isinstance(output, Classification):
        found |= {"classes_": output.labels, "class_weight_": output.class_weights}
        found["threshold_"] = output.threshold
        if output.positive is not None:
            found["pos_label_"] = output.labels[output.positive]
        found["n_iter_"] = model.reports.steps.astype(np.int64)
        found["probA_"] = found["probB_"] = np.empty(0)
        if isinstance(sigmoids := output.calibration, PairwiseSigmoids):
            found["probA_"], found["probB_"] = -sigmoids.slopes, -sigmoids.shifts
    elif isinstance(output, Novelty):
        found |= {"offset_": -expansion.intercepts, "density_marks_": output.density_marks}
    else:
        found["laplace_scale_"] = output.laplace_scale
    if model.training is not None:
        found |= _support_attributes(model, model.training, found["intercept_"].size)
    else:
        found["components_"] = _read_only(expansion.points)
    if model.validation_curve is not None:
        found["validation_curve_"] = {k: v.copy() for k, v in model.validation_curve.items()}
    if (compression := model.compression) is not None:
        found["compression_"] = Bunch(n_components=count(expansion.points), **compression._asdict())
        found["compression_"].curve = {k: v.copy() for k, v in compression.curve.items()}
        found["compression_"].error_bound = np.repeat(compression.error_bound, _signs(model).size)
    return {name: value for name, value in found.items() if value is not None}


def _support_attributes(model: Model, training: TrainingInfo, functions: int) -> dict[str, Any]:
    kernel, points, output = model.expansion.kernel, model.expansion.points, model.output
    coef, margins = model.expansion.dual_coef.values[None].copy(), None
    if isinstance(output, Classification):
        margins = np.resize(np.nan if training.margins is None else training.margins, functions)
        if output.method == "ovo":
            coef = _signs(model)[0] * pairs_layout(model.expansion.dual_coef, training.counts)
        else:
            coef = function_matrix(model).toarray()
    points = _read_only(points)
    is_sparse = sparse.issparse(points) and kernel.input_kind == "numbers"
    return {
        "shape_fit_": training.shape,
        "support_": training.support.astype(np.int32 if training.shape[0] < 2**31 else np.int64),
        "n_support_": training.counts.astype(np.int32),
        "support_vectors_": np.empty((0, 0)) if isinstance(kernel, Precomputed) else points,
        "dual_coef_": type(points)(coef) if is_sparse else coef,
        "margin_": margins,
    }


def _read_only(points: Samples) -> Samples:
    if isinstance(points, np.ndarray):  # they are the model's own
        points.flags.writeable = False
    return points


def function_matrix(model: Model) -> Any:
    """Return the sparse (functions, points) coefficients, a row for each entry of `intercept_`."""
    matrix = model.expansion.matrix()
    return sparse.csr_array(_signs(model)[:, None]) @ matrix if matrix.shape[0] == 1 else matrix


def _signs(model: Model) -> Floats:
    """A two-class model's one function is published turned round, or under "ovr" both ways."""
    if not isinstance(model.output, Classification) or model.expansion.intercepts.size > 1:
        return np.ones(1)
    return np.array([-1.0] if model.output.method == "ovo" else [1.0, -1.0])


def pairs_layout(dual_coef: DualCoef, counts: Indices) -> Floats:
    """Return LIBSVM's coefficients, where a point has a row for each class but its own."""
    starts, pairs, values, _ = dual_coef
    labels = np.repeat(np.arange(counts.size), counts)
    points = np.repeat(np.arange(labels.size), np.diff(starts))
    first, second = class_pairs(counts.size)
    rows = np.where(labels[points] == first[pairs], second[pairs] - 1, first[pairs])
    coef = np.zeros((counts.size - 1, labels.size))
    coef[rows, points] = values
    return coef
