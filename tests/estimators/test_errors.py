"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from mercer import SVC, SVR
from mercer.kernels import RBF

from samples import blobs

X, y = blobs()


def spoiled(array, value):
    array = np.array(array, float)
    array.flat[3] = value
    return array


BAD_DATA = [
    (spoiled(X, np.nan), y, None, "NaN"),
    (spoiled(X, np.inf), y, None, "infinity"),
    (sparse.csr_array(spoiled(X, np.nan)), y, None, "NaN"),
    (spoiled(X, 1e200), y, None, r"1e\+200"),
    (X, spoiled(y, np.nan), None, "NaN"),
    (X[:0], y[:0], None, "0 sample"),
    (X[:, :0], y, None, "0 feature"),
    (X[:, 0], y, None, "Expected 2D"),
    (X[:, :, None], y, None, "dim 3"),
    (X, y[:-1], None, "X has 40, y has 39"),
    (X, None, None, "y is None"),
    (X, X, None, "1d array"),
    (np.full((40, 2), "a"), y, None, "string"),
    (X, y, spoiled(y, -1), "row 3 has -1"),
    (X, y, spoiled(y, np.nan), "sample_weight contains NaN"),
    (X, y, 0 * y, "zero for every row"),
    (X, y, y[1:], r"expected \(40,\)"),
]


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize(("data", "target", "weights", "cause"), BAD_DATA)
def test_bad_data(kind, data, target, weights, cause):
    model = kind().fit(*blobs(width=5))
    before = dict(vars(model))
    with pytest.raises(ValueError, match=cause):
        model.fit(data, target, weights)
    assert all(vars(model)[name] is value for name, value in before.items())
    fresh = kind()
    with pytest.raises(ValueError, match=cause):
        fresh.fit(data, target, weights)
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.parametrize(
    ("target", "weights", "cause"),
    [(0 * y, None, "got 1 class"), (X[:, 0], None, "continuous"), (y, y, "two classes")],
)
def test_bad_labels(target, weights, cause):
    with pytest.raises(ValueError, match=cause):
        SVC().fit(X, target, weights)


BAD_PARAMETERS = {
    "C": [0, -1, np.nan, "1"],
    "kernel": ["gauss", 3, None],
    "gamma": [-1, "large", np.inf, None],
    "degree": [-1, 2.5],
    "coef0": [np.nan],
    "tol": [0, np.inf],
    "cache_size": [0],
    "max_iter": [-2, 1.5],
    "max_time": [0, "soon"],
    "n_jobs": [0, 1.5],
    "shrinking": ["yes"],
    "verbose": [-1],
    "class_weight": ["even", {0: -1}, [1, 2]],
    "decision_function_shape": ["all"],
    "epsilon": [-0.1],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, bad in BAD_PARAMETERS.items() for value in bad]
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=f"The '{name}' parameter of SV. must be .* Got"):
        (SVR if name == "epsilon" else SVC)(**{name: value}).fit(X, y)


def test_a_parameter_that_a_kernel_object_would_ignore():
    with pytest.raises(ValueError, match="kernel__gamma"):
        SVC(kernel=RBF(), gamma=2).fit(X, y)
    with pytest.raises(ValueError, match=r"kernel=RBF\(\)"):
        SVC(kernel=RBF).fit(X, y)


def test_bad_shapes_of_a_precomputed_kernel():
    with pytest.raises(ValueError, match="square"):
        SVC(kernel="precomputed").fit(X, y)
    with pytest.raises(ValueError, match="expecting 40 features"):
        SVC(kernel="precomputed").fit(X @ X.T, y).predict(X)


def test_bad_data_at_prediction():
    model = SVC(kernel="poly").fit(X, y)
    for data, cause in [
        (X[:, :1], "1 features"),
        (spoiled(X, np.nan), "NaN"),
        (1e120 * X, "overflow"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(data)


def test_a_damaged_sparse_matrix_is_refused_before_it_is_read():
    damaged = sparse.csr_array(X)
    damaged.indices[5] = 10**6
    with pytest.raises(ValueError, match="indices|index values"):
        SVC().fit(damaged, y)
