"""Put together the values that rows got from the folds that held them out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mercer._arrays import Floats, Indices

REFERENCE_ROWS, REFERENCE_VALUES = 1000, 10_000  # for one fold, and for all
ALIKE = 0.9  # a correlation; with less, two functions differ by more than an offset and a scale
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

    `final` has the final model's values at the reference rows. A classifier's offset and scale can
    change much from fit to fit, most of all at small C. So each fold's values are shifted and scaled
    to have the final model's mean and deviation at the rows that both were fitted on. A fold
    whose function is of another shape is only shifted.
    """
    found = np.full((size, *folds[0].values.shape[1:]), np.nan)
    for test, seen, values in folds:
        held, own = np.split(values, [test.size])
        if final is not None and seen.size > 1:
            with np.errstate(all="ignore"):
                mean, spread, theirs = own.mean(axis=0), own.std(axis=0), final[seen]
                final_mean, final_spread = theirs.mean(axis=0), theirs.std(axis=0)
                products = (own - mean) / spread * (theirs - final_mean) / final_spread
                alike = products.mean(axis=0) > ALIKE
                moved = (held - mean) / spread * final_spread + final_mean
                level = held - np.nan_to_num(mean - final_mean, posinf=0, neginf=0)
            held = np.where(alike, moved, level)
        found[test] = held
    return found
