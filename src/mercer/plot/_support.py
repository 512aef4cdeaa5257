"""Tell free support vectors from bounded ones, and mark them."""

from typing import Any

import numpy as np

from mercer._arrays import Floats, Mask
from mercer.plot._canvas import INK
from mercer.plot._subject import Subject


def why_unmarked(subject: Subject) -> str:
    if subject.model.training is None:
        reason = subject.model.why_no_support
        return f"{reason[0].upper()}{reason[1:]}."
    return "The model does not know these as its training rows, so no support vectors are marked."


def mark_support(
    ax: Any, subject: Subject, places: Floats, bounds: Any, shortfall: Floats, size: float
) -> list[tuple[Any, str]]:
    """Ring the shown support vectors, and return the legend's entries.

    `bounds` are the limits on their coefficients, and `shortfall` is how far each row lies on the
    wrong side of its margin.
    """
    sizes = np.abs(subject.coefficients[subject.shown])
    # A model keeps no sample weights, which scale the bounds. But only a row at its bound can
    # miss the margin by more than the solver's gap.
    slack = 2 * max(subject.estimator.tol, subject.model.certificate.kkt_gap)
    at_bound: Mask = np.isclose(sizes, bounds, rtol=1e-9, atol=0) | (shortfall > slack)
    entries = []
    for name, chosen, style in (
        ("free", ~at_bound, {"marker": "o", "s": 4.5 * size, "edgecolors": INK, "linewidths": 1.1}),
        ("bounded", at_bound, {"marker": "s", "s": 3 * size, "edgecolors": "#666666"}),
    ):
        x, y = places[chosen & (sizes > 0)].T
        style = {"linewidths": 0.6, "facecolors": "none", "zorder": 2, "gid": name} | style
        style["alpha"] = float(np.clip(12 / np.sqrt(x.size + 1), 0.35, 1))  # fainter if many
        entries.append((ax.scatter(x, y, **style), f"{name} support vector"))
    return entries
