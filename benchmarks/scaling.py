"""One large problem on a Dask cluster of one and of two workers, on a GPU, and on many threads."""

import time
from collections import Counter
from functools import partial
from unittest import mock

import joblib
import numpy as np
from measure import added_memory, best_time, in_process, print_header, print_row, run_cases
from sklearn.base import clone
from workloads import LARGE, RACE, covtype, fashion, flights

import mercer


def _fashion_part(folder, part):
    work = fashion(folder, 60000)
    return np.array_split(work.X, 2)[part].copy(), np.array_split(work.y < 5, 2)[part]


def _sharded_fit(workers, make_parts, estimator):
    """Return what a fit took. The workers make their own rows, so the driver never has them."""
    import dask.array as da  # noqa: PLC0415 - only the cluster's cases need Dask
    from distributed import Client, wait  # noqa: PLC0415

    from mercer.distributed import _cluster, _partitions, fit  # noqa: PLC0415

    tally, apply_update = Counter(), _partitions.Shards.apply_update
    gather = _cluster.Cluster.gather

    def counted(shards, update, terms, rebuilding):
        replies = apply_update(shards, update, terms, rebuilding)
        sent = sum(each.points.nbytes for each in (terms, *replies) if each)
        tally.update(rounds=1, megabytes=sent / 2**20)
        return replies

    def timed(*args):
        start, results = time.perf_counter(), gather(*args)
        tally.update(waiting=time.perf_counter() - start)
        return results

    with Client(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=0,
    ) as client:
        homes = sorted(client.nthreads())
        parts = [
            client.submit(make, workers=homes[i % workers], pure=False)
            for i, make in enumerate(make_parts)
        ]
        wait(parts)
        shapes = client.gather([client.submit(lambda part: part[0].shape, part) for part in parts])
        X, y = (
            da.concatenate(
                [
                    da.from_delayed(
                        client.submit(lambda part, side=side: part[side], part),
                        shape[: 2 - side],
                        (float, bool)[side],
                    )
                    for part, shape in zip(parts, shapes, strict=True)
                ]
            )
            for side in range(2)
        )
        fit(clone(estimator), X[::21], y[::21], client=client)  # load the loops
        with (
            mock.patch.object(_partitions.Shards, "apply_update", counted),
            mock.patch.object(_cluster.Cluster, "gather", timed),
        ):
            run = partial(fit, estimator, X, y, client=client)
            memory, (seconds, model) = added_memory(partial(best_time, run, 1))
    assert model.certificate_.converged
    return (
        len(X),
        len(getattr(model, "support_", ())),
        seconds,
        seconds - tally["waiting"],
        tally["rounds"],
        round(tally["megabytes"]),
        memory,
    )


COLUMNS = (
    "Workers",
    "Rows",
    "Support vectors",
    "Fit, s",
    "Driver alone, s",
    "Rounds",
    "MB of points",
    "Driver's added MB",
)


def workers(folder):
    print_header(*COLUMNS)
    parts = [partial(_fashion_part, folder, part) for part in range(2)]
    for count in (1, 2):
        print_row(
            count,
            *in_process(_sharded_fit, count, parts, mercer.SVC(C=10, gamma=1 / 784, n_jobs=1)),
        )


AGAINST_LOCAL = {
    "flights": (partial(flights, rows=200_000), mercer.SVC),
    "covtype": (covtype, mercer.SVC),
    "adult": (RACE["adult"], mercer.SVC),
    "nystroem": (partial(flights, rows=1_000_000), partial(mercer.NystroemSVC, random_state=0)),
}


def _part(folder, name, part):
    work = AGAINST_LOCAL[name][0](folder)
    return np.array_split(work.X, 2)[part].copy(), np.array_split(work.y > 0, 2)[part]


def _local_fit(folder, name):
    load, kind = AGAINST_LOCAL[name]
    work = load(folder)
    estimator = kind(**work.params).fit(work.X[::21], work.y[::21])  # load the loops
    return best_time(partial(estimator.fit, work.X, work.y), 1)[0], clone(estimator)


def _against_local(name):
    def case(folder):
        print_header(*COLUMNS, "Local fit, s", "Ratio")
        local, estimator = in_process(_local_fit, folder, name)
        parts = [partial(_part, folder, name, part) for part in range(2)]
        found = in_process(_sharded_fit, 2, parts, estimator)
        print_row(2, *found, local, found[2] / local)

    case.__name__ = name
    return case


def _separable_part(rows, seed):
    y = np.arange(rows) % 2 == 0
    return np.random.default_rng(seed).normal(size=(rows, 50)) + 2 * y[:, None], y


def driver(_):
    print_header(*COLUMNS)
    for rows in (50_000, 500_000):
        parts = [partial(_separable_part, rows, seed) for seed in range(2)]
        print_row(2, *in_process(_sharded_fit, 2, parts, mercer.SVC(C=10, gamma=0.002)))


def _fit_seconds(work, **settings):
    model = getattr(mercer, work.estimator)(**work.params, **settings)
    return best_time(partial(model.fit, work.X, work.y), 3, 10)[0]


def devices(folder):
    import torch  # noqa: PLC0415 - only this case needs it

    names = ["cpu", "torch:cpu", *["cuda"] * torch.cuda.is_available()]
    print_header("Fit, s", *names)
    for name in ("adult", "fashion-20k", "fashion-60k"):
        work = (RACE | LARGE)[name](folder)
        print_row(name, *(_fit_seconds(work, device=device) for device in names))


def threads(folder):
    counts = [2**power for power in range(joblib.cpu_count().bit_length())]
    print_header("Fit on so many threads, s", *counts)
    for name in ("letter", "adult", "housing-svr", "fashion-20k", "ijcnn1", "covtype-100k"):
        work = (RACE | LARGE)[name](folder)
        print_row(name, *(_fit_seconds(work, n_jobs=count) for count in counts))


if __name__ == "__main__":
    run_cases(__doc__, *map(_against_local, AGAINST_LOCAL), workers, driver, devices, threads)
