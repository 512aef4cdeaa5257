"""Scores as the lines of a report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from mercer._utils.messages import visible

Line = tuple[str, Any]
_LARGEST_MATRIX = 12  # classes; with more, the commonest mistakes are listed
_WORDS = {
    "r2": "R^2",
    "rmse": "RMSE",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "outlier_share": "outliers",
    "false_alarm_rate": "false alarms",
    "subset_accuracy": "all right",
}
_BY_OUTPUT = ("r2", "rmse", "accuracy", "precision", "recall", "f1", "roc_auc", "coverage")


def number_text(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def table_of(titles: Sequence[Any], rows: Iterable[Sequence[Any]], left: int = 1) -> Table:
    """Return a table whose first `left` columns hold words, and the others numbers."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for at, title in enumerate(titles):
        side: Any = "left" if at < left else "right"
        table.add_column(Text(visible(title)), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) for cell in row))
    return table


def score_lines(scores: dict[str, Any]) -> Iterator[Line]:
    yield from _several(scores) if "outputs" in scores else _one(scores)
    intervals = [
        f"{_word(name)} {_range(ends)}"
        for name, ends in scores["confidence_intervals"].items()
        if ends and not (name == "accuracy" and "outlier_share" in scores)
    ]
    if intervals:
        yield "95% interval", ", ".join(intervals)
    shown = [
        name for name in ("r2", "accuracy", "f1", "outlier_share") if name in scores.get("std", ())
    ]
    if shown:
        each = (f"{_word(n)} {scores['mean'][n]:.4f} (sd {scores['std'][n]:.4f})" for n in shown)
        yield "By fold", ", ".join(each)
    if "confusion_matrix" in scores:
        yield from _confusion(**scores["confusion_matrix"])


def _word(name: str) -> str:
    return _WORDS.get(name, name.replace("_", " "))


def _range(ends: list[float] | None) -> str:
    return "none" if ends is None else f"{ends[0]:.3f} to {ends[1]:.3f}"


def _figure(name: str, value: float | None) -> str:
    if value is None:
        return "none"
    if name in ("rmse", "mean_width"):  # in the target's units
        return number_text(value)
    return f"{value:.2f}" if name == "mean_set_size" else f"{value:.4f}"


def listing(scores: dict[str, Any], *names: str) -> str:
    return ", ".join(f"{_word(n)} {_figure(n, scores[n])}" for n in names if n in scores)


def _one(scores: dict[str, Any]) -> Iterator[Line]:
    if "outlier_share" in scores:
        rate = scores.get("false_alarm_rate")
        alarms = "" if rate is None else f", and {rate:.2%} of the normal rows"
        yield "Outliers", f"{scores['outlier_share']:.2%}{alarms}"
    if "accuracy" in scores:
        balanced, commonest = scores["balanced_accuracy"], scores["commonest_class_share"]
        context = f"balanced {balanced:.4f}; always the commonest class {commonest:.4f}"
        yield "Accuracy", f"{scores['accuracy']:.4f} ({context})"
        figures, positive = listing(scores, "precision", "recall", "f1"), scores["positive"]
        if positive is None:
            yield "Class mean", figures
        else:
            yield "Positive", f"{positive}: {figures}"
        yield "Ranking", listing(scores, "roc_auc", "average_precision")
    if "log_loss" in scores:
        yield "Log loss", f"{scores['log_loss']:.4f}"
    if "r2" in scores:
        r2, rmse, mae = scores["r2"], number_text(scores["rmse"]), number_text(scores["mae"])
        yield "R^2", "none: the target is constant" if r2 is None else f"{r2:.4f}"
        yield "Error", f"RMSE {rmse}, mean absolute {mae}"
        quartiles = (f"{name} {number_text(each)}" for name, each in scores["residuals"].items())
        yield "Residuals", "  ".join(quartiles)
    if "pinball_loss" in scores:
        below = f"{scores['share_below']:.2%} of the targets are below the prediction"
        yield "Quantile", f"pinball loss {number_text(scores['pinball_loss'])}; {below}"
    for name, what in (
        ("mean_width", "intervals of mean width"),
        ("mean_set_size", "sets of mean size"),
    ):
        if name in scores:
            yield "Covered", f"{scores['coverage']:.2%}, by {what} {_figure(name, scores[name])}"


def _several(scores: dict[str, Any]) -> Iterator[Line]:
    names = [name for name in _BY_OUTPUT if name in next(iter(scores["outputs"].values()))]
    rows = []
    for target, own in scores["outputs"].items():
        first, *others = (_figure(name, own[name]) for name in names)
        rows.append([target, first, _range(own["confidence_intervals"][names[0]]), *others])
    titles = ["target", _word(names[0]), "95% interval", *map(_word, names[1:])]
    yield "Scores", table_of(titles, rows)
    yield "Mean", listing(scores, "r2", "accuracy", "f1")
    if "subset_accuracy" in scores:
        yield "All right", f"{scores['subset_accuracy']:.4f} of the rows"


def _confusion(labels: list[Any], counts: list[list[int]]) -> Iterator[Line]:
    if len(labels) > _LARGEST_MATRIX:
        mistakes = Counter({(i, j): counts[i][j] for i, j in np.argwhere(counts) if i != j})
        for at, ((i, j), count) in enumerate(mistakes.most_common(10)):
            yield "" if at else "Mistakes", f"{labels[i]} taken for {labels[j]}: {count:,}"
        return
    rows = [[label, *map("{:,}".format, row)] for label, row in zip(labels, counts, strict=True)]
    yield "Confusion", table_of(["true \\ predicted", *labels], rows)
