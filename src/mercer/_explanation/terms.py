"""Write a kernel as a sum of terms, each a product of factors that split by group of columns."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mercer import kernels as k
from mercer._explanation.subject import dense_columns
from mercer._utils.arrays import Indices, Mask, Samples
from mercer._utils.samples import count
from mercer.kernels._algebra import without_exponent

MOST_TERMS = 2048
PRODUCTS = (k.RBF, k.Laplacian, k.Chi2, k.Exponential)  # over the columns
SUMS = (k.Linear, k.Intersection)


class Levels(NamedTuple):
    varies: Mask  # of each column
    groups: Indices  # those that vary, rising
    codes: Indices  # (rows, those groups), each numbered from 0 in the order of appearance

    @classmethod
    def of(cls, X: Samples, group_of: Indices) -> "Levels":
        columns = np.unique(X.indices) if sparse.issparse(X) else np.arange(group_of.size)
        cells = dense_columns(X, columns)
        if cells.dtype == object:
            cells = np.column_stack([_numbered(column) for column in cells.T])
        varying = (cells != cells[0]).any(axis=0)
        varies, cells = np.zeros(group_of.size, bool), cells[:, varying]
        varies[columns[varying]] = True
        groups, starts = np.unique(group_of[varies], return_index=True)
        codes = np.empty((count(X), groups.size), np.intp)
        for at, own in enumerate(np.split(cells, starts, axis=1)[1:]):  # the first part is empty
            keys = np.ascontiguousarray(own).view(f"V{own.itemsize * own.shape[1]}")[:, 0]
            codes[:, at] = pd.factorize(own[:, 0] if own.shape[1] == 1 else keys.astype(object))[0]
        return cls(varies, groups, codes)


def _numbered(cells: Samples) -> Indices:
    try:
        return np.asarray(pd.factorize(cells, use_na_sentinel=False)[0])
    except TypeError:  # lists and the like, which are then all taken as different
        return np.arange(len(cells))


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


def whole(kernel: k.Kernel, width: int, names: list[Any] | None) -> Factor:
    return Factor(kernel, np.arange(width), names, lambda inner: inner)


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
    if kind is k.Product:
        return _times(terms(kernel.k1), terms(kernel.k2))
    if kind is k.Power:
        return reduce(_times, [terms(kernel.kernel)] * kernel.exponent, [Term(1.0, ())])
    if kind is k.Normalized and type(inner := without_exponent(kernel.kernel)) in PRODUCTS:
        return terms(inner)
    raise NotSeparableError


def _times(first: list[Term], second: list[Term]) -> list[Term]:
    _check_size(math.prod(map(len, (first, second))))
    return [Term(a.weight * b.weight, a.factors + b.factors) for a, b in product(first, second)]


def _check_size(terms: int) -> None:
    if terms > MOST_TERMS:
        raise NotSeparableError
