"""Cached, mirrored and narrowed kernel rows are the rows of the Gram matrix."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from mercer import NuSVC
from mercer._evaluators.tiling import symmetric_product
from mercer._solver.gram.cache import Gram, KernelCache, open_rows
from mercer._solver.gram.scores import Scores
from mercer._utils.threads import Threads
from mercer.kernels import RBF

SIZE = 2500
X = np.random.default_rng(0).normal(size=(SIZE, 200))
K = rbf_kernel(X, gamma=0.004)


def evaluator_of(float32):
    exact = RBF(gamma=0.004)._make_evaluator(X)
    return exact.float32 if float32 else exact


def assert_product(found, coef, block, samples, float32):
    bound = (1e-5 if float32 else 1e-13) * np.abs(coef).sum()
    np.testing.assert_allclose(found, coef @ K[np.ix_(block, samples)], rtol=0, atol=bound)


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("rows", [300, 900, SIZE])
def test_a_cache_through_eviction_and_narrowing(float32, rows):
    rng, evaluator = np.random.default_rng(rows), evaluator_of(float32)
    memory = int(rows * (SIZE + 64) * np.dtype(evaluator.dtype).itemsize / 0.75)
    with Threads(2) as threads, (gram := Gram(evaluator, threads, memory)).workspace() as room:
        view = open_rows(gram, evaluator, np.arange(SIZE), room)
        for turn in range(12):
            assert isinstance(view, KernelCache)
            block = np.sort(rng.choice(view.samples.size, rng.integers(1, 500), replace=False))
            if turn % 4 > 1 and view.held is not None:  # as a solver orders it
                block = block[np.argsort(~view.held[block], kind="stable")]
            points = view.samples[block]
            square = view.square(block)
            np.testing.assert_allclose(
                square[:, : block.size], K[np.ix_(points, points)], atol=1e-5 if float32 else 1e-13
            )
            assert not square[:, block.size :].any()
            coef = rng.normal(size=(1 + turn % 2, block.size)) * (rng.random(block.size) < 0.7)
            assert_product(view.product(block, coef), coef, points, view.samples, float32)
            if turn % 3 == 2:
                keep = rng.random(view.samples.size) < 0.8
                lacking = view.count_misses(np.flatnonzero(keep))
                view = view.shrunk_to(keep)
                assert view.count_misses(np.arange(view.samples.size)) == lacking


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("size", [1, 127, 128, 129, 700, 2177, SIZE])
def test_one_triangle_gives_the_whole_product_on_any_number_of_threads(float32, size):
    rng, evaluator = np.random.default_rng(size), evaluator_of(float32)
    points, coef = rng.permutation(SIZE)[:size], rng.normal(size=size)
    alone = symmetric_product(evaluator, points, coef, Threads(1))
    assert_product(alone, coef, points, points, float32)
    with Threads(3) as threads:
        np.testing.assert_array_equal(symmetric_product(evaluator, points, coef, threads), alone)


def test_a_working_set_too_large_for_the_cache_leaves_its_new_rows_there():
    gram = Gram(evaluator_of(True), Threads(1), int(300 * (SIZE + 64) * 4 / 0.75))
    with gram.workspace() as room:
        view = open_rows(gram, gram.exact, np.arange(SIZE), room)
        for block in (np.arange(280), np.arange(560), np.arange(280, 840)):
            square, coef = view.square(block), np.ones((1, block.size))
            np.testing.assert_allclose(square[:, : block.size], K[np.ix_(block, block)], atol=1e-5)
            assert_product(view.product(block, coef), coef, block, view.samples, True)
            assert view.count_misses(block[-280:]) == 0


def test_a_tighter_solve_goes_on_from_the_last_scores(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    y, resumed, resume = X[:, 0] + 2 * rng.normal(size=6000) > 0, [], Scores.resume

    def watched(*arguments):
        resumed.append(resume(*arguments))
        return resumed[-1]

    monkeypatch.setattr(Scores, "resume", watched)
    model = NuSVC(nu=0.69, gamma=0.5).fit(X, y)
    assert resumed
    assert all(resumed)
    margins = np.where(y, 1, -1) * model.decision_function(X)
    weight = np.zeros(y.size)
    weight[model.support_] = np.abs(model.dual_coef_[0])
    gap = margins[weight > 0].max() - margins[weight < weight.max()].min()
    assert gap <= model.certificate_.kkt_gap + 1e-9 <= 1e-3
