"""How honest a long fit is: the time left that it shows, and the model that `max_time` gives."""

import math
import threading
import time
import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
from measure import best_time, print_header, print_row, run_cases
from shapes import clusters
from workloads import adult, covtype, flights, housing

import mercer
from mercer._estimators import fitting
from mercer._estimators.progress import Bar

MOMENTS = (0.2, 0.35, 0.5, 0.65, 0.8, 0.9)


def _estimator(work, **params):
    return getattr(mercer, work.estimator)(**work.params | params)


def _shown_over_true(work):
    """Return the fit's seconds, and the ratio of the time shown to the time left at each moment."""
    shown, done, bar = [], threading.Event(), Bar(math.inf)
    bar.update = lambda **_: None

    @contextmanager
    def watched(*_):
        yield bar

    def watch():
        while not done.wait(0.1):
            shown.append((time.perf_counter(), bar.seconds_left()))

    _estimator(work).fit(work.X[:8000], work.y[:8000])
    threading.Thread(target=watch).start()
    with mock.patch.object(fitting, "progress_bar", watched):
        began = time.perf_counter()
        _estimator(work).fit(work.X, work.y)
    seconds = time.perf_counter() - began
    done.set()
    times, left = np.transpose(shown)
    return seconds, np.interp(MOMENTS, (times - began) / seconds, left / (began + seconds - times))


def time_left(folder):
    def changed(work, estimator, **params):
        return replace(work, estimator=estimator, params=params)

    print_header("Time shown / time left, at", "Fit, s", *(f"{moment:.0%}" for moment in MOMENTS))
    for name, load in {
        "covtype": partial(covtype, folder),
        "flights, 150,000 rows": partial(flights, folder, 150_000),
        "flights, NuSVC": lambda: changed(flights(folder, 100_000), "NuSVC", nu=0.8, gamma=0.5),
        "flights, probabilities": lambda: changed(flights(folder, 70_000), "SVC", probability=True),
        "adult, C = 1,000": partial(adult, folder, C=1000, gamma=0.03),
        "housing, C = 100": partial(housing, folder, C=100, gamma=0.3),
        "Four Gaussian groups, 200,000 x 20": partial(clusters, 200_000, 20, 4, 2.5),
    }.items():
        seconds, ratios = _shown_over_true(load())
        print_row(name, seconds, *ratios.round(1))


def _exact_in(work, seconds):
    """Return the rows and the score of the largest subsample tried that is fitted in this time."""
    rows, best = 2000, None
    while rows < len(work.y):
        took, model = best_time(partial(_estimator(work).fit, work.X[:rows], work.y[:rows]), 1)
        if took > seconds:
            break
        best, rows = (rows, model), int(rows * max(min(seconds / took, 8) ** 0.4, 1.05))
    return best[0], best[1].score(work.X_test[:20_000], work.y_test[:20_000])


def stopped(folder):
    print_header("Data", "max_time", "Seconds", "Score", "Rows in half the time", "Their score")
    for name, work, limits in [
        ("covtype", covtype(folder), (2, 8, 20)),
        ("flights, 400,000 rows", flights(folder, 400_000), (2, 8)),
        ("housing, C = 100", housing(folder, C=100, gamma=0.3), (1, 4)),
    ]:
        _estimator(work).fit(work.X[:8000], work.y[:8000])
        for limit in limits:
            with warnings.catch_warnings(action="ignore"):
                fit = partial(_estimator(work, max_time=limit).fit, work.X, work.y)
                seconds, model = best_time(fit, 1)
            score = model.score(work.X_test[:20_000], work.y_test[:20_000])
            rows, theirs = _exact_in(work, limit / 2)
            print_row(name, limit, seconds, f"{score:.4f}", rows, f"{theirs:.4f}")


if __name__ == "__main__":
    run_cases(__doc__, time_left, stopped)
