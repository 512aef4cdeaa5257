"""Fits on a cluster of separate processes on loopback."""

import _thread
import os
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import LeaveOneOut

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NuSVC, QuantileSVR, SearchCV
from mercer._cli import main
from mercer._solver.options import ProgressCallback
from mercer.distributed import fit, predict
from mercer.io import TableModel
from mercer.kernels import Spectrum

from reference import assert_converged, assert_optimal, judge
from samples import blobs, wave

pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]
X, y = blobs(2000, width=4)
UNEVEN = (300, 0, 1200, 1, 499)  # the first and last partitions hold one class each


@pytest.fixture(autouse=True)
def nothing_is_left_on_the_cluster(client):
    yield
    for _ in range(300):
        if not (
            tasks := client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        ):
            break
        time.sleep(0.1)
    assert tasks == []


def in_parts(array, sizes=UNEVEN):
    return da.from_array(array, chunks=(sizes, *array.shape[1:]))


def assert_as_local(model, X, y, weights=None):
    local = clone(model).fit(X, y, weights)
    assert model.certificate_.dual_objective == pytest.approx(
        local.certificate_.dual_objective, rel=1e-6
    )
    assert_converged(model, X, y, weights)
    assert model.shape_fit_ == local.shape_fit_
    np.testing.assert_array_equal(model.support_vectors_, np.asarray(X)[model.support_])


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": "linear"},
        {"C": 1e4, "gamma": 0.01, "tol": 1e-5},
        {"class_weight": "balanced", "cache_size": 0.1},
    ],
)
def test_one_large_problem(client, params):
    weights = np.r_[np.zeros(300), np.arange(1700) % 3]
    model = fit(
        SVC(**params), in_parts(X), in_parts(y, (900, 1100)), client=client, sample_weight=weights
    )
    assert_as_local(model, X, y, weights)
    assert_optimal(model, X, y, weights)


def test_regression_on_a_table(client):
    data, target = wave(1500)
    table = pd.DataFrame(data, columns=["u", "v"]).assign(target=target + 50)
    parts = dd.from_pandas(table, npartitions=4)
    parts, table = parts[parts.index.to_series() > 400], table[401:]  # which empties a partition
    model = fit(SVR(tol=1e-4), parts[["u", "v"]], parts["target"], client=client)
    assert_as_local(model, table[["u", "v"]].to_numpy(), table["target"].to_numpy())
    assert list(model.feature_names_in_) == ["u", "v"]
    predicted = client.compute(predict(model, parts[["u", "v"]])).result()
    pd.testing.assert_series_equal(
        predicted, pd.Series(model.predict(table[["u", "v"]]), table.index)
    )


def test_a_quantile_with_weights(client):
    (data, target), weights = wave(2000), np.arange(2000) % 3
    model = fit(
        QuantileSVR(quantile=0.9, tol=1e-4),
        in_parts(data),
        target,
        client=client,
        sample_weight=weights,
    )
    assert_as_local(model, data, target, weights)
    assert_optimal(model, data, target, weights)


COLUMNS = list("abcd")
TABLE = pd.DataFrame(X[::5], columns=COLUMNS).assign(
    label=np.array(["no", "yes"])[y[::5]], weight=1.0 + np.arange(400) % 3, key=np.arange(400) % 37
)


def reordered(table):
    return table.map_partitions(lambda part: part.sample(frac=1))


def assert_same_optimum(model):
    """As a local fit on TABLE, whatever the order of its rows."""
    local = clone(model).fit(X[::5], y[::5], TABLE["weight"])
    assert model.certificate_.converged
    assert model.certificate_.dual_objective == pytest.approx(
        local.certificate_.dual_objective, rel=1e-5
    )


STEPS = {
    "random order": reordered,
    "merge": lambda table: table.merge(dd.from_dict({"key": range(37)}, 3), on="key"),
    "shuffle": lambda table: table.shuffle("key"),
    "set_index": lambda table: table.set_index("key"),
    "drop_duplicates": lambda table: dd.concat([table, table]).drop_duplicates(),
    "several": lambda table: reordered(table.shuffle("key")).repartition(npartitions=2).dropna(),
}


@pytest.mark.parametrize("step", STEPS)
def test_the_columns_of_a_table_keep_their_rows_together(client, step):
    table = STEPS[step](dd.from_pandas(TABLE, npartitions=4))
    model = fit(SVC(), table[COLUMNS], table["label"], client=client, sample_weight=table["weight"])
    assert_same_optimum(model)
    rows = client.compute(table.assign(predicted=predict(model, table[COLUMNS]))).result()
    assert rows["predicted"].tolist() == model.predict(rows[COLUMNS]).tolist()


@pytest.mark.parametrize("step", ["random order", "unknown sizes", "other partitions"])
def test_the_slices_of_an_array_keep_their_rows_together(client, step):
    whole = da.from_array(np.column_stack([X[::5], y[::5], TABLE["weight"]]), (100, -1))
    whole = whole.map_blocks(lambda rows: np.random.default_rng().permutation(rows), dtype=float)
    whole = whole[whole[:, 5] > 0] if step == "unknown sizes" else whole
    labels = whole[:, 4].rechunk(170) if step == "other partitions" else whole[:, 4]
    assert_same_optimum(fit(SVC(), whole[:, :4], labels, client=client, sample_weight=whole[:, 5]))


def test_a_random_step_that_dask_has_already_copied_is_refused(client):
    table = reordered(dd.from_pandas(TABLE, npartitions=4))
    with pytest.raises(ValueError, match="has a random step of its own"):
        fit(SVR(), table[COLUMNS].values, table["weight"].values, client=client)
    table = client.persist(table)
    rows, weights = table[COLUMNS].values, table["weight"].values
    assert_same_optimum(fit(SVC(), rows, table["label"], client=client, sample_weight=weights))


@pytest.mark.parametrize("estimator", [SVC(), NuSVC()], ids=str)
def test_lazy_labels_beside_rows_in_memory(client, estimator):
    table = dd.from_pandas(TABLE, npartitions=3)
    labels, weights = table["label"], table["weight"]
    assert_same_optimum(fit(estimator, X[::5], labels, client=client, sample_weight=weights))


def test_partitions_with_their_columns_in_another_order_are_refused(client):
    def turned(part):
        return part[COLUMNS[::-1]] if part.index[0] else part

    table = dd.from_pandas(TABLE[COLUMNS], npartitions=2)
    table = table.map_partitions(turned, meta=TABLE[COLUMNS], enforce_metadata=False)
    with pytest.raises(ValueError, match="partitions of X differ in their columns"):
        fit(SVC(), table, TABLE["label"], client=client)


def test_lazy_prediction_goes_by_the_columns_names(client):
    raw = TABLE[["a", "b"]].assign(
        mass=TABLE["c"].map("{:.2f} kg".format), side=np.where(TABLE["d"] > 0, "up", "down")
    )
    model = TableModel(SVC()).fit(raw, TABLE["label"])
    lazy = predict(model, dd.from_pandas(raw[raw.columns[::-1]], 3), method="decision_function")
    np.testing.assert_allclose(client.compute(lazy).result(), model.decision_function(raw))
    plain = SVC().fit(TABLE[COLUMNS], TABLE["label"])
    with pytest.raises(ValueError, match="feature names"):
        predict(plain, dd.from_pandas(TABLE[COLUMNS[::-1]], 3))


def test_lazy_prediction_on_an_array_of_texts(client):
    texts, labels = np.array(["abab", "baba", "cdcd", "dcdc"], object), [0, 0, 1, 1]
    lazy = predict(SVC(kernel=Spectrum(2)).fit(texts, labels), da.from_array(texts, 3))
    assert client.compute(lazy).result().tolist() == labels


@pytest.mark.parametrize("method", ["ovo", "ovr"])
def test_several_classes_in_shards_and_lazy_prediction(client, method):
    data, labels = blobs(600, 3)
    labels, parts = np.array(list("bca"))[labels], in_parts(data, (250, 0, 350))
    model = fit(SVC(multi_class=method), parts, labels, client=client)
    assert_as_local(model, data, labels)
    np.testing.assert_allclose(model.margin_, clone(model).fit(data, labels).margin_, rtol=1e-2)
    for name in ("predict", "decision_function"):
        lazy = predict(model, parts.rechunk({1: 1}), method=name)
        assert isinstance(lazy, da.Array)
        np.testing.assert_array_equal(
            client.compute(lazy).result(), getattr(model, name)(data), strict=True
        )


def test_one_problem_in_memory_is_split_by_rows(client):
    assert_optimal(fit(SVC(), sparse.csr_array(X), y, client=client), X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(probability=True, random_state=0),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NuSVC(),
    ],
    ids=str,
)
def test_many_problems_give_the_very_same_model(client, estimator):
    data, labels = blobs(2400, 4)
    model = fit(clone(estimator), data, labels, client=client)
    local = clone(estimator).fit(data, labels)
    np.testing.assert_array_equal(model.dual_coef_, local.dual_coef_)
    np.testing.assert_array_equal(getattr(model, "probA_", 0), getattr(local, "probA_", 0))


@pytest.mark.parametrize(
    "search",
    [
        SVCCV(Cs=[0.1, 1, 10], gammas=["scale", 1]),
        SVRCV(Cs=[1, 4], gammas=[0.5], epsilons=[0.1], cv=LeaveOneOut()),
        SVCCV(cv=2),
        SearchCV(NuSVC(), {"nu": [0.3, 0.6]}),
        SearchCV(QuantileSVR(quantile=0.3), {"C": [0.1, 1], "gamma": [0.5]}, cv=3),
    ],
)
def test_a_search(client, search):
    data = blobs(120, 3)
    ours, local = fit(clone(search), *data, client=client), clone(search).fit(*data)
    assert ours.best_params_ == local.best_params_
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"], atol=1e-7
    )


def at_round(monkeypatch, number, action):
    rounds = []

    def report(self, _):
        rounds.append(None)
        if len(rounds) == number:
            action()

    monkeypatch.setattr(ProgressCallback, "gap", report)
    monkeypatch.setattr(ProgressCallback, "finished", report)
    return rounds


@pytest.mark.parametrize("form", ["shards", "memory", "pairs"])
def test_a_worker_killed_in_the_middle(client, monkeypatch, form):
    client.wait_for_workers(2, timeout=60)
    data, labels = blobs(5000, 7) if form == "pairs" else (X, y)
    victim = max(client.run(os.getpid).values())  # a process of this test's own cluster
    rounds = at_round(monkeypatch, 4, lambda: os.kill(victim, 9))
    model = fit(SVC(), in_parts(data) if form == "shards" else data, labels, client=client)
    assert len(rounds) > 5
    assert_as_local(model, data, labels)
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid).values()


def test_an_update_that_kills_one_worker_after_another_stops_the_fit(client):
    driver = os.getpid()

    def fatal(A, B):
        return A @ B.T if os.getpid() == driver else os._exit(1)

    client.wait_for_workers(2, timeout=60)
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        pytest.raises(RuntimeError, match="died or stayed paused 2 times"),
    ):
        fit(SVC(kernel=fatal), da.from_array(X, chunks=-1), y, client=client)
    client.wait_for_workers(2, timeout=60)


def test_a_lost_partition_that_comes_back_in_another_order_stops_the_fit(client, monkeypatch):
    client.wait_for_workers(2, timeout=60)
    table = reordered(dd.from_pandas(pd.DataFrame(X, columns=COLUMNS).assign(label=y), 8))
    at_round(monkeypatch, 2, lambda: client.restart_workers(list(client.nthreads())))
    with pytest.raises(RuntimeError, match="same in another order"):
        fit(SVC(), table[COLUMNS], table["label"], client=client)


def test_an_interrupted_fit_goes_on_from_its_checkpoint(client, monkeypatch, tmp_path):
    model, path = SVC(), tmp_path / "fit"
    at_round(monkeypatch, 8, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        fit(model, in_parts(X), y, client=client, checkpoint=path)
    assert not hasattr(model, "support_")
    with pytest.warns(ConvergenceWarning, match="max_iter=0"):
        found = fit(SVC(max_iter=0), in_parts(X), y, client=client, checkpoint=path)
    verdict = judge(found, X, y)
    assert verdict.dual > 100
    assert (
        found.certificate_.kkt_gap,
        found.certificate_.dual_objective,
        found.certificate_.primal_objective,
    ) == pytest.approx(verdict)
    assert_as_local(fit(model, in_parts(X), y, client=client, checkpoint=path), X, y)
    with pytest.raises(ValueError, match="other data"):
        fit(model, in_parts(X + 1), y, client=client, checkpoint=path)


def test_errors_come_back_with_their_cause(client):
    def broken(A, B):
        raise ArithmeticError("the kernel broke")

    spoiled = X.copy()
    spoiled[1999, 0] = np.nan
    for estimator, data, labels, error, cause in [
        (SVC(), in_parts(spoiled), y, ValueError, "contains NaN"),
        (SVC(kernel=broken), in_parts(X), y, ArithmeticError, "the kernel broke"),
        (SVC(), in_parts(X), y[1:], ValueError, "2000 rows"),
        (SVC(), in_parts(X), 0 * y, ValueError, "1 class"),
        (NuSVC(nu=0.9), in_parts(X), np.arange(2000) < 50, ValueError, "infeasible"),
        (SVC(C=np.inf), in_parts(X), y, ValueError, "not with C=inf"),
    ]:
        with pytest.raises(error, match=cause):
            fit(estimator, data, labels, client=client)


def test_the_command_takes_a_scheduler(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abcd")).assign(kind=y).to_csv("data.csv", index=False)
    words = ["train", "data.csv", "-t", "kind", "--no-scale", "--holdout", "0"]
    with get_task_stream(client) as stream:
        assert main([*words, "--scheduler", client.scheduler.address]) == 0
    assert len(stream.data) > 10
    assert_as_local(
        mercer.load("data.mercer").estimator_,
        pd.read_csv("data.csv").to_numpy()[:, :4],
        y,
    )


def test_the_command_fits_a_fixed_basis_there(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abcd")).assign(kind=y).to_csv("data.csv", index=False)
    words = ["train", "data.csv", "-t", "kind", "--components", "20", "--holdout", "0"]
    assert main([*words, "-k", "rbf", "-o", "local.mercer"]) == 0
    with get_task_stream(client) as stream:
        assert main([*words, "--scheduler", client.scheduler.address]) == 0
    assert stream.data
    ours, local = (mercer.load(f"{name}.mercer").estimator_ for name in ("data", "local"))
    assert ours.certificate_.dual_objective == pytest.approx(
        local.certificate_.dual_objective, rel=1e-6
    )


def test_a_checkpoint_moves_between_one_machine_and_the_cluster(client, tmp_path):
    path, labels = tmp_path / "fit", np.array(["no", "yes"])[y]
    with pytest.warns(ConvergenceWarning):
        SVC(max_iter=50).fit(X, labels, 2.0, checkpoint=path)
    fit(SVC(), X, labels, client=client, sample_weight=2.0, checkpoint=path)
    assert SVC(max_iter=0).fit(X, labels, 2.0, checkpoint=path).certificate_.converged
