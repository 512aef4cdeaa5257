"""Fit an estimator to LIBSVM data, and give the model in LIBSVM's order and signs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from mercer._tables.read.libsvm import LibsvmRows, chosen_columns
from mercer._utils.arrays import Floats, Indices
from mercer._utils.messages import notice
from mercer.io._libsvm.format import (
    LibsvmModel,
    serial_numbers,
)
from mercer.io._libsvm.model import dense_if_cheap, libsvm_model_of, unfitted
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.io._libsvm.probability import class_order
from mercer.kernels import Kernel, Precomputed

_ROUNDING = 1e-5  # relative; kernel values are often written with six digits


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
        estimator.fit(X, y).set_params(verbose=False)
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
