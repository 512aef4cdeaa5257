"""Limits that must hold: on memory and threads, after Ctrl-C, and under `max_time`."""

import os
import signal
import subprocess
import threading
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from measure import (
    added_memory,
    best_time,
    in_process,
    megabytes,
    print_header,
    print_row,
    run_cases,
)
from sklearn.base import clone
from workloads import RACE, adult

import mercer
from mercer.kernels import Normalized, PairFunction, Spectrum, Subsequence


def fits(folder):
    work = adult(folder, 3000)
    estimators = [
        mercer.SVC(probability=True),
        mercer.SVR(),
        mercer.NuSVC(nu=0.3),
        mercer.OneClassSVM(),
    ]
    print_header("Fits", "Resident MB", "Threads")
    for number, estimator in enumerate(estimators * 50, 1):
        estimator.fit(work.X, work.y).predict(work.X)
        if number % 40 == 0:
            print_row(number, megabytes("VmRSS"), len(os.listdir("/proc/self/task")))


def _groups(rows, classes=2, width=20):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    return 0.3 * rng.normal(size=(classes, width))[y] + rng.normal(size=(rows, width)), y


def _texts(rows, letters):
    rng, y = np.random.default_rng(0), np.arange(rows) % 2
    codes = rng.integers(20, size=(rows, letters)) + ord("a") + 3 * y[:, None]
    return [bytes(row).decode() for row in codes.astype(np.uint8)], y


def _slow_product(x, z):
    time.sleep(1e-3)
    return x @ z


# Fits that take far longer than a second, each for a reason of its own.
LONG_FITS = {
    "OneClassSVM, 300,000 rows": (mercer.OneClassSVM(), partial(_groups, 300_000)),
    "NuSVC, 300,000 rows": (mercer.NuSVC(), partial(_groups, 300_000)),
    "NuSVR, 300,000 rows": (mercer.NuSVR(), partial(_groups, 300_000)),
    "SVC, 1,000,000 rows": (mercer.SVC(), partial(_groups, 1_000_000)),
    "SVCCV, 300,000 rows": (mercer.SVCCV(), partial(_groups, 300_000)),
    "Probabilities, 300,000 rows": (mercer.SVC(probability=True), partial(_groups, 300_000, 3)),
    "C = 10,000": (mercer.SVC(C=1e4), partial(_groups, 20_000, 2, 8)),
    "2,000 classes": (mercer.SVC(), partial(_groups, 10_000, 2000)),
    "2,000 classes, one-vs-rest": (
        mercer.SVC(multi_class="ovr"),
        partial(_groups, 10_000, 2000, 300),
    ),
    "500 classes, Crammer-Singer": (
        mercer.SVC(multi_class="crammer_singer"),
        partial(_groups, 10_000, 500),
    ),
    "Subsequence, 5,000 x 400 letters": (
        mercer.SVC(kernel=Normalized(Subsequence(3))),
        partial(_texts, 5000, 400),
    ),
    "Subsequence, 300 x 10,000 letters": (
        mercer.SVC(kernel=Subsequence(3)),
        partial(_texts, 300, 10_000),
    ),
    "Spectrum, 20 MB": (mercer.SVC(kernel=Normalized(Spectrum(5))), partial(_texts, 20_000, 1000)),
    "A millisecond a value": (
        mercer.SVC(kernel=PairFunction(_slow_product)),
        partial(_groups, 500),
    ),
}


def _wait_after_interrupt(estimator, X, y, delay):
    # From another process, since a timer's thread would itself wait for the GIL.
    due = time.perf_counter() + delay
    with subprocess.Popen(["sh", "-c", f"sleep {delay}; kill -INT {os.getpid()}"]):
        with suppress(KeyboardInterrupt):
            while True:
                estimator.fit(X, y)
        wait = time.perf_counter() - due
    _let_threads_end()
    return wait


def _let_threads_end():
    for thread in threading.enumerate():
        if thread.name == "mercer":
            thread.join()


def _seconds_within(estimator, X, y, max_time):
    with warnings.catch_warnings(action="ignore"):
        seconds = best_time(partial(clone(estimator).set_params(max_time=max_time).fit, X, y), 1)[0]
    _let_threads_end()
    return seconds


def interrupt(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cases = dict(LONG_FITS)
    for name in ("letter", "adult", "adult-high-c", "fashion-20k", "housing-svr"):
        work = RACE[name](folder)
        cases[name] = getattr(mercer, work.estimator)(**work.params), lambda w=work: (w.X, w.y)
    print_header("Fit", "Longest of 4 waits, s")
    for name, (estimator, data) in cases.items():
        X, y = data()
        _seconds_within(estimator, X, y, 0.5)  # loads the loops
        print_row(
            name, max(_wait_after_interrupt(estimator, X, y, t) for t in (0.3, 0.8, 1.5, 2.5))
        )


def time_limit(_):
    print_header("Fit", "max_time", "Seconds", "Allowed")
    for name, (estimator, data) in LONG_FITS.items():
        X, y = data()
        _seconds_within(estimator, X, y, 0.5)
        for limit in (1, 25) if name.startswith("SVC, ") else (1,):
            print_row(name, limit, _seconds_within(estimator, X, y, limit), 1.25 * limit + 1)


def _predict_many(classes, method):
    X, y = _groups(5 * classes, classes)
    model = mercer.SVC(probability=method == "predict_proba").fit(X, y)
    return added_memory(lambda: best_time(partial(getattr(model, method), X[:200]), 1)[0])


def many_classes(_):
    print_header("Classes", "On 200 rows", "Added MB", "Seconds")
    for case in [(1000, "predict"), (1000, "decision_function"), (500, "predict_proba")]:
        print_row(*case, *in_process(_predict_many, *case))


if __name__ == "__main__":
    run_cases(__doc__, fits, interrupt, time_limit, many_classes)
