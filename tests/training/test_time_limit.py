"""`max_time`, on a clock that the tests move themselves."""

import threading

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM
from mercer._utils.threads import OutOfTimeError, Threads
from mercer.kernels import Normalized, PairFunction, Spectrum, Subsequence

from reference import assert_optimal, judge
from samples import blobs, wave

ESTIMATORS = [
    SVC(),
    SVC(C=np.inf),
    SVC(probability=True),
    SVC(probability=True, multi_class="ovr"),
    SVC(probability=True, multi_class="crammer_singer"),
    NuSVC(probability=True),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVCCV(),
    SVRCV(scoring="neg_median_absolute_error"),
]


def costing(seconds, clock):
    """Return a Gaussian kernel that takes so long for each value."""

    def kernel(A, B):
        clock.now += seconds * len(A) * len(B)
        return rbf_kernel(A, B)

    return kernel


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@pytest.mark.parametrize("seconds", [1e-2, 1e-4, 3e-6])  # out of time in each stage of the fit
def test_every_estimator_returns_a_model_in_time(estimator, seconds, clock, tmp_path):
    X, y = blobs(3000, 3)
    model = clone(estimator).set_params(kernel=costing(seconds, clock), max_time=2, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X, y)
    assert clock.now <= 1.25 * 2 + 1
    assert not model.certificate_.converged
    assert model.max_time == 2
    with pytest.warns(UserWarning, match="Python code"):
        mercer.save(model, tmp_path / "model")
    loaded = mercer.load(tmp_path / "model", kernel=model.kernel)
    assert loaded.certificate_ == model.certificate_
    assert np.isfinite(model.predict(X[::50])).all()
    np.testing.assert_array_equal(loaded.predict(X[::50]), model.predict(X[::50]))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(model.predict_proba(X[::50]).sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seconds", [1e-7, 1e-8])
def test_without_time_for_folds_a_model_is_calibrated_on_rows_that_it_left_out(seconds, clock):
    X, y = wave(30_000, width=4)
    y = y + np.random.default_rng(1).normal(size=y.size)
    X, new, y, truth = X[:24_000], X[24_000:], y[:24_000], y[24_000:]
    settings = {"kernel": costing(seconds, clock), "max_time": 1, "n_jobs": 1}
    low, high = mercer.Conformal(SVR(**settings)).fit(X, y).predict_interval(new).T
    assert np.mean((low <= truth) & (truth <= high)) == pytest.approx(0.9, abs=0.02)
    assert np.mean(high - low) < 3.7  # a constant needs 4.2
    search = SVCCV(Cs=[1], threshold="recall=0.8", **settings).fit(X, y > 1)
    assert search.predict(new[truth > 1]).mean() == pytest.approx(0.8, abs=0.05)


def fitted_without_certificate(model, X, y, clock):
    model.set_params(kernel=costing(6e-7, clock), max_time=1, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="has no certificate"):
        model.fit(X, y)
    certificate = model.certificate_
    assert (certificate.dual_objective, certificate.primal_objective) == (-np.inf, np.inf)
    assert certificate.kkt_gap == certificate.duality_gap == np.inf
    return model


def test_a_model_without_a_certificate_gets_its_offset_from_a_sample(clock):
    X, y = blobs(4000, spread=0.7)
    novelty = fitted_without_certificate(OneClassSVM(nu=0.2), X, None, clock)
    assert np.mean(novelty.predict(X) < 0) == pytest.approx(0.2, abs=0.08)
    assert fitted_without_certificate(NuSVC(nu=0.3), X, y, clock).score(X, y) > 0.88


@pytest.mark.parametrize("estimator", [SVC(), SVC(probability=True), NuSVC(nu=0.7), SVR()], ids=str)
def test_a_stopped_fit_is_as_good_as_a_subsample_that_takes_half_the_time(estimator, clock):
    X, y = wave(16_000, width=4)
    y = y + np.random.default_rng(1).normal(size=y.size)
    y = y if isinstance(estimator, SVR) else y > 0
    model = clone(estimator).set_params(kernel=costing(1e-5, clock), n_jobs=1)
    half = clone(model).fit(X[:1200], y[:1200])
    limit, clock.now = 2 * clock.now, 0.0
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=limit).fit(X[:12_000], y[:12_000])
    assert clock.now <= 1.25 * limit + 1
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    # Two samples of one size differ by about this much.
    assert model.score(X[12_000:], y[12_000:]) >= half.score(X[12_000:], y[12_000:]) - 0.015


def test_a_subsamples_model_is_certified_on_all_rows_where_there_is_time(clock):
    X, y = blobs(6000, spread=0.45)
    model = SVC(kernel=costing(1e-6, clock), max_time=1.6, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="KKT gap of"):
        model.fit(X, y)
    verdict, certificate = judge(model, X, y), model.certificate_
    assert model.tol < verdict.gap == pytest.approx(certificate.kkt_gap)
    assert verdict.dual == pytest.approx(certificate.dual_objective)


@pytest.mark.parametrize("max_time", [1.0, 3.0])
def test_a_stopped_one_class_fit_rejects_no_more_than_about_nu(max_time, clock):
    X = np.random.default_rng(0).uniform(0, 40, (6000, 3))
    model = OneClassSVM(kernel=costing(1e-6, clock), nu=0.1, max_time=max_time, n_jobs=1)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X)
    assert model.dual_coef_.sum() == pytest.approx(600)
    assert np.mean(model.predict(X) < 0) <= 0.12


def test_the_bar_counts_the_subproblems_of_a_fit_that_ends_on_a_subsample(clock, capsys):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(kernel=costing(1e-5, clock), max_time=1, verbose=True).fit(*blobs(6000, 3))
    assert "0/3 subproblems" in capsys.readouterr().err


def test_with_no_time_to_begin_the_model_is_the_best_constant(clock):
    X, y = wave(600)
    kernel = PairFunction(lambda a, b: costing(1, clock)(a[None], b[None])[0, 0])
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        assert SVR(kernel=kernel, max_time=1).fit(X, y).predict(X[:1]) == pytest.approx(y.mean())
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        assert SVC(kernel=kernel, max_time=1).fit(X, y > 1).predict(X[:1]).tolist() == [False]


@pytest.mark.parametrize("kernel", [Spectrum(2), Normalized(Subsequence(2))], ids=str)
def test_preparing_strings_counts_as_time(kernel, clock):
    clock.step = 1.0
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        model = SVC(kernel=kernel, max_time=0.1).fit(["ab", "ba", "bb"], [0, 1, 1])
    assert model.predict(["ab"]).tolist() == [1]


def test_pairs_that_there_is_no_time_for_are_not_begun(clock):
    X, y = blobs(1500, 300)
    clock.step = 0.05
    with pytest.warns(ConvergenceWarning, match=r"in \d+ of 44850 subproblems .* no certificate"):
        model = SVC(max_time=1, n_jobs=1).fit(X, y)
    gaps = np.array([certificate.kkt_gap for certificate in model.certificate_.subproblems[::50]])
    assert 0 < np.count_nonzero(gaps <= model.tol) < gaps.size


def test_a_limit_that_is_not_reached_changes_nothing(clock):
    X, y = blobs(3000)
    model = SVC(kernel=costing(1e-8, clock), max_time=60).fit(X, y)
    assert_optimal(model, X, y)
    np.testing.assert_array_equal(model.dual_coef_, SVC(kernel=rbf_kernel).fit(X, y).dual_coef_)


def test_a_pool_that_is_out_of_time_stays_usable():
    with Threads(3) as threads:
        threads.seconds_left = lambda: -1
        with pytest.raises(OutOfTimeError):
            threads.map(lambda _: threads.check(), range(20))
        assert threads.map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_a_long_step_is_left_behind():
    release = threading.Event()
    with Threads(1) as threads:
        assert threads.interruptibly(lambda: 3) == 3
        with pytest.raises(ZeroDivisionError):
            threads.interruptibly(lambda: 1 / 0)
        threads.seconds_left = lambda: -1
        with pytest.raises(OutOfTimeError):
            threads.interruptibly(release.wait)
    release.set()
