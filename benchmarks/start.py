"""Whole processes in a new environment outside the checkout, beside scikit-learn's."""

import os
import subprocess
import sys
import tempfile
import time
import venv
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from measure import best_time, print_header, print_row, run_cases

ROOT = Path(__file__).resolve().parents[1]
DIGITS = "from sklearn.datasets import load_digits; X, y = load_digits(return_X_y=True); "
LARGE = "import numpy as np; X = np.random.default_rng(0).normal(size=(20000, 10)); "
LARGE += "y = X[:, 0] > X[:, 1] ** 2; "
JOBS = {
    "Fit and predict digits": [
        DIGITS + "import mercer; m = mercer.SVC().fit(X, y); m.predict(X); mercer.save(m, 'ours')",
        DIGITS
        + "import joblib, sklearn.svm; m = sklearn.svm.SVC().fit(X, y); m.predict(X); "
        + "joblib.dump(m, 'theirs')",
    ],
    "Load a model, predict 1,000 rows": [
        DIGITS + "import mercer; mercer.load('ours').predict(X[:1000])",
        DIGITS + "import joblib; joblib.load('theirs').predict(X[:1000])",
    ],
    "Fit 20,000 rows": [
        LARGE + f"from {library} import SVC; SVC().fit(X, y)"
        for library in ("mercer", "sklearn.svm")
    ],
    "Fit two rows, against only importing `sklearn.svm`": [
        "from mercer import SVC; SVC().fit([[0], [1]], [0, 1]).predict([[0]])",
        "import sklearn.svm",
    ],
}


@contextmanager
def new_environment(**variables):
    """Yield a function that runs its Python and returns the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "env"), with_pip=True)
        environment = os.environ | {"XDG_CACHE_HOME": folder} | variables
        for name in ("PYTHONPATH", "NUMBA_CACHE_DIR"):
            environment.pop(name, None)

        def python(*arguments):
            began, command = time.perf_counter(), [Path(folder, "env/bin/python"), *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True)
            return time.perf_counter() - began

        yield python, Path(folder)


def pip(python, *arguments):
    seconds = python("-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)
    print(f"pip {arguments[0]}: {seconds:.0f} s\n")


def first_processes(python):
    print_header("Whole process, s", "First", "Later", "scikit-learn", "First / scikit-learn")
    for title, codes in JOBS.items():
        ours, theirs = (partial(python, "-c", code) for code in codes)
        first = ours()
        later, peer = map(median, zip(*[(ours(), theirs()) for _ in range(5)], strict=True))
        print_row(title, first, later, peer, first / peer)


def wheel(_):
    with new_environment() as (python, folder):
        pip(python, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
        pip(python, "install", *folder.glob("*.whl"))
        first_processes(python)


def git(_):
    with new_environment() as (python, _):
        pip(python, "install", f"git+{ROOT.as_uri()}")
        first_processes(python)


def later(_):
    """In this environment: the least of many runs, since a difference of two times is noisy."""
    codes = [*JOBS.values()][-1]
    runs = [partial(subprocess.run, [sys.executable, "-c", code], check=True) for code in codes]
    times = [[best_time(run, 1)[0] for run in runs] for _ in range(20)]
    ours, theirs = map(min, zip(*times, strict=True))
    print_header("Import, fit and predict, s", "Import `sklearn.svm`", "Added")
    print_row(ours, theirs, ours - theirs)


def unprepared(_):
    """As for a wheel that was built on another kind of processor, or with another Numba."""
    with new_environment(HATCH_BUILD_NO_HOOKS="true") as (python, _):
        pip(python, "install", f"git+{ROOT.as_uri()}")
        first_processes(python)
        print(
            f"\nmercer compile --portable: {python('-m', 'mercer', 'compile', '--portable'):.0f} s"
        )


if __name__ == "__main__":
    run_cases(__doc__, wheel, git, later, unprepared, needs_data=False)
