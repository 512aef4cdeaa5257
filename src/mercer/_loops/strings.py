"""The gap-weighted subsequence kernel, with one string in each lane.

Let P_i(a, b) sum, over the common subsequences of i letters in s[:a] and t[:b], the decay for every
letter skipped from their start up to a and b. With [.] for "the letters s[a] and t[b] match",

    R_i(a, b) = decay R_i(a, b - 1) + [.] P_(i-1)(a - 1, b - 1)
    P_i(a, b) = decay P_i(a - 1, b) + R_i(a, b)
    K_n(s, t) = decay^(2n) sum_(a, b) [.] P_(n-1)(a - 1, b - 1)

which is the recursion of Lodhi et al. (2002) with the matched letters' own decay taken out.
"""

from typing import NamedTuple

from mercer._loops.jit import compiled, inlined, inner_no_alloc
from mercer._loops.lanes import (
    Lanes,
    filled,
    if_greater,
    lane_count,
    load,
    magnitude,
    multiply_add,
    store,
)
from mercer._loops.signatures import (
    Matrix,
    ReadOnly,
    UInt32s,
)
from mercer._loops.tiles import aligned
from mercer._utils.arrays import Array, Floats, Indices


class Strings(NamedTuple):
    """Strings laid end to end."""

    starts: Indices
    codes: ReadOnly[UInt32s]  # code points


@inner_no_alloc
def _pack(strings: Strings, rows: Indices, panel: Floats) -> int:
    """Put one string in each lane, padded with a code that matches nothing. Return the longest."""
    lanes, longest = lane_count(panel), 0
    for row in rows:
        longest = max(longest, strings.starts[row + 1] - strings.starts[row])
    for b in range(longest):
        store(panel, b * lanes, filled(panel, -1))
    for lane in range(rows.size):
        start = strings.starts[rows[lane]]
        for b in range(strings.starts[rows[lane] + 1] - start):
            panel[b * lanes + lane] = strings.codes[start + b]
    return longest


@inlined
def _if_match(panel: Floats, at: int, code: Lanes, value: Lanes) -> Lanes:
    return if_greater(magnitude(load(panel, at) - code), 0, 0, value)


@inlined
def _against(
    length: int,
    decay: float,
    panel: Floats,
    longest: int,
    codes: Array,
    itself: bool,
    table: Floats,
) -> Lanes:
    """Return K_n / decay^(2n) of each string of the panel and `codes`, or else itself.

    `table` holds P_i(a, .).
    """
    lanes = lane_count(panel)
    end, level = longest * lanes, (longest + 1) * lanes
    for at in range(0, length * level, lanes):
        store(table, at, filled(table, at < level))
    total = filled(table, 0)
    for a in range(longest if itself else codes.size):
        code = load(panel, a * lanes) if itself else filled(panel, codes[a])
        code = if_greater(0, code, -2, code)  # padding must not match padding
        for at in range(0, end, lanes):
            total = total + _if_match(panel, at, code, load(table, (length - 1) * level + at))
        for i in range(length - 1, 0, -1):  # downwards, so that level i - 1 still stands at a - 1
            run = filled(table, 0)
            for at in range(0, end, lanes):
                matched = _if_match(panel, at, code, load(table, (i - 1) * level + at))
                run = multiply_add(run, decay, matched)
                place = i * level + at + lanes
                store(table, place, multiply_add(load(table, place), decay, run))
    return total


@compiled
def subsequences(
    length: int,
    decay: float,
    left: Strings,
    rows: Indices,
    right: Strings,
    cols: Indices,
    out: Matrix,
) -> None:
    """Set out[c, r] = K(left[rows[r]], right[cols[c]]), in a padded array of zeros.

    With no columns, set out[0, r] to the diagonal.
    """
    lanes, longest = lane_count(out), 0
    for row in rows:
        longest = max(longest, left.starts[row + 1] - left.starts[row])
    if longest < length:
        return
    like = out.reshape(-1)
    panel, table = aligned(longest * lanes, like), aligned(length * (longest + 1) * lanes, like)
    matched = decay ** (2.0 * length)
    for top in range(0, rows.size, lanes):
        height = _pack(left, rows[top : top + lanes], panel)
        for c in range(out.shape[0]):
            col = cols[c] if cols.size else 0
            codes = right.codes[right.starts[col] : right.starts[col + 1]]
            total = _against(length, decay, panel, height, codes, cols.size == 0, table)
            store(out, c * out.shape[1] + top, total * matched)
