"""Combine the tiles of several kernels into one block."""

from mercer._loops.jit import compiled
from mercer._loops.signatures import Matrix, RealMatrix

REPLACE, ADD, MULTIPLY = range(3)


@compiled
def merge(how: int, factor: float, tile: RealMatrix, length: int, out: Matrix, offset: int) -> None:
    """Bring factor * tile[:, :length] into `out` from column `offset` on, in float64."""
    for line in range(tile.shape[0]):
        source, target = tile[line], out[line, offset:]
        if how == REPLACE:
            for at in range(length):
                target[at] = factor * source[at]
        elif how == ADD:
            for at in range(length):
                target[at] += factor * source[at]
        else:
            for at in range(length):
                target[at] *= factor * source[at]
