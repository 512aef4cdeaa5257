"""Check single parameters and optional dependencies, with errors that say what is needed."""

import math
from collections.abc import Collection
from importlib import import_module
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np

from mercer._utils.messages import for_reader, parameter


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. scikit-learn's own error is both kinds too."""


def refuse(owner: object, name: str, allowed: str, value: object) -> ParameterError:
    who = owner if isinstance(owner, str) else type(owner).__name__
    subject = f"The {name!r} parameter of {who}"
    if hasattr(owner, "fit"):  # an estimator, whose parameters are the command's options
        subject = for_reader(subject, parameter(name))
    return ParameterError(f"{subject} must be {allowed}. Got {value!r}.")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_number(
    owner: object,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    value: Any = ...,
) -> None:
    """Require a number in range, and finite unless `at_most` is infinite. `value` is an entry of it."""
    value = getattr(owner, name) if value is ... else value
    if not (
        is_number(value)
        and (above is None or value > above)
        and (at_least is None or value >= at_least)
        and (math.isfinite(value) if at_most is None else value <= at_most)
    ):
        limits = {">": above, ">=": at_least, "<=": None if at_most == math.inf else at_most}
        bounds = " and ".join(f"{sign} {to:g}" for sign, to in limits.items() if to is not None)
        kind = "a finite number" if at_most is None else "a number"
        raise refuse(owner, name, f"{kind} {bounds}".strip(), value)


def check_integer(owner: object, name: str, *, at_least: int) -> None:
    if not is_integer(value := getattr(owner, name)) or value < at_least:
        raise refuse(owner, name, f"an integer >= {at_least}", value)


def check_flag(owner: object, name: str) -> None:
    if not isinstance(value := getattr(owner, name), bool | np.bool_):
        raise refuse(owner, name, "True or False", value)


def check_choice(owner: object, name: str, choices: Collection[str], otherwise: str = "") -> None:
    if not isinstance(value := getattr(owner, name), str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise refuse(owner, name, f"one of {listed}{otherwise and f', or {otherwise}'}", value)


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
