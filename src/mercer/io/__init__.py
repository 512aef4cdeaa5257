"""Tables, LIBSVM files, model files and ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mercer._tabular.messages import DataError, DataWarning
    from mercer._tabular.model import TableModel
    from mercer.io._from_sklearn import from_sklearn
    from mercer.io._libsvm_model import load_libsvm_model, save_libsvm_model
    from mercer.io._libsvm_text import read_libsvm, write_libsvm
    from mercer.io._onnx import to_onnx
    from mercer.io._tables import read_table

__all__ = [
    "DataError",
    "DataWarning",
    "TableModel",
    "from_sklearn",
    "load_libsvm_model",
    "read_libsvm",
    "read_table",
    "save_libsvm_model",
    "to_onnx",
    "write_libsvm",
]

# Loaded on first use, so that each name brings in only the libraries that it needs.
_HOMES = {
    "DataError": "_tabular.messages",
    "DataWarning": "_tabular.messages",
    "TableModel": "_tabular.model",
    "from_sklearn": "io._from_sklearn",
    "load_libsvm_model": "io._libsvm_model",
    "read_libsvm": "io._libsvm_text",
    "read_table": "io._tables",
    "save_libsvm_model": "io._libsvm_model",
    "to_onnx": "io._onnx",
    "write_libsvm": "io._libsvm_text",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mercer.io' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"mercer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
