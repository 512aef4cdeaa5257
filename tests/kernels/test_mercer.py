"""Mercer's condition, its witnesses, and the repair."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from mercer.kernels import RBF, Linear, Polynomial, Sigmoid, Spectrum, check_mercer, nearest_psd

X = np.random.default_rng(0).normal(size=(60, 3))


def test_the_sigmoid_is_not_positive_definite():
    report, gram = check_mercer(Sigmoid(1, 0), [[1], [2]]), np.tanh([[1, 2], [2, 4]])
    assert (bool(report), report.is_psd, report.is_symmetric) == (False, False, True)
    assert round(report.min_eigenvalue, 4) == -0.0909
    assert report.witness @ gram @ report.witness == pytest.approx(report.min_eigenvalue)
    assert report.violations.tolist() == [[0, 1]]


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_tolerance_scales_with_the_matrix_and_its_precision(scale, dtype):
    scale = dtype(scale if dtype is np.float64 else scale**0.1)
    gram = X.astype(dtype) @ X.T.astype(dtype)
    report = check_mercer(scale * gram)
    assert (report.is_psd, report.witness, len(report.violations)) == (True, None, 0)
    assert not check_mercer(scale * (gram - np.eye(60, dtype=dtype) / 100)).is_psd


def test_kernels_of_every_form():
    assert check_mercer(lambda A, B: A.astype("f4") @ B.T.astype("f4"), X)
    assert check_mercer(Spectrum(2), ["abc", "", "bcd"])
    assert check_mercer(sparse.eye_array(3))
    assert check_mercer(RBF(), sparse.coo_matrix(X), max_samples=9)
    assert check_mercer(np.zeros((2, 2)))
    assert not check_mercer(cdist, X)


def test_asymmetry_fails_without_a_witness():
    report = check_mercer([[2, 1], [0, 2]])
    assert (report.is_psd, report.is_symmetric, report.asymmetry, report.witness) == (
        False,
        False,
        1,
        None,
    )
    assert "symmetric: no" in str(report)


def test_a_sample_refutes_for_the_whole_input_but_proves_nothing():
    gram = Sigmoid()(X)
    for report in (check_mercer(Sigmoid(), X, max_samples=20), check_mercer(gram, max_samples=20)):
        assert report.rows.size == np.count_nonzero(report.witness) == 20
        assert report.witness @ gram @ report.witness == pytest.approx(report.min_eigenvalue)
        broken = [
            [i, j]
            for i in report.rows
            for j in report.rows
            if i < j and gram[i, j] ** 2 > gram[i, i] * gram[j, j]
        ]
        assert sorted(report.violations.tolist()) == broken != []
    text = str(check_mercer(RBF(), X, max_samples=20))
    assert "a sample of 20 out of 60 points" in text
    assert "never prove" in text


def test_a_claimed_feature_map():
    def claimed(root):
        return lambda X: np.c_[X**2, root * X[:, 0] * X[:, 1]]

    kernel, plane = Polynomial(2, coef0=0), X[:, :2]
    assert check_mercer(kernel, plane, feature_map=claimed(2**0.5)).feature_map_matches
    report = check_mercer(kernel(plane), plane, feature_map=claimed(1))
    assert (report.is_psd, report.feature_map_matches, bool(report)) == (True, False, False)
    assert "does not match" in str(report)


@given(st.integers(0, 999), st.integers(1, 8))
def test_the_repair_is_highams_nearest_matrix(seed, size):
    K = np.random.default_rng(seed).normal(size=(size, size))
    symmetric, repaired = (K + K.T) / 2, nearest_psd(K)
    np.testing.assert_allclose(repaired, (symmetric + linalg.polar(symmetric)[1]) / 2, atol=1e-12)
    assert check_mercer(repaired)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_mercer(Linear()), "needs the samples X"),
        (lambda: check_mercer(Linear, X), "a kernel object such as"),
        (lambda: check_mercer("rbf", X), "a kernel object such as"),
        (lambda: check_mercer(X), "must be square"),
        (lambda: check_mercer(np.eye(2), X), "2 rows, but X has 60"),
        (lambda: check_mercer(Linear(), X[:0]), "0 sample"),
        (lambda: check_mercer(Linear(), X, max_samples=0), "'max_samples'"),
        (lambda: check_mercer(Linear(), X, rtol=-1), "'rtol'"),
        (lambda: nearest_psd([[np.nan]]), "NaN"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
