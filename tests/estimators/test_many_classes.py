import tracemalloc

import numpy as np
import pytest
from sklearn import svm

from mercer import SVC, NuSVC

from samples import blobs


def peak_megabytes(call, *arguments):
    call(*arguments)  # compile before measuring
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_prediction_holds_a_bounded_chunk(kernel, monkeypatch):
    monkeypatch.setattr("mercer._model.expansion.LARGEST_CHUNK", 2**20)
    X, y = blobs(600, 300, spread=0.2)
    model = SVC(kernel=kernel, probability=True, random_state=0, n_jobs=1).fit(X, y)
    one_vector_of_rows = 64 * 8 * model.intercept_.size / 2**20
    for method in (model.predict, model.decision_function, model.predict_proba):
        assert peak_megabytes(method, X[::6]) < 0.7 * one_vector_of_rows
    theirs = svm.SVC(kernel=kernel, tol=1e-7).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X[:9]), theirs.decision_function(X[:9]), 0, 1
    )
    np.testing.assert_array_equal(model.predict(X[::6]), theirs.predict(X[::6]))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("model", [SVC(), NuSVC()], ids=str)
def test_a_regression_target_is_refused_at_once(model):
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    with pytest.raises(ValueError, match="7,300 distinct labels.* 26,641,350 pairs.*use SVR"):
        model.fit(X, np.arange(20_000) % 7300)
