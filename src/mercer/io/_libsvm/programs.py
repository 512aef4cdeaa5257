"""Train and predict as LIBSVM's programs do: with the indices as written, in its order and signs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mercer._estimators.fitting import calibrating_as_libsvm
from mercer._tables.read.libsvm import LibsvmRows, chosen_columns
from mercer._utils.arrays import Floats, Indices, spans, sums_by
from mercer._utils.messages import DataError, notice
from mercer._utils.samples import as_numbers
from mercer.io._libsvm.format import LibsvmModel, serial_numbers
from mercer.io._libsvm.model import dense_if_cheap, libsvm_model_of, model_with, unfitted
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.io._libsvm.probability import class_order, class_probabilities, inlier_probabilities
from mercer.kernels import RBF, Kernel, Precomputed

_ROUNDING = 1e-5  # relative; kernel values are often written with six digits
_COUPLED = 2**21  # entries of the classes' square matrices held at a time


@dataclass
class LibsvmTrainer:
    svm_type: str
    kernel: Kernel
    parameters: dict[str, Any]  # the estimator's, of which a type takes those that it has
    weights: dict[int, float]  # by label
    source: str  # the data's name
    largest: int  # index in the whole of the data
    _noted_asymmetry: bool = False

    @property
    def classifies(self) -> bool:
        return self.svm_type.endswith("svc")

    def train(
        self, rows: LibsvmRows, with_probabilities: bool, shown: bool = False
    ) -> tuple[LibsvmModel, Any]:
        """Return the model, and the estimator that it came from; a single class needs none."""
        y = rows.labels.astype(np.intp) if self.classifies else rows.labels
        order = class_order(y) if self.classifies else None
        if order is not None and order.size == 1:
            return self._constant(order, with_probabilities), None
        if isinstance(self.kernel, Precomputed):
            indices = serial_numbers(rows, self.source, self.largest)
            X = self._symmetric_part(rows.features[:, indices].toarray(), rows.lines)
        else:
            indices = np.unique(rows.features.indices) if rows.features.nnz else np.ones(1, np.intp)
            X = dense_if_cheap(chosen_columns(rows.features, indices))
        weights = self._class_weights(y) if self.svm_type == "c_svc" and self.weights else None
        own = {"class_weight": weights, "probability": with_probabilities, "verbose": shown}
        estimator = unfitted(self.svm_type, self.kernel, random_state=0, **self.parameters, **own)
        calibrating_as_libsvm(estimator).fit(X, y).set_params(verbose=False)
        model = libsvm_model_of(estimator, X if with_probabilities else None, y, indices)
        if order is not None:
            positions = np.searchsorted(estimator.classes_, order)
            model = replace(model, pairs=model.pairs.reordered(positions))
        return model, estimator

    def _symmetric_part(self, gram: Floats, lines: Indices) -> Floats:
        """The dual objective depends on nothing else, and the estimators take nothing else."""
        excess = gram - gram.T
        i, j = np.unravel_index(excess.argmax(), excess.shape)
        if excess[i, j] > _ROUNDING * max(gram.max(), -gram.min()) and not self._noted_asymmetry:
            self._noted_asymmetry = True
            notice(
                f"The kernel in {self.source} is not symmetric: lines {lines[i]} and {lines[j]} give "
                f"{gram[i, j]:g} and {gram[j, i]:g} for each other. Training uses the mean of each "
                "such pair."
            )
        return np.divide(np.add(gram, gram.T, out=excess), 2, out=excess)

    def _class_weights(self, y: Any) -> dict[int, float]:
        weights = {label: self.weights.get(label, 1.0) for label in np.unique(y).tolist()}
        unbounded = [label for label, weight in weights.items() if weight == math.inf]
        if len(unbounded) > 1:
            raise ValueError("Only one class may have the weight inf. For all of them, use -c inf.")
        # A class's coefficients sum to those of its rival, so this bound is never reached.
        bound = 2 * y.size * max(weight for weight in weights.values() if weight < math.inf)
        return weights | dict.fromkeys(unbounded, bound)

    def _constant(self, labels: Any, with_probabilities: bool) -> LibsvmModel:
        nothing, stored = np.zeros(0), isinstance(self.kernel, Precomputed)
        points = np.zeros(0, np.intp) if stored else sparse.csr_array((0, 1))
        parts = points, np.zeros((0, 0)), nothing, labels, np.zeros(1, np.intp)
        sigmoids = (nothing, nothing) if with_probabilities else None
        return LibsvmModel(self.svm_type, PairwiseModel(self.kernel, *parts, sigmoids))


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
