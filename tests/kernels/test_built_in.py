"""What a kernel on numbers gets from its formula and its export alone."""

import pickle
import pickletools

import numpy as np
import pytest
from onnxruntime import InferenceSession

import mercer
from mercer import kernels
from mercer._cli import main
from mercer.io import TableModel, to_onnx
from mercer.kernels._base import CompiledKernel, built_in_kernels, needs_nonnegative

from samples import blobs

NUMERIC = [kind for kind in built_in_kernels().values() if issubclass(kind, CompiledKernel)]
X, y = blobs()


@pytest.mark.parametrize("kind", NUMERIC)
def test_it_has_a_name_in_the_command_a_file_and_a_graph(kind, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    name = "poly" if kind is kernels.Polynomial else kind.__name__.lower()
    assert main(["train", "--help"]) == 0
    assert f" {name}" in capsys.readouterr().out
    np.savetxt("data.csv", np.c_[np.abs(X), y], delimiter=",", header="a,b,y", comments="")
    assert main(["train", "data.csv", "-t", "y", "-e", "svc", "--kernel", name]) == 0
    model = mercer.load("data.mercer").estimator_
    assert type(model.kernel_) is kind
    session = InferenceSession(to_onnx(model).SerializeToString())
    (values,) = session.run(["decision_function"], {"X": np.abs(X)})
    np.testing.assert_allclose(values, model.decision_function(np.abs(X)), atol=1e-10)


@pytest.mark.parametrize("kind", NUMERIC)
def test_one_that_refuses_negative_values_is_given_none(kind):
    if needs_nonnegative(2 * kind()):
        with pytest.raises(ValueError, match="no negative values"):
            kind()(X)
    else:
        kind()(X)
    TableModel(mercer.SVC(kernel=2 * kind())).fit(np.abs(X), y)


@pytest.mark.parametrize(
    "thing",
    [
        sum(kind() for kind in NUMERIC),
        kernels.Normalized(kernels.Columns(kernels.Spectrum(), "text")) ** 2,
        kernels.RBF().section([1.0]),
        kernels.FeatureMap(kernels.Polynomial()).fit(X),
        kernels.MercerExpansion(kernels.RBF()).fit(X),
        kernels.check_mercer(kernels.RBF(), X),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_a_pickle_names_no_module_that_may_move(thing):
    words = {word for _, word, _ in pickletools.genops(pickle.dumps(thing)) if type(word) is str}
    assert {word for word in words if word.startswith("mercer.")} == {"mercer._pickles"}
