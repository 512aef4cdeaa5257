"""A model's points, laid out for the kernel values of a few rows."""

from typing import Protocol

import numpy as np
from scipy import sparse

from mercer._loops.few_rows import against_features, against_panels
from mercer._loops.formulas import SQUARED_DIFFERENCE, Formula
from mercer._loops.points import Points, as_matrix, sparse_points
from mercer._loops.target import LANE_BYTES
from mercer._utils.arrays import Array, Floats, in_vectors, narrowed, padded, readonly


class RowLayout(Protocol):
    def values(self, query: Points) -> Floats:
        """Return the (queries, padded points) kernel values."""


def _padded_bias(bias: Floats) -> Floats:
    return np.pad(bias, (0, padded(bias.size) - bias.size))


def _without_loss(X: Floats) -> Array:
    """Reading the points takes most of the time, so keep in float32 those that came in it."""
    return narrowed(X, [np.float32])


class Panels:
    """Dense points. `centre` was taken from them, if the formula expands a squared distance."""

    def __init__(self, formula: Formula, points: Points, centre: Floats | None) -> None:
        X, bias, self._centre = _without_loss(as_matrix(points)), points.bias, None
        if centre is not None and (given := _without_loss(X + centre)).itemsize < X.itemsize:
            X, bias, self._centre = given, 0 * bias, centre
            formula = formula._replace(term=SQUARED_DIFFERENCE, scale=formula.scale / -2)
        self._formula, self._bias = formula, _padded_bias(bias)
        values = in_vectors(X, LANE_BYTES // 8, self._bias.size).reshape(-1)
        self._panels = values, self._bias, np.zeros(0, np.uint32), np.zeros(points.width)

    def values(self, query: Points) -> Floats:
        if self._centre is not None:
            given = readonly((as_matrix(query) + self._centre).reshape(-1))
            query = query._replace(values=given, bias=0 * query.bias)
        out = np.empty((query.bias.size, self._bias.size))
        against_panels(self._formula, query, *self._panels, out)
        return out


class ByFeature:
    """Sparse points, of which a row meets only those that share a feature with it."""

    def __init__(self, formula: Formula, points: Points) -> None:
        by_feature = sparse_points(sparse.csr_array(as_matrix(points).T))
        self._formula, self._points = formula, by_feature._replace(bias=_padded_bias(points.bias))

    def values(self, query: Points) -> Floats:
        out = np.zeros((query.bias.size, self._points.bias.size))
        against_features(self._formula, query, self._points, out)
        return out
