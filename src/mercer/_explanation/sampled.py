"""Shapley values of any kernel, from random orders in which a row's groups replace another's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._arrays import Floats, Indices, Mask, Samples
from mercer._explanation.functions import Functions
from mercer._explanation.levels import Levels
from mercer._explanation.subject import dense_columns
from mercer._samples import count, joined, stacked_points, take

ORDERS = 400  # over the whole background, each with its reverse
CELLS_AT_ONCE = 2**21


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
