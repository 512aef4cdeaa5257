"""Optional dependencies, and the install line for one that is missing."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that an extra brings. `purpose` starts the error: "Drawing a picture"."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise  # installed, but broken
        raise ModuleNotFoundError(
            f'{purpose} needs {package}. In a clone of mercer, run: pip install ".[{extra}]"',
            name=package,
        ) from None
