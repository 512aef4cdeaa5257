"""Look for performance cliffs: mercer against scikit-learn, across each of mercer's size limits.

Wherever scikit-learn takes over 0.1 s mercer must be faster, and 2% more rows must not double its
time. The data is seeded and needs no folder. The exit status is 1 if either rule is broken.
"""

import argparse
import math
import sys
import warnings
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from measure import best_time, describe_machine, print_header, print_row
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

import mercer

WORTH_COMPARING = 0.1  # seconds of scikit-learn's
NOISE_FLOOR = 0.02  # seconds of mercer's, below which a doubling says nothing
MOST_STEPS = 3_000_000  # for scikit-learn, whose time is then a lower bound
CALLABLES = {"rbf_kernel": rbf_kernel, "linear_kernel": linear_kernel}


@dataclass(frozen=True)
class Case:
    estimator: str = "SVC"
    rows: int = 3000
    classes: int = 2
    width: int = 20
    stored: int | None = None  # non-zeros in each row of sparse data
    noise: float = 1.0
    skewed: bool = False  # whether the classes' sizes follow Zipf's law
    params: tuple = ()

    def __str__(self):
        params = ", ".join(f"{name}={value}" for name, value in self.params)
        shape = f"{self.rows:,} x {self.width:,}" + (
            f", {self.stored} stored" if self.stored else ""
        )
        classes = f", {self.classes} {'skewed ' * self.skewed}classes" * (self.classes > 2)
        return f"{self.estimator}({params}), {shape}{classes}, noise {self.noise:g}"

    def data(self):
        rng = np.random.default_rng(0)
        y = np.arange(self.rows) % self.classes
        if self.skewed:
            odds = 1 / np.arange(1, self.classes + 1)
            y[self.classes :] = rng.choice(
                self.classes, self.rows - self.classes, p=odds / odds.sum()
            )
        if self.stored:  # as hashed text: half of the words are the class's own
            words = np.random.default_rng(1).integers(self.width, size=(self.classes, 200))
            shape = self.rows, self.stored
            own = words[y[:, None], rng.integers(200, size=shape)]
            columns = np.where(rng.random(shape) < 0.5, own, rng.integers(self.width, size=shape))
            starts = np.arange(self.rows + 1, dtype=np.int32) * self.stored
            values = np.full(columns.size, self.stored**-0.5)
            X = sparse.csr_matrix((values, columns.ravel(), starts), (self.rows, self.width))
            X.sum_duplicates()
        else:
            centres = np.random.default_rng(1).normal(size=(self.classes, self.width))
            centres *= 2 / np.linalg.norm(centres[0] - centres[1])
            X = centres[y] / self.noise + rng.normal(size=(self.rows, self.width))
        return X, y + 0.3 * rng.normal(size=self.rows) if self.estimator.endswith("R") else y

    def seconds(self, library, repeat):
        params = {name: CALLABLES.get(value, value) for name, value in self.params}
        model = getattr(library, self.estimator)(**params)
        if library is svm:
            model.set_params(max_iter=MOST_STEPS)
        X, y = self.data()
        return best_time(lambda: model.fit(X, y), repeat, patience=1.0)[0]


def case(estimator="SVC", *, shape, **params):
    return Case(estimator, **shape, params=tuple(params.items()))


def below(limit):
    """Return a number of rows within the limit, and beyond it with 2% more."""
    return math.floor(limit / 1.01)


def sizes():
    """The limits on a problem's size, for each estimator and kernel."""
    estimators = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
    for estimator, limit in product(estimators, (512, 1280, 2560, 5120)):
        yield case(estimator, shape={"rows": below(limit)})
    kernels = ("linear", "poly", "sigmoid", *CALLABLES)
    for kernel, limit in product(kernels, (512, 1414, 2560, 5120)):
        yield case(shape={"rows": below(limit)}, kernel=kernel)


def classes():
    """The limits on each pair's size, and on the whole Gram matrix's."""
    for kernel, (number, limit) in product(
        ("rbf", "linear", "rbf_kernel"),
        [(4, 1024), (4, 10_240), (8, 5656), (10, 2560), (20, 5120), (50, 5120), (300, 3000)],
    ):
        yield case(shape={"rows": below(limit), "classes": number, "noise": 0.3}, kernel=kernel)
    for kernel, width in [("rbf", 20), ("rbf_kernel", 20), ("rbf", 1500)]:
        shape = {"rows": 4000, "classes": 60, "width": width, "skewed": True, "noise": 0.3}
        yield case(shape=shape, kernel=kernel)
    yield case("NuSVC", shape={"rows": 3000, "classes": 30})
    yield case(shape={"rows": 2000, "classes": 30}, probability=True)
    yield case(shape={"rows": 2000, "classes": 30}, kernel="rbf_kernel", probability=True)


def widths():
    """The limit on the points that a small problem may hold, and that on caching rows."""
    for kernel, (width, limit) in product(
        ("rbf", "linear"), [(2, 5120), (250, 2088), (1000, 1000), (4000, 131), (10_000, 512)]
    ):
        yield case(shape={"rows": below(limit), "width": width}, kernel=kernel)
    for number, limit in [(6, 2150), (40, 2000)]:
        yield case(shape={"rows": below(limit), "classes": number, "width": 2000, "noise": 0.1})


def sparsity():
    for kernel, width, (number, limit) in product(
        ("linear", "rbf"), (500, 2**20), [(2, 1810), (5, 4525), (40, 5120)]
    ):
        shape = {"rows": below(limit), "classes": number, "width": width, "stored": 40}
        yield case(shape=shape, kernel=kernel)
    yield case(shape={"classes": 10, "width": 2**26, "stored": 40}, kernel="linear")
    for estimator, stored in product(("SVC", "SVR"), (2, 400)):
        yield case(estimator, shape={"width": 2**20, "stored": stored}, kernel="linear")


def penalties():
    """C and nu, down to margins that collapse."""
    for C, width, limit in product((0.01, 100, 10_000), (2, 10), (512, 2560)):
        for estimator, kernel in [("SVC", "rbf"), ("SVC", "linear"), ("SVR", "rbf")]:
            yield case(estimator, shape={"rows": below(limit), "width": width}, C=C, kernel=kernel)
    for nu, width, limit in product((0.05, 0.3, 0.5, 0.9), (2, 5, 10), (1000, 2560, 5000)):
        yield case("NuSVC", shape={"rows": below(limit), "width": width, "noise": 2}, nu=nu)
    for estimator, nu in product(("NuSVR", "OneClassSVM"), (0.01, 0.95)):
        yield case(estimator, shape={"rows": 5000, "width": 5}, nu=nu)
    for kernel, nu in product(("linear", "poly"), (0.1, 0.8)):
        yield case("NuSVC", shape={"width": 5, "noise": 2}, nu=nu, kernel=kernel)


GROUPS = {group.__name__: group for group in (sizes, classes, widths, sparsity, penalties)}


def warm_up():
    for rows, stored, kernel in product((100, 3000), (None, 5), ("rbf", "linear", "rbf_kernel")):
        shape = {"rows": rows, "stored": stored, "width": 20 if stored is None else 5000}
        case(shape=shape, kernel=kernel, probability=True).seconds(mercer, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    groups = parser.parse_args().groups
    warnings.simplefilter("ignore")  # collapsed margins, and scikit-learn's limit on steps
    describe_machine()
    warm_up()
    ratios, jumps = [], []
    print_header("Case", "scikit-learn, s", "mercer, s", "With 2% more rows, s")
    for smaller in (each for name in groups for each in GROUPS[name]()):
        larger = replace(smaller, rows=math.ceil(1.02 * smaller.rows))
        before, after = smaller.seconds(mercer, 3), larger.seconds(mercer, 3)
        theirs = smaller.seconds(svm, 2)
        print_row(smaller, theirs, before, after)
        if theirs > WORTH_COMPARING:  # it takes no less with more rows, so compare both
            ratios.append((max(before, after) / theirs, str(smaller)))
        if after > NOISE_FLOOR:
            jumps.append((after / before, str(smaller)))
    for title, found in [("mercer / scikit-learn", ratios), ("With 2% more rows", jumps)]:
        print()
        print_header(title, f"The five worst of {len(found)} cases")
        for row in sorted(found, reverse=True)[:5]:
            print_row(*row)
    sys.exit(max(ratios)[0] >= 1 or max(jumps)[0] >= 2)


if __name__ == "__main__":
    main()
