"""Tell, where the data shows it, that the rows of X and y do not belong together."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._arrays import Array
from mercer._training.checkpoint import fingerprint


class IndexDigest(NamedTuple):
    """Of a pandas index. The sums are modulo 2^64."""

    size: int
    labels: int  # the sum of the labels' hashes
    order: int  # the sum of each hash times its position
    numbering: (
        tuple[float, float] | None
    )  # the first and last label, if they count up or start again

    @classmethod
    def of(cls, part: Any) -> Self | None:
        if not isinstance(index := getattr(part, "index", None), pd.Index):
            return None
        numbering = None
        # A hash depends on the label's type and unit.
        if isinstance(index, pd.DatetimeIndex):
            index = index.as_unit("us")
        elif index.size and index.dtype.kind in "iuf":
            index = index.astype(np.float64)
            if np.all((np.diff(index) == 1) | (index[1:] == 0)):
                numbering = index[0], index[-1]
        hashes = _hashes(index)
        order = hashes @ np.arange(index.size, dtype=np.uint64)
        return cls(index.size, int(hashes.sum()), int(order), numbering)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return that of the whole index, which is a numbering only if it starts at 0."""
        size, labels, order, last, is_numbering = 0, 0, 0, -1.0, True
        for part in parts:
            labels, order = labels + part.labels, order + part.order + size * part.labels
            size += part.size
            if part.numbering and part.numbering[0] in (0, last + 1):
                last = part.numbering[1]
            elif part.size:
                is_numbering = False
        return cls(size, labels % 2**64, order % 2**64, (0, last) if is_numbering else None)


def check_indexes(digests: Mapping[str, Sequence[IndexDigest | None]]) -> None:
    """An index that only numbers its rows, as a new one does, says nothing of other labels."""
    indexes = {
        name: IndexDigest.joined([part for part in parts if part])
        for name, parts in digests.items()
        if all(parts)
    }
    for (name, own), (other_name, other) in combinations(indexes.items(), 2):
        same_labels = own.labels == other.labels
        differ = own.order != other.order if same_labels else not (own.numbering or other.numbering)
        if differ and own.size == other.size:  # other sizes have an error of their own
            how = "the same labels in another order" if same_labels else "different labels"
            raise ValueError(
                f"{name} and {other_name} do not line up: rows are paired by position, and their "
                f"indexes have {how}. Take both from one DataFrame. If the positions are right, "
                "call reset_index(drop=True) on both."
            )


def row_hashes(part: Any) -> Array:
    if sparse.issparse(part):
        part = part @ np.sqrt(np.arange(2.0, part.shape[1] + 2))
    if isinstance(part, np.ndarray):
        part = part.reshape(len(part), math.prod(part.shape[1:]))
    table = pd.DataFrame(pd.Series(part) if isinstance(part, list) else part)
    objects = table.dtypes.to_numpy() == np.dtype(object)  # such as lists, which pandas cannot hash
    return _hashes(table.loc[:, ~objects]) + _hashes(table.loc[:, objects].map(fingerprint))


def have_moved(earlier: Array, part: Any) -> bool:
    """Whether a partition has rows that it had elsewhere before. Random noise moves none."""
    later = row_hashes(part)
    return earlier.size != later.size or bool(np.isin(later[later != earlier], earlier).any())


def _hashes(values: Any) -> Array:
    return np.asarray(pd.util.hash_pandas_object(values, index=False, categorize=False))
