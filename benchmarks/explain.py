"""Exact Shapley values beside shap's sampler, and what a gamma for each column gains."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import shap
from measure import best_time, print_header, print_row, run_cases

import mercer
from mercer.io import TableModel


def speed(folder):
    table = pd.read_csv(folder / "adult-train.csv.gz")
    y, new = table.pop("income"), pd.read_csv(folder / "adult-test.csv.gz")[table.columns]
    model, background = TableModel(mercer.SVC()).fit(table, y), table.sample(100, random_state=0)

    def on_cells(cells):
        return model.decision_function(
            pd.DataFrame(cells, columns=table.columns).astype(table.dtypes)
        )

    print_header(
        "Input", "shap, s", "mercer, s", "Times faster", "Each of 100 rows, s", "shap's error"
    )
    encoded = (
        model.estimator_,
        model.estimator_.decision_function,
        *map(model.preprocess, (new, background)),
    )
    for name, (ours, function, rows, others) in {
        "14 columns": (model, on_cells, new, background),
        "108 features": encoded,
    }.items():
        theirs, one = shap.KernelExplainer(function, np.asarray(others)), np.asarray(rows[:1])
        with warnings.catch_warnings(action="ignore"):
            slow, sampled = best_time(partial(theirs.shap_values, one, silent=True), 3, 20)
        fast, found = best_time(partial(mercer.explain, ours, rows[:1], background=others), 10)
        many, _ = best_time(partial(mercer.explain, ours, rows[:100], background=others), 2)
        error = np.abs(sampled - found.values).max() / np.abs(found.values).max()
        print_row(name, slow, fast, slow / fast, many / 100, f"{error:.1%}")


def columns(_):
    targets = {
        "x1 x2": lambda a, b: a * b,
        "sin(2 x1) + x2^2": lambda a, b: np.sin(2 * a) + b**2,
        "sin(x1 x2)": lambda a, b: np.sin(a * b),
        "sin(2 x1) cos(2 x2)": lambda a, b: np.sin(2 * a) * np.cos(2 * b),
        "sin(3 x1) + x2^2": lambda a, b: np.sin(3 * a) + b**2,
    }
    print_header("Target", "Plain", "Per column, for three seeds", "Seconds")
    for name, target in targets.items():
        scores = []
        for seed in range(3):
            random = np.random.default_rng(seed)
            X = random.normal(size=(2800, 30))
            y = target(X[:, 0], X[:, 1]) + random.normal(0, 0.05, len(X))
            seconds, model = best_time(
                partial(mercer.SVRCV(per_column=True).fit, X[:800], y[:800]), 1
            )
            scores.append(f"{model.score(X[800:], y[800:]):.2f}")
        plain = mercer.SVRCV().fit(X[:800], y[:800]).score(X[800:], y[800:])
        print_row(name, f"{plain:.2f}", ", ".join(scores), seconds)


if __name__ == "__main__":
    run_cases(__doc__, speed, columns)
