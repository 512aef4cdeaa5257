"""Shapley values: exact where a kernel splits by group, and otherwise from random orders."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, sparse, special

from mercer._explanation.subject import Functions, dense_columns
from mercer._explanation.terms import PRODUCTS, Factor, Term
from mercer._loops.shapley import Entries, Rules, multiply_factors, sum_shapley
from mercer._loops.target import LANE_BYTES
from mercer._utils.arrays import Floats, Indices, Mask, Samples, aligned_empty, spans
from mercer._utils.samples import as_numbers, count, dense, joined, stacked_points, take
from mercer._utils.threads import Threads
from mercer.kernels._base import CompiledKernel, formula_of

LANES = LANE_BYTES // 8
ROWS, OTHERS = 32, 128  # to be explained, and of the background, at a time
TASKS, TASK_VALUES, TASK_WORK = 8, 2**20, 2**26
ORDERS = 400  # over the whole background, each with its reverse
CELLS_AT_ONCE = 2**21


class Levels(NamedTuple):
    """The distinct values that each group of columns takes in some rows."""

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
            codes[:, at] = _numbered(own[:, 0] if own.shape[1] == 1 else keys.astype(object))
        return cls(varies, groups, codes)


def _numbered(cells: Samples) -> Indices:
    try:
        return np.asarray(pd.factorize(cells, use_na_sentinel=False)[0])
    except TypeError:  # lists and the like, which are then all taken as different
        return np.arange(len(cells))


def linear_values(weights: Floats, X: Samples, background: Samples, groups: Indices) -> Floats:
    """Return the (rows, groups, functions) values of (functions, columns) weights."""
    terms = (dense(X) - np.asarray(background.mean(axis=0)).ravel())[:, :, None] * weights.T
    return np.add.reduceat(terms, np.unique(groups, return_index=True)[1], axis=1)


def exact_values(
    functions: Functions,
    terms: list[Term],
    X: Samples,
    background: Samples,
    groups: Indices,
    threads: Threads,
) -> Floats:
    """Return (rows, groups, functions) values. `groups` has each column's, and rises."""
    points, coef = functions.expansion.points, functions.coef.tocsc()
    values = np.zeros((count(X), groups[-1] + 1, coef.shape[0]))
    for term in terms:
        if term.is_linear:
            order = np.argsort(term.factors[0].columns)
            columns = term.factors[0].columns[order]
            weights, own, usual = (_numbers(each, columns) for each in (points, X, background))
            weights = sparse.csr_array(coef @ weights).toarray() * term.weight
            values[:, np.unique(groups[columns])] += linear_values(
                weights, own, usual, groups[columns]
            )
    if not (terms := [term for term in terms if not term.is_linear]) or not count(points):
        return values
    for rows in spans(count(X), ROWS):
        for others in spans(count(background), OTHERS):
            both = joined(take(X, rows), take(background, others))
            levels = Levels.of(both, groups)
            for term in terms:
                table = _FactorTable(term, both, levels, groups, points)
                found = table.shapley(rows.stop - rows.start, coef, threads)
                values[rows, table.groups] += found * (term.weight / count(background))
    return values


def _numbers(X: Samples, columns: Indices) -> Any:
    if np.array_equal(columns, np.arange(X.shape[1])) and not hasattr(X, "iloc"):
        return as_numbers(X, None)
    return X[:, columns] if sparse.issparse(X) else as_numbers(dense_columns(X, columns), None)


class _FactorTable:
    """A term's factor for each level of each group that varies, as a *line* of values by point."""

    def __init__(
        self, term: Term, both: Samples, levels: Levels, group_of: Indices, points: Samples
    ) -> None:
        read = group_of[np.concatenate([factor.columns for factor in term.factors])]
        self.groups = np.intersect1d(read, levels.groups)
        codes = levels.codes[:, np.searchsorted(levels.groups, self.groups)]
        sizes = codes.max(axis=0) + 1
        self._codes = np.ascontiguousarray(codes + (np.cumsum(sizes) - sizes))
        # Each line's group, and the first row that has its level.
        self._owners = np.repeat(self.groups, sizes)
        self._examples = np.unique(self._codes, return_index=True)[1] // max(self.groups.size, 1)
        self._both, self._points, self._constant = both, points, np.ones(count(points))
        self._products, self._others = list[tuple[Any, ...]](), list[tuple[Any, Indices]]()
        if not self.groups.size:  # nothing varies
            return
        for factor in term.factors:
            if type(factor.kernel) in PRODUCTS:
                self._add_product(factor, levels.varies[factor.columns], group_of)
            elif (lines := np.flatnonzero(self._owners == group_of[factor.columns[0]])).size:
                self._others.append((factor.wrap(factor.kernel), lines))
            else:
                self._constant *= factor.wrap(factor.kernel)(take(both, slice(0, 1)), points)[0]

    def _add_product(self, factor: Factor, varies: Any, group_of: Indices) -> None:
        assert isinstance(factor.kernel, CompiledKernel)
        rows, points = (_numbers(each, factor.columns) for each in (self._both, self._points))
        if not varies.all():  # a column of zeros on both sides gives a factor of 1
            fixed = sparse.diags_array(~varies, dtype=float)
            self._constant *= factor.kernel(rows[:1] @ fixed, points @ fixed)[0]
        definition, columns = formula_of(factor.kernel), np.flatnonzero(varies)
        stretch = np.ones(varies.size) if definition.stretch is None else definition.stretch
        places = group_of[factor.columns[columns]], np.arange(columns.size)
        shape = group_of[-1] + 1, columns.size
        listed = sparse.csr_array((np.ones(columns.size), places), shape)[self._owners]
        starts, at = listed.indptr.astype(np.intp), listed.indices.astype(np.intp)
        values = dense_columns(rows, columns)[np.repeat(self._examples, np.diff(starts)), at]
        scales = definition.formula.scale * stretch[columns] ** 2
        entries = Entries(starts, at, values)
        self._products.append((definition.formula.term, scales, entries, points[:, columns]))

    def shapley(self, rows: int, coef: Any, threads: Threads) -> Floats:
        """Return (rows, groups, functions) sums over the background, which follows these rows."""
        size, groups, rules = count(self._points), self.groups.size, _rules(self.groups.size)
        if not groups:
            return np.zeros((rows, 0, coef.shape[0]))
        own, others = np.split(self._codes, [rows])
        held = self._owners.size + own.size + sum(each[1].size for each in self._products)
        step = min(size // TASKS, TASK_VALUES // held, TASK_WORK // (own.size * len(others)))

        def task(part: slice) -> Floats:
            threads.check()
            table = self._table(part)
            out = np.zeros((own.size, table.shape[0] * LANES))
            sum_shapley(table, own, others, rules, out)
            sections = out[:, : part.stop - part.start] * self._constant[part]
            return np.asarray(coef[:, part] @ sections.T)

        total = np.zeros((coef.shape[0], own.size))
        parts = spans(size, (step // LANES + 1) * LANES)
        for some in spans(len(parts), 2 * TASKS):
            total += np.sum(threads.map(task, parts[some]), axis=0)
        return total.T.reshape(rows, groups, -1)

    def _table(self, part: slice) -> Floats:
        lines = np.ones((part.stop - part.start, self._owners.size))
        for kernel, own in self._others:
            lines[:, own] *= kernel(
                take(self._both, self._examples[own]), take(self._points, part)
            ).T
        table = _in_vectors(lines)
        for term, scales, entries, points in self._products:
            cells = dense(points[part])
            multiply_factors(term, scales, entries, _in_vectors(cells), table)
        return table


def _in_vectors(by_point: Floats) -> Floats:
    """Turn (points, lines) into (vectors, lines, lanes), padded with zeros."""
    padded = np.pad(by_point, [(0, -len(by_point) % LANES), (0, 0)])
    out = aligned_empty((len(padded) // LANES, by_point.shape[1], LANES), np.float64)
    out[:] = padded.reshape(len(out), LANES, -1).transpose(0, 2, 1)
    return out


def _rules(groups: int) -> Rules:
    """Return rules up to one that is exact for this many groups."""
    sizes = [1]
    while 2 * sizes[-1] < groups:
        sizes.append(sizes[-1] + sizes[-1] // 8 + 1)
    nodes, weights, reach = zip(*map(_rule, sizes), strict=True)
    return Rules(np.cumsum([0, *sizes]), *map(np.concatenate, (nodes, weights)), np.array(reach))  # type: ignore[call-arg]


@cache
def _rule(size: int) -> tuple[Floats, Floats, float]:
    """With L = sum |u - w| / |u + w|, n nodes are within (L / 2)^2n e^L / (2n)! of the integral."""

    def excess(L: float) -> float:
        return 2 * size * math.log(L / 2) + L - math.lgamma(2 * size + 1) - math.log(1e-15)

    nodes, weights = special.roots_legendre(size)
    return (nodes + 1) / 2, weights / 2, optimize.brentq(excess, 1e-12, 4 * size)


def sampled_values(
    functions: Functions, X: Samples, background: Samples, groups: Indices, n_jobs: int | None
) -> tuple[Floats, Floats]:
    """Return (rows, groups, functions) values, and their standard errors.

    Every background row gets as many orders, so the values still sum to the function's exactly.
    """
    size = count(background)
    repeats, random = max(-(-ORDERS // size), 2), np.random.default_rng(0)
    values, variances = np.zeros((2, count(X), groups[-1] + 1, len(functions.names)))
    for row in range(count(X)):
        both = joined(take(X, slice(row, row + 1)), background)
        chains = _chains(both, Levels.of(both, groups), groups, repeats, random)
        while batch := _next_batch(chains):
            found = functions.at(stacked_points([rows for *_, rows in batch]), n_jobs)
            ends = np.cumsum([count(rows) for *_, rows in batch])[:-1]
            for (differing, ranks, _), own in zip(batch, np.split(found, ends), strict=True):
                gains = np.diff(own.reshape(len(ranks), differing.size + 1, -1), axis=1)
                gains = np.take_along_axis(gains, ranks[:, :, None], axis=1)
                pairs = (gains[:repeats] + gains[repeats:]) / 2
                values[row, differing] += pairs.mean(axis=0) / size
                variances[row, differing] += pairs.var(axis=0, ddof=1) / repeats / size**2
    return values, np.sqrt(variances)


Chain = tuple[Indices, Indices, Samples]  # the groups that differ, their ranks, and the mixed rows


def _chains(
    both: Samples, levels: Levels, group_of: Indices, repeats: int, random: np.random.Generator
) -> Iterator[Chain]:
    """For each background row, yield the rows on the ways from it to the first of `both`."""
    for other in range(1, count(both)):
        differing = levels.groups[levels.codes[0] != levels.codes[other]]
        if not differing.size:
            continue
        ranks = random.permuted(np.tile(np.arange(differing.size), (repeats, 1)), axis=1)
        ranks = np.vstack([ranks, differing.size - 1 - ranks])
        taken = (ranks[:, None, :] < np.arange(differing.size + 1)[:, None]).reshape(
            -1, differing.size
        )
        yield differing, ranks, _mixed(take(both, np.array([0, other])), taken, differing, group_of)


def _mixed(pair: Samples, taken: Mask, differing: Indices, group_of: Indices) -> Samples:
    columns = np.unique(pair.indices) if sparse.issparse(pair) else np.arange(group_of.size)
    # A group that does not differ may take either row's values.
    places = np.searchsorted(differing, group_of[columns]).clip(max=differing.size - 1)
    cells = np.where(taken[:, places], *dense_columns(pair, columns))
    if sparse.issparse(pair):
        own = sparse.csr_array(cells)
        return sparse.csr_array(
            (own.data, columns[own.indices], own.indptr), (len(cells), group_of.size)
        )
    if hasattr(pair, "columns"):
        return pd.DataFrame(cells, columns=pair.columns).astype(pair.dtypes)
    return cells


def _next_batch(chains: Iterator[Chain]) -> list[Any]:
    batch, cells = [], 0
    while cells < CELLS_AT_ONCE and (chain := next(chains, None)):
        batch.append(chain)
        cells += chain[2].size
    return batch
