"""An installed package has no manual, so each public docstring lists its parameters and attributes."""

import dataclasses
import inspect
import re
import subprocess
import sys
from importlib import import_module

import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, Conformal, MultiOutput, NuSVR, OneClassSVM, SearchCV
from mercer._utils.docstrings import documented
from mercer.io import TableModel, load_libsvm_model, save_libsvm_model
from mercer.kernels import FeatureMap, Linear, MercerExpansion

from samples import blobs

MODULES = ["mercer", *(f"mercer.{name}" for name in ("kernels", "io", "plot", "distributed"))]


def is_ours(member):
    return (getattr(getattr(member, "fget", member), "__module__", "") or "").startswith("mercer")


def public_things():
    """Yield each public name, and each public method and property that we wrote for a class."""
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield name, (thing := getattr(module, name))
            for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                is_code = callable(value) or isinstance(value, property)
                if (member[0] != "_" or member == "__call__") and is_code and is_ours(value):
                    yield f"{name}.{member}", value


THINGS = dict(public_things())
ESTIMATORS = [
    name
    for name, thing in THINGS.items()
    if inspect.isclass(thing) and issubclass(thing, BaseEstimator) and hasattr(thing, "fit")
]


def entries(thing, title):
    """Return the names in a section, each with its type. Each must have a description."""
    text = inspect.getdoc(thing) or ""
    section = re.search(rf"(?ms)^{title}\n-+\n(.*?)(?=^[\w ]+\n-+\n|\Z)", text)
    found = {}
    for heading, described in re.findall(r"(?m)^(\S.*)(\n +\S)?", section[1] if section else ""):
        assert described, f"{heading!r} has no description"
        names, _, kind = heading.partition(" : ")
        found |= dict.fromkeys((name.strip("* ") for name in names.split(",")), kind)
    return found


def parameters_of(thing):
    is_exception = inspect.isclass(thing) and not inspect.isfunction(thing.__init__)
    if isinstance(thing, property) or (is_exception and issubclass(thing, BaseException)):
        return {}
    return {name: p for name, p in inspect.signature(thing).parameters.items() if name != "self"}


@pytest.mark.parametrize("name", THINGS)
def test_a_docstring_lists_the_parameters(name):
    docstring, parameters = inspect.getdoc(thing := THINGS[name]), parameters_of(thing)
    assert docstring
    assert "docs/" not in docstring
    listed = entries(thing, "Parameters")
    if dataclasses.is_dataclass(thing) and not listed:  # a result, which is read and never made
        listed = {k: v for k, v in entries(thing, "Attributes").items() if k in parameters}
        parameters = {k: v for k, v in parameters.items() if k[0] != "_"}
    assert sorted(listed) == sorted(parameters)
    for key, kind in listed.items():
        if stated := re.search(r"default=(.*)", kind):
            assert stated[1].replace('"', "'") == repr(parameters[key].default)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Models that between them have every fitted attribute of every estimator."""
    X, labels = blobs(80, 2)
    X, numbers, models = pd.DataFrame(X, columns=["a", "b"]), X[:, 0] + X[:, 1] ** 2, []

    def add(model, y):
        models.append(clone(model).fit(X, y))
        return models[-1]

    for kind in (getattr(mercer, name) for name in ESTIMATORS if hasattr(THINGS[name], "coef_")):
        options = {"n_components": 16, "random_state": 0} if "Nystroem" in kind.__name__ else {}
        y = labels if is_classifier(model := kind(**options)) else numbers
        models.append(mercer.compress(add(model, y), 3, X=X))
        add(kind(kernel="linear", **options), y)
        if is_classifier(model):
            models.append(add(SearchCV(model, {"gamma": [1]}, threshold="f1"), y).best_estimator_)
    path = tmp_path_factory.mktemp("libsvm") / "model"
    for model in (SVR(), NuSVR(), OneClassSVM()):
        save_libsvm_model(add(model, numbers), path, X=X, y=numbers)
        models.append(load_libsvm_model(path))
    add(SVCCV(Cs=[1], gammas=[1], threshold="f1"), labels)
    add(SVRCV(Cs=[1], gammas=[1], epsilons=[0.1]), numbers)
    add(Conformal(SVC()), labels)
    add(MultiOutput(SVC()), pd.DataFrame({"one": labels, "other": 1 - labels}))
    add(TableModel(SVC()), labels)
    basis = mercer.NystroemSVR(n_components=16, random_state=0)
    models.append(mercer.compress(add(TableModel(basis), numbers), 3, X=X))
    add(FeatureMap(Linear()), None)
    add(MercerExpansion(Linear()), None)
    return models


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_docstring_lists_the_fitted_attributes(name, fitted):
    models = [model for model in fitted if type(model) is THINGS[name]]
    assert models
    listed = entries(THINGS[name], "Attributes").keys()
    names = {key for model in models for key in dir(model) if key[0] != "_" and key[-1] == "_"}
    present = {key for key in names | listed if any(hasattr(model, key) for model in models)}
    assert sorted(listed) == sorted(present)


def test_an_entry_comes_from_the_class_or_its_base_or_the_table():
    class Base:
        """Parameters
        ----------
        C : float
            The base's.
        tol : float
            The base's.
        """

    @documented
    class Derived(Base):
        """A summary.

        Parameters
        ----------
        C : int
            Its own.

        Attributes
        ----------
        classes_
        """

        def __init__(self, degree, tol="low", C=1): ...

    assert Derived.__doc__.splitlines() == [
        *("A summary.", "", "Parameters", "----------"),
        *("degree : int", '    The degree of "poly".'),
        *('tol : float, default="low"', "    The base's."),
        *("C : int, default=1", "    Its own."),
        *("", "Attributes", "----------"),
        *("classes_ : array of shape (n_classes,)", "    The labels."),
    ]


def test_it_runs_without_docstrings():
    code = "from mercer._utils.docstrings import documented\n"
    code += "@documented\ndef f(X): 'Text.'\nprint(f.__doc__)"
    assert subprocess.check_output([sys.executable, "-OO", "-c", code], text=True) == "None\n"
