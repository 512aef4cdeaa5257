"""Tables, LIBSVM files, model files and ONNX."""

from importlib import import_module
from typing import Any

__all__: list[str] = []

# Loaded on first use, so that each name brings in only the libraries that it needs.
_HOMES: dict[str, str] = {}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mercer.io' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"mercer.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
