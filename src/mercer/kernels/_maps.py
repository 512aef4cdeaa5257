"""Finite feature maps and their algebra. A map knows its width before it computes anything."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from mercer._utils.arrays import Floats, Samples
from mercer._utils.memory import free_memory
from mercer._utils.samples import as_numbers, column_names

Labels = Callable[[int], str]  # the name of the input column at a position
_COPIES = 4  # of a map that may be alive while it is built
_NAME_BYTES = 128


class NoFeatureMapError(ValueError):
    """The kernel has no real feature map of finite width, or none that fits in memory."""


class Monomial(NamedTuple):
    """The feature sqrt(weight) * prod(factors)."""

    weight: float
    factors: tuple[str, ...]


class Features(NamedTuple):
    width: int
    values: Callable[[], Floats]
    terms: Callable[[], list[Monomial]]


def labels_of(X: Samples) -> Labels:
    if (names := column_names(X)) and all(isinstance(name, str) for name in names):
        return names.__getitem__
    return lambda position: f"x{position}"


def inputs(X: Samples, labels: Labels, owner: object) -> Features:
    X = as_numbers(X, owner)
    if not np.isfinite(X.data if sparse.issparse(X) else X).all():
        raise ValueError(f"The input of {owner} contains NaN or infinity.")
    return Features(
        X.shape[1],
        X.toarray if sparse.issparse(X) else X.copy,
        lambda: [Monomial(1.0, (labels(column),)) for column in range(X.shape[1])],
    )


def given(values: Samples, owner: object) -> Features:
    return inputs(values, lambda position: f"phi{position + 1}", owner)


def ones(rows: int) -> Features:
    return Features(1, lambda: np.ones((rows, 1)), lambda: [Monomial(1.0, ())])


def scaled(inner: Features, factor: float) -> Features:
    return Features(
        inner.width,
        lambda: math.sqrt(factor) * inner.values(),
        lambda: [Monomial(factor * weight, factors) for weight, factors in inner.terms()],
    )


def normalized(inner: Features, lengths: Callable[[], Floats] | None = None) -> Features:
    def values() -> Floats:
        rows = inner.values()
        norms = lengths() if lengths else np.hypot.reduce(rows, axis=1, initial=0)  # no overflow
        return np.asarray(rows / np.where(norms > 0, norms, 1)[:, None])

    return Features(
        inner.width,
        values,
        lambda: [Monomial(1.0, (f"({_name(t)} / norm)",)) for t in inner.terms()],
    )


def side_by_side(first: Features, second: Features) -> Features:
    return Features(
        first.width + second.width,
        lambda: np.hstack([first.values(), second.values()]),
        lambda: first.terms() + second.terms(),
    )


def pairwise(first: Features, second: Features) -> Features:
    width = first.width * second.width
    return Features(
        width,
        lambda: (first.values()[:, :, None] * second.values()[:, None, :]).reshape(-1, width),
        lambda: [_times(pair) for pair in itertools.product(first.terms(), second.terms())],
    )


def power(inner: Features, degree: int, constant: float = 0.0) -> Features:
    """Return the map of (K + constant)^degree: higher degrees first, and in each the purer terms."""
    degrees = range(degree, -1, -1) if constant else [degree]

    def share(d: int) -> float:
        with np.errstate(over="ignore"):
            return float(special.comb(degree, d) * np.float64(constant) ** (degree - d))

    def values() -> Floats:
        levels = enumerate(_monomials(inner.values(), degree))
        return np.hstack([math.sqrt(share(d)) * level for d, level in levels if d in degrees][::-1])

    def terms() -> list[Monomial]:
        base, found = inner.terms(), []
        for d in degrees:
            choices = itertools.combinations_with_replacement(range(inner.width), d)
            for choice in sorted(choices, key=lambda choice: len(set(choice))):
                ways = math.factorial(d) // math.prod(map(math.factorial, Counter(choice).values()))
                found.append(_times([Monomial(share(d) * ways, ()), *(base[i] for i in choice)]))
        return found

    variables = inner.width + 1 if constant else inner.width
    return Features(math.comb(variables + degree - 1, degree), values, terms)


def _monomials(X: Floats, degree: int) -> Iterator[Floats]:
    """Yield for d = 0, 1, ... the monomials of degree d, times the root of their multinomial."""
    level = np.ones((len(X), 1))
    last = repeats = variables = np.zeros(1, np.intp)  # a monomial ends in x[last]^repeats
    yield level
    for d in range(1, degree + 1):
        # Each monomial is extended by its last variable and by every later one.
        children = X.shape[1] - last
        parent = np.repeat(np.arange(last.size), children)
        step = np.arange(parent.size) - (np.cumsum(children) - children)[parent]
        last, repeats = last[parent] + step, np.where(step == 0, repeats[parent] + 1, 1)
        variables = variables[parent] + (repeats == 1)
        level = level[:, parent]
        level *= X[:, last]
        level *= np.sqrt(d / repeats)
        yield level[:, np.argsort(variables, kind="stable")]


def check_rows(width: int, rows: int, owner: object) -> None:
    # A polynomial's tables of indices take as much as a few more rows.
    _check_room(width, 8 * max(rows, 4), f"{rows:,} rows", owner)


def values_of(features: Features, rows: int, owner: object) -> Floats:
    check_rows(features.width, rows, owner)
    with np.errstate(over="ignore", invalid="ignore"):
        values = features.values()
    if not np.isfinite(values).all():
        raise ValueError(f"The features of {owner} overflow on these samples. Scale them.")
    return values


def names_of(features: Features, owner: object) -> list[str]:
    _check_room(features.width, _NAME_BYTES, "their names", owner)
    names, seen = [], Counter[str]()
    for name in map(_name, features.terms()):
        seen[name] += 1  # a table's columns must differ
        names.append(name if seen[name] == 1 else f"{name} [{seen[name]}]")
    return names


def _times(terms: Sequence[Monomial]) -> Monomial:
    factors = tuple(factor for term in terms for factor in term.factors)
    return Monomial(math.prod(term.weight for term in terms), factors)


def _name(term: Monomial) -> str:
    root = math.sqrt(term.weight)
    number = f"{root:g}" if root == float(f"{root:.4g}") else f"sqrt({term.weight:g})"
    powers = [name if n == 1 else f"{name}^{n}" for name, n in Counter(term.factors).items()]
    return " ".join(powers if powers and number == "1" else [number, *powers])


def _check_room(width: int, column_bytes: int, what: str, owner: object) -> None:
    needed, room = width * column_bytes, free_memory() / _COPIES
    if needed > room:
        # Decimals, because these numbers can be beyond a float.
        columns = f"{width:,}" if width < 10**24 else f"{Decimal(width):.3g}"
        raise NoFeatureMapError(
            f"The feature map of {owner} has {columns} columns, which for {what} would take "
            f"{Decimal(needed) / 10**9:.3g} GB; there is room for {room / 1e9:.3g} GB. Use the kernel "
            "itself, or MercerExpansion(kernel, n_components) for its leading features."
        )
