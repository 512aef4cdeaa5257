"""Put together the values that rows got from the folds that held them out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mercer._utils.arrays import Floats, Indices

REFERENCE_ROWS, REFERENCE_VALUES = 1000, 10_000  # for one fold, and for all
NO_ROWS = np.zeros(0, np.intp)


class FoldValues(NamedTuple):
    """A fold's values at its held-out rows, and after them at the reference rows that it has seen."""

    test: Indices
    seen: Indices  # positions among the reference rows
    values: Floats


def reference_rows(weights: Floats, folds: int) -> Indices:
    size = min(REFERENCE_ROWS, max(REFERENCE_VALUES // folds, 50))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:size])


def rows_to_score(train: Indices, test: Indices, reference: Indices) -> tuple[Indices, Indices]:
    """Return the rows whose values make a `FoldValues`, and its `seen`."""
    seen = np.flatnonzero(np.isin(reference, train))
    return np.concatenate([test, reference[seen]]), seen


def gathered(size: int, folds: Sequence[FoldValues], final: Floats | None = None) -> Floats:
    """Return each row's values from the last fold that held it out, or NaN if none did.

    `final` has the final model's values at the reference rows. A function's level and scale can
    change much from fit to fit, most of all where it is nearly flat, but ranks carry over. So a
    held-out value is ranked among its fold's values at the rows that both models were fitted on, and
    becomes the final model's value of that rank.
    """
    found = np.full((size, *folds[0].values.shape[1:]), np.nan)
    for test, seen, values in folds:
        held, own = np.split(values, [test.size])
        if final is not None and seen.size > 1:
            columns = (each.reshape(len(each), -1).T for each in (held, own, final[seen]))
            held = np.column_stack([*map(_by_rank, *columns)]).reshape(held.shape)
        found[test] = held
    return found


def _by_rank(held: Floats, own: Floats, final: Floats) -> Floats:
    if not np.isfinite(own).all():  # the fold lacked this class
        return held
    own, firsts, counts = np.unique(np.sort(own), return_index=True, return_counts=True)
    final = np.sort(final)[firsts + counts // 2]  # equal values have their middle rank
    if own[0] > 0 and final[0] > 0:  # such as a one-class model's sums, which fall to zero far away
        own, final = np.append(0, own), np.append(0, final)
    beyond = held - held.clip(own[0], own[-1])
    return np.asarray(
        np.interp(held, own, final) + beyond * (np.ptp(final) / (np.ptp(own) or np.inf) or 1)
    )
