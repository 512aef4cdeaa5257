"""The driver's copy of the support vectors."""

import numpy as np

from mercer._arrays import Indices, Samples
from mercer._samples import stacked_points, take


class PointStore:
    """Points by id, in pieces of falling size, so that a round need not copy them all."""

    def __init__(self, ids: Indices, points: Samples) -> None:
        self._pieces = [(ids, points)]  # each sorted by id

    def add(self, ids: Indices, points: Samples) -> None:
        order = np.argsort(ids)
        self._pieces.append((ids[order], take(points, order)))

    def get(self, ids: Indices) -> Samples:
        missing, positions, parts = np.arange(ids.size), [], []
        for known, points in self._pieces:
            at = np.searchsorted(known, ids[missing])
            found = at < np.searchsorted(known, ids[missing], "right")
            positions.append(missing[found])
            parts.append(take(points, at[found]))
            missing = missing[~found]
        return take(stacked_points(parts), np.argsort(np.concatenate(positions)))

    def tidy(self, needed: Indices) -> None:
        """Merge the last pieces while they are of like size, keeping only these ids of theirs."""
        pieces = self._pieces
        while len(pieces) > 1 and 2 * pieces[-1][0].size >= pieces[-2][0].size:
            ids = np.intersect1d(np.concatenate([pieces[-2][0], pieces[-1][0]]), needed)
            pieces[-2:] = [(ids, self.get(ids))]
