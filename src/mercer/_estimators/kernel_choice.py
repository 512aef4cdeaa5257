"""Turn an estimator's `kernel`, `gamma`, `degree` and `coef0` into one kernel object."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import Floats, Samples, spans
from mercer._checks import ParameterError, check_choice, check_integer, check_number
from mercer.kernels import RBF, BlockFunction, Kernel, Linear, Polynomial, Precomputed, Sigmoid
from mercer.kernels._base import snapshot

_DEFAULTS = {"gamma": "scale", "degree": 3, "coef0": 0.0}


def check_kernel_parameters(estimator: Any) -> None:
    if not callable(estimator.kernel):
        names = ("linear", "poly", "rbf", "sigmoid", "precomputed")
        check_choice(estimator, "kernel", names, "a kernel object or a callable")
    elif isinstance(estimator.kernel, type):
        name = estimator.kernel.__name__
        raise ParameterError(f"kernel={name} is a class. Pass an instance, as in kernel={name}().")
    if isinstance(estimator.gamma, str):
        check_choice(estimator, "gamma", ("scale", "auto"), "a number >= 0")
    else:
        check_number(estimator, "gamma", at_least=0)
    check_integer(estimator, "degree", at_least=0)
    check_number(estimator, "coef0")
    for name, default in _DEFAULTS.items() if isinstance(estimator.kernel, Kernel) else ():
        if (value := getattr(estimator, name)) != default:
            inside = [key for key in estimator.kernel.get_params() if key.split("__")[-1] == name]
            raise ParameterError(
                f"{name}={value!r} would have no effect beside the kernel object "
                f"{estimator.kernel}. Set it on the kernel, which a search spells "
                f"kernel__{inside[0] if inside else name}."
            )


def given_kernel(choice: Any) -> Kernel | None:
    """Return the kernel, unless it is a name whose parameters may depend on the data."""
    if isinstance(choice, Kernel):
        return snapshot(choice)  # set_params changes a kernel in place
    if callable(choice):
        return BlockFunction(choice)
    return Precomputed() if choice == "precomputed" else None


def named_kernel(estimator: Any, X: Samples, weights: Floats) -> Kernel:
    if estimator.kernel == "linear":
        return Linear()
    gamma = estimator.gamma
    if gamma == "auto":
        gamma = 1 / X.shape[1]
    elif gamma == "scale":
        gamma = scale_gamma(X, weights)
    if estimator.kernel == "poly":
        return Polynomial(estimator.degree, gamma, estimator.coef0)
    return RBF(gamma) if estimator.kernel == "rbf" else Sigmoid(gamma, estimator.coef0)


def scale_gamma(X: Samples, weights: Floats) -> float:
    """Return 1 / (columns * variance of all entries), with each row counted by its weight."""
    width, shares = X.shape[1], weights / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            stored = np.diff(X.indptr)
            entry_shares = np.repeat(shares, stored)
            mean = entry_shares @ X.data / width
            spread = entry_shares @ (X.data - mean) ** 2 + shares @ (width - stored) * mean**2
        else:
            mean, spread = (shares @ X).mean(), 0.0
            for part in spans(len(X), 2**16 // width + 1):
                centred = X[part] - mean
                spread += shares[part] @ np.einsum("ij,ij->i", centred, centred)
    if not math.isfinite(spread):
        raise ValueError(
            f"The variance of X overflows: it has values of {abs(X).max():.3g}. Scale it."
        )
    constant = math.sqrt(spread / width) <= 4 * np.finfo(float).eps * abs(mean) or spread < 1e-300
    return 1.0 if constant else float(1 / spread)
