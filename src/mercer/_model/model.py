"""A fitted model: all that prediction, files, ONNX and pictures read."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples
from mercer._messages import counted
from mercer._model.certificate import Certificate, certificate_of
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, DecisionRule
from mercer._samples import count
from mercer._solver.problem import Reports
from mercer.kernels import Precomputed


class TrainingInfo(NamedTuple):
    """How the points of an expansion came from the training rows."""

    support: Indices  # the row of each point
    counts: Indices  # of the points in each class, by which they are grouped
    shape: tuple[int, ...]
    C: float
    margins: Floats | None = None  # 1 / |w| of a classifier's functions, where that is known


class Compression(NamedTuple):
    """How a compressed model differs from its original. `mercer.compress` explains the fields."""

    original_size: int
    agreement: float
    held_out_rows: int
    sample: str  # "X" or "points"
    curve: dict[str, Array]  # "n_components" and "agreement"
    error_bound: Floats  # for each function of the expansion


@dataclass(frozen=True, eq=False)
class Model:
    expansion: Expansion
    output: DecisionRule
    reports: Reports
    convex: bool
    training: TrainingInfo | None  # None where the points are not training rows
    n_features: int | None = None  # None for samples that have no columns
    feature_names: Array | None = None
    validation_curve: dict[str, Array] | None = None  # held-out "score" against "n_components"
    compression: Compression | None = None
    fitted_rows: int | None = None  # where `max_time` left a subsample's model; never stored

    @property
    def why_no_support(self) -> str:
        """What a refusal says of a model without `training`."""
        origin = "was compressed to" if self.compression else "was fitted on a basis of"
        size = counted(count(self.expansion.points), "component")
        return f"this model {origin} {size}, and has no support vectors"

    @property
    def is_from_libsvm_file(self) -> bool:
        """Such a file records neither the fit's settings nor its support vectors' rows."""
        return not (np.isfinite(self.reports.gap).all() or self.reports.steps.any())

    @property
    def certificate(self) -> Certificate:
        return certificate_of(self.reports, self.convex)

    def values(self, X: Samples, n_jobs: int | None = None) -> Floats:
        """Return the (functions, rows) values, as the output rule takes them."""
        return self.expansion.values(X, n_jobs, np.transpose).T

    def decision_function(self, X: Samples, n_jobs: int | None = None) -> Floats:
        return self.expansion.values(X, n_jobs, self.output.decision_values)

    def predict(self, X: Samples, n_jobs: int | None = None) -> Array:
        if (labels := self.output.labels) is None:
            return self.decision_function(X, n_jobs)
        return labels[self.expansion.decide(X, n_jobs, self.output.decide)]

    def renumbered(self, rows: Indices, size: int) -> Self:
        """Return the model as one fitted on `size` rows, among which its points are at `rows`."""
        assert self.training is not None
        training = self.training._replace(support=rows, shape=(size, *self.training.shape[1:]))
        if not isinstance(self.expansion.kernel, Precomputed):
            return replace(self, training=training)
        square = replace(self, n_features=size, feature_names=None)
        expansion = replace(self.expansion, points=rows)
        return replace(square, expansion=expansion, training=training._replace(shape=(size, size)))

    def with_zero_at(self, threshold: float) -> Self:
        """Move a two-class model's intercept, so that whoever cuts at zero cuts at the threshold."""
        output = self.output
        assert isinstance(output, Classification)
        shifts = replace(output, threshold=threshold).threshold_shifts[:, 0]
        expansion = replace(self.expansion, intercepts=self.expansion.intercepts + shifts)
        calibration = output.calibration and output.calibration.after_adding(shifts)
        return replace(self, expansion=expansion).with_output(
            threshold=0.0, calibration=calibration
        )

    def on(self, device: str) -> Self:
        return replace(self, expansion=replace(self.expansion, device=device))

    def with_output(self, **changes: Any) -> Self:
        return replace(self, output=replace(self.output, **changes))
