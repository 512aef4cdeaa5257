"""Look for the defects of a kernel that nobody has vouched for."""

import warnings

import numpy as np

from mercer._arrays import Floats, Indices, aligned_empty, padded, spans
from mercer._embedding.base import TILE, Embedding
from mercer._embedding.stored import StoredEmbedding
from mercer._embedding.tiling import fill_block
from mercer._threads import Threads

SAMPLE = 192
TOLERANCE = 1e-5  # relative; a matrix that was computed in float32 must pass


def looks_convex(embedding: Embedding, rows: Indices, name: object, threads: Threads) -> bool:
    """Refuse a kernel that is not symmetric, and warn of one that is not semidefinite on a sample."""
    rows = rows[:: rows.size // SAMPLE + 1]
    square = aligned_empty((rows.size, padded(rows.size)), np.float64)
    fill_block(embedding, rows, embedding, rows, square, threads)
    square = square[:, : rows.size]
    scale = np.abs(square).max()
    _check_symmetry(square, square.T, (rows, rows), scale, name)
    if isinstance(embedding, StoredEmbedding):
        _check_all_symmetric(embedding.matrix, scale, name, threads)
    # The coefficients' sum is fixed, so only directions that sum to zero count.
    centred = square - square.mean(axis=0)
    centred -= centred.mean(axis=1)[:, None]
    lowest = np.linalg.eigvalsh(centred)[0]
    if lowest >= -TOLERANCE * scale:
        return True
    warnings.warn(
        f"The kernel {name} is not positive semidefinite: on {rows.size} training rows its centred "
        f"Gram matrix has the eigenvalue {lowest:.3g}. The fit ends at a stationary point, which "
        "may be a poor one. Check that the kernel is a similarity and not a distance.",
        stacklevel=2,
    )
    return False


def _check_all_symmetric(matrix: Floats, scale: float, name: object, threads: Threads) -> None:
    rows = np.arange(len(matrix))

    def check(band: slice) -> None:
        for part in spans(band.stop, TILE // 2):
            places = rows[band], rows[part]
            _check_symmetry(matrix[band, part], matrix[part, band].T, places, scale, name)

    threads.map(check, spans(len(matrix), TILE // 2))


def _check_symmetry(
    tile: Floats, mirror: Floats, places: tuple[Indices, Indices], scale: float, name: object
) -> None:
    difference = np.abs(tile - mirror)
    if difference.max() > TOLERANCE * max(scale, np.abs(tile).max()):
        a, b = np.unravel_index(difference.argmax(), difference.shape)
        i, j = places[0][a], places[1][b]
        raise ValueError(
            f"The kernel {name} is not symmetric: between rows {i} and {j} it gives {tile[a, b]:.6g} "
            f"one way and {mirror[a, b]:.6g} the other. (K + K.T) / 2 is symmetric."
        )
