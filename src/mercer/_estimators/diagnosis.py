"""Say why a fit stopped short, and what to try."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Samples
from mercer._loops.optimality import GAP, OUTCOME
from mercer._solver.problem import Outcome

UNEVEN = 1000  # ratio of two columns' ranges


def explain_stop(estimator: Any, reports: Floats, X: Samples | None) -> str:
    """Return the text of the ConvergenceWarning. X is given where its columns are features."""
    short = reports[:, OUTCOME] != Outcome.CONVERGED
    worst = reports[np.where(short, reports[:, GAP], -np.inf).argmax()]
    cause, advice = {
        Outcome.MAX_ITER: (f"it reached max_iter={estimator.max_iter}", "Raise max_iter or tol."),
        Outcome.MAX_TIME: (f"it reached max_time={estimator.max_time}", "Raise max_time or tol."),
        Outcome.STALLED: ("float64 precision ran out", "Raise tol, or choose smaller parameters."),
        Outcome.NO_MARGIN: (
            "the margin has collapsed to almost zero",
            "Its predictions may rest on rounding errors: raise nu, or use a more flexible kernel.",
        ),
    }[Outcome(worst[OUTCOME])]
    where = f" in {short.sum()} of {len(reports)} subproblems" if len(reports) > 1 else ""
    if worst[GAP] == np.inf and worst[OUTCOME] == Outcome.MAX_TIME:
        return (
            f"{type(estimator).__name__} stopped{where} because {cause}, with no time to compute a "
            "certificate: kkt_gap is infinite, and the model may be far from the optimum. "
            "Raise max_time, or fit on fewer rows."
        )
    return (
        f"{type(estimator).__name__} stopped{where} with a KKT gap of {worst[GAP]:.3g}, short of "
        f"tol={estimator.tol:g}, because {cause}. certificate_ says how close the "
        f"model is. {advice} {_scaling_advice(estimator, X)}"
    ).strip()


def _scaling_advice(estimator: Any, X: Samples | None) -> str:
    if X is None:
        return ""
    ranges = X.max(axis=0) - X.min(axis=0)
    ranges = ranges.toarray().ravel() if sparse.issparse(ranges) else ranges
    varying = np.flatnonzero(ranges)
    if not varying.size or ranges.max() < UNEVEN * ranges[varying].min():
        return "Scaled data (StandardScaler) converges sooner."
    names = getattr(estimator, "feature_names_in_", range(ranges.size))
    wide, narrow = ranges.argmax(), varying[ranges[varying].argmin()]
    return (
        f"Column {names[wide]!r} spans {ranges[wide]:.3g} and column {names[narrow]!r} only "
        f"{ranges[narrow]:.3g}: scale the columns (StandardScaler)."
    )
