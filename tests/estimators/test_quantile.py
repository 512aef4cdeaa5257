"""Quantile regression, which is one formulation and gets the rest from the trainer."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import SVR, QuantileSVR

from reference import full_coef, gram, slopes, solve_qp
from samples import wave


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.83])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_matches_clarabel(either_solver, quantile, kernel):
    (X, y), weights = wave(80), np.linspace(0.5, 2, 80)
    model = QuantileSVR(quantile=quantile, C=3, kernel=kernel, tol=1e-8).fit(X, y, weights)
    K, box = gram(model, X, X), ((quantile - 1) * (3 * weights), quantile * (3 * weights))
    _, minimum = solve_qp(K, -y, [np.ones(80)], [0], *box)
    (coef,), certificate = full_coef(model, 80), model.certificate_
    loss = (
        3
        * weights.sum()
        * mean_pinball_loss(y, model.predict(X), sample_weight=weights, alpha=quantile)
    )
    assert certificate.dual_objective == pytest.approx(-minimum, rel=1e-8)
    assert certificate.primal_objective == pytest.approx(coef @ K @ coef / 2 + loss, rel=1e-9)
    assert np.subtract(*slopes(y - K @ coef, coef, *box)) - 1e-13 <= certificate.kkt_gap <= 1e-8


@pytest.mark.parametrize("quantile", [0.1, 0.75])
def test_that_share_of_the_targets_lies_below(quantile):
    X, y = wave(3000)
    residuals = y - QuantileSVR(quantile=quantile).fit(X, y).predict(X)
    assert np.mean(residuals < -1e-3) <= quantile <= np.mean(residuals < 1e-3)


def test_the_median_is_svr_without_a_tube():
    X, y = wave(200)
    expected = SVR(C=2, epsilon=0, tol=1e-9).fit(X, y).predict(X)
    np.testing.assert_allclose(QuantileSVR(C=4, tol=1e-9).fit(X, y).predict(X), expected, atol=1e-6)


def test_at_large_C_a_linear_kernel_gives_linear_quantile_regression():
    X, y = wave(101, 2)
    expected = QuantileRegressor(quantile=0.3, alpha=0).fit(X, y).predict(X)
    model = QuantileSVR(quantile=0.3, kernel="linear", C=1e4, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


def test_a_warm_start_takes_another_quantile(either_solver):
    X, y = wave(300)
    model = QuantileSVR(quantile=0.2, tol=1e-8, warm_start=True).fit(X, y)
    expected = QuantileSVR(quantile=0.9, tol=1e-8).fit(X, y).predict(X)
    np.testing.assert_allclose(
        model.set_params(quantile=0.9).fit(X, y).predict(X), expected, atol=1e-5
    )


def test_a_checkpoint_is_of_one_quantile(tmp_path):
    QuantileSVR(quantile=0.2).fit(*wave(50), checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match="other data or parameters"):
        QuantileSVR(quantile=0.3).fit(*wave(50), checkpoint=tmp_path / "fit")


@pytest.mark.parametrize("quantile", [0, 1, -0.1, np.nan, "0.5"])
def test_a_quantile_lies_strictly_between_0_and_1(quantile):
    with pytest.raises(ValueError, match="quantile.*above 0 and below 1"):
        QuantileSVR(quantile=quantile).fit(*wave(20))


def test_its_pickle_names_no_module_that_may_move():
    X, y = wave(50)
    search = mercer.SearchCV(QuantileSVR(), {"C": [1]}).fit(X, y)
    stored = pickle.dumps(search, protocol=0)
    modules = {line for line in stored.split(b"\n") if b"mercer." in line}
    assert {line[line.index(b"mercer.") :] for line in modules} == {b"mercer._pickles"}
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), search.predict(X))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("quantile", [0.1, 0.9])
@pytest.mark.parametrize("seconds", [1e-2, 1e-6, 3e-7, 1e-7, 3e-8])  # stopped in each stage
def test_a_fit_that_runs_out_of_time_still_gives_its_quantile(quantile, seconds, clock):
    def kernel(A, B):
        clock.now += seconds * len(A) * len(B)
        return rbf_kernel(A, B)

    X, y = wave(10_000, width=4)
    y = y + np.random.default_rng(1).normal(size=y.size)
    model = QuantileSVR(quantile=quantile, kernel=kernel, max_time=1, n_jobs=1)
    model.fit(X[:8000], y[:8000])
    assert not model.certificate_.converged
    assert np.mean(y[8000:] <= model.predict(X[8000:])) == pytest.approx(quantile, abs=0.04)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_fit_that_runs_out_of_steps_has_its_quantile_and_its_own_loss(either_solver, quantile):
    X, y = wave(600)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = QuantileSVR(quantile=quantile, max_iter=5).fit(X, y)
    assert np.mean(y <= model.predict(X)) == pytest.approx(quantile, abs=0.005)
    (coef,), loss = full_coef(model, 600), mean_pinball_loss(y, model.predict(X), alpha=quantile)
    primal = coef @ gram(model, X, X) @ coef / 2 + 600 * loss
    assert model.certificate_.primal_objective == pytest.approx(primal, rel=1e-9)
