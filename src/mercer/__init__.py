"""Kernel support vector machines that are exact, fast, and say how close they are to the optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mercer._estimators.one_class import OneClassSVM
    from mercer._estimators.svc import SVC, NuSVC
    from mercer._estimators.svr import SVR, NuSVR
    from mercer._search.estimators import SVCCV, SVRCV
    from mercer._training.certificate import Certificate
    from mercer.io._model_file import load, save

__version__ = "0.1.0"
__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Certificate",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "load",
    "save",
]

# Loaded on first use, so that importing the package brings in neither scikit-learn nor Numba.
_HOMES = {
    "SVC": "_estimators.svc",
    "SVR": "_estimators.svr",
    "NuSVC": "_estimators.svc",
    "NuSVR": "_estimators.svr",
    "OneClassSVM": "_estimators.one_class",
    "SVCCV": "_search.estimators",
    "SVRCV": "_search.estimators",
    "Certificate": "_training.certificate",
    "load": "io._model_file",
    "save": "io._model_file",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "io", "plot", "distributed"):
        return import_module(f"mercer.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mercer' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"mercer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
