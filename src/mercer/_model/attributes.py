"""A model as scikit-learn lays it out in fitted attributes, with its signs."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from mercer._arrays import Floats, Indices, Samples, class_pairs
from mercer._loops.points import DualCoef
from mercer._model.model import Model, TrainingInfo
from mercer._model.output import Classification, Novelty
from mercer._model.probability import PairwiseSigmoids
from mercer._samples import count
from mercer.kernels import Precomputed


def fitted_attributes(model: Model) -> dict[str, Any]:
    expansion, output, certificate = model.expansion, model.output, model.certificate
    found: dict[str, Any] = {
        "kernel_": expansion.kernel,
        "certificate_": certificate,
        "fit_status_": int(not certificate.converged),
        "n_features_in_": model.n_features,
        "feature_names_in_": model.feature_names,
        "intercept_": np.kron(_signs(model), expansion.intercepts),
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
