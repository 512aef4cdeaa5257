"""The Nystroem estimators beside their peers, the exact fit, and a uniform choice of points."""

import time
from dataclasses import replace
from unittest import mock

import numpy as np
from measure import added_memory, in_process, print_header, print_row, run_cases
from shapes import clusters
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDClassifier
from workloads import LARGE, RACE, flights

import mercer
from mercer._training.nystroem import training


def timed(model, work):
    """Return the seconds of the fit, and the test score."""
    began = time.perf_counter()
    model.fit(work.X, work.y)
    return time.perf_counter() - began, f"{model.score(work.X_test, work.y_test):.4f}"


def on_basis(work, size):
    kind = getattr(mercer, f"Nystroem{work.estimator}")
    return kind(**work.params, n_components=size, random_state=0)


def _flights(folder, rows):
    work = flights(folder, rows)
    on_basis(work, 100).fit(work.X[:30_000], work.y[:30_000])  # loads the loops
    memory, (seconds, score) = added_memory(lambda: timed(on_basis(work, 1000), work))
    return seconds, score, memory


def million(folder):
    print_header("Flights", "Fit, s", "Accuracy", "Added MB")
    for rows in (1_000_000, 2_900_000):
        print_row(f"NystroemSVC, {rows:,}", *in_process(_flights, folder, rows))
    work = flights(folder, 1_000_000)
    print_row("Boosted trees, 1,000,000", *timed(HistGradientBoostingClassifier(), work), "")

    def with_sgd():
        X = work.X.astype(np.float32)
        features = Nystroem(gamma=work.params["gamma"], n_components=1000, random_state=0).fit(X)
        peer = SGDClassifier(alpha=1 / len(X), average=True, max_iter=10, tol=None, random_state=0)
        began = time.perf_counter()
        peer.fit(np.concatenate([features.transform(p) for p in np.array_split(X, 20)]), work.y)
        seconds = time.perf_counter() - began
        test = features.transform(work.X_test.astype(np.float32))
        return seconds, f"{peer.score(test, work.y_test):.4f}"

    memory, found = added_memory(with_sgd)
    print_row("Nystroem and SGDClassifier, 1,000,000", *found, memory)


def gaussians(_):
    work = clusters(220_000, 20, 2, 4.0)
    work = replace(
        work,
        X=work.X[:200_000],
        y=work.y[:200_000],
        X_test=work.X[200_000:],
        y_test=work.y[200_000:],
    )
    print_header("200,000 Gaussian rows", "Fit, s", "Accuracy")
    on_basis(work, 100).fit(work.X[:30_000], work.y[:30_000])
    print_row("SVC", *timed(mercer.SVC(**work.params), work))
    for size in (100, 500, 1000):
        print_row(f"{size:,} components", *timed(on_basis(work, size), work))


def _uniform(kernel, basis, rows, coef, count, random, on):
    return random.choice(rows, count, replace=False)


def choice(folder):
    """Each cell has the score, and the seconds."""
    print_header(
        "Data",
        "Exact",
        "200 uniform",
        "200 chosen",
        "1,000 uniform",
        "1,000 chosen",
        "Boosted trees",
    )
    for name in ("adult", "housing-svr", "flights-100k", "ijcnn1", "covtype-100k"):
        work = (RACE | LARGE)[name](folder)
        cells = [timed(getattr(mercer, work.estimator)(**work.params), work)]
        for size in (200, 1000):
            with mock.patch.object(training, "better_rows", _uniform):
                cells.append(timed(on_basis(work, size), work))
            cells.append(timed(on_basis(work, size), work))
        trees = (
            HistGradientBoostingRegressor
            if work.estimator == "SVR"
            else HistGradientBoostingClassifier
        )
        cells.append(timed(trees(random_state=0), work))
        print_row(name, *(f"{score} ({seconds:.1f})" for seconds, score in cells))


if __name__ == "__main__":
    run_cases(__doc__, million, gaussians, choice)
