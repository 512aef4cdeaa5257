"""A threshold's recall, the rate of false alarms, and what several outputs share."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import best_time, print_header, print_row, run_cases
from sklearn.base import clone
from sklearn.metrics import precision_score, recall_score
from sklearn.preprocessing import scale

import mercer
from mercer._cli import main


def threshold(folder):
    table, test = (pd.read_csv(folder / f"adult-{part}.csv.gz") for part in ("train", "test"))
    rich, rows = table[table.income == ">50K"], []
    with tempfile.TemporaryDirectory() as scratch:
        data, path = (str(Path(scratch) / name) for name in ("thin.csv", "thin.mercer"))
        for seed in range(3):
            dropped = rich.sample(len(rich) - (len(table) - len(rich)) * 5 // 95, random_state=seed)
            table.drop(dropped.index).to_csv(data, index=False)
            recall = "--threshold recall=0.8"
            for flags in "", recall, f"{recall} -k rbf", f"{recall} -k rbf --balanced":
                line = ["train", data, "-t", "income", "--holdout", "0", "-o", path, *flags.split()]
                seconds, _ = best_time(partial(main, line), 1)
                pair = test.income == ">50K", mercer.load(path).predict(test) == ">50K"
                rows.append((seed, flags, recall_score(*pair), precision_score(*pair), seconds))
    print_header("Seed", "Options", "Recall", "Precision", "Train, s")
    for row in rows:
        print_row(*row)


def alarms(_):
    print_header("Training rows", "nu", "gamma", "False alarms at 0.05", "Their deviation")
    new = np.random.default_rng(999).normal(size=(5000, 4))
    for size in 100, 1000:
        for nu, gamma in (0.5, "scale"), (0.02, 0.05), (0.1, 8):
            model, rates = mercer.Conformal(mercer.OneClassSVM(nu=nu, gamma=gamma), 0.95), []
            for seed in range(100):
                model.fit(np.random.default_rng(seed).normal(size=(size, 4)))
                rates.append(np.mean(model.predict(new) == -1))
            print_row(size, nu, gamma, np.mean(rates), np.std(rates))


def outputs(folder):
    print_header(
        "Data",
        "Outputs",
        "Fit, times faster",
        "Predict, times faster",
        "Largest difference",
        "Labels that differ",
    )
    for name in "sarcos", "scene", "yeast":
        _compare(name, np.load(folder / f"{name}.npz"))


def _compare(name, data):
    X, Y, estimator, method = data["X"], data["Y"], mercer.SVC(C=10), "decision_function"
    if "X_test" in data:
        new = data["X_test"]
    else:
        (X, new), Y = np.split(scale(X), [3500]), scale(Y)[:3500]
        estimator, method = mercer.SVR(C=10), "predict"
    together, model = best_time(partial(mercer.MultiOutput(estimator).fit, X, Y), 5)
    apart, each = best_time(lambda: [clone(estimator).fit(X, y) for y in Y.T], 5)
    fast, ours = best_time(partial(model.predict, new), 50)
    slow, theirs = best_time(lambda: np.column_stack([one.predict(new) for one in each]), 50)
    error = np.abs(
        getattr(model, method)(new).T - [getattr(one, method)(new) for one in each]
    ).max()
    differ = "" if method == "predict" else f"{(ours != theirs).sum()} of {ours.size:,}"
    print_row(name, Y.shape[1], apart / together, slow / fast, error, differ)


if __name__ == "__main__":
    run_cases(__doc__, threshold, alarms, outputs)
