"""Models whose points are not training rows: attributes, files, ONNX and pictures."""

import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from onnxruntime import InferenceSession
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from mercer import SVC, SVR, compress, plot
from mercer.io import DataError, save_libsvm_model, to_onnx
from mercer.io._native.model_file import read_arrays, write_arrays

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2))
TARGET = X[:, 0] * X[:, 1] + 0.3 * RANDOM.normal(size=300)
TWO, THREE = (TARGET > 0).astype(int), np.digitize(TARGET, [-0.3, 0.3])
CASES = {
    "svc": (SVC(probability=True, random_state=0), TWO, plot.boundary),
    "ovo": (SVC(), THREE, plot.regions),
    "ovr": (SVC(multi_class="ovr"), THREE, plot.claims),
    "ovr of two": (SVC(multi_class="ovr"), TWO, plot.boundary),
    "crammer-singer": (SVC(multi_class="crammer_singer"), THREE, plot.regions),
    "svr": (SVR(), TARGET, plot.tube),
    "nu-svr": (mercer.NuSVR(), TARGET, plot.tube),
    "one-class": (mercer.OneClassSVM(), None, plot.boundary),
    "nystroem": (mercer.NystroemSVR(n_components=12, random_state=0), TARGET, plot.tube),
}


def on_components(name):
    estimator, y, _ = CASES[name]
    model = clone(estimator).fit(X, y)
    return model if name == "nystroem" else compress(model, 12, X=X)


@pytest.mark.parametrize("name", CASES)
def test_files_pickles_and_onnx_give_the_same_model(name, tmp_path):
    mercer.save(model := on_components(name), path := tmp_path / "small.mercer")
    assert b"format=2" in path.read_bytes()
    assert model.__getstate__()["mercer"]["format"] == 2
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(model, m)]
    for other in mercer.load(path), pickle.loads(pickle.dumps(model)):
        assert not other.components_.flags.writeable
        assert other.certificate_ == model.certificate_
        for attribute in "components_", "compression_", "validation_curve_":
            np.testing.assert_equal(
                getattr(other, attribute, None), getattr(model, attribute, None)
            )
        for method in methods:
            np.testing.assert_array_equal(getattr(other, method)(X), getattr(model, method)(X))
    outputs = InferenceSession(to_onnx(model).SerializeToString()).run(methods, {"X": X})
    for method, output in zip(methods, outputs, strict=True):
        np.testing.assert_allclose(output, getattr(model, method)(X), atol=1e-9)


def test_a_model_on_support_vectors_is_still_format_1(tmp_path):
    mercer.save(model := SVC().fit(X, TWO), path := tmp_path / "exact.mercer")
    assert b"format=1" in path.read_bytes()
    assert model.__getstate__()["mercer"]["format"] == 1
    assert not hasattr(model, "components_")


@pytest.mark.parametrize(
    ("name", "field", "key", "value", "cause"),
    [
        ("svr", "compression", "original_size", -1, "whole numbers"),
        ("svr", "compression", "agreement", "high", "must be a number"),
        ("svr", "compression", "sample", "other", "no known kind"),
        ("svr", "compression", "curve", None, "sizes and their agreement"),
        ("svr", "compression", "error_bound", [1.0], "error bounds must be a vector of 1"),
        ("nystroem", "validation_curve", "score", None, "curve's score"),
        ("ovo", "coefficients", "starts", None, "starts"),
        ("ovo", "classes", "method", "other", "unknown method"),
    ],
)
def test_a_wrong_field_is_refused(tmp_path, name, field, key, value, cause):
    mercer.save(on_components(name), path := tmp_path / "small.mercer")
    arrays = read_arrays(path)
    record = json.loads(arrays["model"].tobytes())
    record["machine"][field][key] = value
    write_arrays(arrays | {"model": np.frombuffer(json.dumps(record).encode(), np.uint8)}, path, 2)
    with pytest.raises(DataError, match=cause):
        mercer.load(path)


@pytest.mark.parametrize(("name", "reason"), [("ovo", "compressed to"), ("nystroem", "a basis of")])
def test_what_needs_support_vectors_is_refused_by_name(name, reason, tmp_path):
    model = on_components(name)
    for attribute in "dual_coef_", "support_", "support_vectors_", "n_support_":
        with pytest.raises(AttributeError, match=f"{attribute} is not .*{reason} 12 components"):
            getattr(model, attribute)
    with pytest.raises(ValueError, match=f"LIBSVM .*{reason} 12 components"):
        save_libsvm_model(model, tmp_path / "refused.model")


def test_the_functions_are_sums_over_the_components():
    model = on_components("svc")
    (function,) = model.functions_
    assert sorted(function.points.tolist()) == sorted(model.components_.tolist())
    values = rbf_kernel(X, function.points, gamma=model.kernel_.gamma) @ function.coef
    np.testing.assert_allclose(values + model.intercept_, model.decision_function(X), atol=1e-10)


def test_a_warm_start_begins_afresh():
    model = on_components("ovo").set_params(warm_start=True).fit(X, THREE)
    np.testing.assert_array_equal(model.dual_coef_, SVC().fit(X, THREE).dual_coef_)
    assert not hasattr(model, "compression_")


def text_of(axes):
    figure = np.ravel(axes)[0].figure
    return " ".join(word for text in figure.findobj(Text) for word in text.get_text().split())


@pytest.mark.parametrize("name", CASES)
def test_pictures_do_not_blame_the_rows(name):
    _, y, draw = CASES[name]
    axes = Figure().subplots(1, 2 if draw is plot.claims else 1)
    draw(on_components(name), X, y, ax=axes)
    text = text_of(axes)
    assert "training rows" not in text
    assert "Only they" not in text
    assert ("12 components" in text) == (draw in (plot.boundary, plot.tube))


def test_a_precomputed_kernel_is_stored_and_drawn(tmp_path):
    gram = rbf_kernel(X)
    small = compress(SVC(kernel="precomputed").fit(gram, TWO), 12, X=gram)
    mercer.save(small, path := tmp_path / "small.mercer")
    np.testing.assert_array_equal(mercer.load(path).predict(gram), small.predict(gram))
    assert "12 components" in text_of(plot.boundary(small, gram, TWO, ax=Figure().subplots()))
