"""`mercer svm-train` and `svm-predict` as whole processes, beside LIBSVM's, on the same text files.

python benchmarks/libsvm_command.py --data FOLDER [adult ...]
"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import arguments, best_time, describe_machine, print_header, print_row
from workloads import RACE

from mercer.io import write_libsvm

LAUNCHERS = {"LIBSVM": [], "mercer": [sys.executable, "-m", "mercer"]}
FLAGS = {"C": "-c", "gamma": "-g", "epsilon": "-p"}


def flags_of(work):
    flags = [
        word
        for name, flag in FLAGS.items()
        if name in work.params
        for word in (flag, work.params[name])
    ]
    kernel = 0 if work.params.get("kernel") == "linear" else 2
    return ["-s", 3 if work.estimator == "SVR" else 0, "-t", kernel, *flags]


def run(folder, *words):
    done = subprocess.run([*map(str, words)], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def compare(name, work, folder):
    write_libsvm(work.X, work.y, folder / "train")
    write_libsvm(work.X_test, work.y_test, folder / "test")
    times = {}
    for library, launcher in LAUNCHERS.items():
        train = partial(run, folder, *launcher, "svm-train", *flags_of(work), "train", "model")
        predict = partial(run, folder, *launcher, "svm-predict", "test", "model", "out")
        if launcher:  # the first run on a machine compiles the loops
            train(), predict()
        (fit, log), (use, score) = best_time(train, patience=20), best_time(predict, patience=20)
        times[library] = fit, use
        objective = sum(map(float, re.findall(r"obj = (\S+),", log)))
        speedups = (
            f"{theirs / own:.1f}x" for theirs, own in zip(times["LIBSVM"], (fit, use), strict=True)
        )
        print_row(name, library, fit, use, *speedups, f"{objective:.3f}", score.splitlines()[0])


def main():
    args = arguments(__doc__, ["adult"]).parse_args()
    if not shutil.which("svm-train"):
        sys.exit("LIBSVM's programs are missing: apt-get install libsvm-tools")
    describe_machine()
    print_header(
        "Workload",
        "Program",
        "Train, s",
        "Predict, s",
        "Train speed-up",
        "Predict speed-up",
        "Objective",
        "Score",
    )
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, RACE[name](args.data), Path(folder))


if __name__ == "__main__":
    main()
