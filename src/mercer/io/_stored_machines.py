"""The record of a fitted machine in a model file. docs/model-files.md gives each field's meaning."""

from typing import Any

import numpy as np

from mercer._arrays import Floats
from mercer._frames import as_pandas
from mercer._loops.optimality import DUAL, DUALITY_GAP, GAP, OUTCOME, REPORT_WIDTH, STEPS
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._model.probability import Calibration, PairwiseSigmoids, Softmax
from mercer._samples import count, take
from mercer._solver.problem import Outcome
from mercer.io._fitted import Classes, Fitted, fitted_of, floats, indices, install, require
from mercer.io._stored_objects import KernelNeededError, code_in
from mercer.io._stored_values import Node

_FIGURES = {"kkt_gap": GAP, "dual_objective": DUAL, "duality_gap": DUALITY_GAP}
_LIBSVM = {"laplace_scale": "laplace_scale_", "density_marks": "density_marks_"}
_PROBED = 4  # support vectors, on which a kernel given to `load` must repeat its values


def machine_record(machine: Any) -> Node:
    fitted = fitted_of(machine)
    expansion, reports = fitted.expansion, fitted.reports
    starts, functions, values, _ = expansion.weights
    record = {
        "kernel": expansion.kernel,
        "points": as_pandas(expansion.points),
        "coefficients": {"starts": starts, "functions": functions, "values": values},
        "offsets": expansion.offsets,
        "support": fitted.support,
        "training_shape": list(fitted.shape),
        "n_features": fitted.width,
        "feature_names": fitted.names,
        "C": machine._fitted_C,
        "certificate": {
            "convex": fitted.convex,
            "converged": reports[:, OUTCOME] == Outcome.CONVERGED,
            "steps": reports[:, STEPS].astype(np.int64),
            **{name: reports[:, column] for name, column in _FIGURES.items()},
        },
    }
    if (classes := fitted.classes) is not None:
        record["classes"] = {
            "labels": classes.labels,
            "support_counts": classes.counts,
            "weights": classes.weights,
            "method": classes.method,
            "margins": classes.margins,
            "calibration": _calibration_record(classes.calibration),
        }
    record |= {key: vars(machine)[name] for key, name in _LIBSVM.items() if name in vars(machine)}
    if code_in(expansion.kernel):
        record["kernel_values"] = _probe(expansion)
    return record


def restore_machine(machine: Any, record: Node) -> None:
    terms, certificate, classes = record["coefficients"], record["certificate"], None
    if (listed := record.get("classes")) is not None:
        classes = Classes(
            listed["labels"],
            listed["support_counts"],
            listed["weights"],
            listed["method"],
            _calibration(listed["calibration"]),
            listed["margins"],
        )
    weights = Weights(terms["starts"], terms["functions"], terms["values"], len(record["offsets"]))
    fitted = Fitted(
        Expansion(record["kernel"], record["points"], weights, record["offsets"]),
        record["support"],
        _reports(certificate),
        certificate["convex"] is True,
        tuple(record["training_shape"]),
        record["n_features"],
        record["feature_names"],
        classes,
    )
    install(machine, fitted)
    require(record["C"] > 0, "C must be positive")
    machine._fitted_C = float(record["C"])
    if "laplace_scale" in record:
        machine.laplace_scale_ = float(record["laplace_scale"])
    if "density_marks" in record:
        machine.density_marks_ = floats(record["density_marks"], "the density marks", 10)
    if code_in(machine.kernel_):
        _check_code(machine._expansion, record["kernel_values"])


def _reports(certificate: Node) -> Floats:
    steps = indices(certificate["steps"], "the certificate's steps")
    converged = certificate["converged"]
    require(converged.dtype == bool and converged.shape == steps.shape, "its certificate is amiss")
    reports = np.zeros((steps.size, REPORT_WIDTH))
    reports[:, STEPS] = steps
    reports[:, OUTCOME] = np.where(converged, Outcome.CONVERGED, Outcome.STALLED)
    for name, column in _FIGURES.items():
        reports[:, column] = floats(
            certificate[name], f"the certificate's {name}", steps.size, False
        )
    return reports


def _calibration_record(calibration: Calibration | None) -> Node | None:
    if isinstance(calibration, PairwiseSigmoids):
        return {"kind": "sigmoids", "slopes": calibration.slopes, "shifts": calibration.shifts}
    if isinstance(calibration, Softmax):
        return {"kind": "softmax", "slope": calibration.slope, "shifts": calibration.shifts}
    return None


def _calibration(record: Node | None) -> Calibration | None:
    if record is None:
        return None
    if record["kind"] == "sigmoids":
        return PairwiseSigmoids(record["slopes"], record["shifts"])
    require(record["kind"] == "softmax", f"it has the unknown calibration {record['kind']!r:.40}")
    return Softmax(record["slope"], record["shifts"])


def _probe(expansion: Expansion) -> Floats:
    if not (size := count(expansion.points)):
        return np.zeros(0)
    rows = np.linspace(0, size - 1, min(size, _PROBED)).astype(np.intp)
    return expansion.kernel(take(expansion.points, rows)).ravel()


def _check_code(expansion: Expansion, stored: Any) -> None:
    values = _probe(expansion)
    stored = floats(stored, "the kernel's values", values.size)
    if (errors := np.abs(values - stored)).max(initial=0) > 1e-6 * np.abs(stored).max(initial=0):
        raise KernelNeededError(
            f"the kernel given is not the one it was trained with. On two of its support vectors "
            f"it gives {values[errors.argmax()]:.9g}, where {stored[errors.argmax()]:.9g} was saved."
        )
