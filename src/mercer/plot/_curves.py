"""The ROC, precision-recall and calibration curves, which scikit-learn computes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics
from sklearn.calibration import calibration_curve

from mercer._model.output import Classification, Regression
from mercer._utils.arrays import Floats, Mask, Samples
from mercer._utils.messages import parameter
from mercer._validation.threshold import usual_positive
from mercer.plot import _canvas as canvas
from mercer.plot._docstrings import CURVE
from mercer.plot._subject import Subject, checked_length

MOST_CURVES = 10
_POINT = {"marker": "o", "s": 40, "edgecolors": canvas.INK, "zorder": 5, "gid": "operating point"}


class _Class(NamedTuple):
    position: int
    name: str
    colour: str
    actual: Mask
    predicted: Mask
    scores: Floats


@CURVE.documented
def roc(model: Any, X: Samples, y: Any, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw recall against the false alarm rate, with a dot at the model's own threshold.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVC
    >>> model = SVC().fit([[0], [1]], ["no", "yes"])
    >>> roc(model, [[-1], [0.2], [2]], ["no", "no", "yes"], ax=Figure().subplots()).get_ylabel()
    'recall'
    """
    subject, ax, entries = Subject(model, X), canvas.one_axes(ax), []
    for each in _classes(subject, y, pos_label):
        shown = metrics.RocCurveDisplay.from_predictions(each.actual, each.scores, ax=ax, name="?")
        shown.line_.set_color(each.colour)
        entries.append((shown.line_, f"{each.name}, area {shown.roc_auc:.3f}"))
        point = each.predicted[~each.actual].mean(), each.predicted[each.actual].mean()
        ax.scatter(*point, color=each.colour, **_POINT)
    entries.append((_diagonal(ax), "chance"))
    return _finished(ax, subject, entries, "false alarm rate", "recall")


@CURVE.documented
def precision_recall(
    model: Any, X: Samples, y: Any, *, pos_label: Any = None, ax: Any = None
) -> Any:
    """Draw precision against recall, which says more than `roc` where a class is rare.

    A dot marks the model's own threshold.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from mercer import SVC
    >>> X, y = [[0], [1], [2]], ["no", "no", "yes"]
    >>> precision_recall(SVC().fit(X, y), X, y, ax=Figure().subplots()).get_ylabel()
    'precision'
    """
    subject, ax, entries = Subject(model, X), canvas.one_axes(ax), []
    for each in (classes := list(_classes(subject, y, pos_label))):
        display = metrics.PrecisionRecallDisplay
        shown = display.from_predictions(each.actual, each.scores, ax=ax, name="?")
        shown.line_.set_color(each.colour)
        entries.append((shown.line_, f"{each.name}, average {shown.average_precision:.3f}"))
        if each.predicted.any():
            point = each.predicted[each.actual].mean(), each.actual[each.predicted].mean()
            ax.scatter(*point, color=each.colour, **_POINT)
    if len(classes) == 1:
        entries.append((ax.axhline(classes[0].actual.mean(), ls=":", color=canvas.GREY), "chance"))
    return _finished(ax, subject, entries, "recall", "precision")


@CURVE.documented
def calibration(model: Any, X: Samples, y: Any, *, pos_label: Any = None, ax: Any = None) -> Any:
    """Draw how often a class occurs against its predicted probability, in bins of equally many rows.

    Parameters
    ----------
    model : estimator
        A classifier fitted with `probability=True`, or a search, Pipeline or TableModel around one.
    y : array-like of shape (n_samples,)
        Their classes.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from mercer import SVC
    >>> X, y = load_iris(return_X_y=True)
    >>> calibration(SVC(probability=True).fit(X, y), X, y, ax=Figure().subplots()).get_xlabel()
    'predicted probability'
    """
    subject = Subject(model, X)
    if not hasattr(subject.estimator, "predict_proba"):
        raise ValueError("A calibration curve needs a classifier with probability=True.")
    probabilities, ax = subject.estimator.predict_proba(subject.features), canvas.one_axes(ax)
    bins, entries = int(np.clip(subject.size // 50, 3, 20)), []
    for each in _classes(subject, y, pos_label):
        observed, predicted = calibration_curve(
            each.actual, probabilities[:, each.position], n_bins=bins, strategy="quantile"
        )
        (line,) = ax.plot(predicted, observed, "s-", color=each.colour, markersize=4)
        entries.append((line, each.name))
    entries.append((_diagonal(ax), "calibrated"))
    return _finished(ax, subject, entries, "predicted probability", "observed share")


def _classes(subject: Subject, y: Any, pos_label: Any) -> Iterator[_Class]:
    output, values = subject.output, subject.values(subject.features)
    if isinstance(output, Regression):
        raise TypeError(f"{type(subject.estimator).__name__} is a regressor. Draw it with tube().")
    predicted, names = subject.classes_of(values), output.labels.tolist()
    if isinstance(output, Classification):
        labels, margins, positive = subject.labels(y), output.margins(values), output.positive
    elif np.isin(y := checked_length(y, subject.size), [-1, 1]).all():
        labels, margins, positive = (y == 1).astype(np.intp), np.vstack([-values, values]).T, 0
    else:
        raise ValueError("For a one-class model, y must be -1 for an anomaly and 1 otherwise.")
    counts = np.bincount(labels, minlength=len(names))
    if pos_label is not None and pos_label not in names:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {names!r:.200}.")
    if pos_label is not None:
        positive = names.index(pos_label)
    elif positive is None and len(names) == 2:
        positive = usual_positive(output.labels, counts)
    chosen = np.flatnonzero(counts).tolist() if positive is None else [positive]
    if len(chosen) > MOST_CURVES:
        raise ValueError(
            f"{len(chosen)} curves are too many. Choose one with {parameter('pos_label')}."
        )
    for at in chosen:
        if counts[at] in (0, labels.size):
            raise ValueError(f"A curve needs rows of the class {names[at]!r}, and other rows.")
        name = canvas.short(names[at]) if isinstance(output, Classification) else "anomaly"
        colour = canvas.colour(chosen.index(at))
        yield _Class(at, name, colour, labels == at, predicted == at, margins[:, at])


def _diagonal(ax: Any) -> Any:
    return ax.plot([0, 1], [0, 1], ":", color=canvas.GREY)[0]


def _finished(ax: Any, subject: Subject, entries: list[Any], across: str, up: str) -> Any:
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="auto")
    dots = ["A dot marks what predict does."] if ax.collections else []
    rows = "training rows, which flatter the model" if subject.is_training_data else "rows"
    canvas.set_title(ax, subject.describe(), [f"On {subject.size:,} {rows}.", *dots])
    canvas.legend_below(ax, entries)
    return ax
