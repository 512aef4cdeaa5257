"""The boundary of a model with two classes, or with one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mercer._model.output import Regression
from mercer._utils.arrays import Floats, Indices, Samples
from mercer.plot._canvas import INK, legend_below, line_key, one_axes, set_title, tint
from mercer.plot._docstrings import ONE_PANEL
from mercer.plot._field import Field, mark_size, mark_support, why_unmarked
from mercer.plot._subject import Subject


@ONE_PANEL.documented
def boundary(
    model: Any,
    X: Samples,
    y: Any = None,
    *,
    columns: Sequence[int | str] | None = None,
    ax: Any = None,
) -> Any:
    """Draw the level f = 0 or `threshold_`, the margins f = -1 and f = 1, and the support vectors.

    A free support vector lies on its margin, and a bounded one has the largest coefficient allowed.
    A one-class model has no margins, and none are drawn where a threshold has moved the intercept.

    Parameters
    ----------
    model : estimator
        A fitted two-class or one-class model, or a search, Pipeline or TableModel around one.
    X : samples
        The rows to draw, as `predict` takes them. Of more than 2,000, a random sample is drawn.
        The support vectors are marked if these are the training rows, in their order.
    y : array-like of shape (n_samples,)
        Their classes. A one-class model needs none.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVC
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "differ", "differ"]
    >>> ax = boundary(SVC(C=10, gamma=1).fit(X, y), X, y, ax=Figure().subplots())
    >>> ax.get_title("left")
    'SVC, C=10, RBF(gamma=1)'
    """
    subject = Subject(model, X)
    if isinstance(subject.output, Regression):
        raise TypeError(f"{type(subject.estimator).__name__} is a regressor. Draw it with tube().")
    if subject.classes.size > 2:
        raise ValueError(
            f"boundary() draws two classes, and this model has {subject.classes.size}. "
            "Draw it with regions()."
        )
    labels = subject.labels(y) if subject.classes.size else None
    field = Field(subject, columns)
    values, ax = field.evaluate(subject.output.decision_values), one_axes(ax)

    threshold = getattr(subject.output, "threshold", None)
    cut = threshold or 0.0
    if labels is None:
        outside = 1 - subject.classes_of(subject.shown_values)
        entries = field.scatter(ax, outside, ["inlier", "outlier"])
        levels, shades = [0.0], [np.ones(3), tint(0)]
    else:
        entries = field.scatter(ax, labels[subject.shown], subject.classes)
        levels, shades = [-1.0, 0.0, 1.0], [tint(0), tint(0, 0.1), tint(1, 0.1), tint(1)]
    if threshold is not None:  # the margins may both lie on one side of it
        levels, shades = [cut], [tint(0), tint(1)]
    far = 2 + abs(cut) + 2 * np.abs(values).max()
    ax.contourf(field.xs, field.ys, values, [-far, *levels, far], colors=shades)
    if field.contour(ax, values, cut, colors=INK, linewidths=1.5, linestyles="-", gid="boundary"):
        name = f"boundary, f = {cut:.3g}" if cut else "boundary"
        entries.append((line_key(color=INK, linewidth=1.5), name))
    dashed: Any = {"colors": INK, "linewidths": 0.8, "linestyles": "--", "gid": "margin"}
    if labels is not None and not _intercept_has_moved(subject):
        drawn = [field.contour(ax, values, margin, **dashed) for margin in (-1.0, 1.0)]
        if any(drawn):
            entries.append((line_key(color=INK, linewidth=0.8, linestyle="--"), "margin"))

    notes = field.notes()
    if subject.is_training_data:
        own = subject.output.decision_values(subject.shown_values)
        size = mark_size(subject.shown.size)
        bounds, shortfall = (1.0, -own) if labels is None else _limits(subject, labels, own)
        entries += mark_support(ax, subject, field.view.coordinates, bounds, shortfall, size)
    else:
        notes.append(why_unmarked(subject))
    field.frame(ax)
    set_title(ax, subject.describe(), notes)
    legend_below(ax, entries)
    return ax


def _intercept_has_moved(subject: Subject) -> bool:
    """Whether a threshold was taken from the intercept, so that the margins are not at 1 and -1."""
    return getattr(subject.output, "threshold", None) == 0


def _limits(subject: Subject, labels: Indices, values: Floats) -> tuple[Floats, Floats]:
    """Return the shown rows' bounds, and how far each falls short of its margin."""
    estimator, coef = subject.estimator, subject.coefficients
    weights = estimator.class_weight_[labels]
    # A nu model has no C. It is scaled after solving, so that sum|coef| = nu sum(bounds).
    cost = getattr(estimator, "C", None) or np.abs(coef).sum() / estimator.nu / weights.sum()
    sides = np.sign(coef[subject.shown])
    reach, margins = sides * values, np.ones(sides.size)
    if _intercept_has_moved(subject):  # no support vector lies beyond its class's margin
        for side in (sides < 0, sides > 0):
            margins[side] = reach[side].max(initial=-np.inf)
    with np.errstate(invalid="ignore"):  # an infinite C beside a weight of zero
        return cost * weights[subject.shown], margins - reach
