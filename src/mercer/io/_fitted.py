"""What a fit leaves behind, apart from any estimator: checked, and then put into one.

Everything that comes from a file passes through `install`, because the compiled loops check no bounds.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._estimators.base import Machine
from mercer._estimators.classifier import Classifier
from mercer._loops.optimality import DUAL, DUALITY_GAP, GAP, OUTCOME, REPORT_WIDTH
from mercer._loops.points import Weights
from mercer._model.expansion import Expansion
from mercer._model.probability import Calibration, PairwiseSigmoids
from mercer._samples import count
from mercer._solver.problem import Outcome
from mercer._training.trainer import Fit
from mercer.kernels import Kernel, Precomputed

MACHINES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")  # here and in sklearn.svm


@dataclass(frozen=True)
class Classes:
    labels: Array
    counts: Indices  # of the points, which are grouped by class
    weights: Floats
    method: str = "ovo"
    calibration: Calibration | None = None
    margins: Floats | None = None  # None where they are not known


@dataclass(frozen=True)
class Fitted:
    expansion: Expansion
    support: Indices
    reports: Floats
    convex: bool
    shape: tuple[int, ...]  # of the training samples
    width: int | None  # None for samples that have no columns
    names: Array | None = None
    classes: Classes | None = None


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def floats(array: Any, what: str, size: int | None = None, finite: bool = True) -> Floats:
    """Require a vector of float64."""
    require(_is_vector(array, size) and array.dtype == np.float64, _expected(what, size, "numbers"))
    require(not finite or np.isfinite(array).all(), f"{what} must be finite")
    return np.ascontiguousarray(array)


def indices(array: Any, what: str, size: int | None = None, below: int = 2**62) -> Indices:
    """Require a vector of whole numbers in range(below)."""
    require(_is_vector(array, size) and array.dtype.kind in "iu", _expected(what, size, "integers"))
    require(((array >= 0) & (array < below)).all(), f"{what} must lie in 0 to {below - 1}")
    return np.ascontiguousarray(array, np.intp)


def bounds(array: Any, what: str, rows: int, entries: int) -> Indices:
    """Require the row starts of a CSR layout."""
    starts = indices(array, what, rows + 1)
    rising = starts[0] == 0 and starts[-1] == entries and (np.diff(starts) >= 0).all()
    require(rising, f"{what} must rise from 0 to {entries}")
    return starts


def unknown_reports(problems: int) -> Floats:
    """Return reports that claim nothing, for a model that was solved elsewhere."""
    reports = np.zeros((problems, REPORT_WIDTH))
    reports[:, [GAP, DUALITY_GAP, DUAL, OUTCOME]] = np.inf, np.inf, np.nan, Outcome.STALLED
    return reports


def reports_of(machine: Any) -> Floats:
    return machine.certificate_.subproblems._reports  # type: ignore[no-any-return]


def fitted_of(machine: Any) -> Fitted:
    classes = None
    if isinstance(machine, Classifier):
        classes = Classes(
            machine.classes_,
            machine.n_support_.astype(np.intp),
            machine.class_weight_,
            machine._method,
            machine._calibration,
            machine.margin_,
        )
    return Fitted(
        machine._expansion,
        machine.support_.astype(np.intp),
        reports_of(machine),
        machine.certificate_.convex,
        tuple(machine.shape_fit_),
        getattr(machine, "n_features_in_", None),
        getattr(machine, "feature_names_in_", None),
        classes,
    )


def install(machine: Machine, fitted: Fitted) -> None:
    """Make an unfitted estimator a fitted one. A ValueError says what does not add up."""
    machine._check_parameters()
    expansion, classes = _checked_expansion(fitted), fitted.classes
    size, functions = count(expansion.points), expansion.offsets.size
    support = indices(fitted.support, "the support rows", size, 2**31)
    require(isinstance(machine, Classifier) == bool(classes), "only a classifier has classes")
    labels, calibration = np.zeros(size, np.intp), None
    if classes is None:
        require(functions == len(fitted.reports) == 1, "it must have one function")
    else:
        labels, calibration = _checked_labels(classes, size, functions), classes.calibration
        problems = 1 if classes.method == "crammer_singer" else functions
        require(len(fitted.reports) == problems, f"its certificate must have {problems} parts")
        machine.classes_, machine._method = classes.labels, classes.method
        machine.class_weight_ = floats(classes.weights, "the class weights", classes.labels.size)
    if fitted.width is not None:
        machine.n_features_in_ = fitted.width
    if fitted.names is not None:
        named = _is_vector(fitted.names, fitted.width or 0)
        require(
            named and all(isinstance(n, str) for n in fitted.names), "each feature needs a name"
        )
        machine.feature_names_in_ = fitted.names
    # The points stand in for the training set, which is not kept.
    norms = np.full(functions, np.nan)
    fit = Fit(expansion, np.arange(size), fitted.reports, fitted.convex, norms, calibration)
    machine._publish(fit, expansion.points, labels)
    machine.support_, machine.shape_fit_ = support.astype(np.int32), fitted.shape
    if classes is not None and classes.margins is not None:
        machine.margin_ = floats(classes.margins, "the margins", machine.intercept_.size, False)


def _checked_expansion(fitted: Fitted) -> Expansion:
    kernel, offsets = fitted.expansion.kernel, floats(fitted.expansion.offsets, "the offsets")
    require(isinstance(kernel, Kernel), "it has no kernel")
    sizes = (*fitted.shape, 1 if fitted.width is None else fitted.width)
    require(
        all(type(n) is int and 0 <= n < 2**62 for n in sizes), "its sizes must be whole numbers"
    )
    points = _checked_points(kernel, fitted.expansion.points, fitted.width)
    starts, functions, values, _ = fitted.expansion.weights
    values = floats(values, "the coefficients")
    weights = Weights(
        bounds(starts, "the coefficients' starts", count(points), values.size),
        indices(functions, "the coefficients' functions", values.size, offsets.size),
        values,
        offsets.size,
    )
    return Expansion(kernel, points, weights, offsets)


def _checked_points(kernel: Kernel, points: Samples, width: int | None) -> Samples:
    if isinstance(kernel, Precomputed):
        require(width, "a precomputed kernel needs the number of training rows")
        return indices(points, "the support rows", below=width or 0)
    listed = isinstance(points, list | tuple) or getattr(points, "ndim", 0) > 0
    require(listed, "the support vectors must be a collection")
    if kernel.input_kind == "numbers":
        matrix = sparse.issparse(points) or type(points) is np.ndarray
        matrix = matrix and points.shape[1:] == (width,) and points.dtype == np.float64
        require(matrix and width, f"the support vectors must be rows of {width} numbers")
        values = points.data if sparse.issparse(points) else points
        require(np.isfinite(values).all(), "the support vectors must be finite")
    return points


def _checked_labels(classes: Classes, size: int, functions: int) -> Indices:
    """Return the class of each point."""
    require(_is_vector(classes.labels, None), "the classes must be a vector")
    total, method, calibration = classes.labels.size, classes.method, classes.calibration
    require(len(set(classes.labels.tolist())) == total > 1, "it needs two or more distinct classes")
    require(method in ("ovo", "ovr", "crammer_singer"), f"it has the unknown method {method!r:.40}")
    in_pairs = method == "ovo" or (method == "ovr" and total == 2)
    expected = total * (total - 1) // 2 if in_pairs else total
    require(functions == expected, f"{total} classes need {expected} functions, not {functions}")
    counts = indices(classes.counts, "the classes' numbers of support vectors", total, size + 1)
    require(counts.sum() == size, f"the classes have {counts.sum()} support vectors, not {size}")
    if calibration is not None:
        require(isinstance(calibration, PairwiseSigmoids) == in_pairs, "its calibration is amiss")
        floats(calibration.shifts, "the calibration's shifts", functions)
        if isinstance(calibration, PairwiseSigmoids):
            floats(calibration.slopes, "the calibration's slopes", functions)
        else:
            floats(np.array([calibration.slope]), "the calibration's slope", 1)
    return np.repeat(np.arange(total), counts)


def _is_vector(array: Any, size: int | None) -> bool:
    return type(array) is np.ndarray and array.ndim == 1 and size in (None, array.size)


def _expected(what: str, size: int | None, kind: str) -> str:
    return f"{what} must be a vector of {'' if size is None else f'{size} '}{kind}"
