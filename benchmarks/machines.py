"""The other formulations, the multiclass methods and probabilities, each against its peers."""

import subprocess
import tempfile
from functools import partial

import numpy as np
from measure import best_time, print_header, print_row, run_cases
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier
from workloads import RACE, adult, housing

import mercer

KERNLAB = """
suppressMessages(library(kernlab)); d <- as.matrix(read.table(commandArgs(TRUE)[1]))
cat(system.time(ksvm(d[, -1], factor(d[, 1]), type = "spoc-svc", C = 8, kpar = list(sigma = 4),
                     scaled = FALSE, fit = FALSE, cache = 2000))[["elapsed"]])
"""


def seconds(model, work):
    if type(model).__module__.startswith("mercer"):
        model.fit(work.X, work.y)  # load or compile
    return best_time(partial(model.fit, work.X, work.y))[0]


def formulations(folder):
    from sklearnex import svm as intelex  # noqa: PLC0415 - only this case needs it

    print_header("Fit, s", "mercer", "scikit-learn", "intelex", "Speed-up")
    for name, data, work in [
        ("NuSVC", "12,000 of adult", adult(folder, 12000, nu=0.35, gamma=0.1)),
        ("NuSVR", "housing", housing(folder, nu=0.5, C=1, gamma=0.3)),
        ("OneClassSVM", "housing", housing(folder, nu=0.2, gamma=0.3)),
    ]:
        ours = seconds(getattr(mercer, name)(**work.params), work)
        libraries = [library for library in (svm, intelex) if hasattr(library, name)]
        peers = [
            seconds(getattr(peer, name)(**work.params, cache_size=2000), work) for peer in libraries
        ]
        print_row(f"{name}, {data}", ours, *[*peers, "-"][:2], min(peers) / ours)


def multiclass(folder):
    work = RACE["letter"](folder)
    print_header("Fit on letter, s", "mercer", "Peer", "Speed-up")
    ours = seconds(mercer.SVC(**work.params, multi_class="ovr"), work)
    theirs = seconds(OneVsRestClassifier(svm.SVC(**work.params), n_jobs=2), work)
    print_row("One-vs-rest; OneVsRestClassifier(SVC(), n_jobs=2)", ours, theirs, theirs / ours)
    ours = seconds(mercer.SVC(C=8, gamma=4, multi_class="crammer_singer"), work)
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, np.c_[np.unique(work.y, return_inverse=True)[1], work.X])
        theirs = float(subprocess.check_output(["Rscript", "-e", KERNLAB, file.name]))
    print_row("Crammer-Singer; kernlab's spoc-svc", ours, theirs, theirs / ours)


if __name__ == "__main__":
    run_cases(__doc__, formulations, multiclass)
