"""The scores of a parameter search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import spatial
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.predictor import last_step
from mercer._utils.arrays import Floats
from mercer._utils.checks import is_number
from mercer.plot import _canvas as canvas
from mercer.plot._docstrings import ONE_PANEL
from mercer.plot._subject import rounded

MOST_TICKS = 12
_STAR = {"marker": "*", "s": 220, "color": "white", "edgecolors": canvas.INK, "zorder": 5}


@ONE_PANEL.documented
def search(model: Any, *, parameters: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Draw a search's mean scores as a heat map over two parameters, or a curve over one.

    Each point shows the best score over all other parameters.

    Parameters
    ----------
    model : estimator
        A fitted search, such as `SVCCV`, `SearchCV` or scikit-learn's `GridSearchCV`, or a Pipeline or
        TableModel around one.
    parameters : list of one or two str
        The parameters on the axes. None takes the first two that vary, with C or nu first, and gamma or
        sigma next.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from mercer import SVC
    >>> tuned = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.1, 1]}).fit(*load_iris(return_X_y=True))
    >>> search(tuned, ax=Figure().subplots()).get_ylabel()
    'gamma'
    """
    tuned = _search_in(model)
    trials, score_name = _trials(tuned)
    varied = [name for name in trials.columns[3:] if trials[name].nunique() > 1]
    names = _chosen(parameters, varied, list(trials.columns[3:]))
    # Scores from fewer rows are not comparable, so each point shows its largest trial.
    ranked = trials.sort_values(["@rows", "@score"], ascending=False, kind="stable")
    points, ax = ranked.drop_duplicates(names), canvas.one_axes(ax)
    best = trials.loc[[tuned.best_index_]] if hasattr(tuned, "best_index_") else ranked[:1]
    scales = [_Scale(name, points[name]) for name in names]
    places = np.column_stack([scale.places(points) for scale in scales])
    peak = [scale.places(best) for scale in scales]
    scores = points["@score"].to_numpy()
    partial = (points["@rows"] < trials["@rows"].max()).to_numpy()
    failed = ~np.isfinite(scores)
    if failed.all():
        raise ValueError("Every point of this search failed, so it has no score to draw.")

    if len(names) == 2:
        cells = _heat_map(ax, places, scores)
        bar = ax.figure.colorbar(cells, ax=ax, ticks=cells.norm.boundaries, format="%.4g")
        bar.set_label(score_name, **canvas.AS_TYPED)
        scales[1].label(ax.yaxis)
    else:
        _curve(ax, places[~partial, 0], scores[~partial], points["@spread"].to_numpy()[~partial])
        places = np.column_stack([places, np.where(failed, scores[~failed].min(), scores)])
        peak.append(best["@score"].to_numpy())
        ax.set_ylabel(f"{score_name}, ± its standard deviation", **canvas.AS_TYPED)
    scales[0].label(ax.xaxis)
    entries = [(ax.scatter(*peak, gid="best", **_STAR), "best")]
    dot = {"s": 16, "edgecolors": canvas.INK, "linewidths": 0.7}
    for name, chosen, style in (
        ("tried", ~failed & ~partial, dot | {"color": "white"}),
        ("tried on a subsample", ~failed & partial, dot | {"color": canvas.GREY, "marker": "v"}),
        ("failed", failed, {"color": canvas.INK, "marker": "x", "s": 24}),
    ):
        if chosen.any():
            entries.append((ax.scatter(*places[chosen].T, gid=name, zorder=4, **style), name))
    settings = ", ".join(f"{name}={_text(best[name].iloc[0])}" for name in varied or names)
    others = ", ".join(name for name in varied if name not in names)
    notes = [f"At {settings}."]
    if others:
        notes.append(f"Each point is the best over {others}.")
    if partial.any():
        notes.append("A subsample's score does not compete for the best.")
    canvas.set_title(ax, f"Best {score_name}: {best['@score'].iloc[0]:.4g}", notes)
    canvas.legend_below(ax, entries)
    return ax


def _search_in(model: Any) -> Any:
    """A search over any estimator will do, even with no refit, so it need not have a predictor."""
    last, _ = last_step(model)
    if hasattr(last, "fit") and not isinstance(last, type):
        check_is_fitted(last)
    if hasattr(last, "cv_results_"):
        return last
    if hasattr(last, "estimator_"):
        return _search_in(last.estimator_)
    several = " Each of its estimators_ can be drawn alone." if hasattr(last, "estimators_") else ""
    raise TypeError(
        "search() draws a fitted search, such as SVCCV or GridSearchCV. This "
        f"{type(last).__name__} has no cv_results_.{several}"
    )


def _trials(tuned: Any) -> tuple[Any, str]:
    """Return a row for each trial: its score, spread and rows, then its parameters."""
    results = tuned.cv_results_
    metric = "score" if "mean_test_score" in results else getattr(tuned, "refit", None)
    if f"mean_test_{metric}" not in results:
        raise ValueError("This search has several scores. Name the one to draw in its refit=.")
    table = {
        "@score": np.asarray(results[f"mean_test_{metric}"], float),
        "@spread": results.get(f"std_test_{metric}", 0.0),
        "@rows": results.get("n_samples", results.get("n_resources", 0)),
    }
    for key in results:
        if key.startswith("param_"):
            values = [_plain(value) for value in results[key]]
            table[key.removeprefix("param_")] = pd.Series(values, dtype=object)
    if len(table) == 3:
        raise ValueError("This search has no parameters to draw.")
    scoring = getattr(tuned, "scoring", None)
    return pd.DataFrame(table), f"mean {scoring if isinstance(scoring, str) else metric}"


def _plain(value: Any) -> float | str:
    if value is np.ma.masked:
        return "unused"
    return float(value) if is_number(value) else rounded(value)


def _text(value: float | str) -> str:
    return canvas.short(value, 24) if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"


def _chosen(parameters: Sequence[str] | None, varied: list[str], known: list[str]) -> list[str]:
    if parameters is None:
        rank = {"C": 0, "nu": 0, "gamma": 1, "sigma": 1}
        return sorted(varied or known[:1], key=lambda name: rank.get(name.split("__")[-1], 2))[:2]
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    if not 1 <= len(names) == len(set(names) & set(known)) <= 2:
        raise ValueError(f"parameters must be one or two of {known}. Got {parameters!r}.")
    return names


class _Scale:
    """Places a parameter's values: by logarithm, by size, or one after another."""

    def __init__(self, name: str, values: Any) -> None:
        self._name = name
        self._values = sorted(set(values), key=lambda value: (isinstance(value, str), value))
        numbers = np.array([np.nan if isinstance(v, str) else v for v in self._values])
        if not np.isfinite(numbers).all() or (numbers[0] <= 0 and numbers.size <= MOST_TICKS):
            numbers = np.arange(float(numbers.size))
        elif numbers[0] > 0 and numbers[-1] >= 10 * numbers[0]:
            numbers = np.log(numbers)
        self._places: Floats = (numbers - numbers[0]) / (np.ptp(numbers) or 1)

    def places(self, trials: Any) -> Floats:
        return self._places[[self._values.index(value) for value in trials[self._name]]]

    def label(self, axis: Any) -> None:
        ticks = [0]
        for at, place in enumerate(self._places[1:], 1):
            has_room = place - self._places[ticks[-1]] >= 1 / MOST_TICKS
            if has_room or isinstance(self._values[at], str):
                ticks.append(at)
        names = [_text(self._values[at]) for at in ticks]
        axis.set_ticks(self._places[ticks], names, fontsize=8, **canvas.AS_TYPED)
        axis.set_label_text(self._name, **canvas.AS_TYPED)


def _heat_map(ax: Any, places: Floats, scores: Floats) -> Any:
    """Give each spot the score of the nearest point, which on a full grid makes the usual cells."""
    spare = [0.5 / max(np.unique(each).size - 1, 1) for each in places.T]
    ends = [(-pad, top + pad) for pad, top in zip(spare, places.max(axis=0), strict=True)]
    spots = np.stack(np.meshgrid(*(np.linspace(*each, 500) for each in ends)), axis=-1)
    nearest = spatial.KDTree(places).query(spots)[1]
    # Each colour gets an equal share of the scores, or hopeless corners would take most of them.
    levels = np.unique(np.quantile(np.unique(scores[np.isfinite(scores)]), np.linspace(0, 1, 11)))
    levels = levels if levels.size > 1 else levels + np.array([-0.01, 0.01])
    cmap = canvas.matplotlib("cm").viridis.with_extremes(bad="#DDDDDD")
    norm = canvas.matplotlib("colors").BoundaryNorm(levels, 256, clip=True)
    return canvas.image(ax, scores[nearest], (*ends[0], *ends[1]), cmap=cmap, norm=norm)


def _curve(ax: Any, places: Floats, scores: Floats, spreads: Floats) -> None:
    order = places.argsort()
    x, y, spread = places[order], scores[order], spreads[order]
    ax.fill_between(x, y - spread, y + spread, color=canvas.tint(0))
    ax.plot(x, y, color=canvas.colour(0), gid="scores")
