"""Kernel support vector machines that are exact, fast, and say how close they are to the optimum."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mercer import _pickles
from mercer._utils import messages as _messages
from mercer._utils import names as _names

if TYPE_CHECKING:
    from mercer._compression.compress import compress as compress
    from mercer._estimators.nystroem import NystroemSVC as NystroemSVC
    from mercer._estimators.nystroem import NystroemSVR as NystroemSVR
    from mercer._estimators.one_class import OneClassSVM as OneClassSVM
    from mercer._estimators.svc import SVC as SVC
    from mercer._estimators.svc import NuSVC as NuSVC
    from mercer._estimators.svr import SVR as SVR
    from mercer._estimators.svr import NuSVR as NuSVR
    from mercer._estimators.svr import QuantileSVR as QuantileSVR
    from mercer._explanation.explain import explain as explain
    from mercer._explanation.result import Explanation as Explanation
    from mercer._explanation.weights import feature_weights as feature_weights
    from mercer._model.certificate import Certificate as Certificate
    from mercer._validation.search.estimators import SVCCV as SVCCV
    from mercer._validation.search.estimators import SVRCV as SVRCV
    from mercer._validation.search.estimators import SearchCV as SearchCV
    from mercer._wrappers.conformal import Conformal as Conformal
    from mercer._wrappers.multi_output import MultiOutput as MultiOutput
    from mercer.io._native.model_file import load as load
    from mercer.io._native.model_file import save as save
else:
    __all__ = [*_names.by_name(_names.IN_ROOT)]  # noqa: PLE0604

__version__ = "0.3.0"
_pickles.register_moved_modules()
_messages.DataError.__module__ = _messages.DataWarning.__module__ = "mercer.io"


def __getattr__(name: str) -> Any:
    if name in ("kernels", "io", "plot", "distributed"):
        return import_module(f"mercer.{name}")
    return _names.look_up(name, _names.IN_ROOT, globals())


def __dir__() -> list[str]:
    return sorted({*globals(), *_names.by_name(_names.IN_ROOT)})
