"""Print a model and its scores on standard output, for people or as JSON."""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mercer._utils.messages import counted, option, visible

_MOST_NAMES = 12
_SPLITS = {
    "shuffled": "shuffled",
    "group": "in whole groups",
    "copies": "shuffled, with copies together",
    "time": "forward in time",
}
_MAIN_SCORES = ("r2", "accuracy", "recall", "coverage", "outlier_share")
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


def show(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    if "task" not in result:
        lines = [("Rows", f"{result['rows']:,}"), *_score_lines(result)]
    else:
        lines = list(_model(result))
    if reason := result.get("split_reason"):
        lines.append(("Split", f"{_SPLITS[result['split']]}, {reason}"))
    if scores := result.get("holdout") or result.get("cv"):
        folds = f" in {scores['folds']} folds" if "folds" in scores else ""
        lines += [("Held out", counted(scores["rows"], "row") + folds), *_score_lines(scores)]
    for key, title, role in ("forward", "Forward", "time"), ("new_groups", "New groups", "group"):
        if second := result.get(key):
            rows = counted(second["rows"], "later row" if role == "time" else "row")
            how = f"on {rows}, as with {option(role, second['column'])}"
            lines.append((title, f"{_listing(second, *_MAIN_SCORES)} {how}"))
    if "model" in result:
        lines.append(("Saved", f"{result['model']}, {_fitted_on(result)}"))
    print_lines(lines)


def _fitted_on(result: dict[str, Any]) -> str:
    fitted, rows = result["fitted_rows"], counted(result["rows"], "row")
    if fitted is None:
        return f"stopped by --max-time before it had fitted the {rows}"
    if fitted < result["rows"]:
        return f"fitted on {fitted:,} of the {rows}"
    return f"fitted on all {rows}"


def show_compression(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    lines = list[Line]()
    for name, one in result.get("outputs", {"": result}).items():
        sizes, size = one["compression"]["curve"], one["compression"]["n_components"]
        steps = zip(sizes["n_components"], sizes["agreement"], strict=True)
        rows = [(f"{m:,}", f"{share:.4f}", "saved" if m == size else "") for m, share in steps]
        lines += [("Target", name)] if name else []
        lines.append(("By size", table_of(("components", "agreement", ""), rows, left=0)))
        lines += [*_compression(result | one), *_coverage(result, one)]
    print_lines([*lines, ("Saved", result["model"])])


def print_lines(lines: list[Line]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in lines:
        grid.add_row(label, Text(visible(value)) if isinstance(value, str) else value)
    console = Console(width=None if sys.stdout.isatty() else 100_000)
    with console.capture() as captured:
        console.print(grid)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="")


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_plain(result), indent=2))


def _plain(value: Any) -> Any:
    """JSON has no infinity, so what is not finite becomes null."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else repr(value)


def _names(names: list[Any]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(str, names[:_MOST_NAMES])) + more


def _settings(parameters: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in parameters.items()
        if value is not None and value is not False
    )


def _model(result: dict[str, Any]) -> Iterator[Line]:
    outputs = list(result["outputs"].values()) if "outputs" in result else [result]
    targets = [each["target"] for each in outputs if each["target"]]
    yield "Task", result["task"] + (f" of {_names(targets)}" if targets else "")
    if result.get("classes"):
        yield "Classes", _names(result["classes"])
    titles = {"number": "Numbers", "date": "Dates", "category": "Categories", "text": "Text"}
    for kind, title in titles.items():
        if chosen := [column for column in result["columns"] if column["kind"] == kind]:
            sizes = [f" ({len(c['categories']):,})" if kind == "category" else "" for c in chosen]
            yield title, _names([c["name"] + size for c, size in zip(chosen, sizes, strict=True)])
    if not any(column["kind"] in titles for column in result["columns"]) and result["features"]:
        yield "Features", f"{result['features']:,}"
    for reason in dict.fromkeys(result["ignored"].values()):
        names = [name for name, why in result["ignored"].items() if why == reason]
        yield "Ignored", f"{_names(names)} ({reason})"
    for at, each in enumerate(outputs if "outputs" in result else ()):
        state = "converged" if each["certificate"]["converged"] else "NOT converged"
        cut = [f"threshold {each['threshold']['value']:.4g}"] if each["threshold"] else []
        text = ", ".join([_estimator(each), _shortened(each["kernel"]), *cut, state])
        yield "" if at else "Estimators", f"{each['target']}: {text}"
    if "outputs" not in result:
        yield from _output(result)
    elif outputs[0]["column_weights"]:
        for at, each in enumerate(outputs):
            yield "" if at else "Weights", f"{each['target']}: {_weights(each['column_weights'])}"
    yield from _coverage(result, outputs[0])


def _coverage(result: dict[str, Any], output: dict[str, Any]) -> Iterator[Line]:
    if conformal := output["conformal"]:
        share, rows = conformal["coverage"], counted(conformal["rows"], "held-out row")
        alarms = (
            f", so {100 * (1 - share):g}% false alarms" if result["task"] == "one-class" else ""
        )
        yield "Coverage", f"{100 * share:g}%{alarms}, calibrated on {rows}"


def _estimator(result: dict[str, Any]) -> str:
    key, noun = (
        ("components", "component")
        if "components" in result
        else ("support_vectors", "support vector")
    )
    parameters = dict(result["parameters"])
    if len(result["classes"] or ()) == 2 and parameters.get("multi_class") == "ovo":
        del parameters["multi_class"]
    return f"{result['estimator']}({_settings(parameters)}) with {counted(result[key], noun)}"


def _output(result: dict[str, Any]) -> Iterator[Line]:
    yield "Estimator", _estimator(result)
    if (curve := result.get("validation_curve")) and len(curve["score"]):
        metric = "R^2" if result["task"] == "regression" else "accuracy"
        steps = zip(curve["n_components"], curve["score"], strict=True)
        yield "Basis", f"held-out {metric} " + ", ".join(f"{s:.4f} at {m:,}" for m, s in steps)
    yield "Kernel", _shortened(result["kernel"])
    if gammas := result["gamma_by_feature"]:
        largest = sorted(gammas.items(), key=lambda item: -item[1])
        yield "Gammas", _names([f"{name} {gamma:.3g}" for name, gamma in largest])
    if weights := result["column_weights"]:
        yield "Weights", _weights(weights)
    if (search := result["search"]) and not (result["threshold"] and search["candidates"] == 1):
        best = f"{_shortened(_settings(search['best_params']))}, best of {search['candidates']:,}"
        yield "Search", f"{best}, with a cross-validated score of {search['best_score']:.4f}"
    if threshold := result["threshold"]:
        side = "above" if result["positive"] == result["classes"][1] else "below"
        rule = f", for {threshold['rule']} out of fold" if threshold["rule"] else ""
        yield (
            "Threshold",
            f"{result['positive']} where the score is {side} {threshold['value']:.4g}{rule}",
        )
    if result.get("compression"):
        yield from _compression(result)
        yield "Certificate", "none, since a compressed model is an approximation"
    else:
        yield "Certificate", _certificate(result["certificate"], "components" in result)


def _weights(by_column: dict[str, float]) -> str:
    return _names([f"{name} {weight:.0%}" for name, weight in by_column.items()])


def _compression(result: dict[str, Any]) -> Iterator[Line]:
    found = result["compression"]
    yield (
        "Compressed",
        f"from {counted(found['original_size'], 'point')} to {found['n_components']:,}",
    )
    rows = counted(found["held_out_rows"], "held-out row")
    if found["sample"] == "points":
        rows = f"{found['held_out_rows']:,} of the original's points, held out"
        rows += "; give DATA for a better figure"
    figure = ("R^2 " if result["task"] == "regression" else "") + f"{found['agreement']:.4f}"
    yield (
        "Agreement",
        f"{figure} on {rows}" if found["held_out_rows"] else "exact: no point was dropped",
    )
    if math.isfinite(bound := float(np.max(found["error_bound"]))):
        # Four digits, which must not be rounded down.
        yield (
            "Error bound",
            f"no function changes by over {number_text(bound * 1.0005)} where K(x, x) <= 1",
        )
    else:
        yield "Error bound", "none, since the kernel is not known to be positive semidefinite"


def _shortened(kernel: str) -> str:
    kernel = re.sub(r"(?<==)\d+\.\d{7,}(e-?\d+)?", lambda match: f"{float(match[0]):.4g}", kernel)
    kernel = re.sub(r"\[[\d.e, +-]{60,}\]", "[one for each column]", kernel)
    return re.sub(r"(\[(?:'[^']*', ){3})(?:'[^']*', ){4,}'[^']*'\]", r"\1...]", kernel)


def _certificate(certificate: dict[str, Any], on_basis: bool) -> str:
    if math.isnan(certificate["dual_objective"]):
        return "unknown, since it was trained elsewhere"
    state = "converged" if certificate["converged"] else "NOT converged"
    text = f"{state}, KKT gap {max(certificate['kkt_gap'], 0):.2g}"
    if not certificate["convex"]:
        return f"{text}; a stationary point, since the kernel is not positive semidefinite"
    dual, gap = certificate["dual_objective"], max(certificate["duality_gap"], 0)
    if not on_basis:
        return f"{text}, dual objective {dual:.7g}, duality gap {gap:.2g}"
    if 0 < (primal := certificate["primal_objective"]) < math.inf:  # tol may bound only this share
        text = f"{state}, duality gap {gap / primal:.2g} of the objective"
    return f"of the problem on these components: {text}"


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


def _score_lines(scores: dict[str, Any]) -> Iterator[Line]:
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


def _listing(scores: dict[str, Any], *names: str) -> str:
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
        figures, positive = _listing(scores, "precision", "recall", "f1"), scores["positive"]
        if positive is None:
            yield "Class mean", figures
        else:
            yield "Positive", f"{positive}: {figures}"
        yield "Ranking", _listing(scores, "roc_auc", "average_precision")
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
    outputs = scores["outputs"]
    names = [name for name in _BY_OUTPUT if any(name in own for own in outputs.values())]
    rows = []
    for target, own in outputs.items():
        first, *others = (_figure(name, own.get(name)) for name in names)
        ends = _range(own["confidence_intervals"].get(names[0]))
        rows.append([target, f"{own['rows']:,}", first, ends, *others])
    titles = ["target", "rows", _word(names[0]), "95% interval", *map(_word, names[1:])]
    yield "Scores", table_of(titles, rows)
    yield "Mean", _listing(scores, "r2", "accuracy", "f1")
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
