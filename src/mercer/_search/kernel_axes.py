"""The widths and weights of a kernel object, as axes of a search."""

import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mercer import kernels as k
from mercer._arrays import Samples
from mercer._search.grid import GridAxis, exponent_of
from mercer.kernels._base import CompiledKernel, built_in_kernels, same_value
from mercer.kernels._vocabulary import inputs_of

REACH = 12  # powers of two, beyond the given value and the one that suits the data
_FALLING = (k.RBF, k.Matern, k.Laplacian, k.Chi2)
# With each step of an axis, gamma doubles.
_BASES = {"gamma": 2.0, "sigma": math.sqrt(0.5), "length_scale": math.sqrt(0.5)}


def with_weights(kernel: Any) -> Any:
    """Return an equal kernel in which each term of a sum but the first has a factor to tune."""
    if type(kernel) not in built_in_kernels().values():
        return kernel
    parts = {name: with_weights(part) for name, part in kernel.get_params(deep=False).items()}
    if type(kernel) is k.Sum:
        name = "k1" if type(kernel.k2) is k.Constant else "k2"
        if type(parts[name]) not in (k.Scaled, k.Constant):
            parts[name] = k.Scaled(parts[name], 1.0)
    return type(kernel)(**parts)


def tunable(kernel: Any, path: str = "kernel__") -> Iterator[str]:
    """Name the widths, and the weights of sums' terms, as an estimator's parameters."""
    if type(kernel) not in built_in_kernels().values():
        return
    if name := _width_of(kernel):
        yield path + name
    for name, part in kernel.get_params(deep=False).items():
        if type(kernel) is k.Sum and type(part) is k.Scaled:
            yield f"{path}{name}__factor"
        yield from tunable(part, f"{path}{name}__")


def default_widths(kernel: Any) -> list[str]:
    """Name the widths that nobody chose: those that are at their class's default."""
    if not isinstance(kernel, k.Kernel):
        return []
    parts, found = {"": kernel} | kernel.get_params(), []
    for name in tunable(kernel):
        path, _, own = name.removeprefix("kernel__").rpartition("__")
        default = inspect.signature(type(parts[path])).parameters[own].default
        if same_value(getattr(parts[path], own), default):
            found.append(name)
    return found


def _width_of(kernel: k.Kernel) -> str | None:
    if not isinstance(kernel, CompiledKernel):
        return None
    if isinstance(kernel, k.RBF):
        return "gamma" if kernel.sigma is None else "sigma"
    return next((name for name in _BASES if hasattr(kernel, name)), None)


def kernel_axis(name: str, kernel: k.Kernel, sample: Samples) -> GridAxis:
    """Return an axis whose start has the given value, and one that suits the sample."""
    path, _, own = name.removeprefix("kernel__").rpartition("__")
    part, X = next(
        (p, X) for at, p, X in inputs_of(kernel, sample) if at.removesuffix("__") == path
    )
    given = 1.0 if (value := getattr(part, own)) is None else value
    unit = np.array(given, float) if np.ndim(given) else float(given) or 1.0
    if isinstance(part, k.Scaled):  # the term's size becomes 1
        size = np.abs(_at_suitable_widths(part, X).diag(X)).mean()
        base, suitable = 2.0, -exponent_of(size)
    else:
        base, suitable = _BASES[own], _suitable_exponent(part, own, unit, X)
    limits = min(suitable, 0) - REACH, max(suitable, 0) + REACH
    return GridAxis(name, [0, suitable], *limits, unit, base, of_kernel=True)


def _at_suitable_widths(kernel: k.Kernel, X: Samples) -> k.Kernel:
    axes = [kernel_axis(n, kernel, X) for n in tunable(kernel) if not n.endswith("factor")]
    widths = {axis.name.removeprefix("kernel__"): axis.value(axis.start[1]) for axis in axes}
    return type(kernel)(**kernel.get_params(deep=False)).set_params(**widths)


def _suitable_exponent(kernel: Any, name: str, unit: Any, X: Samples) -> int:
    """Return where a falling kernel's median value is about 1 / e, or gamma |x|^2 is about 1."""
    if not isinstance(kernel, _FALLING):
        gamma = unit if name == "gamma" else unit**-2
        return -exponent_of(gamma * k.Linear().diag(X).mean())
    low, high = -64, 64
    while high - low > 1:
        middle = (low + high) // 2
        params = kernel.get_params() | {name: unit * _BASES[name] ** middle}
        values = type(kernel)(**params)(X)
        apart = values[values < 1 - 1e-9]  # rows that repeat say nothing
        low, high = (
            (low, middle) if apart.size and np.median(apart) < 1 / math.e else (middle, high)
        )
    return low if high < 64 else 0
