"""SVCCV and SVRCV against GridSearchCV, leave-one-out, and the automatic grid."""

from functools import partial

import numpy as np
from measure import best_time, print_header, print_row, run_cases
from sklearn import svm
from sklearn.datasets import load_svmlight_files, make_classification
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from workloads import RACE, Workload, housing

from mercer import SVC, SVCCV, SVRCV, SearchCV

SHUFFLED = {"n_splits": 5, "shuffle": True, "random_state": 0}


def powers(first, last):
    return (2.0 ** np.arange(first, last + 1, 2)).tolist()


def grids(folder):
    print_header("Grid", "mercer, s", "GridSearchCV, s", "Speed-up", "Winner", "Its winner")
    for name, work, search, peer, cv, Cs, gammas in [
        (
            "satimage, 6 x 4",
            RACE["satimage"](folder),
            SVCCV,
            svm.SVC(),
            StratifiedKFold(**SHUFFLED),
            powers(-1, 9),
            powers(-5, 1),
        ),
        (
            "5,000 of housing, 4 x 3",
            housing(folder, 5000),
            partial(SVRCV, epsilons=[0.1]),
            svm.SVR(),
            KFold(**SHUFFLED),
            powers(-1, 5),
            powers(-5, -1),
        ),
    ]:
        ours = search(Cs=Cs, gammas=gammas, cv=cv)
        theirs = GridSearchCV(peer, {"C": Cs, "gamma": gammas}, cv=cv, n_jobs=2)
        ours.fit(work.X, work.y)  # load or compile
        times = [best_time(partial(model.fit, work.X, work.y))[0] for model in (ours, theirs)]
        winners = (
            f"C {m.best_params_['C']:g}, gamma {m.best_params_['gamma']:g}: {m.best_score_:.4f}"
            for m in (ours, theirs)
        )
        print_row(name, *times, times[1] / times[0], *winners)


def pipeline(folder):
    print_header("5,000 rows of", "mercer, s", "GridSearchCV, s", "Speed-up", "Score", "Its score")
    grid = {"svc__C": powers(-1, 7), "svc__gamma": powers(-9, -1)}
    works = {name: RACE[name](folder) for name in ("letter", "adult", "shuttle")}
    tables = {name: (work.X[:5000], work.y[:5000]) for name, work in works.items()}
    tables["make_classification"] = make_classification(5000, 20, n_informative=10, random_state=0)
    for name, (X, y) in tables.items():
        ours = SearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=5)
        theirs = GridSearchCV(make_pipeline(StandardScaler(), svm.SVC()), grid, cv=5, n_jobs=2)
        ours.fit(X, y)  # load or compile
        times = [best_time(partial(model.fit, X, y))[0] for model in (ours, theirs)]
        scores = (f"{model.best_score_:.4f}" for model in (ours, theirs))
        print_row(name, *times, times[1] / times[0], *scores)


def one_out(folder):
    work = RACE["dna"](folder)
    plain = SVC(**work.params)
    search = SVCCV(Cs=[work.params["C"]], gammas=[work.params["gamma"]], cv=LeaveOneOut())
    fit, whole = (
        best_time(partial(model.fit, work.X, work.y), 7, 30)[0] for model in (plain, search)
    )
    print(
        f"Leave-one-out on dna: {search.best_score_:.4f} in {whole:.2f} s, or {whole / fit:.0f} plain fits"
    )


def automatic(folder):
    X, y, X_test, y_test = load_svmlight_files([folder / "svmguide1", folder / "svmguide1.t"])
    guide = Workload("SVC", {}, X.toarray(), y, X_test.toarray(), y_test).transformed(
        MinMaxScaler((-1, 1))
    )
    print_header("Test accuracy", "SVCCV()", "Points tried", "Seconds", "Winner of an 11 x 10 grid")
    for name, work in {
        "dna": RACE["dna"](folder),
        "satimage": RACE["satimage"](folder),
        "svmguide1": guide,
    }.items():
        seconds, ours = best_time(partial(SVCCV().fit, work.X, work.y), 1)
        full = SVCCV(Cs=powers(-5, 15), gammas=powers(-15, 3), cv=StratifiedKFold(**SHUFFLED)).fit(
            work.X, work.y
        )
        scores = [f"{model.score(work.X_test, work.y_test):.4f}" for model in (ours, full)]
        print_row(name, scores[0], len(ours.cv_results_["params"]), seconds, scores[1])


if __name__ == "__main__":
    run_cases(__doc__, grids, pipeline, one_out, automatic)
