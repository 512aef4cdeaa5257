"""Apply a LIBSVM model to rows with their indices as written."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from mercer._tables.read.libsvm import chosen_columns
from mercer._utils.arrays import Floats, spans, sums_by
from mercer._utils.messages import DataError
from mercer._utils.samples import as_numbers
from mercer.io._libsvm.format import LibsvmModel
from mercer.io._libsvm.model import dense_if_cheap, model_with
from mercer.io._libsvm.probability import class_probabilities, inlier_probabilities
from mercer.kernels import RBF, Precomputed

_COUPLED = 2**21  # entries of the classes' square matrices held at a time


class LibsvmPredictor:
    """The fitted model has a column for each index that the model uses, and one for all the others."""

    def __init__(self, model: LibsvmModel) -> None:
        self.model, pairs = model, model.pairs
        self._stored = isinstance(pairs.kernel, Precomputed)
        if self._stored:
            self._indices, points = np.unique(pairs.points, return_inverse=True)
        else:
            self._indices = np.unique(pairs.points.indices)
            points = dense_if_cheap(self._columns(pairs.points))
        if len(pairs.coef):
            width = self._indices.size + 1
            self._fitted = model_with(model, replace(pairs, points=points), width)

    def predict(
        self, features: Any, with_probabilities: bool = False
    ) -> tuple[Floats, Floats | None]:
        """Return the predictions, and the probabilities if they are wanted and the type has them."""
        labels, size = self.model.pairs.labels, features.shape[0]
        if labels is not None and labels.size == 1:
            certain = np.ones((size, 1)) if with_probabilities else None
            return np.full(size, float(labels[0])), certain
        X, marks = self._samples(features), self.model.density_marks
        if self.model.svm_type == "one_class":
            values = self._fitted.decision_function(X)
            sides = np.where(values > 0, 1.0, -1.0)  # for LIBSVM the boundary itself is outside
            if not with_probabilities or marks is None:
                return sides, None
            inside = inlier_probabilities(marks, values)
            return sides, np.column_stack([inside, 1 - inside])
        sigmoids = self.model.pairs.sigmoids
        if not with_probabilities or labels is None or sigmoids is None:
            return self._fitted.predict(X).astype(np.float64), None
        parts = [
            class_probabilities(sigmoids, self._fitted.values(X[part]).T, labels.size)
            for part in spans(size, _COUPLED // labels.size**2 + 1)
        ]
        probabilities = np.concatenate(parts)
        return labels[probabilities.argmax(axis=1)].astype(np.float64), probabilities

    def _samples(self, features: Any) -> Any:
        if not self._stored:
            return as_numbers(self._columns(features), self.model.pairs.kernel)
        if features.shape[1] <= (needed := self._indices.max(initial=0)):
            raise DataError(
                f"The model's kernel is precomputed, so each row needs its values against the "
                f"training rows up to {needed:,}. These rows stop at {features.shape[1] - 1:,}."
            )
        return self._columns(features).toarray()

    def _columns(self, features: Any) -> Any:
        rest = np.zeros(features.shape[0])
        if isinstance(self.model.pairs.kernel, RBF):  # an unseen feature still adds to a distance
            owners = np.repeat(np.arange(rest.size), np.diff(features.indptr))
            unseen = ~np.isin(features.indices, self._indices)
            squares = features.data[unseen].clip(-1e140, 1e140) ** 2
            rest = np.sqrt(sums_by(owners[unseen], squares, rest.size))
        parts = chosen_columns(features, self._indices), sparse.csr_array(rest[:, None])
        return sparse.hstack(parts, "csr")
