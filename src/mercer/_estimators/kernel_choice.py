"""Turn an estimator's `kernel`, `gamma`, `degree` and `coef0` into one kernel object."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import check_random_state

from mercer._training.formulations.layout import Targets
from mercer._training.learning.descent import learned_kernel
from mercer._utils.arrays import EPSILON, Floats, Samples, spans
from mercer._utils.checks import ParameterError, check_choice, check_integer, check_number
from mercer._utils.threads import threads_for
from mercer.kernels import (
    RBF,
    BlockFunction,
    Kernel,
    Learned,
    Linear,
    Polynomial,
    Precomputed,
    Sigmoid,
)
from mercer.kernels._base import snapshot

_DEFAULTS = {"gamma": "scale", "degree": 3, "coef0": 0.0}


def check_kernel_parameters(estimator: BaseEstimator) -> None:
    if not callable(estimator.kernel):
        names = ("linear", "poly", "rbf", "sigmoid", "precomputed", "learned")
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
    if learns_kernel(estimator) and not (is_classifier(estimator) or is_regressor(estimator)):
        raise ParameterError("kernel='learned' learns from a target, and this estimator has none.")
    if learns_kernel(estimator) and estimator.gamma != _DEFAULTS["gamma"]:
        raise ParameterError("gamma would have no effect with kernel='learned'.")
    if not isinstance(estimator.kernel, Kernel):
        return
    for name, default in _DEFAULTS.items():
        if (value := getattr(estimator, name)) != default:
            inside = [key for key in estimator.kernel.get_params() if key.split("__")[-1] == name]
            raise ParameterError(
                f"{name}={value!r} would have no effect beside the kernel object "
                f"{estimator.kernel}. Set it on the kernel, which a search spells "
                f"kernel__{inside[0] if inside else name}."
            )


def given_kernel(choice: Any) -> Kernel | None:
    """Return a kernel that takes the same samples, or None for a name that takes numbers."""
    if isinstance(choice, Kernel):
        return snapshot(choice)  # set_params changes a kernel in place
    if callable(choice):
        return BlockFunction(choice)
    return {"precomputed": Precomputed(), "learned": Learned()}.get(choice)


def learns_kernel(estimator: Any) -> bool:
    return isinstance(kernel := getattr(estimator, "kernel", None), str) and kernel == "learned"


class Moments(NamedTuple):
    """Of all the entries of some rows, each counted by its row's weight."""

    weight: float
    mean: float
    variance: float


def chosen_kernel(
    estimator: BaseEstimator, X: Samples, targets: Targets, deadline: float = math.inf
) -> Kernel:
    """Return the kernel for the rows that have weight. Learning one ends by the deadline."""
    if learns_kernel(estimator):
        seed = 0 if estimator.random_state is None else estimator.random_state
        random = np.random.default_rng(check_random_state(seed).randint(2**31))
        with threads_for(estimator.n_jobs) as threads:
            return learned_kernel(X, targets, random, threads, deadline)
    if (given := given_kernel(estimator.kernel)) is not None:
        return given
    scaled = estimator.kernel != "linear" and estimator.gamma == "scale"
    return kernel_for(estimator, X.shape[1], [moments_of(X, targets.weights)] if scaled else [])


def kernel_for(estimator: BaseEstimator, width: int, parts: Sequence[Moments]) -> Kernel:
    """Return the kernel that the estimator names, for data that comes in these parts."""
    if estimator.kernel == "linear":
        return Linear()
    gamma = estimator.gamma
    if isinstance(gamma, str):
        gamma = 1 / width if gamma == "auto" else scale_gamma(width, parts)
    if estimator.kernel == "poly":
        return Polynomial(estimator.degree, gamma, estimator.coef0)
    return RBF(gamma) if estimator.kernel == "rbf" else Sigmoid(gamma, estimator.coef0)


def scale_gamma(width: int, parts: Sequence[Moments]) -> float:
    """Return 1 / (columns * variance of all entries)."""
    total = sum(part.weight for part in parts)
    mean = sum(p.weight / total * p.mean for p in parts)
    variance = sum(p.weight / total * (p.variance + (p.mean - mean) ** 2) for p in parts)
    constant = math.sqrt(variance) <= 4 * EPSILON * abs(mean) or variance < 1e-300
    return 1.0 if constant else 1 / (width * variance)


def moments_of(X: Samples, weights: Floats) -> Moments:
    """Sums without BLAS, whose order, and so the model, would depend on its threads."""
    width, shares = X.shape[1], weights / weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        if sparse.issparse(X):
            stored = np.diff(X.indptr)
            entry_shares = np.repeat(shares, stored)
            mean = (entry_shares * X.data).sum() / width
            zeros = (shares * (width - stored)).sum()
            spread = (entry_shares * (X.data - mean) ** 2).sum() + zeros * mean**2
        else:
            mean, spread = (shares * np.einsum("ij->i", X, dtype=float)).sum() / width, 0.0
            for part in spans(len(X), 2**16 // width + 1):
                centred = X[part] - mean
                spread += (shares[part] * np.einsum("ij,ij->i", centred, centred)).sum()
    if not math.isfinite(spread):
        raise ValueError(
            f"The variance of X overflows: it has values of {abs(X).max():.3g}. Scale it."
        )
    return Moments(float(weights.sum()), float(mean), float(spread / width))
