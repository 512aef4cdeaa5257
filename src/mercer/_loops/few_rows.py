"""Predict a few rows, with the model's points along the vectors, since a row would fill one lane."""

from typing import NamedTuple

from mercer._loops.formulas import PRODUCT, Formula, Panel
from mercer._loops.jit import entry_no_alloc, inlined
from mercer._loops.on_demand import compute_row, link_row
from mercer._loops.points import Points, dot_with, entries
from mercer._loops.signatures import EitherPrecision, InFloat64, Matrix, Reals, UInt32s
from mercer._utils.arrays import Floats, Indices


class Pairs(NamedTuple):
    """The functions of all pairs of classes, each a dot product with a row. One of the two is dense.

    A value is within sizes[pair] * the row's error + errors[pair] of the exact one.
    """

    functions: Points
    classes: int
    intercepts: Floats
    sizes: Floats
    errors: Floats


@entry_no_alloc
def against_panels(
    formula: Formula,
    query: InFloat64[Points],
    values: Reals,
    bias: Floats,
    lines: UInt32s,
    spare: Floats,
    out: Matrix,
) -> None:
    """Write each query's kernel values in float64, whichever precision holds the panels."""
    panels = Panel(values, bias, lines, spare)
    for row in range(len(out)):
        compute_row(formula, query, row, panels, out[row])


@entry_no_alloc
def against_features(formula: Formula, query: Points, by_feature: Points, out: Matrix) -> None:
    """Likewise for sparse points that are listed by feature, under a product or a minimum."""
    for row in range(len(out)):
        sums = out[row]
        for own in entries(query, row):
            x = query.values[own]
            for entry in entries(by_feature, query.features[own]):
                z = by_feature.values[entry]
                sums[by_feature.features[entry]] += x * z if formula.term == PRODUCT else min(x, z)
        link_row(formula, by_feature.bias, query.bias[row], sums)


@inlined
def _margin(pairs: Pairs, rows: Points, row: int, own: int, rival: int) -> tuple[float, int]:
    """Return by how much a class beats its rival, and the number of their pair."""
    functions, first, second = pairs.functions, min(own, rival), max(own, rival)
    pair = first * (2 * pairs.classes - first - 3) // 2 + second - 1
    if rows.dense:
        value = dot_with(functions, pair, rows.values[rows.starts[row] :])
    else:
        value = dot_with(rows, row, functions.values[functions.starts[pair] :])
    return (value + pairs.intercepts[pair]) * (1 if own < rival else -1), pair


@entry_no_alloc
def undefeated(
    pairs: InFloat64[Pairs], rows: EitherPrecision[Points], errors: Floats, winners: Indices
) -> None:
    """Write each row's class that clearly wins all of its pairs, or -1. It takes two pairs a class."""
    for row in range(winners.size):
        best = 0
        for rival in range(1, pairs.classes):
            best = best if _margin(pairs, rows, row, best, rival)[0] > 0 else rival
        winners[row] = best
        for rival in range(pairs.classes):
            if rival != best:
                margin, pair = _margin(pairs, rows, row, best, rival)
                if not margin > pairs.sizes[pair] * errors[row] + pairs.errors[pair]:
                    winners[row] = -1
                    break
