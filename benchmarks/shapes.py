"""Small problems, other kernels and shapes of data, and ten times the size."""

from functools import partial

import numpy as np
from measure import added_memory, best_time, in_process, print_header, print_row, run_cases
from race import measure
from sklearn import datasets, svm
from sklearn.preprocessing import scale
from workloads import Workload, adult

import mercer


def small(_):
    print_header("Data", "Fit, ms", "scikit-learn", "One row, ms", "scikit-learn")
    for name in ("iris", "wine", "breast_cancer", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        X, fits, rows = scale(X), [], []
        for model in (mercer.SVC(), svm.SVC()):
            model.fit(X, y).predict(X[:1])
            fits.append(1e3 * best_time(partial(model.fit, X, y), 100)[0])
            rows.append(1e3 * best_time(partial(model.predict, X[:1]), 300)[0])
        print_row(name, *fits, *rows)


def clusters(rows, width, classes, spread, **params):
    rng = np.random.default_rng(0)
    y = np.arange(rows + 1000) % classes
    X = rng.normal(size=(classes, width))[y] + spread * rng.normal(size=(len(y), width))
    return Workload(
        "SVC", {"gamma": 1 / (width * X.var())} | params, X[:rows], y[:rows], X[rows:], y[rows:]
    )


def others(folder):
    print_header("Fit, s", "mercer", "scikit-learn", "intelex")
    for name, work in {
        "polynomial, 12,000 of adult": adult(folder, 12000, kernel="poly", gamma=0.05, coef0=1),
        "sigmoid, 12,000 of adult": adult(folder, 12000, kernel="sigmoid", gamma=0.01),
        "wide, 500 x 20,000": clusters(500, 20000, 2, 15),
        "500 classes of 10 rows": clusters(5000, 20, 500, 0.7),
    }.items():
        libraries = ("mercer", "sklearn", "intelex")
        print_row(
            name, *(in_process(measure, library, work, False)["fit"] for library in libraries)
        )


def _grow(rows, spread):
    work = clusters(rows, 20, 2, spread)
    mercer.SVC().fit(work.X[:3000], work.y[:3000])
    memory, (seconds, model) = added_memory(
        lambda: best_time(lambda: mercer.SVC(**work.params).fit(work.X, work.y))
    )
    support = len(model.support_)
    return support, seconds, 1e9 * seconds / (rows * support), work.X.nbytes // 2**20, memory


def growth(_):
    print_header(
        "Rows", "Support vectors", "Fit, s", "ns per row x support vector", "Data, MB", "Added MB"
    )
    for spread in (1.0, 4.0):
        for rows in (20_000, 200_000):
            print_row(rows, *in_process(_grow, rows, spread))


if __name__ == "__main__":
    run_cases(__doc__, small, others, growth)
