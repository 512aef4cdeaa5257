"""Say why a fit stopped short, and what to try."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from mercer._arrays import Array, Samples
from mercer._messages import for_reader, how_to_scale, option, parameter
from mercer._model.model import Model
from mercer._solver.problem import Outcome

UNEVEN = 1000  # ratio of two columns' ranges


def explain_stop(estimator: BaseEstimator, model: Model, X: Samples | None) -> str:
    """Return the text of the ConvergenceWarning. X is given where its columns are features."""
    reports = model.reports
    short = reports.outcome != Outcome.CONVERGED
    worst = np.where(short, reports.gap, -np.inf).argmax()
    gap, outcome = reports.gap[worst], Outcome(reports.outcome[worst])
    tol, nu, max_time = map(parameter, ("tol", "nu", "max_time"))
    limit = option("max_time", estimator.max_time)
    cause, advice = {
        Outcome.MAX_ITER: (f"it reached max_iter={estimator.max_iter}", "Raise max_iter or tol."),
        Outcome.MAX_TIME: (f"it reached {limit}", f"Raise {max_time} or {tol}."),
        Outcome.STALLED: (
            "float64 precision ran out",
            f"Raise {tol}, or choose smaller parameters.",
        ),
        Outcome.NO_MARGIN: (
            "the margin has collapsed to almost zero",
            f"Its predictions may rest on rounding errors: raise {nu}, or use a more flexible kernel.",
        ),
    }[outcome]
    where = f" in {short.sum()} of {short.size} subproblems" if short.size > 1 else ""
    if gap == np.inf and outcome == Outcome.MAX_TIME:
        return (
            f"{type(estimator).__name__} stopped{where} because {cause}, and has no certificate: "
            "kkt_gap is infinite, and the model may be a subsample's, or far from the optimum. "
            f"Raise {max_time}, or fit on fewer rows."
        )
    says = "says how close the model is."
    hint = for_reader(f" certificate_ {says}", f" mercer inspect {says}", "")
    figure = f"a KKT gap of {gap:.3g}"
    if model.training is None:  # a fixed basis, on which tol may bound this instead
        excess = reports.duality_gap[worst]
        figure += f" and a relative duality gap of {excess / (reports.dual[worst] + excess):.3g}"
    return (
        f"{type(estimator).__name__} stopped{where} with {figure}, short of "
        f"{option('tol', float(estimator.tol))}, because {cause}.{hint} "
        f"{advice} {_scaling_advice(model.feature_names, X)}"
    ).strip()


def _scaling_advice(names: Array | None, X: Samples | None) -> str:
    if X is None:
        return ""
    ranges = X.max(axis=0) - X.min(axis=0)
    ranges = ranges.toarray().ravel() if sparse.issparse(ranges) else ranges
    varying = np.flatnonzero(ranges)
    if not varying.size or ranges.max() < UNEVEN * ranges[varying].min():
        return f"Scaled data{how_to_scale()} converges faster."
    shown = range(ranges.size) if names is None else names
    wide, narrow = ranges.argmax(), varying[ranges[varying].argmin()]
    # The estimator's columns are not those of the command's file.
    one = for_reader(f"Column {shown[wide]!r}", "One feature")
    another = for_reader(f"column {shown[narrow]!r}", "another")
    return (
        f"{one} spans {ranges[wide]:.3g} and {another} only {ranges[narrow]:.3g}: "
        f"scale the columns{how_to_scale()}."
    )
