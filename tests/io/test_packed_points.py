import pickle

import numpy as np
import pytest
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn import svm

import mercer
from mercer import SVR
from mercer._model.packing import packed, unpacked
from mercer.io import TableModel, to_onnx
from mercer.kernels import MinMax

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(2, (300, 400)) * (RANDOM.random((300, 400)) < 0.05)
y = COUNTS[:, :50].sum(axis=1) + RANDOM.normal(size=300)


@pytest.mark.parametrize(
    ("X", "share"),
    [
        (COUNTS, 0.05),
        (COUNTS / 7, 0.1),
        (RANDOM.integers(256, size=(300, 400)), 0.3),
        (RANDOM.normal(size=(300, 400)).astype(np.float32), 0.55),
        (RANDOM.normal(size=(300, 400)), 1.05),
    ],
)
def test_files_and_pickles_are_small_and_lose_nothing(X, share, tmp_path):
    mercer.save(model := SVR().fit(X, y), path := tmp_path / "model.mercer")
    content = pickle.dumps(model)
    assert max(path.stat().st_size, len(content)) < share * model.support_vectors_.nbytes
    assert (b"format=3" in path.read_bytes()) == (share < 1)
    for loaded in mercer.load(path), pickle.loads(content):
        np.testing.assert_array_equal(loaded.support_vectors_, model.support_vectors_, strict=True)
        np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize("change", [{"shape": [10**6, 10**6]}, {"values": np.ones(3)}])
def test_parts_that_disagree_are_refused(change):
    with pytest.raises(ValueError, match="the packed points need"):
        unpacked(packed(COUNTS.astype(float)) | change)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_minmax_reaches_libsvms_optimum_also_in_onnx(form):
    pairs = COUNTS[:, None], COUNTS[:200]
    gram = np.minimum(*pairs).sum(axis=2) / np.maximum(*pairs).sum(axis=2)
    expected = svm.SVR(kernel="precomputed", C=4, tol=1e-8).fit(gram[:200], y[:200]).predict(gram)
    model = SVR(kernel=MinMax(), C=4).fit(form(COUNTS[:200]), y[:200])
    np.testing.assert_allclose(model.predict(form(COUNTS)), expected, atol=1e-5)
    rows = COUNTS.astype(float)
    rows[0, 399], rows[1, 0], expected[:2] = np.nan, -1, np.nan
    (found,) = InferenceSession(to_onnx(model).SerializeToString()).run(None, {"X": rows})
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_table_leaves_counts_as_they_are_for_minmax():
    X = np.column_stack([RANDOM.poisson(3, (300, 2)), RANDOM.uniform(0, 500, 300)])
    features = TableModel(SVR(kernel=MinMax())).fit(X, y).preprocess(X)
    np.testing.assert_allclose(features, X / [1, 1, X[:, 2].max()])
