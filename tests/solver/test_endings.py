"""Every fit ends, and tells the truth."""

import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from mercer import SVC, SVR, NuSVC
from mercer.kernels import Intersection, Tanimoto

from reference import assert_optimal, judge
from samples import blobs, mostly_zero, wave


def assert_honest(model, X, y):
    verdict, certificate = judge(model, X, y), model.certificate_
    assert not certificate.converged
    assert model.fit_status_ == 1
    assert certificate.kkt_gap == pytest.approx(verdict.gap)
    assert certificate.dual_objective == pytest.approx(verdict.dual)
    assert certificate.primal_objective == pytest.approx(verdict.primal)


@pytest.mark.parametrize("max_iter", [0, 1, 25])
def test_max_iter(either_solver, max_iter):
    X, y = blobs(900, 3)
    with pytest.warns(ConvergenceWarning, match=f"KKT gap of .* max_iter={max_iter}"):
        model = SVC(max_iter=max_iter).fit(X, y)
    assert model.n_iter_.max() == max_iter
    assert_honest(model, X, y)


@pytest.mark.parametrize("seed", [0, 3, 4, 5])  # too noisy to be solved in a first round
def test_max_time_leaves_every_pair_a_function(either_solver, seed, clock):
    X, y = blobs(3000, 3, seed=seed)
    with pytest.warns(ConvergenceWarning, match="max_time=1e-09"):
        model = SVC(max_time=1e-9).fit(X, y)
    assert_honest(model, X, y)
    assert model.score(X, y) > 0.7


def test_a_tolerance_below_rounding(either_solver):
    X, y = wave(300)
    with pytest.warns(ConvergenceWarning, match="precision ran out"):
        model = SVR(tol=1e-30).fit(X, y)
    assert judge(model, X, y).gap < 1e-10
    assert 1e-30 < model.certificate_.kkt_gap < 1e-10


def test_the_warning_names_uneven_columns():
    X, y = blobs(200)
    table = pd.DataFrame(X * [1e5, 1], columns=["income", "age"])
    with pytest.warns(ConvergenceWarning, match="'income' spans .* 'age' only"):
        SVC(max_iter=3).fit(table, y)


def test_two_nearly_equal_rows_under_a_polynomial(either_solver):
    X = [[1, 10000], [2, 10000]]
    assert list(SVC(kernel="poly", degree=2, gamma=0.5).fit(X, [0, 1]).predict(X)) == [0, 1]


@pytest.mark.parametrize(
    ("either_solver", "size"),
    [("one block", 40), ("decomposition", 40), ("decomposition", 3000)],
    indirect=["either_solver"],
)
def test_noise_on_a_large_scale_under_a_linear_kernel(either_solver, size):
    X, y = 100 * blobs(size)[0], np.arange(size) % 2
    model = SVC(kernel="linear").fit(X, y)
    assert_optimal(model, X, y)
    assert model.n_iter_[0] < 100 * size


def test_enormous_kernel_values(either_solver):
    X, y = np.random.default_rng(0).uniform(10, 20, (30, 4)), np.arange(30) % 2
    model = SVC(kernel="poly", degree=10, gamma=10).fit(X, y)
    assert model.score(X, y) == 1
    with pytest.raises(ValueError, match=r"kernel values of about 1e\d+.*Scale"):
        SVC(kernel="poly", degree=100, gamma=10).fit(X, y)


def test_every_row_a_support_vector():
    X = np.random.default_rng(0).normal(size=(10_000, 20))
    y = X[:, 0] > 0
    model = SVC(C=10, gamma=4).fit(X, y)
    assert len(model.support_) == 10_000
    np.testing.assert_allclose(model.decision_function(X), 2 * y - 1, atol=1e-3)


def test_defective_gram_matrices_are_named(either_solver):
    X, y = blobs(1000)
    with pytest.warns(UserWarning, match="not positive semidefinite"):
        assert not SVC(kernel="precomputed").fit(-X @ X.T, y).certificate_.convex
    K = X @ X.T
    K[997, 1] += 1
    with pytest.raises(ValueError, match="not symmetric: between rows 997 and 1 "):
        SVC(kernel="precomputed").fit(K, y)
    with pytest.raises(ValueError, match="not symmetric"):
        SVC(kernel=lambda A, B: A @ B[:, ::-1].T + A[:, :1]).fit(X, y)
    with pytest.raises(ValueError, match="returned NaN"):
        SVC(kernel=lambda A, B: np.full((len(A), len(B)), np.nan)).fit(X, y)
    with pytest.raises(ValueError, match=r"returned shape \(\d+, 2\)"):
        SVC(kernel=lambda A, B: A).fit(X, y)


def test_the_sigmoid_claims_no_global_optimum():
    X, y = blobs()
    model = SVC(kernel="sigmoid").fit(X, y)
    assert_optimal(model, X, y)
    assert not model.certificate_.convex
    assert model.certificate_.duality_gap == model.certificate_.primal_objective == np.inf


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_an_interrupted_fit_leaves_the_estimator_as_it_was(n_jobs):
    calls = []

    def kernel(A, B):
        calls.append(None)
        if len(calls) == stop_at:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if len(calls) >= stop_at > 0:
            time.sleep(0.01)  # a busy machine may be slow to run the main thread, which must answer
        return rbf_kernel(A, B)

    stop_at, small = 0, blobs(width=3)
    model = SVC(kernel=kernel, n_jobs=n_jobs).fit(*small)
    before, stop_at = dict(vars(model)), len(calls) + 220
    with pytest.raises(KeyboardInterrupt):
        model.fit(*blobs(6000, 4))
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    for thread in threading.enumerate():
        if thread.name == "mercer":
            thread.join(30)
            assert not thread.is_alive()
    assert len(calls) < stop_at + 50


def test_neither_the_gram_matrix_nor_sparse_data_is_ever_whole():
    rng = np.random.default_rng(0)
    X = sparse.random_array((8000, 100_000), density=1e-4, format="csr", random_state=rng)
    y = rng.random(8000) < 0.1
    SVC(cache_size=10).fit(X[:3000], y[:3000]).predict(X)  # compile before measuring
    tracemalloc.start()
    SVC(cache_size=10).fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2  # an eighth of the matrix


def test_a_collapsing_margin_gets_a_limited_effort():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    with pytest.warns(ConvergenceWarning, match="margin has collapsed"):
        model = NuSVC().fit(X, X[:, 0] + 2 * rng.normal(size=1000) > 0)
    assert model.n_iter_[0] < 50_000


@pytest.mark.parametrize("seed", range(4))
def test_outliers_that_move_at_no_cost_do_not_stall_the_others(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(2561, 20)), rng.normal(size=2561)
    X[:2] *= 1e6
    model = SVR(kernel="poly", degree=5, gamma=5e-11, C=1e3, epsilon=0.01, shrinking=False)
    assert_optimal(model.fit(X, y), X, y)


def test_a_refit_in_the_middle_of_a_prediction_does_not_show():
    class Refitting:
        """Refits the model when it is converted to an array, as another thread might."""

        def __array__(self, dtype=None, copy=None):
            model.fit(X, np.array(["a", "b", "c"])[::-1][y])
            return X

    X, y = blobs(60, 3)
    for method in ("predict", "decision_function", "predict_proba"):
        model = SVC(probability=True).fit(X, y > 0)
        expected = getattr(model, method)(X)
        np.testing.assert_array_equal(getattr(model, method)(Refitting()), expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf", Intersection(), Tanimoto()], ids=str)
@pytest.mark.parametrize("classes", [2, 12])
def test_empty_columns_cost_nothing_and_still_count_in_queries(kernel, classes):
    X = mostly_zero(700, 400)[0]
    X[:600, 300:], y = 0, np.arange(600) % classes
    narrow = sparse.csr_array(X)
    columns = np.sort(np.random.default_rng(0).choice(2**31 - 1, 400, replace=False))
    wide = sparse.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), (700, 2**31 - 1))
    model = SVC(kernel=kernel, tol=1e-9, **({"gamma": 0.1} if kernel == "rbf" else {}))
    expected = model.fit(X[:600], y).decision_function(X[600:])
    tracemalloc.start()
    values = model.fit(wide[:600], y).decision_function(wide[600:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(values, expected, atol=1e-6)
    assert peak < 2**28


@pytest.mark.parametrize("seed", range(12))
def test_a_tol_below_rounding_ends(either_solver, seed):
    X = [[1, 0.5], [2, 0], [-1, 1], [-2, 0]] + seed * np.random.default_rng(seed).normal(
        size=(4, 2)
    ) / 20
    with pytest.warns(ConvergenceWarning, match="precision ran out"):
        model = SVC(tol=1e-300, gamma=0.5).fit(X, [1, 1, -1, -1])
    assert model.certificate_.kkt_gap < 1e-13
