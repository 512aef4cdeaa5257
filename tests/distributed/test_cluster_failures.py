"""Workers and schedulers that are lost at a chosen message. No test depends on how long a step takes."""

import asyncio
import gc
import itertools
import subprocess
import sys
from contextlib import contextmanager

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, Scheduler
from distributed.core import Status
from sklearn.base import clone

import mercer
from mercer import SVC, SVCCV, NystroemSVC
from mercer._cli import main
from mercer.distributed import _cluster, _partitions, fit

from reference import assert_optimal
from samples import blobs

# Dask leaves a socket open if a connection is given up while it is being made.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
slow = pytest.mark.slow
X, y = blobs(300)
TABLE = pd.DataFrame(X).add_prefix("x").assign(kind=y)
FITS = {
    "shards": (SVC(), da.from_array(X, (100, -1)), y),
    "memory": (SVC(), X, y),
    "fixed basis": (NystroemSVC(n_components=8, random_state=0), da.from_array(X, (100, -1)), y),
    "pairs": (SVC(), *blobs(200, 4)),
    "search": (SVCCV(Cs=[1, 10], gammas=[0.5], cv=2), *blobs(90, 3)),
}


@pytest.fixture(autouse=True)
def _short_polls_and_no_sockets_left(monkeypatch):
    monkeypatch.setattr(_cluster, "POLL", 0.02, raising=False)
    yield
    gc.collect()


@pytest.fixture
def looks(clock, monkeypatch):
    """Lists each look at a cluster with no running workers. Only that takes time, of 400 s."""
    running, found = Scheduler.get_ncores_running, []

    def timed(scheduler):
        if not (workers := running(scheduler)):
            found.append(clock.now)
            clock.now += 400
        return workers

    monkeypatch.setattr(Scheduler, "get_ncores_running", timed)
    return found


@contextmanager
def cluster_of(workers):
    """Yield it with a client that knows only its address, as of a cluster that others run."""
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, processes=False, memory_limit=0, **place
        ) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
    ):
        yield cluster, client


def before_fetch(cluster, number, action):
    """Await the action when the client asks for finished results. Return the list of its calls."""
    gather, counter, calls = cluster.scheduler.handlers["gather"], itertools.count(1), []

    async def preceded(keys, **options):
        if next(counter) == number:
            calls.append(keys)
            await action(cluster, keys)
        return await gather(keys, **options)

    cluster.scheduler.handlers["gather"] = preceded
    return calls


async def lose_holder(cluster, keys):
    await next(each for each in cluster.workers.values() if keys[0] in each.data).close()


async def cut_off(cluster, keys):
    """The scheduler forgets a client's tasks with its connection, even if that is soon made again."""
    for stream in cluster.scheduler.client_comms.values():
        stream.abort()
    while keys[0] in cluster.scheduler.tasks:
        await asyncio.sleep(0.01)


def objective(model):
    return getattr(model, "best_estimator_", model).certificate_.primal_objective


def test_a_shard_is_rebuilt_if_its_worker_dies_while_its_reply_is_fetched(monkeypatch):
    apply, updates, losses = _partitions.Shards.apply_update, itertools.count(1), []
    with cluster_of(2) as (cluster, client):

        def preceded(*args):
            if next(updates) == 2:
                losses.append(before_fetch(cluster, 1, lose_holder))
            return apply(*args)

        monkeypatch.setattr(_partitions.Shards, "apply_update", preceded)
        model = fit(SVC(), *FITS["shards"][1:], client=client)
    assert losses[0]
    assert_optimal(model, X, y)


@slow
@pytest.mark.parametrize(
    ("name", "number"),
    [
        *((name, 1) for name in FITS),
        ("shards", 2),
        ("shards", 4),
        ("fixed basis", 8),
        ("search", 2),
    ],
)
def test_any_fit_outlasts_a_worker_that_dies_with_a_result(name, number):
    estimator, rows, labels = FITS[name]
    with cluster_of(2) as (cluster, client):
        losses = before_fetch(cluster, number, lose_holder)
        model = fit(clone(estimator), rows, labels, client=client)
    assert losses
    local = clone(estimator).fit(np.asarray(rows), labels)
    assert objective(model) == pytest.approx(objective(local), rel=2e-3)


def with_limit(name):
    estimator, *data = FITS[name]
    return clone(estimator).set_params(max_time=1000), *data


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "shards" else slow) for name in FITS]
)
def test_a_cluster_with_no_workers_is_an_error_at_the_limit(name, looks):
    with cluster_of(0) as (_, client), pytest.raises(TimeoutError, match=r"max_time .* no workers"):
        fit(*with_limit(name), client=client)
    assert len(looks) == 3


@slow
def test_so_is_a_graph_that_dask_needs_workers_to_make(looks):
    table = dd.from_pandas(TABLE, 3).set_index("x0")
    with cluster_of(0) as (_, client), pytest.raises(TimeoutError, match="no workers"):
        fit(SVC(max_time=1000), table[["x1"]], table["kind"], client=client)


@slow
@pytest.mark.parametrize("name", FITS)
def test_so_is_the_loss_of_the_last_worker(name, looks):
    with cluster_of(1) as (cluster, client):
        before_fetch(cluster, 1, lose_holder)
        with pytest.raises(TimeoutError, match="no workers"):
            fit(*with_limit(name), client=client)


@slow
def test_so_is_a_worker_that_is_paused(monkeypatch, looks):
    monkeypatch.setattr(_cluster, "WORKER_WAIT", np.inf)
    apply = _partitions.Shards.apply_update
    with cluster_of(1) as (cluster, client):

        async def pause():
            cluster.workers[0].status = Status.paused

        monkeypatch.setattr(
            _partitions.Shards, "apply_update", lambda *args: client.sync(pause) or apply(*args)
        )
        with pytest.raises(TimeoutError, match="only paused ones"):
            fit(*with_limit("memory"), client=client)


@slow
def test_so_is_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(_cluster, "SCHEDULER_WAIT", 0)
    with cluster_of(0) as (cluster, client):
        thawed = asyncio.Event()
        cluster.scheduler.handlers["ncores"] = lambda **_: thawed.wait()
        with pytest.raises(TimeoutError, match="scheduler did not answer"):
            fit(SVC(max_time=1e-9), X, y, client=client)
        client.loop.add_callback(thawed.set)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "shards" else slow) for name in FITS]
)
def test_a_broken_connection_is_one_error(name):
    estimator, *data = FITS[name]
    with cluster_of(1) as (cluster, client):
        before_fetch(cluster, 1, cut_off)
        with pytest.raises(ConnectionError, match="Dask scheduler"):
            fit(clone(estimator), *data, client=client)


@slow
def test_so_is_a_client_that_is_closed(monkeypatch):
    apply = _partitions.Shards.apply_update
    with cluster_of(1) as (_, client):
        monkeypatch.setattr(
            _partitions.Shards, "apply_update", lambda *args: client.close() or apply(*args)
        )
        for _ in ("during the fit", "before it"):
            with pytest.raises(ConnectionError, match="connection to the Dask scheduler was lost"):
                fit(SVC(), X, y, client=client)


@slow
def test_so_is_the_loss_of_scattered_data():
    with cluster_of(2) as (cluster, client):
        rows = client.scatter([X], workers=cluster.workers[0].address)[0]
        before_fetch(cluster, 1, lambda *_: cluster.workers[0].close())
        with pytest.raises(ConnectionError, match="scattered data"):
            fit(SVC(), da.from_delayed(rows, X.shape, X.dtype), y, client=client)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Returns the command's words for a file or a folder of Parquet, and a scheduler."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    TABLE.to_csv("file.csv", index=False)
    for part in range(2):
        TABLE[part::2].to_parquet(f"folder/{part}.parquet")
    return lambda data, at: f"train {data} -t kind -e svc --holdout 0 --scheduler {at}".split()


@slow
@pytest.mark.parametrize("data", ["file.csv", "folder"])
def test_the_command_ends_at_its_limit_without_workers(train, capsys, data, looks):
    with cluster_of(0) as (cluster, _):
        assert main([*train(data, cluster.scheduler_address), "--max-time", "1000"]) == 1
    assert capsys.readouterr().err.startswith("error: The fit reached --max-time while")


@slow
@pytest.mark.parametrize("number", [1, 2, 4])
def test_the_command_outlasts_a_worker(train, number):
    with cluster_of(2) as (cluster, _):
        losses = before_fetch(cluster, number, lose_holder)
        assert main(train("folder", cluster.scheduler_address)) == 0
    assert losses
    assert mercer.load("folder.mercer").certificate_.converged


@slow
def test_the_command_has_one_line_for_workers_that_keep_dying(train, capsys, monkeypatch):
    monkeypatch.setattr(_cluster.Cluster, "run_on", lambda _, workers, tasks: [None] * len(tasks))
    with cluster_of(1) as (cluster, _):
        assert main(train("file.csv", cluster.scheduler_address)) == 1
    assert capsys.readouterr().err.startswith("error: A shard's worker died")


DYING_SCHEDULER = """
import itertools, os, sys
from distributed import LocalCluster

place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
cluster = LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **place)
gather, counter = cluster.scheduler.handlers["gather"], itertools.count(1)

async def gather_or_die(keys, **options):
    return await gather(keys, **options) if next(counter) < int(sys.argv[1]) else os._exit(0)

cluster.scheduler.handlers["gather"] = gather_or_die
print(cluster.scheduler_address, flush=True)
sys.stdin.read()
os._exit(1)
"""


@slow
@pytest.mark.parametrize(("data", "fetches"), [("file.csv", 5), ("folder", 1)])
def test_the_command_has_one_line_for_a_scheduler_that_dies(train, data, fetches):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", DYING_SCHEDULER, str(fetches)], **pipes) as dying:
        words = train(data, dying.stdout.readline())
        ended = subprocess.run(
            [sys.executable, "-m", "mercer", *words], capture_output=True, text=True
        )
    assert (ended.returncode, dying.returncode) == (1, 0)
    assert ended.stderr == "error: The connection to the Dask scheduler was lost.\n"
