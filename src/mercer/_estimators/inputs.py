"""Check and convert what `fit` and `predict` are given."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from mercer._folds.units import units_of
from mercer._model.model import Model
from mercer._training.formulations.layout import Targets
from mercer._utils.arrays import Array, Floats, Samples
from mercer._utils.samples import as_numbers, column_names, count, in_order, row_labels
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._cells import as_cells

FEW_VALUES = 2**16
_COLUMNS = {"n_features": "n_features_in_", "feature_names": "feature_names_in_"}


def checked_data(
    estimator: BaseEstimator,
    kernel: Kernel | None,
    X: Samples,
    y: Any,
    sample_weight: Any,
    groups: Any = None,
) -> tuple[Samples, Targets, dict[str, Any]]:
    """Return the samples, their targets, and the fields of a `Model` that describe the columns."""
    labels = row_labels(X, y)
    X, columns = checked_training_samples(estimator, kernel, X)
    targets = checked_targets(estimator, y, checked_weights(sample_weight, count(X)))
    return X, with_units(estimator, X, targets, groups), columns | {"row_labels": labels}


def with_units(estimator: BaseEstimator, X: Samples, targets: Targets, groups: Any) -> Targets:
    """Add what the folds must keep whole, if the estimator's own fit holds out any rows."""
    if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "n_components")):
        return targets
    return targets._replace(units=units_of(X, targets.y, bool(targets.classes.size), groups))


def checked_training_samples(
    estimator: BaseEstimator, kernel: Kernel | None, X: Samples
) -> tuple[Samples, dict[str, Any]]:
    takes_numbers = kernel is None or kernel.input_kind == "numbers"
    if takes_numbers and _is_plain(X):
        return as_numbers(X, estimator), {"n_features": X.shape[1], "feature_names": None}
    if kernel is not None and kernel.input_kind == "cells":
        X = as_cells(X)
    draft = copy.copy(estimator)  # on which scikit-learn notes the columns
    for name in _COLUMNS.values():
        vars(draft).pop(name, None)
    X = checked_samples(draft, kernel, X, fitting=True)
    return X, {field: vars(draft).get(name) for field, name in _COLUMNS.items()}


def checked_targets(estimator: BaseEstimator, y: Any, weights: Floats) -> Targets:
    if not isinstance(estimator, ClassifierMixin | RegressorMixin):
        return Targets.of(np.ones(weights.size), weights, np.zeros(0))
    y = checked_column(estimator, y, weights.size)
    if isinstance(estimator, RegressorMixin):
        return Targets.of(y, weights, np.zeros(0))
    # scikit-learn's check takes as long as a small fit. Of plain labels it only warns of too many.
    if not (is_plain := y.dtype.kind in "biuU"):
        check_classification_targets(y)
    classes, positions = np.unique(y, return_inverse=True)
    if is_plain and 2 * classes.size >= y.size:
        check_classification_targets(y)
    if not classes.size:
        raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
    if classes.size < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got 1 class "
            f"({classes.tolist()[0]!r})."
        )
    return Targets.of(positions, weights, classes)


def checked_samples(
    estimator: BaseEstimator, kernel: Kernel | None, X: Samples, fitting: bool
) -> Samples:
    """Return X in the form that the kernel takes; None stands for one that takes numbers."""
    if isinstance(kernel, Precomputed) and sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported: pass X.toarray().")
    if kernel is None or kernel.input_kind == "numbers":
        if fitting and _holds_texts(X):
            raise ValueError(
                "X holds strings, and this kernel takes rows of numbers. For texts, use a string "
                "kernel such as kernel=Normalized(Spectrum(3)), from mercer.kernels."
            )
        # Converting a whole float32 batch would double it, and prediction converts by the chunk.
        dtype = np.float64 if fitting else (np.float64, np.float32)
        if fitting and getattr(estimator, "_reads_by_chunk", False) and not sparse.issparse(X):
            return validate_data(estimator, X, dtype="numeric", reset=fitting)
        X = validate_data(estimator, X, accept_sparse="csr", dtype=dtype, reset=fitting)
        return as_numbers(X, estimator) if fitting or sparse.issparse(X) else X
    if isinstance(X, str | bytes) or not (hasattr(X, "__len__") or hasattr(X, "shape")):
        raise TypeError(
            f"Expected a collection of samples, got {type(X).__name__}: wrap it in a list."
        )
    if count(X) == 0:
        raise ValueError("Found input with 0 sample(s), while a minimum of 1 is required.")
    if len(getattr(X, "shape", ())) == 2:
        X = X if fitting else in_order(X, list(getattr(estimator, "feature_names_in_", ())))
        validate_data(estimator, X, skip_check_array=True, reset=fitting)
    if sparse.issparse(X):
        X = X.tocsr()
    if sparse.issparse(X) or (isinstance(X, np.ndarray) and X.dtype.kind == "f"):
        assert_all_finite(X, allow_nan=kernel.input_kind == "cells", input_name="X")
    return X


def _holds_texts(X: Samples) -> bool:
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    return flat and isinstance(next(iter(X), None), str)


def _is_plain(X: Samples) -> bool:
    """Whether it is a small matrix of finite floats, for which scikit-learn's checks are slow."""
    is_small = type(X) is np.ndarray and X.ndim == 2 and 0 < X.size < FEW_VALUES
    return is_small and X.dtype in (np.float64, np.float32) and bool(np.isfinite(X).all())


def plain_queries(model: Model, X: Samples) -> Samples | None:
    """Return a few rows as the model takes them, where a glance shows that they are right."""
    kernel, names = model.expansion.kernel, model.feature_names
    if getattr(X, "shape", ())[1:] != (model.n_features,):
        return None
    if names is None and _is_plain(X):
        return X
    if kernel.input_kind == "cells" and names is not None:  # whose cells the kernel checks
        return X if len(X) and column_names(X) == names.tolist() else None
    if kernel.input_kind != "numbers" or isinstance(kernel, Precomputed):
        return None
    if names is None:
        is_plain = sparse.issparse(X) and X.format == "csr" and _is_plain(X.data[None])
        return as_numbers(X, kernel) if is_plain else None
    is_alike = type(X).__module__.startswith("pandas") and X.columns.tolist() == names.tolist()
    return (
        values if is_alike and X.size < FEW_VALUES and _is_plain(values := X.to_numpy()) else None
    )


def checked_column(estimator: BaseEstimator, y: Any, size: int) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(
            f"This {name} estimator requires y to be passed, but the target y is None."
        )
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"):
        shape: tuple[int, ...] = getattr(y, "shape", ())
        if len(shape) == 2 and shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got an array of shape {shape} instead. "
                "mercer.MultiOutput takes several targets."
            )
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
    if len(y) != size:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {size}, y has {len(y)}."
        )
    if isinstance(estimator, RegressorMixin):
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    return y  # type: ignore[no-any-return]


def checked_weights(sample_weight: Any, size: int, may_be_zero: bool = False) -> Floats:
    if sample_weight is None:
        return np.ones(size)
    if np.isscalar(sample_weight):
        sample_weight = np.full(size, sample_weight)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, copy=True, input_name="sample_weight"
    )
    if weights.shape != (size,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}; expected ({size},), one per row."
        )
    if weights.min() < 0:
        row = weights.argmin()
        raise ValueError(f"sample_weight must not be negative, but row {row} has {weights[row]:g}.")
    if not (may_be_zero or weights.any()):
        raise ValueError(
            "sample_weight is zero for every row; at least one weight must be positive."
        )
    return weights
