"""Shapley values of kernels that are products over groups of columns, a vector of points at a time.

With u_j and w_j the factor of group j at the row and at a background row, the value of j is
(u_j - w_j) times the integral over t in [0, 1] of prod_{l != j} (w_l + t (u_l - w_l)).
"""

from typing import Annotated, NamedTuple

import numpy as np

from mercer._loops.elementary import approximate_reciprocal, exp2
from mercer._loops.formulas import PRODUCT, add_term
from mercer._loops.jit import compiled, entry_no_alloc, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    filled,
    if_greater,
    lane_count,
    largest,
    load,
    magnitude,
    maximum,
    multiply_add,
    store,
)
from mercer._loops.signatures import Matrix
from mercer._loops.tiles import aligned
from mercer._utils.arrays import Floats, Indices

Vectors = Annotated[Floats, 3]  # (vectors of points, lines, lanes)
Codes = Annotated[Indices, 2]  # (rows, groups): the line of each group's value
FEW_GROUPS = 8  # that differ, for which the exact rule is as cheap as choosing a smaller one


class Entries(NamedTuple):
    """For each line, in CSR form: the columns of its group, and their values."""

    starts: Indices
    columns: Indices
    values: Floats


class Rules(NamedTuple):
    """Gauss-Legendre rules on [0, 1], of rising size."""

    starts: Indices
    nodes: Floats
    weights: Floats
    reach: Floats  # the largest sum of |u - w| / |u + w| at which each is right to rounding


@entry_no_alloc
def multiply_factors(
    term: int, scales: Floats, entries: Entries, points: Vectors, table: Vectors
) -> None:
    """Multiply each line by 2^(sum of scale * term(value, point's value)) over its entries."""
    lanes, zero = lane_count(table), filled(table, 0)
    for vector in range(len(table)):
        own, out = points[vector], table[vector]
        for line in range(len(out)):
            total = zero
            for e in range(entries.starts[line], entries.starts[line + 1]):
                column, value = entries.columns[e], entries.values[e]
                z = load(own, column * lanes)
                part = z * value if term == PRODUCT else add_term(term, zero, z, value)
                total = multiply_add(part, scales[column], total)
            factor = if_greater(1023, total, exp2(total, -np.inf), np.inf)
            store(out, line * lanes, load(out, line * lanes) * factor)


@inlined
def _choose_rule(rules: Rules, starts: Floats, steps: Floats, size: int) -> int:
    """Return the first rule that is exact for the degree, or whose error is below rounding."""
    lanes, total, rule = lane_count(starts), filled(starts, 0), 0
    for j in range(size if size > FEW_GROUPS else 0):
        step = load(steps, j * lanes)
        middle = maximum(magnitude(multiply_add(load(starts, j * lanes), 2, step)), 1e-300)
        total = multiply_add(magnitude(step), approximate_reciprocal(middle), total)
    spread = largest(total) if size > FEW_GROUPS else np.inf
    while 2 * (rules.starts[rule + 1] - rules.starts[rule]) < size and spread > rules.reach[rule]:
        rule += 1
    return rule


@inner_no_alloc
def _integrate(rules: Rules, common: Lanes, size: int, scratch: Vectors) -> None:
    """Set each group's integral, by the products of the factors before it and of those after it."""
    starts, steps, before, integrals = scratch[0], scratch[1], scratch[2], scratch[3]
    lanes, rule = lane_count(scratch), _choose_rule(rules, starts, steps, size)
    for j in range(size):
        store(integrals, j * lanes, filled(scratch, 0))
    for node in range(rules.starts[rule], rules.starts[rule + 1]):
        t, product = rules.nodes[node], common
        for j in range(size):
            store(before, j * lanes, product)
            product = product * multiply_add(load(steps, j * lanes), t, load(starts, j * lanes))
        product = filled(scratch, rules.weights[node])
        for j in range(size - 1, -1, -1):
            at = j * lanes
            store(integrals, at, multiply_add(load(before, at), product, load(integrals, at)))
            product = product * multiply_add(load(steps, at), t, load(starts, at))


@compiled
def sum_shapley(table: Vectors, rows: Codes, background: Codes, rules: Rules, out: Matrix) -> None:
    """Add, over the background, each group's value for each point to out[row * groups + group]."""
    lanes, groups = lane_count(table), rows.shape[1]
    scratch = aligned(4 * groups * lanes, rules.nodes).reshape(4, groups, lanes)
    starts, steps, integrals, differing = (
        scratch[0],
        scratch[1],
        scratch[3],
        np.empty(groups, np.intp),
    )
    for vector in range(len(table)):
        factors = table[vector]
        for row in range(len(rows)):
            for other in range(len(background)):
                common, size = filled(table, 1), 0
                for group in range(groups):
                    w = load(factors, background[other, group] * lanes)
                    if rows[row, group] == background[other, group]:
                        common = common * w
                        continue
                    store(starts, size * lanes, w)
                    store(steps, size * lanes, load(factors, rows[row, group] * lanes) - w)
                    differing[size], size = group, size + 1
                _integrate(rules, common, size, scratch)
                for j in range(size):
                    at = (row * groups + differing[j]) * out.shape[1] + vector * lanes
                    value = load(steps, j * lanes) * load(integrals, j * lanes)
                    store(out, at, load(out, at) + value)
