import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from reference import assert_converged
from samples import blobs

MACHINES = [
    SVC(),
    SVC(multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    NuSVC(nu=0.453),
    SVR(),
    NuSVR(),
    OneClassSVM(nu=0.303),
]
pytestmark = pytest.mark.parametrize("machine", MACHINES, ids=str)
X, y = blobs(900, 3, width=4)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def test_a_finished_fit_has_next_to_nothing_left_to_do(either_solver, machine):
    model = clone(machine).set_params(warm_start=True).fit(X, y)
    cold = np.sum(model.n_iter_)
    assert np.sum(model.fit(X, y).n_iter_) <= cold / 20
    assert_converged(model, X, y)


def test_a_fit_that_was_cut_short_goes_on(either_solver, machine):
    steps = int(np.min(clone(machine).fit(X, y).n_iter_) // 3)
    model = clone(machine).set_params(warm_start=True, max_iter=steps)
    with pytest.warns(ConvergenceWarning):
        first, second = (model.fit(X, y).certificate_.dual_objective for _ in range(2))
    assert second > first
    assert_converged(model.set_params(max_iter=-1).fit(X, y), X, y)


def test_the_result_is_the_cold_optimum_whatever_changed(either_solver, machine):
    model = clone(machine).set_params(warm_start=True, tol=1e-8).fit(X[::2], y[::2])
    appended = np.r_[X[::2], X[1:100:2]], np.r_[y[::2], y[1:100:2]]
    for data, change in [
        (appended, {}),
        (appended, {"C": 20, "nu": 0.713}),
        (appended, {"C": 0.3, "nu": 0.611, "epsilon": 0.4, "gamma": 0.7}),
        (blobs(155, 5, width=2, seed=1), {}),
        (blobs(300, 2, width=7, seed=2), {"kernel": "poly", "gamma": 0.1, "coef0": 1}),
    ]:
        model.set_params(**{name: value for name, value in change.items() if hasattr(model, name)})
        expected = values(clone(model).fit(*data), data[0])
        np.testing.assert_allclose(values(model.fit(*data), data[0]), expected, atol=1e-5)
