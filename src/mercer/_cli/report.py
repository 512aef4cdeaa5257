"""Print a result on standard output, for people or as JSON."""

import json
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mercer._cli.score_report import Line, listing, number_text, score_lines, table_of
from mercer._utils.messages import counted, option, visible

_MOST_NAMES = 12
_SPLITS = {
    "shuffled": "shuffled",
    "group": "in whole groups",
    "copies": "shuffled, with copies together",
    "time": "forward in time",
}
_MAIN_SCORES = ("r2", "accuracy", "recall", "coverage", "outlier_share")


def show(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    if "task" not in result:
        lines = [("Rows", f"{result['rows']:,}"), *score_lines(result)]
    else:
        lines = list(_model(result))
    if reason := result.get("split_reason"):
        lines.append(("Split", f"{_SPLITS[result['split']]}, {reason}"))
    if scores := result.get("holdout") or result.get("cv"):
        folds = f" in {scores['folds']} folds" if "folds" in scores else ""
        lines += [("Held out", counted(scores["rows"], "row") + folds), *score_lines(scores)]
    if forward := result.get("forward"):
        rows = (
            f"{counted(forward['rows'], 'later row')}, as with {option('time', forward['column'])}"
        )
        lines.append(("Forward", f"{listing(forward, *_MAIN_SCORES)} on {rows}"))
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
