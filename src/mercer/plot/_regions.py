"""Maps of a classifier or a one-class model: its boundary, or each class's region."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from mercer._model.output import Regression
from mercer._utils.arrays import Floats, Indices, Samples
from mercer.plot import _canvas as canvas
from mercer.plot._canvas import INK, legend_below, line_key, one_axes, set_title, tint
from mercer.plot._docstrings import ONE_PANEL, TWO_PANELS
from mercer.plot._field import Field, mark_size, mark_support, why_unmarked
from mercer.plot._subject import Subject

NAMED_FROM = 5  # classes; from here on colour alone is too little to find a region by
LONGEST_LEGEND = 90  # classes; beyond, colours and markers repeat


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


@ONE_PANEL.documented
def regions(
    model: Any, X: Samples, y: Any, *, columns: Sequence[int | str] | None = None, ax: Any = None
) -> Any:
    """Colour each point of the plane by the class that `predict` gives it, under the rows.

    Parameters
    ----------
    model : estimator
        A fitted classifier, or a search, Pipeline or TableModel around one.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from mercer import SVC
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> regions(SVC().fit(X, y), X, y, columns=[2, 3], ax=Figure().subplots()).get_xlabel()
    'petal length (cm)'
    """
    subject = _classifier(model, X)
    labels, field = subject.labels(y)[subject.shown], Field(subject, columns)
    winners, ax = field.evaluate(subject.classes_of), canvas.one_axes(ax)
    _draw_winners(ax, field, winners, labels)
    canvas.set_title(ax, subject.describe(), field.notes())
    return ax


@TWO_PANELS.documented
def claims(
    model: Any, X: Samples, y: Any, *, columns: Sequence[int | str] | None = None, ax: Any = None
) -> tuple[Any, Any]:
    """Show where several one-vs-rest functions are positive, or none, beside their largest.

    Class k claims x if f_k(x) > 0, and `predict` gives argmax_k f_k(x).

    Parameters
    ----------
    model : estimator
        A classifier of three or more classes, fitted with `multi_class="ovr"`, or a search, Pipeline or
        TableModel around one.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVC
    >>> X, y = [[0, 0], [2, 0], [1, 2]], ["a", "b", "c"]
    >>> model = SVC(kernel="linear", multi_class="ovr").fit(X, y)
    >>> left, right = claims(model, X, y, ax=Figure().subplots(1, 2))
    """
    subject = _classifier(model, X)
    classes, method = subject.classes.size, getattr(subject.output, "method", "")
    if method != "ovr":
        raise ValueError(
            f"claims() needs a model fitted with multi_class='ovr', and this one has {method!r}. "
            "Draw it with regions()."
        )
    if classes == 2:
        raise ValueError("Two classes share one function, so no claims overlap. Use boundary().")
    labels, field = subject.labels(y)[subject.shown], Field(subject, columns)
    values, (left, right) = field.evaluate(lambda values: values), canvas.two_axes(ax)
    winners, claimants = values.argmax(axis=0), (values > 0).sum(axis=0)

    shades = [*map(canvas.tint, range(classes)), np.full(3, 0.8), np.ones(3)]
    owners = np.select([claimants > 1, claimants == 0], [classes, classes + 1], winners)
    _paint(left, field, owners, shades)
    runner_up = np.partition(values, -2, axis=0)[-2]
    if (top := runner_up.max()) > 0:
        grid = field.xs, field.ys, runner_up
        hatching = left.contourf(*grid, [0, 2 * top], colors="none", hatches=["////"])
        hatching.set(edgecolor="#666666", linewidth=0)
    for at, own in enumerate(values):
        field.contour(left, own, 0, colors=canvas.colour(at), linewidths=1.2, linestyles="-")
    field.scatter(left, labels, subject.classes)
    _name_regions(left, field, owners)
    field.frame(left)
    patch = canvas.matplotlib("patches").Patch
    several = patch(facecolor=shades[-2], edgecolor="#666666", hatch="////")
    none = patch(facecolor=shades[-1], edgecolor="#666666")
    edge = canvas.line_key(color=canvas.GREY), "a class's own boundary"
    canvas.legend_below(left, [(several, "claimed by several"), (none, "claimed by none"), edge])
    canvas.set_title(left, "Each class against the rest", [f"{subject.describe()}."])

    _draw_winners(right, field, winners, labels)
    canvas.set_title(right, "Winner takes all", ["The largest function decides.", *field.notes()])
    return left, right


def _classifier(model: Any, X: Samples) -> Subject:
    subject = Subject(model, X)
    if not subject.classes.size:
        picture = "tube" if isinstance(subject.output, Regression) else "boundary"
        name = type(subject.estimator).__name__
        raise TypeError(f"{name} has no classes. Draw it with {picture}().")
    return subject


def _draw_winners(ax: Any, field: Field, winners: Indices, labels: Indices) -> None:
    names = field.subject.classes
    _paint(ax, field, winners, [canvas.tint(at) for at in range(len(names))])
    for at in np.unique(winners):
        # Blurring by about a cell takes the steps out of the border.
        inside = ndimage.gaussian_filter((winners == at).astype(float), 1.2, mode="nearest")
        field.contour(ax, inside, 0.5, colors="#555555", linewidths=0.7)
    entries = field.scatter(ax, labels, names)
    _name_regions(ax, field, winners)
    field.frame(ax)
    if len(entries) <= LONGEST_LEGEND:
        canvas.legend_below(ax, entries)


def _paint(ax: Any, field: Field, codes: Indices, shades: list[Floats]) -> None:
    dx, dy = (field.xs[1] - field.xs[0]) / 2, (field.ys[1] - field.ys[0]) / 2
    extent = field.xs[0] - dx, field.xs[-1] + dx, field.ys[0] - dy, field.ys[-1] + dy
    cmap = canvas.matplotlib("colors").ListedColormap(shades)
    canvas.image(ax, codes, extent, cmap=cmap, vmin=-0.5, vmax=len(shades) - 0.5)


def _name_regions(ax: Any, field: Field, codes: Indices) -> None:
    """Write each class's name deep inside its region, unless it would cover another name."""
    names = field.subject.classes
    if len(names) < NAMED_FROM:
        return
    cell, taken = canvas.width_in_points(ax) / field.xs.size, np.zeros(codes.shape, bool)
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.85, "linewidth": 0.8}
    style = {"ha": "center", "va": "center", "fontsize": 8, "zorder": 5, "gid": "region"}
    for at in np.unique(codes[codes < len(names)]):
        name = canvas.short(names[at], 16)
        size = np.ceil(np.array([14, 5 + 4.6 * len(name)]) / cell).astype(int)
        blocked = ndimage.maximum_filter(taken, size, mode="constant", cval=True)
        depth = ndimage.distance_transform_edt(np.pad(codes == at, 1))[1:-1, 1:-1] * ~blocked
        if depth.max() * cell >= 4:  # a sliver has no room, and is left to the legend
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            top, left = np.maximum([row, column] - size // 2, 0)
            taken[top : top + size[0], left : left + size[1]] = True
            framed = {"bbox": box | {"edgecolor": canvas.colour(at)}} | style | canvas.AS_TYPED
            ax.text(field.xs[column], field.ys[row], name, **framed)
