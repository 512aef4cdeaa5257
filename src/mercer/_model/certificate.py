"""How close a fit is to the optimum."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from mercer._pickles import PickledByName
from mercer._solver.problem import Reports


@dataclass(frozen=True, kw_only=True)
class Certificate(PickledByName):
    """How close a fit is to the optimum, as computed in float64 over all training rows.

    A fitted estimator has one as `certificate_`.

    Attributes
    ----------
    converged : bool
        Whether `kkt_gap` is within the tolerance; or, for a large problem of a Nystroem estimator,
        whether `duality_gap` is within the tolerance times `primal_objective`.
    kkt_gap : float
        The largest violation of the optimality conditions, over all subproblems. It includes an
        allowance for the rounding error of computing it. It is infinite, and so are the
        objectives, where `max_time` stopped the fit without them.
    dual_objective : float
        A lower bound on the optimum, summed over the subproblems.
    primal_objective : float
        An upper bound on the same.
    duality_gap : float
        Their difference.
    convex : bool
        False where the kernel is not positive semidefinite. The fit is then a stationary point
        and nothing bounds the optimum, so `primal_objective` and `duality_gap` are infinite.
    subproblems : sequence of Certificate
        The same for each subproblem, such as each pair of classes.

    Examples
    --------
    >>> from mercer import SVC
    >>> certificate = SVC(kernel="linear").fit([[0.0], [2.0]], [0, 1]).certificate_
    >>> certificate.converged, certificate.dual_objective, certificate.primal_objective
    (True, 0.5, 0.5)
    """

    converged: bool
    kkt_gap: float
    dual_objective: float
    primal_objective: float
    duality_gap: float
    convex: bool

    @property
    def subproblems(self) -> Sequence["Certificate"]:
        """The same for each subproblem, such as each pair of classes."""
        # Not a field, so that dataclasses.asdict gives plain numbers.
        columns = vars(self).get("_reports")
        return _Subproblems(Reports(**columns), self.convex) if columns else ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_subproblems" in state:  # as release 0.1.0 pickled it
            vars(self)["_reports"] = vars(vars(self).pop("_subproblems"))["_reports"]._asdict()


class _Subproblems(Sequence[Certificate]):
    """Certificates made on request, since 500 classes have 124,750 pairs."""

    def __init__(self, reports: Reports, convex: bool) -> None:
        self._reports, self._convex = reports, convex

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(table := state["_reports"], np.ndarray):  # as release 0.1.0 pickled it
            self._reports = Reports(*np.array(table).T)

    def __len__(self) -> int:
        return self._reports.gap.size

    @overload
    def __getitem__(self, index: int) -> Certificate: ...
    @overload
    def __getitem__(self, index: slice) -> list[Certificate]: ...
    def __getitem__(self, index: int | slice) -> Certificate | list[Certificate]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return _summarise(Reports(*(column[[index]] for column in self._reports)), self._convex)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 10 else f"<{len(self):,} certificates>"


def certificate_of(reports: Reports, convex: bool) -> Certificate:
    certificate = _summarise(reports, convex)
    vars(certificate)["_reports"] = reports._asdict()
    return certificate


def _summarise(reports: Reports, convex: bool) -> Certificate:
    dual = float(reports.dual.sum())
    excess = float(reports.duality_gap.sum()) if convex else math.inf
    return Certificate(
        converged=not reports.outcome.any(),
        kkt_gap=float(reports.gap.max()),
        dual_objective=dual,
        primal_objective=math.inf if dual == -math.inf else dual + excess,
        duality_gap=excess,
        convex=convex,
    )
