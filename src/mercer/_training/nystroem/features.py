"""The Nystroem feature map, in an orthonormal basis of some points' span, and what it cannot do.

With K(Z, Z) = L L', a sample's features are L^-1 K(Z, x), and weights w are the function with the
coefficients L'^-1 w on the points Z.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack

from mercer._evaluators.tiling import whole_block
from mercer._training.executor import Executor
from mercer._training.formulations.layout import Layout
from mercer._training.kernel_checks import SAMPLE, TOLERANCE
from mercer._training.nystroem.stream import RemoteRows, Stream
from mercer._utils.arrays import PADDING, Floats, Indices, Samples, spans
from mercer._utils.linalg import is_symmetric, negative_eigenvalue
from mercer._utils.messages import option, parameter
from mercer._utils.samples import count, evenly_spaced, take
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import evaluator_for, has_user_code, support_of
from mercer.kernels._custom import check_square

DEPENDENT = 1e-11  # of K(z, z): a point with less than this outside the others' span is dropped
BLOCKS = 4  # of a triangular matrix, whose blocks of zeros are skipped
FLOAT32_ERROR = 3e-3  # in a feature, up to which float32 serves until the certificate
MOST_COMPONENTS = 30_000  # one square matrix of these takes 7 GB, and a fit holds several
MOST_COEFFICIENTS = 2**25


def stream_and_gram(
    kernel: Kernel, points: Samples, X: Samples, on: Executor
) -> tuple[Stream, Floats]:
    """Return the kernel values between the points and X, and those among the points."""
    evaluator = evaluator_for(kernel, points, on.device)
    if isinstance(X, RemoteRows):
        stream = X.stream(kernel, points, evaluator, on.threads)
    else:
        stream = Stream(evaluator, np.arange(count(points)), X, on.threads)
    if isinstance(kernel, Precomputed):  # whose points are row numbers
        return stream, stream.block(points)
    return stream, whole_block(evaluator, evaluator, on.threads)


class Basis:
    """Of the given points it keeps those that are independent in float64, in the pivots' order."""

    def __init__(self, points: Samples, stream: Stream, gram: Floats) -> None:
        scales = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        factor, pivots, rank, _ = lapack.dpstrf(gram / scales / scales[:, None], DEPENDENT, lower=1)
        if rank == 0:  # the kernel is zero here, and so is the one feature that stands in
            rank, factor[0, 0] = 1, 1
        kept = pivots[:rank].astype(np.intp) - 1
        self.size, self.points, self.threads = int(rank), take(points, kept), stream.threads
        self.stream = stream.on(kept)
        inverse = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=1)[0]
        single = stream.evaluator.float32
        amplified = np.inf if single is None else np.median(single.error) * np.abs(inverse).max()
        self.allows_float32 = bool(amplified < FLOAT32_ERROR * np.median(scales) ** 2)
        self._inverse: Floats = np.ascontiguousarray(inverse / scales[kept])

    @classmethod
    def with_weights(
        cls, kernel: Kernel, points: Samples, coef: Floats, X: Samples, on: Executor
    ) -> tuple[Self, Floats]:
        """Also return the weights of functions that have these coefficients on the first points."""
        stream, gram = stream_and_gram(kernel, points, X, on)
        basis = cls(points, stream, gram)
        return basis, basis.whitened(gram[basis.stream.cols, : coef.shape[1]] @ coef.T).T

    def coef(self, weights: Floats) -> Floats:
        return weights @ self._inverse

    def whitened(self, values: Floats) -> Floats:
        """Turn kernel values against the points, along the first axis, into features."""
        out = np.empty(values.shape)
        for part in spans(self.size, self.size // BLOCKS + PADDING):
            out[part] = self._inverse[part, : part.stop] @ values[: part.stop]
        return out

    def features(self, rows: Indices) -> Floats:
        """Return the (rows, points) features."""
        stream, rows = self.stream.at_hand(rows)
        out = np.empty((rows.size, self.size))

        def fill(part: slice) -> None:
            out[part] = self.whitened(stream.block(rows[part])).T

        self.threads.map(fill, spans(rows.size, max(256, 2**18 // self.size)))
        return out


@dataclass(frozen=True)
class Design:
    """The design matrix of some rows, which is never formed: their features, and a last 1."""

    basis: Basis
    rows: Indices
    float32: bool

    def in_float64(self) -> Self:
        return replace(self, float32=False)

    def values(self, weights: Floats) -> Floats:
        """Return the (functions, rows) values of weights that end with an intercept."""
        coef = self.basis.coef(weights[:, :-1])
        values = self.basis.stream.values(self.rows, coef, self.float32)
        values += weights[:, -1:]
        return values

    def sums(self, coef: Floats) -> Floats:
        """Return coef @ matrix."""
        used = np.flatnonzero(coef)
        sums = self.basis.stream.sums(self.rows[used], coef[None, used], self.float32)
        return np.append(self.basis.whitened(sums[0]), coef.sum())

    def values_and_sums(self, weights: Floats, coef: Floats) -> tuple[Floats, Floats]:
        """Return both products in float64, from one pass."""
        basis = self.basis
        values, sums = basis.stream.both_ways(self.rows, basis.coef(weights[:-1]), coef)
        return values + weights[-1], np.append(basis.whitened(sums), coef.sum())

    def moments(self, chosen: Indices, weights: Floats) -> Floats:
        """Return sum_i weights_i u_i u_i' over these rows u of the matrix."""
        basis, size = self.basis, self.basis.size + 1
        stream, rows = basis.stream.at_hand(self.rows[chosen])

        def moment(part: slice) -> Floats:
            scaled, roots = np.empty((size, part.stop - part.start)), np.sqrt(weights[part])
            features = basis.whitened(stream.block(rows[part]))
            np.multiply(features, roots, out=scaled[:-1])
            scaled[-1] = roots
            return scaled @ scaled.T

        total = np.zeros((size, size))
        parts = spans(chosen.size, min(max(chosen.size // 4 + 1, 256), 1024))
        for some in spans(len(parts), min(basis.threads.count, 4)):  # each gives a whole matrix
            for found in basis.threads.map(moment, parts[some]):
                total += found
        return total


def check_size(layout: Layout, size: int) -> None:
    functions, points = layout.sizes.size, min(size, layout.rows.size)
    if points > MOST_COMPONENTS:
        raise ValueError(
            f"{option('n_components', size)} needs several matrices of {8 * points**2 / 1e9:.0f} GB; "
            f"the limit is {MOST_COMPONENTS:,} components. For so many, use the exact estimator."
        )
    if functions * points > MOST_COEFFICIENTS:
        raise ValueError(
            f"{functions:,} functions on {points:,} components are over the limit of "
            f"{MOST_COEFFICIENTS:,} coefficients. Lower {parameter('n_components')}, or use "
            f"{option('multi_class', 'ovr')}, which has one function for each class."
        )


def check_semidefinite(kernel: Kernel, X: Samples, rows: Indices, on: Executor) -> None:
    """Without that there is no norm to minimise. A kernel that nobody vouches for is sampled."""
    if isinstance(kernel, Precomputed):
        check_square(X)
    if fault := _fault(kernel, X, evenly_spaced(rows, SAMPLE), on):
        raise ValueError(
            f"The kernel {kernel} {fault}, and a fixed basis needs a symmetric, positive "
            "semidefinite function of two samples. Choose another kernel, or the exact estimator."
        )


def _fault(kernel: Kernel, X: Samples, rows: Indices, on: Executor) -> str | None:
    if kernel.is_psd is False:
        return "is not positive semidefinite"
    if kernel.is_psd and not has_user_code(kernel):
        return None
    stream, gram = stream_and_gram(kernel, support_of(kernel, X, rows), X, on)
    if not is_symmetric(gram, TOLERANCE):
        return "is not symmetric"
    if np.abs(stream.block(rows[:4]) - gram[:, :4]).max() > TOLERANCE * np.abs(gram).max():
        return "gives two samples a value that varies from call to call"
    if lowest := negative_eigenvalue(gram, TOLERANCE):
        found = f"on {rows.size} rows its Gram matrix has the eigenvalue {lowest:.3g}"
        return f"is not positive semidefinite ({found})"
    return None
