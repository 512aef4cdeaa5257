"""Write a kernel as a sum of terms, each a product of factors that split by group of columns."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from mercer import kernels as k
from mercer._utils.arrays import Indices
from mercer.kernels._algebra import without_exponent

MOST_TERMS = 2048
PRODUCTS = (k.RBF, k.Laplacian, k.Chi2, k.Exponential)  # over the columns
SUMS = (k.Linear, k.Intersection)


class NotSeparableError(Exception):
    """The kernel has no such form, or only one with too many terms."""


class Factor(NamedTuple):
    """One of PRODUCTS or SUMS, or any kernel that reads only one group."""

    kernel: k.Kernel
    columns: Indices  # that it reads, among the features'
    names: list[Any] | None  # of those columns
    wrap: Callable[[k.Kernel], k.Kernel]  # makes a kernel of those columns one of all

    def within(self, kernel: k.Kernel, chosen: Any) -> "Factor":
        """Return a factor on some of these columns, chosen as `Columns` takes them."""
        listed, names = chosen if isinstance(chosen, list) else [chosen], self.names or []
        at = [names.index(each) if isinstance(each, str) else each for each in listed]
        own = self.names and [self.names[each] for each in at]
        return Factor(
            kernel, self.columns[at], own, lambda inner: self.wrap(k.Columns(inner, chosen))
        )


class Term(NamedTuple):
    weight: float
    factors: tuple[Factor, ...]

    @property
    def is_linear(self) -> bool:
        return [type(factor.kernel) for factor in self.factors] == [k.Linear]


def separated(kernel: Factor, groups: Indices) -> list[Term]:
    """Return terms that are linear, or in which each factor is of PRODUCTS or reads one group."""

    def is_simple(factor: Factor) -> bool:
        return type(factor.kernel) in (*PRODUCTS, *SUMS) or np.ptp(groups[factor.columns]) == 0

    def by_group(factor: Factor) -> list[Term]:
        if type(factor.kernel) not in SUMS:
            return [Term(1.0, (factor,))]
        own = groups[factor.columns]
        _check_size(np.unique(own).size)
        parts = (np.flatnonzero(own == group).tolist() for group in np.unique(own))
        return [Term(1.0, (factor.within(factor.kernel, part),)) for part in parts]

    found = list[Term]()
    for term in expanded(kernel, is_simple):
        start = [Term(term.weight, ())]
        found += [term] if term.is_linear else reduce(_times, map(by_group, term.factors), start)
        _check_size(len(found))
    return [term for term in found if term.factors]


def expanded(outer: Factor, is_simple: Callable[[Factor], bool]) -> list[Term]:
    """Multiply out an expression, down to factors that are simple."""

    def terms(inner: k.Kernel) -> list[Term]:
        return expanded(outer._replace(kernel=inner), is_simple)

    kernel: Any = outer.kernel
    if (kind := type(kernel)) is k.Constant:
        return [Term(float(kernel.value), ())]
    if kind is k.Columns:
        return expanded(outer.within(kernel.kernel, kernel.columns), is_simple)
    if kind is k.Scaled:
        return _times(terms(kernel.kernel), [Term(float(kernel.factor), ())])
    if kind is k.Sum:
        return terms(kernel.k1) + terms(kernel.k2)
    if is_simple(outer):
        return [Term(1.0, (outer,))]
    if kind is k.Learned:
        return [_by_column(outer, kernel.rough, 1.0), _by_column(outer, kernel.smooth, 0.0)]
    if kind is k.Product:
        return _times(terms(kernel.k1), terms(kernel.k2))
    if kind is k.Power:
        return reduce(_times, [terms(kernel.kernel)] * kernel.exponent, [Term(1.0, ())])
    if kind is k.Normalized and type(inner := without_exponent(kernel.kernel)) in PRODUCTS:
        return terms(inner)
    raise NotSeparableError


def _by_column(outer: Factor, weight: float, rough: float) -> Term:
    """Return one of a learnt kernel's two terms, the first if `rough` is 1."""
    kernel: Any = outer.kernel
    factors = []
    for at, column in enumerate(kernel.columns):
        own = k.Learned([column], rough, 1 - rough, kernel.rate)
        is_by_name = column["name"] in (outer.names or ())
        factors.append(outer.within(own, [column["name"] if is_by_name else at]))
    return Term(float(weight), tuple(factors))


def _times(first: list[Term], second: list[Term]) -> list[Term]:
    _check_size(len(first) * len(second))
    return [Term(a.weight * b.weight, a.factors + b.factors) for a, b in product(first, second)]


def _check_size(terms: int) -> None:
    if terms > MOST_TERMS:
        raise NotSeparableError
