"""A model as plain values, as model files and pickles hold it. It is given in docs/model-files.md."""

from typing import Any

import numpy as np

from mercer._loops.points import DualCoef
from mercer._model.checks import floats, indices, require
from mercer._model.expansion import Expansion
from mercer._model.model import Compression, Model, TrainingInfo
from mercer._model.output import (
    Classification,
    DecisionRule,
    Novelty,
    PairwiseSigmoids,
    Regression,
    Softmax,
)
from mercer._model.packing import packed, unpacked
from mercer._pickles import ADDED_PARAMETERS, stored_parameters
from mercer._solver.problem import Outcome, Reports
from mercer.kernels import Kernel, Learned, Matern, MinMax
from mercer.kernels._base import is_per_column

Record = dict[str, Any]
_CALIBRATIONS: dict[str, Any] = {"sigmoids": PairwiseSigmoids, "softmax": Softmax}
_IN_FORMAT_1 = {"SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV", "TableModel"}
_CHOSEN = ("threshold", "positive")
_FIGURES = {"kkt_gap": "gap", "dual_objective": "dual", "duality_gap": "duality_gap"}


def record_of(model: Model) -> Record:
    expansion, output, training = model.expansion, model.output, model.training
    starts, functions, values, _ = expansion.dual_coef
    record: Record = {
        "kernel": expansion.kernel,
        "points": packed(expansion.points),
        "coefficients": {"starts": starts, "functions": functions, "values": values},
        "offsets": expansion.intercepts,
        "support": training and training.support,
        "training_shape": training and list(training.shape),
        "n_features": model.n_features,
        "feature_names": model.feature_names,
        "C": training and training.C,
        "certificate": {
            "convex": model.convex,
            "converged": model.reports.outcome == Outcome.CONVERGED,
            "steps": model.reports.steps.astype(np.int64),
            **{key: getattr(model.reports, name) for key, name in _FIGURES.items()},
        },
    }
    if training is not None and training.lines is not None:
        record |= {"lines": training.lines, "line_unit": training.line_unit}
    if model.validation_curve is not None:
        record["validation_curve"] = dict(model.validation_curve)
    if model.compression is not None:
        record["compression"] = model.compression._asdict()
    if not isinstance(output, Classification):
        return record | {name: value for name, value in vars(output).items() if value is not None}
    kind = "softmax" if isinstance(output.calibration, Softmax) else "sigmoids"
    published = 2 if output.method == "ovr" and output.in_pairs else expansion.intercepts.size
    margins = np.nan if training is None or training.margins is None else training.margins
    record["classes"] = {
        "labels": output.labels,
        "support_counts": training and training.counts,
        "weights": output.class_weights,
        "method": output.method,
        "margins": training and np.resize(margins, published),
        "calibration": output.calibration and {"kind": kind, **vars(output.calibration)},
    }
    chosen = {name: getattr(output, name) for name in _CHOSEN}
    record["classes"] |= {name: value for name, value in chosen.items() if value is not None}
    return record


def format_of(part: Any) -> int:
    """Return the oldest format that holds this part, so that the most releases can read it.

    A part is the record of a table, a calibration or a model, or the class and parameters of an
    estimator or a built-in kernel. A file has the newest format of its parts.
    """
    if isinstance(part, dict) and "columns" in part:
        return 3 if any("first_year" in column for column in part["columns"]) else 1
    if isinstance(part, dict) and "rule" in part:
        return 3 if "domain" in part else 2
    if isinstance(part, dict) and type(part["points"]) is dict:
        return 3
    if isinstance(part, dict):
        return 2 if part["support"] is None or "threshold" in part.get("classes", ()) else 1
    chooses = getattr(part, "estimator", "") is None or getattr(part, "kernel", None) == "learned"
    if chooses or isinstance(part, Learned | MinMax):
        return 3
    if isinstance(part, Kernel):
        is_new = isinstance(part, Matern) or is_per_column(part)
    else:
        is_new = type(part).__name__ not in _IN_FORMAT_1
    added = ADDED_PARAMETERS.get(type(part).__name__, {})
    return max([2 if is_new else 1, *(added.get(name, 1) for name in stored_parameters(part))])


def model_from(record: Record, is_regressor: bool) -> Model:
    """Return the model unchecked: one from a file must pass `checks.checked`."""
    terms, support, classes = record["coefficients"], record["support"], record.get("classes")
    # Copies, since joblib may hand back read-only memory maps.
    starts, functions, values = (np.array(terms[key]) for key in ("starts", "functions", "values"))
    dual_coef = DualCoef(starts, functions, values, len(record["offsets"]))
    counts, margins = np.array([0 if support is None else len(support)]), None
    output: DecisionRule
    if classes is not None:
        counts, margins = classes["support_counts"], classes["margins"]
        calibration = classes["calibration"] and _calibration(**classes["calibration"])
        labels, weights = classes["labels"], classes["weights"]
        chosen = {name: classes.get(name) for name in _CHOSEN}
        output = Classification(labels, weights, classes["method"], calibration, **chosen)
    elif is_regressor:
        output = Regression(float(record["laplace_scale"]) if "laplace_scale" in record else None)
    else:
        output = Novelty(record.get("density_marks"))
    training, compression = None, record.get("compression")
    if support is not None:
        shape = tuple(record["training_shape"])
        lines = {key: record[key] for key in ("lines", "line_unit") if key in record}
        training = TrainingInfo(support, counts, shape, record["C"], margins, **lines)
    return Model(
        Expansion(record["kernel"], unpacked(record["points"]), dual_coef, record["offsets"]),
        output,
        _reports(record["certificate"]),
        record["certificate"]["convex"] is True,
        training,
        record["n_features"],
        record["feature_names"],
        record.get("validation_curve"),
        None if compression is None else Compression(**compression),
    )


def model_from_old_pickle(state: Record, is_regressor: bool) -> Model:
    """Release 0.1.0 pickled an estimator's attributes as they stood."""
    output: DecisionRule = Novelty(state.get("density_marks_"))
    if is_regressor:
        output = Regression(state.get("laplace_scale_"))
    elif "classes_" in state:
        keys = "classes_", "class_weight_", "_method", "_calibration"
        output = Classification(*(state[key] for key in keys))
    support, counts = (np.array(state[key], np.intp) for key in ("support_", "n_support_"))
    shape, certificate = tuple(state["shape_fit_"]), state["certificate_"]
    training = TrainingInfo(support, counts, shape, state["_fitted_C"], state.get("margin_"))
    reports = Reports(**vars(certificate)["_reports"])
    columns = state.get("n_features_in_"), state.get("feature_names_in_")
    return Model(state["_expansion"], output, reports, certificate.convex, training, *columns)


def _calibration(kind: str, **fields: Any) -> Any:
    require(kind in _CALIBRATIONS, f"it has the unknown calibration {kind!r:.40}")
    return _CALIBRATIONS[kind](**fields)


def _reports(certificate: Record) -> Reports:
    steps = indices(np.asarray(certificate["steps"]), "the certificate's steps")
    converged, reports = certificate["converged"], Reports.uncertified(steps.size, Outcome.STALLED)
    whole = converged.dtype == bool and converged.shape == steps.shape
    require(whole, f"the certificate must say of {steps.size} problems whether they converged")
    reports.steps[:], reports.outcome[converged] = steps, Outcome.CONVERGED
    for key, name in _FIGURES.items():
        figures = np.asarray(certificate[key])
        getattr(reports, name)[:] = floats(figures, f"the certificate's {key}", steps.size, False)
    return reports
