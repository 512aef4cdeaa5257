"""Where a fit's time goes, and how far it is from this machine's limit."""

import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np
import threadpoolctl
from measure import arguments, best_time, describe_machine, print_header, print_row
from scipy import sparse
from workloads import LARGE, RACE

import mercer
from mercer._evaluators import compiled, locality
from mercer._loops import optimality
from mercer._loops.boxes import count_near
from mercer._loops.on_demand import VALUES
from mercer._solver import dual, small
from mercer._solver.gram import cache
from mercer._utils.arrays import aligned_empty


def machine_rates():
    """Return the nanoseconds of a float32 multiply-add in a large GEMM, and of an exp, on one core."""
    A, exponents = np.ones((1024, 1024), np.float32), np.full(2**16, -1, np.float32)
    out = np.empty_like(exponents)
    with threadpoolctl.threadpool_limits(1):
        gemm, _ = best_time(lambda: A @ A.T.copy(), repeat=20)
    exp, _ = best_time(lambda: np.exp(exponents, out=out), repeat=200)
    return 1e9 * gemm / 1024**3, 1e9 * exp / out.size


def near_values(_, __, rows, ___, cols, near, *____):
    """Count the kernel values of the tiles that are not skipped."""
    counts, positions = (
        np.empty(len(near.panels.lower), np.intp),
        np.empty(cols.size + 1, np.uint64),
    )
    count_near(near, aligned_empty((2 * locality.GROUP,), np.float32), positions, counts)
    return rows.size * counts.mean()


def profile(fit):
    """Run a one-thread fit with a stopwatch round each compiled loop that releases the GIL."""
    tally = Counter()

    def watched(module, name, phase, values=lambda *_: 0):
        loop = getattr(module, name)

        def timed(*args):
            start = time.perf_counter()
            result = loop(*args)
            tally[phase] += time.perf_counter() - start
            start = time.perf_counter()
            tally[f"{phase} values"] += values(*args)
            tally["counting"] += time.perf_counter() - start
            return result

        return mock.patch.object(module, name, timed)

    with ExitStack() as stack:
        for patch in (
            watched(
                compiled,
                "evaluate",
                "tiles",
                lambda _, __, rows, ___, cols, *____: rows.size * cols.size,
            ),
            *(
                watched(
                    small, name, "small", lambda _, memory, *__: int(memory.kept.counts[VALUES])
                )
                for name in ("solve_batch", "solve_batch_in_float32")
            ),
            watched(locality, "evaluate", "tiles", near_values),
            watched(dual, "solve_block", "inner"),
            *(watched(compiled, name, "other") for name in ("sum_points", "project_points")),
            *(watched(cache, name, "other") for name in ("gather", "combine_rows")),
            watched(optimality, "slopes", "other"),
        ):
            stack.enter_context(patch)
        tally["total"], model = best_time(fit, repeat=1)
    tally["total"] -= tally["counting"]
    return tally, model


def values_of_one_check(model, y):
    """The sum over subproblems of rows x support vectors."""
    if not hasattr(model, "classes_"):
        return len(y) * len(model.support_)
    sizes = np.unique(y, return_counts=True)[1]
    first, second = np.triu_indices(len(model.classes_), 1)
    return int((sizes[first] + sizes[second]) @ [f.coef.size for f in model.functions_])


def main():
    args = arguments(__doc__, RACE).parse_args()
    describe_machine()
    multiply_add, exp = machine_rates()
    print(f"One core: float32 GEMM {2 / multiply_add:.0f} GFLOP/s, exp {exp:.2f} ns\n")
    print_header(
        "Workload",
        "Values / one check",
        "Tile, ns a value",
        "GEMM + exp, ns",
        "Inner solver",
        "Holds the GIL",
        "One thread",
        "Two threads, speed-up",
        "Fit, s",
        "Lower bound, s",
    )
    for name in args.cases:
        work = (RACE | LARGE)[name](args.data)

        def fit(n_jobs, work=work):
            return getattr(mercer, work.estimator)(**work.params, n_jobs=n_jobs).fit(work.X, work.y)

        fit(2)
        (one, _), (two, _) = best_time(lambda: fit(1), 5), best_time(lambda: fit(2), 5)
        tally, model = profile(lambda: fit(1))
        check, total = values_of_one_check(model, work.y), tally["total"]
        width = work.X.nnz / work.X.shape[0] if sparse.issparse(work.X) else work.X.shape[1]
        rate = width * multiply_add + (work.params.get("kernel") != "linear") * exp
        released = sum(tally[phase] for phase in ("tiles", "small", "inner", "other"))
        print_row(
            name,
            (tally["tiles values"] + tally["small values"]) / check,
            1e9 * tally["tiles"] / tally["tiles values"]
            if tally["tiles"] > tally["small"]
            else "-",
            rate,
            *(
                f"{share:.0%}"
                for share in ((tally["inner"] + tally["small"]) / total, 1 - released / total)
            ),
            f"{max(2 * two / one - 1, 0):.0%}",  # by Amdahl's law
            one / two,
            two,
            1e-9 * check * rate / 2,
        )


if __name__ == "__main__":
    main()
