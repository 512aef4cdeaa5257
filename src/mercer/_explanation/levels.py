"""Number the distinct values that each group of columns takes in some rows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._arrays import Indices, Mask, Samples
from mercer._explanation.subject import dense_columns
from mercer._samples import count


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
