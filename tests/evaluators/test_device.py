"""The PyTorch path, on its CPU device and on CUDA where there is one."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

import mercer
from mercer import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from mercer._estimators.fitting import running
from mercer._evaluators.device import DeviceEvaluator, placed
from mercer._solver.options import SolverOptions
from mercer.kernels import RBF, Chi2, Exponential, Laplacian, Linear, Matern, Polynomial, Sigmoid

from reference import assert_converged, assert_optimal, decision_values, labels_by_formula
from samples import blobs, mostly_zero

pytestmark = pytest.mark.torch
X, y = blobs(3000, 3, width=5)


@pytest.fixture(params=["torch:cpu", "cuda"])
def device(request):
    torch = __import__("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return request.param


@pytest.mark.parametrize(
    "machine",
    [
        SVC(),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NuSVC(),
        SVR(),
        NuSVR(),
        OneClassSVM(),
    ],
    ids=str,
)
def test_the_local_optimum(device, machine, monkeypatch):
    expected = clone(machine).set_params(tol=1e-5).fit(X, y).certificate_.dual_objective
    monkeypatch.setattr("mercer._evaluators.compiled.evaluate", None)  # no tile may run on the host
    model = clone(machine).set_params(device=device, tol=1e-5).fit(X, y)
    assert model.predict(X).shape == y.shape
    assert model.certificate_.dual_objective == pytest.approx(expected, rel=1e-6)
    assert_converged(model, X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "kernel",
    [
        Linear(),
        Polynomial(3, 0.2),
        RBF(0.3),
        RBF(3000.0),
        *(Matern(2.0, nu) for nu in (0.5, 1.5, 2.5)),
        Sigmoid(0.1),
        Exponential(2),
        Laplacian(0.2),
        RBF(0.1) + 2 * Polynomial(2) + 1,
    ],
    ids=str,
)
def test_tiles_match_the_host_and_keep_their_bound(device, kernel, form):
    data = form(mostly_zero(150, 300, 0.1 if form is sparse.csr_array else 1)[0] / 5)
    exact = placed(kernel._make_evaluator(data), device, kernel)
    rows = np.arange(150)
    expected = kernel(data)
    for evaluator in filter(None, [exact, exact.float32]):
        tile = np.empty((150, 192), evaluator.dtype)
        evaluator.fill(rows, evaluator, rows, tile, 0)
        bound = (
            1e-11 * np.abs(expected).max()
            if evaluator is exact
            else evaluator.error + evaluator.error[:, None]
        )
        assert np.all(np.abs(tile[:, :150] - expected) <= bound)


@pytest.mark.parametrize(
    ("shift", "params"), [(0, {"C": 1e4, "gamma": 0.02}), (1e7, {"gamma": 0.3})]
)
def test_float32_never_shows_even_if_the_user_has_allowed_less(device, shift, params):
    torch = __import__("torch")
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.removeprefix("torch:")):
            data, labels = X + shift, y > 0
            model = SVC(device=device, **params).fit(data, labels)
            predicted, values = model.predict(data), model.decision_function(data)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_optimal(model, data, labels)
    np.testing.assert_array_equal(predicted, labels_by_formula(model, data, labels, data))
    np.testing.assert_allclose(values, decision_values(model, data, labels, data)[:, 0], atol=1e-7)


def test_an_inherited_precision_stays_inherited(device):
    backends = __import__("torch").backends
    matmul = backends.cuda.matmul if device == "cuda" else backends.mkldnn.matmul
    before = backends.fp32_precision
    matmul.fp32_precision, backends.fp32_precision = "none", "tf32"
    try:
        SVC(device=device).fit(X[::5], y[::5])
        assert matmul.fp32_precision == "tf32"
        backends.fp32_precision = "ieee"
        assert matmul.fp32_precision == "ieee"
    finally:
        backends.fp32_precision = before


def test_cuda_means_the_device_of_the_thread_that_asked(monkeypatch):
    cuda = __import__("torch").cuda
    monkeypatch.setattr(cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(cuda, "current_device", lambda: 3)
    with running(SVC(device="cuda"), 10, SolverOptions(1e-3)) as executor:
        assert executor.device == "cuda:3"


@pytest.mark.parametrize("kernel", [RBF(0.1), Laplacian(0.1), Matern(3, 0.5), Linear()], ids=str)
def test_very_wide_sparse_points_take_small_tiles(device, kernel, monkeypatch):
    random, widths, sum_terms = np.random.default_rng(0), [], DeviceEvaluator._sum_terms
    columns = random.choice(2**20, 500, replace=False)[random.integers(0, 500, 1500)]
    data = sparse.csr_array(
        (random.normal(size=1500), (np.arange(1500) // 5, columns)), (310, 2**20)
    )
    monkeypatch.setattr("mercer._evaluators.compiled.WIDE", 2**21)  # so no column is dropped
    monkeypatch.setattr(
        DeviceEvaluator,
        "_sum_terms",
        lambda self, z, x: widths.append(x.shape[1]) or sum_terms(self, z, x),
    )
    evaluator, tile = placed(kernel._make_evaluator(data), device, kernel), np.empty((310, 64))
    evaluator.fill(np.arange(290, 310), evaluator, np.arange(310), tile, 0)
    np.testing.assert_allclose(tile[:, :20], kernel(data, data[290:]), atol=1e-12)
    assert 0 < max(widths) <= 51


def test_dense_data_with_many_zeros_is_expanded_once(device, monkeypatch):
    data, kernel = mostly_zero(150, 300, 0.1)[0], RBF(0.01)
    evaluator = placed(kernel._make_evaluator(data), device, kernel)
    assert not evaluator.host.points.dense
    monkeypatch.setattr(DeviceEvaluator, "_entries", None)
    evaluator.fill(np.arange(150), evaluator, np.arange(150), tile := np.empty((150, 192)), 0)
    np.testing.assert_allclose(tile[:, :150], kernel(data), atol=1e-12)


def test_a_search(device):
    ours, local = (
        SVCCV(Cs=[1, 10], gammas=[0.1], device=d, tol=1e-6).fit(X[::2], y[::2])
        for d in (device, "cpu")
    )
    np.testing.assert_array_equal(
        ours.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"]
    )


def test_a_stored_model_needs_no_pytorch(device, tmp_path):
    model = SVC(device=device).fit(X, y)
    expected = model.predict(X[:50])
    assert isinstance(model._model.expansion._evaluator, DeviceEvaluator)
    mercer.save(model, tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, X[:50], expected)))
    code = """
import pickle, sys, mercer
pickled, X, expected = pickle.load(open("pickle", "rb"))
for model in (pickled, mercer.load("model")):
    assert (model.predict(X) == expected).all()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(model.set_params(device="cpu").predict(X[:50]), expected)
    assert not isinstance(model._model.expansion._evaluator, DeviceEvaluator)


def test_nothing_falls_back_in_silence(device, monkeypatch):
    for kernel in (Chi2(), lambda A, B: A @ B.T, RBF() * Linear()):
        with pytest.raises(ValueError, match="does not run on device"):
            SVC(kernel=kernel, device=device).fit(np.abs(X), y)
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        SVC(device="cuda:99").fit(X, y)
    with pytest.raises(ValueError, match="is not available"):
        SVC().fit(X, y).set_params(device="cuda:99").predict(X)
    with pytest.raises(ValueError, match="'device' parameter"):
        SVC(device="gpu").fit(X, y)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[torch\]"'):
        SVC(device=device).fit(X, y)
