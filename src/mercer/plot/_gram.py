"""A Gram matrix beside its eigenvalues."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from mercer._estimators.kernel_choice import given_kernel
from mercer._utils.arrays import EPSILON, Array, Floats, Samples
from mercer._utils.linalg import is_symmetric
from mercer._utils.samples import count, sample_rows, take
from mercer.kernels import Kernel, Precomputed
from mercer.plot import _canvas as canvas
from mercer.plot._docstrings import TWO_PANELS
from mercer.plot._subject import Subject, checked_length, rounded

MOST_ROWS = 1000  # about the pixels that a panel has
MOST_CLASSES = 30


@TWO_PANELS.documented
def gram(kernel: Any, X: Samples, y: Any = None, *, ax: Any = None) -> tuple[Any, Any]:
    """Draw the matrix K(x_i, x_j) and its eigenvalues, of which a Mercer kernel has none below 0.

    Parameters
    ----------
    kernel : Kernel, callable, "precomputed" or estimator
        A kernel, a function from two sets of samples to a matrix, or a fitted model that has a kernel.
    X : samples
        The rows, or for "precomputed" their Gram matrix. Of more than 1,000, a random sample is drawn.
    y : array-like of shape (n_samples,)
        Labels to sort the rows by.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer.kernels import Sigmoid
    >>> matrix, spectrum = gram(Sigmoid(), [[1.0], [2.0]], ax=Figure().subplots(1, 2))
    >>> spectrum.get_title("left")
    'Spectrum: 1 positive, 1 negative, 0 zero'
    """
    kernel, X = _kernel_and_rows(kernel, X)
    size = count(X)
    if size == 0:
        raise ValueError("X has no rows, so there is no Gram matrix to draw.")
    rows = sample_rows(size, MOST_ROWS)
    notes = [f"A random {rows.size:,} of the {size:,} rows."] if rows.size < size else []
    if y is not None:
        codes, names = pd.factorize(checked_length(y, size)[rows], sort=True, use_na_sentinel=False)
        rows = rows[codes.argsort(kind="stable")]
    matrix = _matrix(kernel, X, rows)
    left, right = canvas.two_axes(ax)

    top = np.abs(matrix).max()
    signed = {"cmap": "RdBu_r", "vmin": -top, "vmax": top}
    colours = signed if matrix.min() < 0 else {"cmap": "viridis"}
    image = left.imshow(matrix, aspect="auto", **colours)
    left.figure.colorbar(image, ax=left, label="K(x, z)")
    for axis in (left.xaxis, left.yaxis):
        axis.set_label_text("row" if y is None else "rows, sorted by y")
        axis.get_major_locator().set_params(integer=True)
    if y is not None and len(names) <= MOST_CLASSES:
        _name_blocks(left, np.bincount(codes), names)
    canvas.set_title(left, f"Gram matrix of {rounded(kernel)}", notes)
    _draw_spectrum(right, matrix)
    return left, right


def _kernel_and_rows(kernel: Any, X: Samples) -> tuple[Kernel, Samples]:
    if not isinstance(kernel, type) and (callable(kernel) or isinstance(kernel, str)):
        kernel = given_kernel(kernel) or kernel
    if isinstance(kernel, Kernel):
        return kernel, X
    if isinstance(kernel, type) or not hasattr(kernel, "fit"):
        raise TypeError(
            "gram() takes a kernel object such as RBF(gamma=0.5), a function, 'precomputed' or a "
            f"fitted model. Got {kernel!r:.60}."
        )
    subject = Subject(kernel, X)
    return subject.kernel, subject.features


def _matrix(kernel: Kernel, X: Samples, rows: Array) -> Floats:
    if not isinstance(kernel, Precomputed):
        return kernel(take(X, rows))
    if np.shape(X) != (count(X), count(X)):
        raise ValueError(f"A precomputed Gram matrix must be square; got the shape {np.shape(X)}.")
    return np.asarray(check_array(X, input_name="X")[np.ix_(rows, rows)], np.float64)


def _name_blocks(ax: Any, sizes: Array, names: Array) -> None:
    ends, texts = np.cumsum(sizes) - 0.5, [canvas.short(name, 14) for name in names]
    turn = 90 if len(texts) * max(map(len, texts)) > 50 else 0
    ax.set_xticks(ends - sizes / 2, texts, fontsize=8, rotation=turn, **canvas.AS_TYPED)
    ax.set_yticks(ends - sizes / 2, texts, fontsize=8, **canvas.AS_TYPED)
    for end in ends[:-1]:
        ax.axhline(end, color="white", linewidth=0.5)
        ax.axvline(end, color="white", linewidth=0.5)


def _draw_spectrum(ax: Any, matrix: Floats) -> None:
    values = np.linalg.eigvalsh((matrix + matrix.T) / 2)
    values = values[np.argsort(-np.abs(values), kind="stable")]
    noise = 10 * values.size * EPSILON * abs(values[0])
    ranks, positive, negative = np.arange(1, values.size + 1), values > noise, values < -noise
    entries = []
    for name, chosen, at, shape in (("positive", positive, 0, "o"), ("negative", negative, 5, "v")):
        if chosen.any():
            style = {"s": 14, "color": canvas.colour(at), "marker": shape, "gid": name}
            entries.append((ax.scatter(ranks[chosen], np.abs(values[chosen]), **style), name))
    ax.set(xlabel="rank, by size", ylabel="size of the eigenvalue", yscale="log")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.grid(color="#EEEEEE")
    ax.set_axisbelow(True)
    zeros = values.size - positive.sum() - negative.sum()
    notes = [f"Sizes up to {noise:.1g} are rounding error, and count as zero."] if zeros else []
    if not is_symmetric(matrix, 1e-8):
        notes.append("The matrix is not symmetric; this is the spectrum of its symmetric part.")
    counts = f"{positive.sum()} positive, {negative.sum()} negative, {zeros} zero"
    canvas.set_title(ax, f"Spectrum: {counts}", notes)
    if entries:
        canvas.legend_below(ax, entries)
