"""A public class gives its public module, which is what skops and MLflow store and ask to trust."""

import doctest
import inspect
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import skops.io

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput
from mercer.io import TableModel
from mercer.kernels import RBF, Linear

from samples import blobs

CLASSES = [
    (module, name)
    for module in ("mercer", "mercer.io", "mercer.kernels")
    for name in import_module(module).__all__
    if inspect.isclass(getattr(import_module(module), name))
]
X, y = blobs(60)


@pytest.mark.parametrize(("module", "name"), CLASSES)
def test_a_class_gives_its_public_module(module, name):
    assert getattr(import_module(module), name).__module__ == module


@pytest.mark.parametrize(("module", "name"), CLASSES)
def test_the_examples_of_a_class_and_its_methods(module, name, tmp_path, monkeypatch):
    """`--doctest-modules` looks for a class only in the module that the class gives."""
    monkeypatch.chdir(tmp_path)
    kind = getattr(import_module(module), name)
    for examples in doctest.DocTestFinder().find(kind, module=False, globs={name: kind}):
        assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples).failed == 0


def test_it_does_so_however_it_was_first_imported():
    code = """
import sys, mercer
assert not {"numpy", "sklearn", "numba"} & set(sys.modules)
print(type(mercer.SVCCV(Cs=[1], gammas=[1], cv=2).fit([[0], [1]] * 2, [0, 1] * 2).best_estimator_))
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"<class 'mercer.SVC'>"


def test_a_subclass_keeps_its_own_module():
    class SVC(mercer.SVC):
        pass

    assert SVC.__module__ == __name__


@pytest.mark.parametrize(
    ("model", "target", "names"),
    [
        (SVC(probability=True), y, "SVC kernels.RBF"),
        (SVCCV(Cs=[1], gammas=[1], threshold="f1"), y, "SVC SVCCV kernels.RBF"),
        (SVR(kernel=RBF() + Linear()), y, "SVR kernels.Linear kernels.RBF kernels.Sum"),
        (
            TableModel(MultiOutput(Conformal(SVR()))),
            X,
            "Conformal MultiOutput SVR io.TableModel kernels.RBF",
        ),
    ],
)
def test_a_skops_file_opens_if_public_names_are_trusted(model, target, names):
    content = skops.io.dumps(model.fit(X, target))
    trusted = [f"mercer.{name}" for name in names.split()]
    assert skops.io.get_untrusted_types(data=content) == trusted
    copy = skops.io.loads(content, trusted=trusted)
    np.testing.assert_array_equal(copy.predict(X), model.predict(X))
