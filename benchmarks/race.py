"""Time mercer beside scikit-learn and scikit-learn-intelex, and check its answers in float64."""

import importlib
import sys
from itertools import combinations
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure
from measure import (
    added_memory,
    arguments,
    best_time,
    describe_machine,
    in_process,
    print_header,
    print_row,
)
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from workloads import LARGE, RACE

MODULES = {
    "mercer": "mercer",
    "sklearn": "sklearn.svm",
    "intelex": "sklearnex.svm",
    "intelex32": "sklearnex.svm",
}
TITLES = {"sklearn": "scikit-learn", "intelex": "intelex", "intelex32": "intelex, float32"}
BASELINES = {"the faster float64 peer": ("sklearn", "intelex"), "float32 intelex": ("intelex32",)}


def true_gap(model, work):
    """Rebuild the largest KKT gap from the model's public attributes."""
    params, y = work.params, work.y
    C, epsilon, gaps = params["C"], params.get("epsilon", 0), []
    coef = np.zeros((model.dual_coef_.shape[0], len(y)))
    coef[:, model.support_] = sparse.csr_array(model.dual_coef_).toarray()
    if work.estimator == "SVR":
        problems = [(np.arange(len(y)), y, coef[0], -C, C)]
    else:
        problems, labels = [], np.searchsorted(model.classes_, y)
        for a, b in combinations(range(len(model.classes_)), 2):
            rows = np.flatnonzero((labels == a) | (labels == b))
            sign = np.where(labels[rows] == a, 1.0, -1.0) * (-1 if len(coef) == 1 else 1)
            beta = coef[np.where(labels[rows] == a, b - 1, a), rows]
            problems.append((rows, sign, beta, np.minimum(sign * C, 0), np.maximum(sign * C, 0)))
    for rows, target, beta, low, high in problems:
        points, settings = work.X[rows[beta != 0]], {"gamma": params.get("gamma")}
        scores = [
            pairwise_kernels(
                work.X[part], points, params.get("kernel", "rbf"), filter_params=True, **settings
            )
            @ beta[beta != 0]
            for part in np.array_split(rows, len(rows) // 2048 + 1)
        ]
        gradient, slack = target - np.concatenate(scores), 1e-6 * C  # float32's "at the bound"
        up = (gradient - np.where(beta >= 0, epsilon, -epsilon))[beta < high - slack * (high > 0)]
        down = (gradient - np.where(beta > 0, epsilon, -epsilon))[beta > low + slack * (low < 0)]
        gaps.append(up.max() - down.min())
    return max(gaps)


def measure(library, work, check=True):
    build = getattr(importlib.import_module(MODULES[library]), work.estimator)
    params = work.params if library == "mercer" else work.params | {"cache_size": 2000}
    dtype = np.float32 if library == "intelex32" else np.float64
    X, X_test = work.X.astype(dtype, copy=False), work.X_test.astype(dtype, copy=False)
    some = np.random.default_rng(0).permutation(X.shape[0])[:3200]
    build(**params).fit(X[some], work.y[some]).predict(X_test[:500])  # load or compile
    memory, (fit, model) = added_memory(lambda: best_time(lambda: build(**params).fit(X, work.y)))
    predict, _ = best_time(lambda: model.predict(X_test))
    score, gap = model.score(X_test, work.y_test), true_gap(model, work) if check else np.nan
    return {"fit": fit, "predict": predict, "memory": memory, "score": score, "gap": gap}


def draw(results, path):
    """Chart how many times faster than each peer mercer fits."""
    figure = Figure((8, 4.6), layout="constrained")
    ax, marks = figure.subplots(), iter([("o", "#0072B2"), ("s", "#D55E00"), ("^", "#009E73")])
    for library, title in TITLES.items():
        if all(library in rows for rows in results.values()):
            speedups = [rows[library]["fit"] / rows["mercer"]["fit"] for rows in results.values()]
            marker, colour = next(marks)
            ax.scatter(speedups, list(results), marker=marker, color=colour, label=title, zorder=2)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xscale="log", xlabel="The peer's fit time over mercer's")
    ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    ax.invert_yaxis()
    ax.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = arguments(__doc__, RACE)
    parser.add_argument("--libraries", nargs="+", choices=MODULES, default=list(MODULES))
    parser.add_argument("--chart", help="a picture to write")
    args, results = parser.parse_args(), {}
    describe_machine()
    print_header("Workload", "Library", "Fit, s", "Predict, s", "Added MB", "Score", "True gap")
    for name in args.cases:
        work, results[name] = (RACE | LARGE)[name](args.data), {}
        for library in args.libraries:
            row = results[name][library] = in_process(measure, library, work)
            cells = row["fit"], row["predict"], row["memory"], f"{row['score']:.4f}", row["gap"]
            print_row(name, library, *cells)
    if "mercer" not in args.libraries:
        return
    if args.chart:
        draw(results, args.chart)
    print()
    for title, peers in BASELINES.items():
        for phase in ("fit", "predict") if set(peers) & set(args.libraries) else ():
            speedups = [
                min(rows[r][phase] for r in peers if r in rows) / rows["mercer"][phase]
                for rows in results.values()
            ]
            print(
                f"{phase} against {title}: {geometric_mean(speedups):.1f}x, worst {min(speedups):.1f}x"
            )
    if inexact := [name for name, rows in results.items() if not rows["mercer"]["gap"] <= 1e-3]:
        sys.exit(f"mercer's gap is above tol on {', '.join(inexact)}")


if __name__ == "__main__":
    main()
