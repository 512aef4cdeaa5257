"""Each way of fitting on a cluster, with workers in this process. test_distributed.py has more."""

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR, NuSVC, QuantileSVR, SearchCV
from mercer.distributed import fit, predict
from mercer.distributed._partitions import balanced_homes

from reference import assert_optimal
from samples import blobs, wave


def fit_on_workers(client, estimator, X, y):
    with get_task_stream(client) as stream:
        model = fit(clone(estimator), X, y, client=client)
    assert stream.data
    return model


@pytest.mark.parametrize("estimator", [SVC(), SVR(), QuantileSVR(quantile=0.8)], ids=str)
def test_a_sharded_fit_reaches_the_optimum(local_client, estimator):
    X, y = blobs(300) if isinstance(estimator, SVC) else wave(300)
    parts = da.from_array(X, chunks=((120, 0, 180), -1))
    model = fit_on_workers(local_client, estimator, parts, y)
    assert_optimal(model, X, y)
    lazy = predict(model, parts)
    np.testing.assert_allclose(local_client.compute(lazy).result(), model.predict(X), atol=1e-12)


@pytest.mark.slow
def test_a_checkpoint_of_a_kernel_whose_code_has_changed_is_only_a_start(local_client, tmp_path):
    (X, y), path = blobs(200), tmp_path / "fit"
    for power in (2, 1):
        model = SVC(kernel=lambda A, B, power=power: (A @ B.T) ** power)
        fit(model, X, y, client=local_client, checkpoint=path)
    optimum = SVC(kernel="linear").fit(X, y).certificate_.dual_objective
    assert model.certificate_.dual_objective == pytest.approx(optimum, rel=1e-6)


def test_class_pairs_give_the_very_same_model(local_client):
    X, y = blobs(200, 4)
    model = fit_on_workers(local_client, SVC(), X, y)
    np.testing.assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)


def test_a_search_gives_the_same_scores(local_client):
    (X, y), search = blobs(90, 3), SearchCV(NuSVC(), {"nu": [0.3, 0.6], "gamma": [0.1, 1]}, cv=3)
    ours, local = fit_on_workers(local_client, search, X, y), search.fit(X, y)
    assert ours.best_params_ == local.best_params_
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"], atol=1e-7
    )


@pytest.mark.parametrize("seed", range(20))
def test_no_worker_gets_more_than_its_share_and_one_shard(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 1000, rng.integers(1, 40))
    slots = list(np.repeat(["a", "b", "c"], rng.integers(1, 5, 3)))
    homes = np.array(balanced_homes(sizes, list(rng.choice(["a", "b", "gone"], sizes.size)), slots))
    assert set(homes) <= set(slots)
    for worker in set(slots):
        share = sizes.sum() * slots.count(worker) / len(slots)
        assert sizes[homes == worker].sum() <= share + sizes.max()


def test_only_the_shards_that_must_move_do():
    assert balanced_homes([5, 9, 4], list("bab"), list("ab")) == list("bab")
    assert balanced_homes([5] * 6, list("ababab"), list("abc")) == list("ababcc")


def test_a_stopped_fit_on_shards_still_gives_its_quantile(local_client):
    X, y = wave(2000)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = fit(
            QuantileSVR(quantile=0.9, max_iter=20),
            da.from_array(X, (500, -1)),
            y,
            client=local_client,
        )
    assert np.mean(y <= model.predict(X)) == pytest.approx(0.9, abs=0.005)


def test_dask_tells_two_fits_with_the_same_parameters_apart():
    X, y = blobs(40)
    one, other = SVC().fit(X, y), SVC().fit(X, 1 - y)
    assert dask.base.tokenize(one) != dask.base.tokenize(other)
    np.testing.assert_array_equal(dask.compute(one)[0].dual_coef_, one.dual_coef_)
