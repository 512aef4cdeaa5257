"""Probabilities, the domain, and intervals for unfamiliar rows. Pictures go to docs/images."""

import gzip
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from jobs import RBF, banking, embed
from matplotlib.figure import Figure
from measure import best_time, print_header, print_row, run_cases
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupShuffleSplit
from workloads import RACE

import mercer
from mercer.kernels import MinMax

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def probabilities(folder):
    print_header(
        "Data", "Accuracy", "Confidence", "Log loss", "LIBSVM's confidence", "Its log loss"
    )
    cases = {"banking77": (RBF, *banking(folder))}
    for name in "letter", "satimage", "dna":
        work = RACE[name](folder)
        cases[name] = work.params, work.X, work.y, work.X_test, work.y_test
    for name, (params, X, y, new, truth) in cases.items():
        models = [
            kind(probability=True, random_state=0, **params) for kind in (mercer.SVC, svm.SVC)
        ]
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            found = [model.fit(X, y).predict_proba(new) for model in models]
        figures = [each for p in found for each in (p.max(axis=1).mean(), log_loss(truth, p))]
        print_row(name, models[0].score(new, truth), *figures)


def domain(folder):
    X, y, new, _ = banking(folder)
    with gzip.open(folder / "sms.tsv.gz", "rt") as file:
        messages = embed([line.partition("\t")[2].strip() for line in file][:1000])
    model = mercer.Conformal(mercer.SVC(**RBF)).fit(X, y)
    ax = Figure((7, 2.8), layout="constrained").subplots()
    print_header("Rows", "Flagged at 0.05", "Time, over that of predict")
    for name, rows in {"new questions to the bank": new, "text messages": messages}.items():
        seconds, p_values = best_time(partial(model.domain_p_values, rows), 10)
        print_row(
            name,
            np.mean(p_values <= 0.05),
            seconds / best_time(partial(model.predict, rows), 10)[0],
        )
        shares = np.full(len(rows), 100 / len(rows))
        ax.hist(p_values, np.linspace(0, 1, 21), weights=shares, alpha=0.65, label=name)
    ax.set(xlabel="Domain p-value", ylabel="% of the rows", xlim=(0, 1))
    ax.legend(frameon=False)
    ax.figure.savefig(IMAGES / "domain.png")


def molecules(folder):
    X, y, scaffolds = (np.load(folder / "lipophilicity.npz")[key] for key in ("X", "y", "scaffold"))
    found, scores = [], []
    for train, test in GroupShuffleSplit(10, test_size=0.2, random_state=0).split(X, y, scaffolds):
        model = mercer.Conformal(mercer.SVR(kernel=MinMax(), C=4))
        model.fit(X[train], y[train], groups=scaffolds[train])
        low, high = model.predict_interval(X[test]).T
        errors, half = np.abs(y[test] - (low + high) / 2), (high - low) / 2
        columns = np.column_stack([errors <= half, errors <= np.quantile(errors, 0.9), 2 * half])
        order = np.argsort(MinMax()(X[test], X[train]).max(axis=1))
        found.append([columns[rows].mean(axis=0) for rows in np.array_split(order, 4)])
        scores.append(model.score(X[test], y[test]))
    covered, if_constant, widths = np.mean(found, axis=0).T
    print(f"R^2 {np.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}\n")
    print_header("Quarter, least familiar first", "Covered", "By a constant width", "Mean width")
    for row in zip(range(1, 5), covered, if_constant, widths, strict=True):
        print_row(*row)
    left, right = Figure((8, 2.8), layout="constrained").subplots(1, 2)
    quarters = ["least", "second", "third", "most"]
    left.axhline(0.9, color="lightgrey")
    left.plot(quarters, covered, "o-", label="mercer")
    left.plot(quarters, if_constant, "s--", label="a constant width")
    left.set(xlabel="Quarter, by familiarity", ylabel="Coverage")
    left.legend(frameon=False)
    right.bar(quarters, widths)
    right.set(xlabel="Quarter, by familiarity", ylabel="Mean width, in logD")
    left.figure.savefig(IMAGES / "coverage.png")


if __name__ == "__main__":
    run_cases(__doc__, probabilities, domain, molecules)
