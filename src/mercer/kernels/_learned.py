"""The kernel that `kernel="learned"` gives."""

from collections.abc import Sequence
from typing import Any

from mercer._evaluators.learned import LearnedEvaluator
from mercer._loops.learned import Form
from mercer._utils.arrays import Floats, Samples
from mercer._utils.checks import check_number, refuse
from mercer._utils.messages import counted
from mercer._utils.samples import column_names, columns_of
from mercer.kernels._base import Kernel
from mercer.kernels._cells import Column, Curves, columns_in, looked_up
from mercer.kernels._docstrings import PSD_KERNEL


@PSD_KERNEL.documented
class Learned(Kernel):
    """K(x, z) = rough exp(-D) + smooth exp(-rate D - Q), for distances D and Q between a table's rows.

    An estimator with `kernel="learned"` makes one, as its `kernel_`. D sums over the columns
    |shape(x) - shape(z)|, and where the two cells are different levels, the weights of both. Q sums
    (trend(x) - trend(z))^2. It takes numbers, categories and empty cells, in an array or a DataFrame.

    Parameters
    ----------
    columns : list of dict
        For each column, its "name" or None, and these lists, which may be empty. A number's "shape" and
        "trend" are linear between its "knots", level beyond them, and take an empty cell as its
        "median". A category has no knots. "level_weights" are those of the "levels", then of any other
        value, and last of an empty cell. Its "weight" is only for show.
    rough : float
        The size of the first term, at least 0.
    smooth : float
        The size of the second term, at least 0.
    rate : float
        How much D counts in the second term, at least 0.

    Examples
    --------
    >>> import numpy as np
    >>> from mercer import SVR
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> kernel = SVR(kernel="learned").fit(X, np.abs(X[:, 1])).kernel_
    >>> kernel, kernel.column_weights().idxmax()
    (Learned(<3 columns>), 'x1')
    """

    input_kind = "cells"
    is_psd = True

    def __init__(
        self,
        columns: Sequence[Column] = (),
        rough: float = 1.0,
        smooth: float = 0.0,
        rate: float = 1.0,
    ) -> None:
        self.columns, self.rough, self.smooth, self.rate = columns, rough, smooth, rate
        for name in ("rough", "smooth", "rate"):
            check_number(self, name, at_least=0, at_most=1e150)
        for column in columns:
            if not _is_sound(column):
                raise refuse(self, "columns", "dicts like those of a fitted kernel_", column)
        self._curves = Curves(columns)

    @property
    def names(self) -> list[str]:
        """The columns' names, or else x0, x1, ..."""
        return [f"x{at}" if c["name"] is None else c["name"] for at, c in enumerate(self.columns)]

    def column_weights(self) -> Any:
        """Return each column's share of the distance between two training rows.

        It says how closely the kernel looks at a column. `mercer.explain` says what that changes.

        Returns
        -------
        Series
            By the columns' names, from the largest.
        """
        import pandas as pd  # noqa: PLC0415 - only those with data frames pay for the import

        weights = pd.Series([column["weight"] for column in self.columns], self.names, float)
        return weights.sort_values(ascending=False, kind="stable")

    def __repr__(self) -> str:
        return f"Learned(<{counted(len(self.columns), 'column')}>)"

    def __getstate__(self) -> dict[str, Any]:
        return self.get_params()

    def __setstate__(self, state: dict[str, Any]) -> None:
        Learned.__init__(self, **state)

    def _make_evaluator(self, X: Samples) -> LearnedEvaluator:
        shapes, trends, levels = self._curves.counts
        form = Form(shapes, trends, levels, *map(float, (self.rough, self.smooth, self.rate)))
        return LearnedEvaluator(form, self._coordinates, self._coordinates(X))

    def _coordinates(self, X: Samples) -> Floats:
        if not (names := [column["name"] for column in self.columns]):
            raise ValueError("This kernel has no columns. kernel='learned' gives one that has.")
        if None not in names and column_names(X) not in (None, names):
            X = columns_of(X, names, self)
        if len(cells := columns_in(X)) != len(names):
            raise ValueError(f"{self} was given samples of {counted(len(cells), 'column')}.")
        return looked_up(self._curves.table, self._curves.places(cells))


def _is_sound(column: Any) -> bool:
    lists = "knots", "shape", "trend", "levels", "level_weights"
    if not isinstance(column, dict) or column.keys() != {"name", "median", "weight", *lists}:
        return False
    if not all(isinstance(column[key], list) for key in lists):
        return False
    knots, shape, trend, levels, weights = (column[key] for key in lists)
    values = [column["median"], column["weight"], *knots, *shape, *trend, *weights]
    if knots:
        values += levels
    elif not all(isinstance(level, str) for level in levels):
        return False
    return (
        all(isinstance(value, int | float) and abs(value) <= 1e200 for value in values)
        and isinstance(column["name"], str | None)
        and {len(shape), len(trend)} <= {0, len(knots)}
        and len(weights) in (0, len(levels) + 2)
        and min(weights, default=0) >= 0
        and all(each == sorted(set(each)) for each in (knots, levels))
    )
