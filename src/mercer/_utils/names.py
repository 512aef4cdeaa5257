"""Where each public name is defined. Each is imported on first use, so importing mercer is quick."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Each estimator's name in the command, and its class. A line here also gives it model files,
# pickles and its place in `mercer`.
ESTIMATORS = {
    "svc": "_estimators.svc.SVC",
    "nu-svc": "_estimators.svc.NuSVC",
    "svr": "_estimators.svr.SVR",
    "nu-svr": "_estimators.svr.NuSVR",
    "quantile-svr": "_estimators.svr.QuantileSVR",
    "one-class": "_estimators.one_class.OneClassSVM",
    "nystroem-svc": "_estimators.nystroem.NystroemSVC",
    "nystroem-svr": "_estimators.nystroem.NystroemSVR",
}
IN_ROOT = (
    *ESTIMATORS.values(),
    "_validation.search.estimators.SearchCV",
    "_validation.search.estimators.SVCCV",
    "_validation.search.estimators.SVRCV",
    "_wrappers.conformal.Conformal",
    "_wrappers.multi_output.MultiOutput",
    "_model.certificate.Certificate",
    "_compression.compress.compress",
    "_explanation.explain.explain",
    "_explanation.result.Explanation",
    "_explanation.weights.feature_weights",
    "io._native.model_file.load",
    "io._native.model_file.save",
)
IN_IO = (
    "_utils.messages.DataError",
    "_utils.messages.DataWarning",
    "_wrappers.table_model.TableModel",
    "_tables.read.libsvm.read_libsvm",
    "_tables.read.libsvm.write_libsvm",
    "_tables.read.tables.read_table",
    "io._libsvm.from_sklearn.from_sklearn",
    "io._libsvm.model.load_libsvm_model",
    "io._libsvm.model.save_libsvm_model",
    "io._onnx.export.to_onnx",
    "io._onnx.registration.register_skl2onnx",
)


def by_name(paths: tuple[str, ...]) -> dict[str, str]:
    return {path.rpartition(".")[2]: path for path in paths}


def resolve(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"mercer.{module}"), name)


def look_up(name: str, paths: tuple[str, ...], namespace: dict[str, Any]) -> Any:
    """Serve as a package's `__getattr__`."""
    if (path := by_name(paths).get(name)) is None:
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
    with _no_collections():
        return namespace.setdefault(name, resolve(path))


@contextmanager
def _no_collections() -> Iterator[None]:
    """Importing scikit-learn and Numba makes no garbage, and searching for it takes 0.3 s."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # move the new objects to the oldest generation, unsearched
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
