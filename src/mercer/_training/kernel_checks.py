"""Look for the defects of a kernel that nobody has vouched for."""

from typing import NamedTuple

import numpy as np

from mercer._evaluators.base import TILE, KernelEvaluator
from mercer._evaluators.callback import CallbackEvaluator, StoredEvaluator
from mercer._evaluators.tiling import block_of
from mercer._solver.gram.cache import Gram
from mercer._utils.arrays import Floats, Indices, Samples, spans
from mercer._utils.linalg import negative_eigenvalue
from mercer._utils.messages import warn
from mercer._utils.samples import evenly_spaced, take
from mercer._utils.threads import Threads
from mercer.kernels import Kernel
from mercer.kernels._base import has_user_code

SAMPLE = 192
PROBED = 3  # pairs of rows, on which Python code is tried in other blocks
TOLERANCE = 1e-5  # relative; a matrix that was computed in float32 must pass
NOISY = "gives two samples another value each time that it is called"
RIDGE = "adds to the diagonal when it is given one set of samples twice"
_REMEDY = 'Compute the matrices yourself, and pass them with kernel="precomputed"'


class Vetted(NamedTuple):
    evaluator: KernelEvaluator
    convex: bool


def vetted(kernel: Kernel, X: Samples, gram: Gram, rows: Indices, convex: bool | None) -> Vetted:
    """Return the evaluator to train on, and whether it looks convex if `convex` does not say.

    Python code whose values are noisy, or that adds to the diagonal, is called once.
    """
    evaluator, threads, size = gram.exact, gram.threads, gram.exact.size
    if not has_user_code(kernel):
        convex = looks_convex(evaluator, rows, kernel, threads) if convex is None else convex
        return Vetted(evaluator, convex)
    sample = np.arange(size) if size <= TILE else evenly_spaced(rows, SAMPLE)
    square = _square(evaluator, sample, threads)
    probe = _probe(square)
    quirk = _quirk(kernel, X, evaluator, sample[probe], square[np.ix_(probe, probe)], threads)
    if quirk is not None:
        _report(kernel, quirk, size, fits=size <= TILE or 8 * size**2 <= gram.memory)
        if sample.size < size:
            square = _square(evaluator, sample := np.arange(size), threads)
        if quirk == NOISY:
            square = (square + square.T) / 2
    if sample.size == size:
        evaluator = StoredEvaluator(np.ascontiguousarray(square), sample)
    if convex is None and sample.size == size:
        convex = looks_convex(evaluator, rows, kernel, threads)
    elif convex is None:
        convex = _is_semidefinite(square, sample, kernel)
    return Vetted(evaluator, convex)


def looks_convex(evaluator: KernelEvaluator, rows: Indices, name: object, threads: Threads) -> bool:
    """Refuse a kernel that is not symmetric, and warn of one that is not semidefinite on a sample."""
    rows = evenly_spaced(rows, SAMPLE)
    square = _square(evaluator, rows, threads)
    if isinstance(evaluator, StoredEvaluator):
        _check_all_symmetric(evaluator.matrix, np.abs(square).max(), name, threads)
    return _is_semidefinite(square, rows, name)


def _square(evaluator: KernelEvaluator, rows: Indices, threads: Threads) -> Floats:
    if isinstance(evaluator, CallbackEvaluator):
        return evaluator.square(rows)
    return block_of(evaluator, rows, evaluator, rows, threads).T


def _probe(square: Floats) -> Indices:
    """Choose a few rows with middling values between them: noise may vanish at either extreme."""
    distance = np.abs(square - (square.min() + square.max()) / 2)
    np.fill_diagonal(distance, np.inf)
    partners = distance.argmin(axis=1)
    rows = np.argsort(distance.min(axis=1), kind="stable")[: 2 * PROBED : 2]
    return np.unique([*rows, *partners[rows]])


def _quirk(
    kernel: Kernel,
    X: Samples,
    evaluator: KernelEvaluator,
    rows: Indices,
    expected: Floats,
    threads: Threads,
) -> str | None:
    """Try these rows in other blocks. Refuse a kernel whose predictions would vary with the batch."""

    def agree(first: Floats, second: Floats) -> bool:
        return bool(np.abs(first - second).max(initial=0) <= TOLERANCE * np.abs(expected).max())

    if not agree(*(block_of(evaluator, rows, evaluator, rows, threads) for _ in range(2))):
        return NOISY
    query = evaluator.for_queries(take(X, rows[::-1].copy()))  # as a prediction would see them
    block = block_of(query, np.arange(rows.size), evaluator, rows, threads).T[::-1]
    if agree(block, expected) and agree(query.diagonal[::-1], expected.diagonal()):
        return None
    apart = ~np.eye(rows.size, dtype=bool)
    if isinstance(evaluator, CallbackEvaluator) and agree(block[apart], expected[apart]):
        return RIDGE
    raise ValueError(
        f"The kernel {kernel} gives two samples a value that depends on the other samples in the "
        f"call, so a row's prediction would depend on its batch. {_REMEDY}."
    )


def _report(kernel: Kernel, quirk: str, size: int, fits: bool) -> None:
    if not fits:
        raise ValueError(
            f"The kernel {kernel} {quirk}, so the fit would never converge. {_REMEDY}, or raise "
            f"cache_size to {8 * size**2 // 2**20 + 1} so that each value is computed once."
        )
    if quirk == NOISY:
        warn(
            f"The kernel {kernel} {quirk}. Its Gram matrix is computed once, and predictions have "
            "the same noise."
        )


def _is_semidefinite(square: Floats, rows: Indices, name: object) -> bool:
    _check_symmetry(square, square.T, (rows, rows), np.abs(square).max(), name)
    # The coefficients' sum is fixed, so only directions that sum to zero count.
    if (lowest := negative_eigenvalue(square, TOLERANCE, centred=True)) is None:
        return True
    warn(
        f"The kernel {name} is not positive semidefinite: on {rows.size} training rows its centred "
        f"Gram matrix has the eigenvalue {lowest:.3g}. The fit ends at a stationary point, which "
        "may be a poor one. Check that the kernel is a similarity and not a distance."
    )
    return False


def _check_all_symmetric(matrix: Floats, scale: float, name: object, threads: Threads) -> None:
    rows = np.arange(len(matrix))

    def check(band: slice) -> None:
        threads.check()
        for part in spans(band.stop, TILE // 2):
            positions = rows[band], rows[part]
            _check_symmetry(matrix[band, part], matrix[part, band].T, positions, scale, name)

    threads.map(check, spans(len(matrix), TILE // 2))


def _check_symmetry(
    tile: Floats, mirror: Floats, positions: tuple[Indices, Indices], scale: float, name: object
) -> None:
    difference = np.abs(tile - mirror)
    if difference.max() > TOLERANCE * max(scale, np.abs(tile).max()):
        a, b = np.unravel_index(difference.argmax(), difference.shape)
        i, j = positions[0][a], positions[1][b]
        raise ValueError(
            f"The kernel {name} is not symmetric: between rows {i} and {j} it gives {tile[a, b]:.6g} "
            f"one way and {mirror[a, b]:.6g} the other. (K + K.T) / 2 is symmetric."
        )
