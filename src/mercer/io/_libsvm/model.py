"""Estimators to and from LIBSVM's model files."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_outlier_detector

import mercer
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, model_of, with_model
from mercer._estimators.predictor import predictor_of
from mercer._model.model import Model
from mercer._model.output import Classification, Novelty, Regression
from mercer._tables.read.libsvm import MAX_INDEX, check_indexing, with_width
from mercer._tables.read.source import Source
from mercer._utils.arrays import Array, Indices, Samples
from mercer._utils.messages import DataError, for_reader, option, quoted
from mercer._utils.samples import count
from mercer.io._libsvm.format import (
    LARGEST_INTEGER,
    TYPES,
    LibsvmModel,
    instead_of_export,
    kernel_fields,
    read_model,
    write_model,
)
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.io._libsvm.probability import density_marks, laplace_scale
from mercer.kernels import Kernel, Precomputed

_REFUSAL = (
    f"is not for a LIBSVM model file, which holds a bare {', '.join(TYPES.values())} of mercer's."
)
_NARROW = 256  # columns, up to which a dense matrix is cheap however many zeros it has
_LARGEST_DENSE = 2**26  # entries, for a matrix that is mostly zeros


def save_libsvm_model(
    model: Any, path: str | os.PathLike[str], *, X: Samples = None, y: Any = None
) -> None:
    """Write a fitted estimator as a model file that LIBSVM reads. Its column j is index j + 1.

    It needs one of LIBSVM's five kernels; a classifier also needs whole numbers as labels, a
    function for each pair of classes, and `break_ties=False`.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM
        A fitted one, or a search that has one as `best_estimator_`.
    path : str or path-like
        The file to write.
    X : array-like or sparse matrix of shape (n_samples, n_features), default=None
        The training rows. With them, a regressor or a one-class model gets the probabilities of
        `svm-train -b 1`. A classifier takes none: it has its own, if fitted with `probability=True`.
    y : array-like of shape (n_samples,), default=None
        A regressor's training targets, to go with X.

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save_libsvm_model(model, "my.model")
    """
    one = predictor_of(model, _REFUSAL).only(_REFUSAL)
    estimator = one.estimator
    if one.steps:
        name = "A Pipeline" if one.table is None else "mercer's TableModel"
        raise TypeError(f"{name} {_REFUSAL}")
    if X is None and y is not None:
        raise ValueError("y was given without X. Probabilities need the whole training set.")
    if X is not None and hasattr(estimator, "classes_"):
        raise ValueError("A classifier takes no X. For probabilities, fit with probability=True.")
    # A one-class model's false alarm rate is in its threshold, which the file holds.
    if one.conformal is not None and not is_outlier_detector(estimator):
        advice = for_reader("save the Conformal's estimator_", "train without --coverage")
        raise ValueError(
            "A LIBSVM model file cannot hold intervals or sets, as ONNX can. For the predictions "
            f"alone, {advice}."
        )
    write_model(libsvm_model_of(estimator, X, y), path)


def load_libsvm_model(
    source: Source, *, n_features: int | None = None, zero_based: bool | None = None
) -> Any:
    """Read a LIBSVM model file as a fitted estimator, whose `certificate_` claims nothing.

    Two classes are sorted. More keep the file's order in `classes_`, since that settles tied votes.

    Parameters
    ----------
    source : str, path-like or binary stream
        The file, or "-" for standard input.
    n_features : int, default=None
        The data's width, which the file does not record. None means as far as its largest index.
        With a precomputed kernel it is the number of training rows.
    zero_based : bool, default=None
        Whether the first column has the index 0. With None it has 1, unless the file has an index 0.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save_libsvm_model(model, "my.model")
    >>> load_libsvm_model("my.model", n_features=1).predict([[1.5]])
    array([1])
    """
    check_indexing("load_libsvm_model", n_features, zero_based)
    model = read_model(source)
    pairs = model.pairs
    if pairs.labels is not None and pairs.labels.size == 1:
        raise DataError(f"This model has only the class {pairs.labels[0]}; an estimator needs two.")
    if pairs.labels is not None and pairs.labels.size == 2:
        pairs = pairs.reordered(np.argsort(pairs.labels))
    stored = isinstance(pairs.kernel, Precomputed)
    used = pairs.points if stored else pairs.points.indices
    if zero_based is not None and not zero_based and not used.all():
        raise DataError("This model has an index 0. Use zero_based=True.")
    first = 1 if stored or (used.all() and not zero_based) else 0
    needed = max(int(used.max(initial=0)) + 1 - first, 1)
    if n_features is not None and n_features < needed:
        raise ValueError(
            f"n_features must be between {needed:,}, which this model uses, and {MAX_INDEX + 1:,}. "
            f"Got {n_features!r}."
        )
    width = int(n_features or needed)
    points = used - 1 if stored else dense_if_cheap(with_width(pairs.points, width, first))
    estimator = unfitted(model.svm_type, pairs.kernel, probability=pairs.sigmoids is not None)
    formulation_of(estimator)
    return with_model(estimator, model_with(model, replace(pairs, points=points), width))


def unfitted(svm_type: str, kernel: Kernel, **options: Any) -> BaseSVM:
    """Return the estimator for one of LIBSVM's types, with those of the options that it has."""
    name, parameters = kernel_fields(kernel)
    kind: type[BaseSVM] = getattr(mercer, TYPES[svm_type])
    options = {key: options[key] for key in options.keys() & kind().get_params().keys()}
    return kind(kernel="poly" if name == "polynomial" else name, **parameters, **options)


def model_with(file: LibsvmModel, pairs: PairwiseModel, width: int) -> Model:
    """Return the file's model, with the points and order of classes that `pairs` has."""
    if file.svm_type == "one_class":
        return pairs.model(width, Novelty(file.density_marks))
    return pairs.model(width, Regression(file.laplace_scale))


def libsvm_model_of(
    estimator: BaseSVM, X: Samples = None, y: Any = None, indices: Indices | None = None
) -> LibsvmModel:
    """`indices` gives the file's index for each column, if that is not one more than its number."""
    types = [key for key, name in TYPES.items() if isinstance(estimator, getattr(mercer, name))]
    if (fitted := model_of(estimator)).training is None:
        raise ValueError(
            f"A LIBSVM model file lists support vectors, but {fitted.why_no_support}. "
            f"Use {instead_of_export()}."
        )
    if not types:
        raise TypeError(f"mercer's {type(estimator).__name__} {_REFUSAL}")
    kernel_fields(fitted.expansion.kernel)
    if isinstance(output := fitted.output, Classification) and not output.in_pairs:
        raise ValueError(
            f"LIBSVM has no {option('multi_class', output.method)}, only {for_reader(repr('ovo'), 'ovo')}. "
            f"Use {instead_of_export()}."
        )
    if isinstance(output, Classification) and output.break_ties and output.labels.size > 2:
        raise ValueError(
            "LIBSVM has no break_ties=True: it gives a tied vote to the first class. Accept that "
            f"with set_params(break_ties=False), or use {instead_of_export()}."
        )
    pairs = PairwiseModel.of(fitted)
    if indices is None:
        indices = np.arange(1, estimator.n_features_in_ + 1)
    if isinstance(pairs.kernel, Precomputed):
        points = indices[pairs.points]
    else:
        rows, width = sparse.csr_array(pairs.points), int(indices.max()) + 1
        parts = rows.data, indices[rows.indices], rows.indptr
        points = sparse.csr_array(parts, (count(rows), width))
    model = LibsvmModel(types[0], replace(pairs, points=points))
    if isinstance(output, Classification):
        return replace(model, pairs=replace(model.pairs, labels=_whole_labels(output.labels)))
    if isinstance(output, Novelty):
        marks = output.density_marks if X is None else density_marks(estimator, X)
        return replace(model, density_marks=marks)
    scale = output.laplace_scale if X is None else laplace_scale(estimator, X, y)
    return replace(model, laplace_scale=scale)


def _whole_labels(labels: Array) -> Indices:
    for label in labels.tolist():
        if not isinstance(label, int | float) or label % 1 or abs(label) > LARGEST_INTEGER:
            raise ValueError(
                f"LIBSVM's labels are whole numbers up to {LARGEST_INTEGER:,}; this model has "
                f"{quoted(label)}. Fit it on numbered classes, or use {instead_of_export()}."
            )
    return labels.astype(np.intp)


def dense_if_cheap(matrix: Any) -> Any:
    """Dense rows can be centred, which keeps the RBF kernel on its fast path."""
    entries = matrix.shape[0] * matrix.shape[1]
    narrow = matrix.shape[1] <= _NARROW and entries <= _LARGEST_DENSE
    return matrix.toarray() if narrow or entries < 3 * matrix.nnz else matrix
