"""Every estimator on rows in shards, and what a cluster may do to them. The workers are threads."""

import asyncio
import itertools
import threading
import time
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream, get_worker
from distributed.core import Status
from sklearn.base import clone

import mercer
from mercer import SVC, NuSVC, NuSVR, NystroemSVC, NystroemSVR, OneClassSVM
from mercer.distributed import _cluster, _nystroem, _partitions, _shard, fit, predict

from reference import assert_converged, assert_optimal
from samples import blobs, wave

pytestmark = pytest.mark.slow
ON_LOOPBACK = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
ON_LOOPBACK |= {"dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}


def in_parts(X):
    return da.from_array(X, chunks=((len(X) // 3, 0, len(X) - len(X) // 3), -1))


def assert_as_local(model, X, y, weights=None):
    local = clone(model).fit(X, y, weights)
    assert model.certificate_.dual_objective == pytest.approx(
        local.certificate_.dual_objective, rel=1e-6
    )
    assert_converged(model, X, y, weights)
    return local


@pytest.fixture
def builders(monkeypatch):
    """Lists the name of the worker each time that a shard's scores are made from nothing."""
    names, make = [], _shard.ShardScores.__init__

    def noted(*args):
        names.append(get_worker().name)
        make(*args)

    monkeypatch.setattr(_shard.ShardScores, "__init__", noted)
    return names


@pytest.mark.parametrize(
    "estimator", [NuSVC(nu=0.4, class_weight="balanced"), NuSVR(), OneClassSVM(nu=0.2)], ids=str
)
def test_a_nu_problem_and_its_warm_start(local_client, estimator):
    X, y = wave(400) if isinstance(estimator, NuSVR) else blobs(400, 3)
    weights = np.arange(400) % 3
    model = clone(estimator).set_params(tol=1e-5, warm_start=True)
    given = None if isinstance(model, OneClassSVM) else y
    fit(model, in_parts(X), given, client=local_client, sample_weight=weights)
    local, cold = assert_as_local(model, X, y, weights), np.sum(model.n_iter_)
    method = "predict" if isinstance(model, NuSVR) else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(local, method)(X), atol=1e-3)
    fit(model, in_parts(X), y, client=local_client, sample_weight=weights)
    assert np.sum(model.n_iter_) < cold / 2
    assert_converged(model, X, y, weights)


@pytest.mark.parametrize(
    ("estimator", "classes"), [(SVC(), 2), (NuSVC(nu=0.6), 2), (SVC(multi_class="ovr"), 3)], ids=str
)
def test_probabilities_are_those_of_a_local_fit(local_client, estimator, classes):
    (X, y), groups = blobs(240, classes), np.arange(240) % 40
    model = clone(estimator).set_params(probability=True, random_state=0)
    local = clone(model).fit(X, y, groups=groups)
    fit(model, in_parts(X), y, client=local_client, groups=groups)
    np.testing.assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=0.005)


@pytest.mark.parametrize("estimator", [SVC(gamma=8, C=30), NuSVR(gamma=8, nu=0.1)], ids=str)
def test_a_narrow_kernel_deals_the_rows_by_place(local_client, estimator, monkeypatch):
    X = np.random.default_rng(0).uniform(0, 12, (6000, 2))
    y, evaluators = np.sin(X[:, 0] * 2) * np.cos(X[:, 1]), {}
    y = y > 0 if isinstance(estimator, SVC) else y
    move = _shard.ShardScores.move

    def watched(self, own, *args):
        evaluators[id(own)] = own, self.all.ids // 2
        move(self, own, *args)

    monkeypatch.setattr(_shard.ShardScores, "move", watched)
    model = fit(clone(estimator), in_parts(X), y, client=local_client)
    assert_converged(model, X, y)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert len(evaluators) == 2  # each prepared once
    for own, rows in evaluators.values():
        assert own.local is not None
        assert rows.min() < 2000 < rows.max()


def test_the_float32_bound_holds_and_spares_most_rows(local_client, monkeypatch):
    (X, y), shares = blobs(6000, width=3), []
    X, refine = X + 3 * y[:, None], _shard.ShardScores.refine

    def checked(self, own, support, how):
        error, points = refine(self, own, support, how), own.for_queries(support.points)
        bound = self._error_bound(own, points, np.abs(support.coef))
        exact = support.coef @ mercer.kernels.RBF(0.5)(support.points, X[self.all.ids // 2])
        errors = np.abs(self.all.linear - self.all.gradient - exact)
        assert np.all(errors <= np.where(self.refined, 1e-9, bound))
        shares.append(self.refined.mean())
        return error

    monkeypatch.setattr(_shard.ShardScores, "refine", checked)
    assert_converged(fit(SVC(gamma=0.5, C=10), in_parts(X), y, client=local_client), X, y)
    assert 0 < max(shares) < 0.3


@pytest.mark.parametrize("kept", [0, 2**24])
@pytest.mark.parametrize(
    "estimator", [NystroemSVC(probability=True), NystroemSVR(warm_start=True)], ids=str
)
def test_a_fixed_basis(local_client, estimator, kept, monkeypatch):
    monkeypatch.setattr(_nystroem, "MOST_KEPT", kept)
    X, y = blobs(6000) if isinstance(estimator, NystroemSVC) else wave(6000)
    model = clone(estimator).set_params(n_components=16, random_state=0)
    local = clone(model).fit(X, y)
    for _ in range(1 + model.warm_start):
        fit(model, in_parts(X), y, client=local_client)
    assert model.certificate_.converged
    np.testing.assert_array_equal(np.sort(model.components_, 0), np.sort(local.components_, 0))
    assert model.certificate_.primal_objective == pytest.approx(
        local.certificate_.primal_objective, rel=2 * model.tol
    )
    lazy = local_client.compute(predict(model, in_parts(X))).result()
    np.testing.assert_allclose(lazy, model.predict(X), atol=1e-12)


def test_the_result_is_compressed_and_explained(local_client):
    X, y = blobs(300)
    model = fit(SVC(), in_parts(X), y, client=local_client)
    found = mercer.explain(model, X[:5], background=X)
    np.testing.assert_allclose(
        found.base_values + found.values.sum(axis=1), model.decision_function(X[:5])
    )
    assert np.mean(mercer.compress(model, 20, X=X).predict(X) == model.predict(X)) > 0.95


def test_a_spilled_shard_keeps_its_scores(builders, tmp_path):
    X, y = blobs(900)
    limits = {"target": 1e-9, "spill": False, "pause": False, "terminate": False}
    with (
        dask.config.set({f"distributed.worker.memory.{k}": v for k, v in limits.items()}),
        LocalCluster(
            n_workers=2, memory_limit="1 GB", local_directory=tmp_path, **ON_LOOPBACK
        ) as c,
        Client(c, set_as_default=False) as client,
    ):
        model = fit(SVC(), in_parts(X), y, client=client)
        metrics = [worker.data.cumulative_metrics for worker in c.workers.values()]
    assert sum(each["disk-read", "count"] for each in metrics) > 10
    assert_optimal(model, X, y)
    assert len(builders) == 2


def before_update(monkeypatch, number, action):
    apply, counter = _partitions.Shards.apply_update, itertools.count(1)

    def preceded(*args):
        if next(counter) == number:
            action()
        return apply(*args)

    monkeypatch.setattr(_partitions.Shards, "apply_update", preceded)


def test_shards_are_evened_out_once_and_not_stolen_from_a_slow_worker(builders, monkeypatch):
    (X, y), propose = blobs(800), _shard.ShardScores.propose
    eager = {"work-stealing-interval": "10ms", "active-memory-manager.interval": "10ms"}

    def slow_on_one(*args):
        time.sleep(0.2 * get_worker().name)
        return propose(*args)

    monkeypatch.setattr(_shard.ShardScores, "propose", slow_on_one)
    with (
        dask.config.set({f"distributed.scheduler.{k}": v for k, v in eager.items()}),
        LocalCluster(n_workers=2, **ON_LOOPBACK) as c,
        Client(c, set_as_default=False) as client,
    ):
        parts = client.persist(da.from_array(X, chunks=(100, -1)), workers=c.workers[1].address)
        model = fit(SVC(), parts, y, client=client)
    assert_optimal(model, X, y)
    assert Counter(builders) == {0: 4, 1: 4}


def test_a_worker_that_joins_takes_its_share_of_the_shards(builders, monkeypatch):
    X, y = blobs(800)
    with LocalCluster(n_workers=1, **ON_LOOPBACK) as c, Client(c, set_as_default=False) as client:
        before_update(monkeypatch, 3, lambda: (c.scale(2), client.wait_for_workers(2)))
        model = fit(SVC(), da.from_array(X, chunks=(200, -1)), y, client=client)
    assert_optimal(model, X, y)
    assert builders == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_paused_worker_is_waited_for_and_then_given_up(builders, resumes, monkeypatch):
    monkeypatch.setattr(_cluster, "WORKER_WAIT", 60 if resumes else 2)
    X, y = blobs(800)
    with (
        LocalCluster(n_workers=2, memory_limit=0, **ON_LOOPBACK) as c,
        Client(c, set_as_default=False) as client,
    ):
        worker = c.workers[1]

        async def pause():
            worker.status = Status.paused
            if resumes:
                worker.loop.call_later(2.5, setattr, worker, "status", Status.running)

        before_update(monkeypatch, 3, lambda: client.sync(pause))
        model = fit(SVC(), X, y, client=client)
    assert_optimal(model, X, y)
    assert Counter(builders) == {0: 1 if resumes else 2, 1: 1}


@pytest.mark.parametrize("when", ["Move", "Refine", "NoneType"])
def test_scores_that_are_lost_at_any_stage_are_rebuilt(local_client, builders, when, monkeypatch):
    (X, y), apply = blobs(900), _partitions.Shards.apply_update

    def losing(shards, update, *args):
        if type(update.action).__name__ == when:
            _shard._SCORES.clear()
        return apply(shards, update, *args)

    monkeypatch.setattr(_partitions.Shards, "apply_update", losing)
    assert_as_local(fit(SVC(C=10, tol=1e-7), in_parts(X), y, client=local_client), X, y)
    assert min(builders.count(0), builders.count(1)) > 1


@pytest.mark.parametrize(("rows", "classes"), [(600, 2), (5000, 7)])
def test_an_adaptive_cluster_that_starts_empty(rows, classes):
    X, y = blobs(rows, classes)
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as c, Client(c, set_as_default=False) as client:
        c.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1000)
        with get_task_stream(client) as stream:
            model = fit(SVC(), X, y, client=client)
    assert len(stream.data) > 2
    assert_as_local(model, X, y)


def test_a_fit_waits_for_workers_that_queue_and_says_so(monkeypatch):
    monkeypatch.setattr(_cluster, "WORKER_WAIT", 1)
    (X, y), tasks = blobs(200), []
    with LocalCluster(n_workers=0, **ON_LOOPBACK) as c, Client(c, set_as_default=False) as client:

        def arrive_late():
            for pause in (1.5, 2):
                time.sleep(pause)
                tasks.append(len(asyncio.all_tasks(client.loop.asyncio_loop)))
            c.scale(1)

        (late := threading.Thread(target=arrive_late)).start()
        with pytest.warns(UserWarning, match="no workers"):
            model = fit(SVC(), X, y, client=client)
        late.join()
    assert tasks[1] < tasks[0] + _cluster.EXPECTED_THREADS  # waiting leaves none behind
    assert_optimal(model, X, y)


def test_the_driver_sees_few_rows_besides_the_support_vectors(local_client, monkeypatch):
    (X, y), sizes = blobs(6000), []
    X = X + 8 * y[:, None]
    apply = _partitions.Shards.apply_update

    def measured(*args):
        replies = apply(*args)
        sizes.append(sum(reply.candidates.ids.size for reply in replies))
        return replies

    monkeypatch.setattr(_partitions.Shards, "apply_update", measured)
    assert_converged(fit(SVC(gamma=0.02), in_parts(X), y, client=local_client), X, y)
    assert max(sizes) < 500
