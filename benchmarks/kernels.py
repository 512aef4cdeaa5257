"""What kernel objects cost: a sum beside one RBF, a Python callable's memory, and strings.

Usage: python benchmarks/kernels.py --data FOLDER [--rows N] [sum] [callable] [tiles] [strings]
"""

import gzip
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
from measure import (
    added_memory,
    arguments,
    best_time,
    describe_machine,
    in_process,
    print_header,
    print_row,
)
from sklearn.metrics import pairwise
from workloads import adult

from mercer import SVC
from mercer._evaluators.compiled import CompiledEvaluator
from mercer.kernels import (
    RBF,
    Chi2,
    Intersection,
    Laplacian,
    Normalized,
    Spectrum,
    Subsequence,
    Tanimoto,
)


@contextmanager
def counted_values():
    """Collect the number of values in each tile that the compiled loops make."""
    tiles, evaluate = [], CompiledEvaluator._evaluate

    def counting(self, rows, other, cols, *target):
        tiles.append(rows.size * cols.size)
        evaluate(self, rows, other, cols, *target)

    with mock.patch.object(CompiledEvaluator, "_evaluate", counting):
        yield tiles


def sum_of_two(folder, rows):
    work, single = adult(folder, rows), None
    print_header(
        "Kernel on adult", "Fit, s", "Kernel values", "ns per value", "Ratio (at most 2.5)"
    )
    for kernel, parts in [(RBF(0.1), 1), (RBF(0.1) + RBF(0.02), 2)]:
        fit = partial(SVC(kernel=kernel).fit, work.X, work.y)
        with counted_values() as tiles:  # this run also compiles
            fit()
        seconds, values = best_time(fit, patience=20)[0], sum(tiles) / parts
        single = single or seconds / values
        print_row(kernel, seconds, values, 1e9 * seconds / values, seconds / values / single)


def fit_callable(folder, rows):
    work, model = adult(folder, rows), SVC(kernel=partial(pairwise.rbf_kernel, gamma=0.1))
    model.fit(work.X[:1000], work.y[:1000])  # loads the compiled loops
    megabytes, (seconds, _) = added_memory(lambda: best_time(lambda: model.fit(work.X, work.y), 1))
    return (
        seconds,
        megabytes,
        round(8 * len(work.X) ** 2 / 2**20),
        model.score(work.X_test, work.y_test),
    )


def callable_rbf(folder, rows):
    print_header("Kernel on adult", "Fit, s", "Added MB (under 600)", "Gram matrix, MB", "Accuracy")
    print_row("scikit-learn's rbf_kernel", *in_process(fit_callable, folder, rows))


def tiles(folder, rows):
    X = np.random.default_rng(0).random((rows or 3000, 64))[:3000]
    print_header(f"Gram matrix of {len(X)} x 64", "ns per value", "scikit-learn")
    for kernel, theirs in [
        (RBF(), pairwise.rbf_kernel),
        (Laplacian(), pairwise.laplacian_kernel),
        (Chi2(), pairwise.chi2_kernel),
        (Intersection(), None),
        (Tanimoto(), None),
    ]:
        times = [f and 1e9 * best_time(partial(f, X))[0] / len(X) ** 2 for f in (kernel, theirs)]
        print_row(kernel, times[0], times[1] or "")


def strings(folder, rows):
    lines = gzip.decompress((folder / "sms.tsv.gz").read_bytes()).decode().rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    train = slice(min(rows or 4500, 4500))
    print_header("Kernel on SMS", "Fit, s", "Predict, s", "Accuracy")
    for kernel in (Normalized(Spectrum(3)), Normalized(Subsequence(3, 0.5))):
        fitting, model = best_time(
            partial(SVC(kernel=kernel, C=10).fit, texts[train], labels[train])
        )
        print_row(kernel, fitting, *best_time(partial(model.score, texts[4500:], labels[4500:])))


CASES = {"sum": sum_of_two, "callable": callable_rbf, "tiles": tiles, "strings": strings}

if __name__ == "__main__":
    parser = arguments(__doc__, CASES)
    parser.add_argument("--rows", type=int, help="train on the first rows only")
    options = parser.parse_args()
    describe_machine()
    for case in options.cases:
        CASES[case](options.data, options.rows)
        print()
