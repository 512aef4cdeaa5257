"""Repeated rows share one variable, and the model still speaks of the rows as given."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR
from mercer._solver.solve import Solver
from mercer._training.exact.repeats import first_alike
from mercer.kernels import Normalized, Spectrum

from reference import assert_converged, assert_optimal, dense, solve_qp

DISTINCT = 150


def repeated(classes=2, size=2400, seed=0):
    """A few points, each of which comes with several targets."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(DISTINCT, 3))[rng.integers(DISTINCT, size=size)]
    return X, np.clip(np.round(X[:, 0] + rng.normal(size=size) / 2), 0, classes - 1).astype(int)


@pytest.fixture
def variables(monkeypatch):
    """The number of variables in each call of the solver."""
    sizes, original = [], Solver.solve

    def solve(self, problems, *rest):
        sizes.append(problems.samples.size)
        original(self, problems, *rest)

    monkeypatch.setattr(Solver, "solve", solve)
    return sizes


ESTIMATORS = [
    SVC(class_weight="balanced"),
    SVC(multi_class="ovr"),
    SVC(multi_class="crammer_singer"),
    NuSVC(nu=0.2, gamma=3.0),
    SVR(),
    NuSVR(),
    QuantileSVR(quantile=0.2),
    OneClassSVM(nu=0.2),
]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_every_formulation_is_optimal_on_the_rows_as_given(estimator, weighted, variables):
    X, y = repeated(3)
    weights = np.random.default_rng(1).integers(0, 4, len(y)) / 3 if weighted else None
    if isinstance(estimator, NuSVC):  # a row in both classes would leave no margin
        y = np.digitize(X[:, 0], [-0.5, 0.5])
    model = clone(estimator).fit(X, y, sample_weight=weights)
    assert max(variables) <= 6 * DISTINCT
    assert_converged(model, X, y, weights)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_the_objective_is_clarabels(layout, variables):
    X, y = repeated()
    model = SVC(C=0.3, tol=1e-7).fit(layout(X), y)
    assert max(variables) <= 2 * DISTINCT
    rows, counts = np.unique(np.c_[X, 2.0 * y - 1], axis=0, return_counts=True)
    sign, reach = rows[:, -1], 0.3 * counts * rows[:, -1]
    K, box = model.kernel_(rows[:, :-1]), (np.minimum(reach, 0), np.maximum(reach, 0))
    _, minimum = solve_qp(sparse.csc_array(K), -sign, np.ones((1, len(K))), [0], *box)
    np.testing.assert_allclose(model.certificate_.dual_objective, -minimum, rtol=1e-8)
    assert_optimal(model, X, y)


def test_at_most_one_of_each_kind_of_row_is_a_free_support_vector():
    X, y = repeated()
    model = SVC().fit(X, y)
    free = model.support_[np.abs(dense(model.dual_coef_)[0]) < 1]
    assert len(np.unique(np.c_[X, y][free], axis=0)) == free.size > 0


def test_repeated_texts(variables):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcd"), 12)) for _ in range(DISTINCT)]
    texts = [words[i] for i in rng.integers(DISTINCT, size=2100)]
    y = [text.count("a") + rng.integers(2) > 3 for text in texts]
    model = SVC(kernel=Normalized(Spectrum(2))).fit(texts, y)
    assert max(variables) <= 2 * DISTINCT
    assert_optimal(model, texts, y)


def test_a_checkpoint_and_a_warm_start_hold_the_rows_as_given(tmp_path):
    X, y = repeated()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SVC(C=30, max_iter=50).fit(X, y, checkpoint=tmp_path / "checkpoint")
    model = SVC(C=30, warm_start=True).fit(X, y, checkpoint=tmp_path / "checkpoint")
    assert_optimal(model, X, y)
    steps = model.n_iter_[0]
    assert model.fit(X, y).n_iter_[0] < steps / 4


def test_rows_that_only_look_alike_stay_apart():
    """These two have one projection, since the difference is lost beside the first column."""
    X = np.tile([[1e20, 0.0], [1e20, 1.0]], (1100, 1))
    alike = first_alike(X, np.zeros(len(X)))
    np.testing.assert_array_equal(X[alike], X)
    assert np.unique(alike).size < len(X)
