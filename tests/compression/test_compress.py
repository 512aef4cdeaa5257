"""`mercer.compress`, against formulas in NumPy and scikit-learn's kernels."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, OneClassSVM, compress
from mercer._compression import compress as entry
from mercer._compression import least_squares
from mercer._compression.least_squares import RIDGE, ranked
from mercer._compression.original import Original
from mercer._estimators.fitting import model_of
from mercer._utils.linalg import pivoted_cholesky
from mercer._utils.threads import ALONE, Threads
from mercer.io import TableModel
from mercer.kernels import Laplacian, Normalized, Spectrum

GAMMA = 0.5
RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(1200, 2)), RANDOM.normal(size=(2000, 2))
TARGET = np.sin(2 * X[:, 0]) + X[:, 1] + 0.4 * RANDOM.normal(size=len(X))
TWO, THREE = (TARGET > 0).astype(int), np.digitize(TARGET, [-0.6, 0.6])
CASES = {
    "svc": (SVC(probability=True, random_state=0), TWO),
    "ovo": (SVC(probability=True, random_state=0, decision_function_shape="ovo"), THREE),
    "ovr": (SVC(multi_class="ovr", probability=True, random_state=0), THREE),
    "ovr of two": (SVC(multi_class="ovr"), TWO),
    "crammer-singer": (SVC(multi_class="crammer_singer"), THREE),
    "nu-svc": (mercer.NuSVC(), TWO),
    "svr": (SVR(), TARGET),
    "nu-svr": (mercer.NuSVR(), TARGET),
    "quantile": (mercer.QuantileSVR(quantile=0.8), TARGET),
    "one-class": (OneClassSVM(nu=0.2), None),
    "nystroem": (mercer.NystroemSVC(n_components=60, random_state=0), THREE),
}


def fitted(name, rows=X):
    estimator, y = CASES[name]
    return type(estimator)(**estimator.get_params() | {"gamma": GAMMA}).fit(rows, y)


def agreement(small, model, rows=NEW):
    ours, theirs = small.predict(rows), model.predict(rows)
    return r2_score(theirs, ours) if theirs.dtype.kind == "f" else np.mean(ours == theirs)


def change(small, model):
    """The norm of each function's change, plus that of its intercept."""
    norms = []
    for f, g in zip(model.functions_, small.functions_, strict=True):
        coef = np.concatenate([f.coef, -g.coef])
        square = coef @ rbf_kernel(np.vstack([f.points, g.points]), gamma=GAMMA) @ coef
        norms.append(np.sqrt(max(square, 0)))
    return norms + np.abs(small.intercept_ - model.intercept_)


@pytest.mark.parametrize("sample", [X, None], ids=["X", "points"])
@pytest.mark.parametrize("name", CASES)
def test_every_estimator(name, sample):
    before = pickle.dumps(model := fitted(name))
    small = compress(model, 25, X=sample)
    assert pickle.dumps(model) == before
    assert (type(small), small.get_params()) == (type(model), model.get_params())
    assert small.components_.shape == (25, 2)
    assert agreement(small, model) > (0.9 if name == "one-class" and sample is None else 0.98)
    if hasattr(model, "predict_proba"):
        assert np.abs(small.predict_proba(NEW) - model.predict_proba(NEW)).mean() < 0.01
    found, exact = small.compression_, change(small, model)
    assert (found.n_components, found.sample) == (25, "points" if sample is None else "X")
    assert found.curve["n_components"].tolist() == [1, 3, 6, 12, 25]
    assert found.curve["agreement"][-1] == found.agreement
    assert (exact <= found.error_bound).all()
    np.testing.assert_allclose(found.error_bound, exact, rtol=0.01)
    certificate = small.certificate_
    assert not certificate.converged
    assert (certificate.duality_gap, certificate.dual_objective) == (np.inf, -np.inf)


def test_the_bound_holds_near_and_far_and_after_a_second_compression():
    model, rows = fitted("svr"), np.vstack([NEW, 3 * NEW, 100 * NEW])
    once = compress(model, 30, X=X)
    twice = compress(once, 8, X=X)
    assert (once.compression_.original_size, twice.compression_.original_size) == (
        len(model.support_),
        30,
    )
    for small, large in (once, model), (twice, once), (twice, model):
        moved = np.abs(small.predict(rows) - large.predict(rows)).max()
        assert moved <= change(small, large)[0] <= small.compression_.error_bound[0]


def test_the_bound_allows_for_rounding_where_nothing_is_lost():
    model = SVR(kernel="linear", C=100).fit(X, TARGET)
    small = compress(model, 50)
    assert len(small.components_) == 2
    np.testing.assert_allclose(small.coef_, model.coef_, rtol=1e-9)
    lost = np.linalg.norm(small.coef_ - model.coef_) + abs(small.intercept_ - model.intercept_)
    assert lost <= small.compression_.error_bound < np.inf


def test_the_agreement_is_of_rows_that_were_not_fitted():
    """With a point for nearly every row, any that were fitted would be matched."""
    rows = np.random.default_rng(1).normal(size=(200, 30))
    model = SVR(kernel=Laplacian(1.0), C=100, epsilon=0).fit(rows, rows[:, 0])
    assert compress(model, 160).compression_.agreement < 0.1
    model = fitted("svr")
    small = compress(model, 4, X=NEW)
    assert small.compression_.held_out_rows == 400
    assert small.compression_.agreement == pytest.approx(agreement(small, model, X), abs=0.03)


@pytest.mark.parametrize(("name", "wanted"), [("ovo", 0.99), ("svr", 0.9995), ("one-class", 0.98)])
def test_the_smallest_model_that_agrees(name, wanted):
    small = compress(model := fitted(name), X=NEW, agreement=wanted)
    size, curve = len(small.components_), small.compression_.curve
    assert small.compression_.agreement >= wanted
    smaller = curve["n_components"] < size
    assert (curve["agreement"][smaller] < wanted).all()
    assert curve["n_components"][smaller][-1] >= min(size - 1, size / 1.1)
    np.testing.assert_array_equal(compress(model, size, X=NEW).components_, small.components_)


def test_an_agreement_out_of_reach_is_an_error():
    with pytest.raises(
        ValueError, match=r"No model on up to 3 of .* agreement=0.999\. The best has"
    ):
        compress(fitted("svr"), 3, X=X, agreement=0.999)


def test_a_model_that_cannot_reach_the_default_agreement_stays_whole():
    rows, target = 100 * np.eye(40), np.random.default_rng(0).normal(size=40)
    model = SVR(gamma=1, epsilon=0).fit(rows, target)  # no point can stand in for another
    with pytest.warns(UserWarning, match=r"agreement=0\.995\. The best has .* All points are kept"):
        whole = compress(model)
    assert (whole.compression_.n_components, whole.compression_.agreement) == (40, 1)
    np.testing.assert_array_equal(whole.predict(rows), model.predict(rows))


def test_too_few_rows_to_show_the_default_agreement():
    with pytest.raises(ValueError, match=r"Only 3\d rows .* agreement=0\.995"):
        compress(fitted("svc"), X=X[:100])


@pytest.mark.parametrize("seed", range(3))
def test_the_agreement_holds_within_a_rare_class(seed):
    random = np.random.default_rng(seed)

    def draw(size):
        rows, rare = random.normal(size=(size, 4)), random.random(size) < 0.003
        centres = 5 * np.vstack([np.eye(4), -np.eye(4)])[random.integers(0, 6, size)]
        return np.where(rare[:, None], centres + 0.3 * rows, rows), rare

    (rows, rare), (new, new_rare) = draw(20_000), draw(100_000)
    model = SVC(C=10).fit(rows, rare)
    small = compress(model, X=rows)
    assert len(small.components_) < len(model.support_) / 2
    assert small.predict(new[new_rare]).mean() > model.predict(new[new_rare]).mean() - 0.07


@pytest.mark.parametrize("epsilon", [0.1, 100])
def test_a_model_that_is_small_enough_keeps_its_points(epsilon):
    model = SVR(epsilon=epsilon).fit(X[:50], TARGET[:50])
    small = compress(model, 50)
    np.testing.assert_array_equal(small.components_, model.support_vectors_)
    np.testing.assert_array_equal(small.predict(NEW), model.predict(NEW))
    assert (small.compression_.agreement, small.compression_.error_bound.tolist()) == (1, [0])


@pytest.mark.parametrize("kernel", ["rbf", "linear", "sigmoid"])
def test_points_that_are_all_the_same(kernel):
    model = SVR(kernel=kernel, gamma=1).fit(np.zeros((40, 2)), TARGET[:40])
    np.testing.assert_allclose(compress(model, 5).predict(NEW), model.predict(NEW), atol=1e-9)


def test_a_one_class_model_still_rejects_what_is_far():
    small = compress(model := fitted("one-class"), 2, X=X)
    assert small.offset_ == model.offset_
    assert small.predict([[50, 50]]) == -1
    with pytest.raises(ValueError, match="agreement on them says nothing"):
        compress(model, agreement=0.9)


def test_threads_change_nothing():
    first, second = (compress(fitted("ovo").set_params(n_jobs=n), 70, X=NEW) for n in (1, 3))
    np.testing.assert_array_equal(first.decision_function(NEW), second.decision_function(NEW))


@pytest.mark.parametrize("checks", [1, 30, 100])
def test_an_interrupt_ends_it(monkeypatch, checks):
    model, calls = fitted("svr").set_params(n_jobs=1), itertools.count()

    def check(_):
        if next(calls) == checks:
            raise KeyboardInterrupt

    monkeypatch.setattr(Threads, "check", check)
    with pytest.raises(KeyboardInterrupt):
        compress(model, 20, X=X)


def test_only_a_sample_of_many_rows_is_read(monkeypatch):
    monkeypatch.setattr(entry, "MOST_ROWS", 500)
    many = np.broadcast_to(NEW[:, :1], (len(NEW), 2)).astype(np.float32)
    assert compress(fitted("svr"), 5, X=many).compression_.held_out_rows == 100


@pytest.mark.parametrize("fitted_on", [sparse.csr_array, np.asarray])
@pytest.mark.parametrize("given", [sparse.csr_matrix, np.asarray, np.ndarray.tolist])
def test_sparse_and_dense_mix(fitted_on, given):
    small = compress(model := fitted("svr", fitted_on(X)), 30, X=given(X))
    assert sparse.issparse(small.components_) == (fitted_on is sparse.csr_array)
    assert agreement(small, model) > 0.995


def test_mostly_zero_points_keep_their_zeros():
    rows = np.hstack([X, np.eye(12)[np.arange(len(X)) % 12]])
    small = compress(SVR().fit(rows, TARGET), 10, X=rows)
    assert (np.count_nonzero(small.components_, axis=1) == 3).all()


def test_isolated_points_survive_a_cut_of_the_candidates(monkeypatch):
    monkeypatch.setattr(least_squares, "MOST_VALUES", 2**15)
    far = np.column_stack([10.0 * np.arange(1, 6), np.zeros(5)])
    model = SVR(kernel=Laplacian(1.0)).fit(np.vstack([X, far]), np.append(TARGET, np.full(5, 9)))
    small = compress(model, 100, X=np.vstack([X, far.repeat(5, axis=0)]))
    np.testing.assert_allclose(small.predict(far), model.predict(far), atol=0.1)


def test_strings():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("abc"), 12)) for _ in range(300)]
    y = [text.count("ab") + random.normal() for text in texts]
    model = SVR(kernel=Normalized(Spectrum(2))).fit(texts, y)
    small = compress(model, 40, X=texts)
    assert len(small.components_) == 9  # as many as there are pairs of letters
    assert set(small.components_) <= set(texts)
    np.testing.assert_allclose(small.predict(texts), model.predict(texts), atol=1e-8)


def test_a_precomputed_kernel():
    gram, new = rbf_kernel(X, gamma=GAMMA), rbf_kernel(NEW, X, gamma=GAMMA)
    model = SVR(kernel="precomputed").fit(gram, TARGET)
    small = compress(model, 30, X=gram)
    assert set(small.components_) <= set(model.support_)
    moved = np.abs(small.predict(new) - model.predict(new)).max()
    assert moved <= small.compression_.error_bound[0] < np.inf
    for other in new, new[: len(X)]:
        small = compress(model, 30, X=other)
        assert small.compression_.error_bound[0] == np.inf
        assert agreement(small, model, new) > 0.995
    with pytest.raises(ValueError, match="precomputed kernel holds no kernel values"):
        compress(model, 30)


def negative_distance(A, B):
    return -np.linalg.norm(A[:, None] - B[None], axis=2)


@pytest.mark.filterwarnings("ignore:.*not positive semidefinite")
@pytest.mark.parametrize(
    ("kernel", "bounded"), [("sigmoid", False), (negative_distance, False), (rbf_kernel, True)]
)
def test_only_a_semidefinite_kernel_has_a_bound(kernel, bounded):
    model = SVR(kernel=kernel, gamma=0.05 if kernel == "sigmoid" else "scale").fit(
        X[:400], TARGET[:400]
    )
    small = compress(model, 40, X=X)
    assert np.isfinite(small.compression_.error_bound[0]) == bounded
    assert agreement(small, model) > 0.99


def test_a_search_and_a_pipeline_are_copied():
    search = SVCCV(Cs=[1, 10], gammas=[GAMMA], cv=2)
    model = make_pipeline(StandardScaler(), search).fit(10 * X, TWO)
    small = compress(model, 12, X=10 * X)
    assert small[0] is not model[0]
    assert (type(small[-1]), small[-1].best_params_) == (SVCCV, search.best_params_)
    assert len(small[-1].components_) == 12
    assert not hasattr(search, "components_")
    assert agreement(small, model, 10 * NEW) > 0.98


def test_a_table_models_bound_is_in_the_targets_units():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": np.array(["x", "y"])[TWO]})
    model = TableModel(SVR()).fit(table, 1000 * TARGET)
    small = compress(model, 20, X=table)
    assert small.components_.shape[0] == 20
    assert agreement(small, model, table) > 0.99
    bound = small.estimator_.compression_.error_bound * np.std(1000 * TARGET)
    np.testing.assert_allclose(small.compression_.error_bound, bound)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(({"n_components": bad}, "'n_components' parameter") for bad in (0, 2.5, True, "3")),
        *(({"agreement": bad}, "'agreement' parameter") for bad in (0, 99.5, np.nan, "1")),
        ({"X": X[:9]}, "X has 9 rows"),
        ({"X": X[:, :1]}, "1 features"),
        ({"X": X * np.nan}, "NaN"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        compress(fitted("svr"), **arguments)


def test_bad_models():
    with pytest.raises(NotFittedError):
        compress(SVC(), 5)
    with pytest.raises(TypeError, match="sklearn's SVC cannot be compressed"):
        compress(svm.SVC().fit(X, TWO), 5)


@pytest.mark.parametrize("panel", [None, 128])
def test_the_pivoted_factor_is_numpys(panel):
    factor = np.random.default_rng(0).normal(size=(300, 400))
    matrix, right = factor @ factor.T, factor[:, :2]
    found = pivoted_cholesky(matrix.copy(), right.copy(), 290, np.zeros(300), ALONE, panel=panel)
    expected = np.linalg.cholesky(matrix[np.ix_(found.order, found.order)])
    np.testing.assert_allclose(found.factor, expected, atol=1e-9)
    np.testing.assert_allclose(expected @ found.weights, right[found.order], atol=1e-9)


def test_elimination_drops_what_least_squares_would_miss_least():
    model = fitted("svr")
    original, points = Original(model_of(model), X, ALONE), model.support_vectors_
    values = model.predict(X) - model.intercept_

    def solve(chosen):
        block, at = rbf_kernel(X, points[chosen], gamma=GAMMA), model.functions_[0](points[chosen])
        block, targets = block - block.mean(axis=0), values - values.mean()
        right = block.T @ targets + RIDGE * at
        ridge = RIDGE * rbf_kernel(points[chosen], gamma=GAMMA)
        coef = np.linalg.solve(block.T @ block + ridge, right)
        return coef @ right, coef

    kept = list(range(10))
    ranking = ranked(original, np.arange(10), original.sample(X), 4)
    while len(kept) > 4:
        kept = max(
            (kept[:at] + kept[at + 1 :] for at in range(len(kept))), key=lambda c: solve(c)[0]
        )
    assert sorted(ranking.positions) == kept
    coef = ranking.solution(original, 4).coef[:, 0]
    np.testing.assert_allclose(coef, solve(ranking.positions)[1], rtol=1e-8)


@pytest.mark.parametrize("name", ["ovo", "one-class"])
def test_the_gradient_in_the_points_is_that_of_finite_differences(name):
    original = Original(model_of(fitted(name)), X, ALONE)
    sample = original.sample(X[:40])
    start = ranked(original, np.arange(10), sample, 5).solution(original, 5)
    objective, (points, step) = (
        least_squares._Objective(original, start, sample),
        NEW[:10].reshape(2, 5, 2),
    )
    ahead, behind = (objective.at(points + h * step)[0] for h in (1e-5, -1e-5))
    slope = 4 * GAMMA * np.vdot(objective.at(points)[1], step)
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-6)
