"""Check a model that was made elsewhere, because the compiled loops check no bounds."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from mercer._loops.points import DualCoef
from mercer._model.expansion import Expansion
from mercer._model.model import Compression, Model, TrainingInfo
from mercer._model.output import Classification, DecisionRule, Novelty, PairwiseSigmoids
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.samples import count
from mercer.kernels import Kernel, Precomputed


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


def checked(model: Model) -> Model:
    """Return the model with its arrays as the loops take them, or say what does not add up."""
    output, training, width = model.output, model.training, model.n_features
    require(width is None or _is_size(width), "its sizes must be whole numbers")
    expansion = _checked_expansion(model.expansion, width)
    functions, problems = expansion.intercepts.size, model.reports.gap.size
    if isinstance(output, Classification):
        _check_classes(output, functions)
        expected = 1 if output.method == "crammer_singer" else functions
        require(problems == expected, f"its certificate must have {expected} parts")
    else:
        require(functions == problems == 1, "it must have one function")
    if isinstance(output, Novelty) and output.density_marks is not None:
        floats(output.density_marks, "the density marks", 10)
    if (names := model.feature_names) is not None:
        named = _is_vector(names, width or 0) and all(isinstance(name, str) for name in names)
        require(named, "each feature needs a name")
    if training is not None:
        training = _checked_training(training, output, expansion)
        alone = model.validation_curve is None and model.compression is None
        require(alone, "only a model on components has a validation curve or a compression")
    if model.validation_curve is not None:
        _check_curve(model.validation_curve, "score", "the validation curve")
    if model.compression is not None:
        _check_compression(model.compression, functions)
    return replace(model, expansion=expansion, training=training)


def _checked_training(
    training: TrainingInfo, output: DecisionRule, expansion: Expansion
) -> TrainingInfo:
    whole = training.shape and all(map(_is_size, training.shape))
    require(whole, "its sizes must be whole numbers")
    require(training.C > 0, "C must be positive")
    size, counts = count(expansion.points), training.counts
    support = indices(training.support, "the support rows", size, 2**31)
    if training.lines is not None:
        indices(training.lines, "the support vectors' lines", size)
        require(training.line_unit in ("line", "row"), "its lines must be lines or rows")
    if isinstance(output, Classification):
        total = output.labels.size
        counts = indices(counts, "the classes' numbers of support vectors", total, size + 1)
        require(
            counts.sum() == size, f"the classes have {counts.sum()} support vectors, not {size}"
        )
        if training.margins is not None:
            published = total if output.method == "ovr" else expansion.intercepts.size
            floats(training.margins, "the margins", published, False)
    return training._replace(support=support, counts=counts, C=float(training.C))


def _check_curve(curve: Any, figure: str, what: str) -> None:
    keys = {"n_components", figure}
    require(type(curve) is dict and curve.keys() == keys, f"{what} needs sizes and their {figure}")
    sizes = indices(curve["n_components"], f"{what}'s sizes")
    floats(curve[figure], f"{what}'s {figure}", sizes.size, False)


def _check_compression(compression: Compression, functions: int) -> None:
    sizes = compression.original_size, compression.held_out_rows
    require(all(map(_is_size, sizes)), "the compression's sizes must be whole numbers")
    require(type(compression.agreement) is float, "the compression's agreement must be a number")
    require(compression.sample in ("X", "points"), "the compression's sample is of no known kind")
    _check_curve(compression.curve, "agreement", "the compression's curve")
    bound = floats(compression.error_bound, "the error bounds", functions, False)
    require((bound >= 0).all(), "the error bounds must not be negative")


def _checked_expansion(expansion: Expansion, width: int | None) -> Expansion:
    kernel, intercepts = expansion.kernel, floats(expansion.intercepts, "the offsets")
    require(isinstance(kernel, Kernel), "it has no kernel")
    points = _checked_points(kernel, expansion.points, width)
    starts, functions, values, _ = expansion.dual_coef
    values = floats(values, "the coefficients")
    starts = bounds(starts, "the coefficients' starts", count(points), values.size)
    functions = indices(functions, "the coefficients' functions", values.size, intercepts.size)
    dual_coef = DualCoef(starts, functions, values, intercepts.size)
    return Expansion(kernel, points, dual_coef, intercepts)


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


def _check_classes(output: Classification, functions: int) -> None:
    require(_is_vector(output.labels, None), "the classes must be a vector")
    total, method = output.labels.size, output.method
    require(len(set(output.labels.tolist())) == total > 1, "it needs two or more distinct classes")
    require(method in ("ovo", "ovr", "crammer_singer"), f"it has the unknown method {method!r:.40}")
    expected = total * (total - 1) // 2 if output.in_pairs else total
    require(functions == expected, f"{total} classes need {expected} functions, not {functions}")
    floats(output.class_weights, "the class weights", total)
    if output.threshold is not None or output.positive is not None:
        is_class = total == 2 and type(output.positive) is int and output.positive in (0, 1)
        require(is_class, "its positive class must be one of two")
    if output.threshold is not None:
        floats(np.array([output.threshold]), "the threshold", 1)
    if (calibration := output.calibration) is not None:
        suits = isinstance(calibration, PairwiseSigmoids) == output.in_pairs
        require(suits, f"its kind of calibration is not that of the method {method!r}")
        floats(calibration.shifts, "the calibration's shifts", functions)
        if isinstance(calibration, PairwiseSigmoids):
            floats(calibration.slopes, "the calibration's slopes", functions)
        else:
            floats(np.array([calibration.slope]), "the calibration's slope", 1)


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**62


def _is_vector(array: Any, size: int | None) -> bool:
    return type(array) is np.ndarray and array.ndim == 1 and size in (None, array.size)


def _expected(what: str, size: int | None, kind: str) -> str:
    return f"{what} must be a vector of {'' if size is None else f'{size} '}{kind}"
