"""Tables, LIBSVM files, model files and ONNX."""

from typing import TYPE_CHECKING, Any

from mercer._utils import names as _names

if TYPE_CHECKING:
    from mercer._tables.read.libsvm import read_libsvm as read_libsvm
    from mercer._tables.read.libsvm import write_libsvm as write_libsvm
    from mercer._tables.read.tables import read_table as read_table
    from mercer._utils.messages import DataError as DataError
    from mercer._utils.messages import DataWarning as DataWarning
    from mercer._wrappers.table_model import TableModel as TableModel
    from mercer.io._libsvm.from_sklearn import from_sklearn as from_sklearn
    from mercer.io._libsvm.model import load_libsvm_model as load_libsvm_model
    from mercer.io._libsvm.model import save_libsvm_model as save_libsvm_model
    from mercer.io._onnx.export import to_onnx as to_onnx
    from mercer.io._onnx.registration import register_skl2onnx as register_skl2onnx
else:
    __all__ = [*_names.by_name(_names.IN_IO)]  # noqa: PLE0604


def __getattr__(name: str) -> Any:
    return _names.look_up(name, _names.IN_IO, globals())


def __dir__() -> list[str]:
    return sorted({*globals(), *_names.by_name(_names.IN_IO)})
