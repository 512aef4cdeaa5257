"""The functions that are explained: a model's own, with the signs and units that its user sees."""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Samples
from mercer._estimators.predictor import Output
from mercer._model.expansion import Expansion
from mercer._model.output import Classification, Novelty


class Functions(NamedTuple):
    """`mixing` times the expansion's functions, plus `shifts`."""

    expansion: Expansion
    mixing: Any  # sparse
    shifts: Floats
    names: list[str]

    @classmethod
    def of(cls, one: Output) -> "Functions":
        expansion, output = one.model.expansion, one.model.output
        mixing = sparse.eye_array(expansion.intercepts.size, format="csr") * one.target.scale
        if not isinstance(output, Classification):
            names = ["inlier" if isinstance(output, Novelty) else one.target.name or "prediction"]
        elif output.labels.size == 2:
            mixing = sparse.csr_array(output.decision_values(mixing.toarray())[None])
            names = [f"{output.labels[1]} against {output.labels[0]}"]
        elif output.in_pairs:
            names = [f"{a} against {b}" for a, b in combinations(output.labels.tolist(), 2)]
        else:
            names = [*map(str, output.labels.tolist())]
        return cls(expansion, mixing, np.full(len(names), float(one.target.mean)), names)

    @classmethod
    def on(cls, expansion: Expansion, parts: list["Functions"]) -> "Functions":
        """Join those of several outputs, whose functions this expansion has in turn."""
        mixing = sparse.block_diag([part.mixing for part in parts], "csr")
        shifts = np.concatenate([part.shifts for part in parts])
        return cls(expansion, mixing, shifts, [name for part in parts for name in part.names])

    @property
    def coef(self) -> Any:
        """The sparse (functions, points) coefficients."""
        return sparse.csr_array(self.mixing @ self.expansion.matrix())

    @property
    def intercepts(self) -> Floats:
        return np.asarray(self.mixing @ self.expansion.intercepts + self.shifts)

    def at(self, X: Samples, n_jobs: int | None) -> Floats:
        """Return the (rows, functions) values."""
        return self.expansion.values(X, n_jobs, lambda own: (self.mixing @ own).T + self.shifts)
