"""Pickles that outlive the names of private modules and attributes.

A model's pickle names only `new` of this module, which therefore stays where it is. Other tools,
such as skops, store a class's `__module__`, so that of a public class is the public one.
"""

import inspect
import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, Self, SupportsIndex

from mercer._utils.names import IN_IO, IN_ROOT, by_name, resolve

_PUBLIC = by_name(IN_ROOT + IN_IO)
_PUBLIC_MODULES = dict.fromkeys(IN_ROOT, "mercer") | dict.fromkeys(IN_IO, "mercer.io")
# The modules that a release's pickles name, and that have moved since, with their packages.
_MOVED = {
    "_checks": "_utils.checks",
    "_messages": "_utils.messages",
    "_meta": "_wrappers",
    "_meta.conformal": "_wrappers.conformal",
    "_meta.multi_output": "_wrappers.multi_output",
    "_model.probability": "_model.output",
    "_search": "_validation",
    "_search.estimators": "_validation.search.estimators",
    "_tables.preprocess.model": "_wrappers.table_model",
    "_tabular": "_tables",
    "_tabular.columns": "_tables.preprocess.columns",
    "_tabular.messages": "_utils.messages",
    "_tabular.model": "_wrappers.table_model",
    "_training.certificate": "_model.certificate",
    "io._from_sklearn": "io",
    "io._libsvm_model": "io",
    "io._libsvm_text": "io",
    "io._model_file": "io._native.model_file",
    "io._native.objects": "io._native.values",
    "io._stored_objects": "io._native.values",
    "io._stored_values": "io._native.values",
    "io._tables": "io",
    "kernels._distance": "kernels",
    "kernels._dot_product": "kernels",
    "kernels._overlap": "kernels",
    "kernels._wrappers": "kernels",
    "plot._boundary": "plot",
}
# The parameters that released classes have gained, each with the first format that holds it.
ADDED_PARAMETERS: dict[str, dict[str, int]] = {
    "Spectrum": {"fold_case": 2},
    "Subsequence": {"fold_case": 2},
    "SVC": {"loss": 3},
    "SVR": {"loss": 3, "random_state": 3},
    "NuSVR": {"random_state": 3},
    "QuantileSVR": {"random_state": 3},
    "NystroemSVC": {"loss": 3},
    "NystroemSVR": {"loss": 3},
    "SVCCV": {"threshold": 2, "pos_label": 2, "per_column": 2, "loss": 3},
    "SVRCV": {"per_column": 2, "loss": 3, "random_state": 3},
    "SearchCV": {"threshold": 2, "pos_label": 2, "per_column": 2},
}


def _is_ours(code: Any) -> bool:
    return getattr(code, "__module__", "").partition(".")[0] == "mercer"


def stored_parameters(owner: Any) -> dict[str, Any]:
    """Return the parameters as files and checkpoints hold them, so that old ones still match."""
    parameters: dict[str, Any] = owner.get_params(deep=False)
    constructor = type(owner).__init__
    if not _is_ours(constructor):
        return parameters  # a user's own class may always have had such a name
    declared = inspect.signature(constructor).parameters
    for name in ADDED_PARAMETERS.get(constructor.__qualname__.partition(".")[0], ()):
        if str(parameters[name]) == str(declared[name].default):
            del parameters[name]
    return parameters


def new(name: str) -> Any:
    """Return an empty instance of the public class with this name."""
    return object.__new__(resolve(_PUBLIC.get(name, f"kernels.{name}")))


class PickledByName:
    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        path = f"{cls.__module__}.{cls.__name__}".removeprefix("mercer.")
        if path in _PUBLIC_MODULES:
            cls.__module__ = _PUBLIC_MODULES[path]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        kind, usual = type(self), super().__reduce_ex__(protocol)
        is_public = _is_ours(kind) and not kind.__name__.startswith("_")
        return (new, (kind.__name__,), *usual[2:]) if is_public else usual

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other


def with_record(state: dict[str, Any], record: dict[str, Any], version: int = 1) -> dict[str, Any]:
    """`version` is the oldest format of a model file that can hold the record."""
    return state | {"mercer": {"format": version, "record": record}}


def pop_record(state: dict[str, Any], newest: int = 1) -> dict[str, Any] | None:
    stored = state.pop("mercer", {"format": 1, "record": None})
    if stored["format"] > newest:
        raise ValueError(
            f"This pickle has format {stored['format']}, from a newer mercer: upgrade."
        )
    return stored["record"]  # type: ignore[no-any-return]


def register_moved_modules() -> None:
    for old, now in _MOVED.items():
        alias = sys.modules[f"mercer.{old}"] = ModuleType(f"mercer.{old}")
        vars(alias)["__getattr__"] = partial(_moved, now)


def _moved(module: str, name: str) -> Any:
    if name.startswith("__"):  # tools that walk sys.modules must not set off an import
        raise AttributeError(name)
    return getattr(import_module(f"mercer.{module}"), name)
