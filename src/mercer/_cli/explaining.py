"""Explain some rows of a file against one background, for `mercer explain` and `mercer plot`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import mercer
from mercer._arrays import Indices, spans
from mercer._cli.batches import BatchReader
from mercer._cli.options import ReadOptions
from mercer._explanation.explain import BACKGROUND, is_by_ngram
from mercer._explanation.result import Explanation
from mercer._explanation.subject import ExplainedModel
from mercer._messages import counted
from mercer._samples import count, take

ROWS = 200  # of a file, that give the overall importance
VALUES_AT_ONCE = 2**22


class Explaining:
    def __init__(
        self,
        model: Any,
        path: str,
        reading: ReadOptions,
        background: str | None = None,
        seed: int = 0,
    ) -> None:
        self._model, self._seed, self._X = model, seed, BatchReader(model, reading).rows(path)[0]
        self.size, subject, self._background = count(self._X), ExplainedModel(model), None
        if background is not None or not is_by_ngram(subject):
            others = (
                self._X if background is None else BatchReader(model, reading).rows(background)[0]
            )
            if background is None and self.size == 1:
                raise ValueError("One row has nothing to be compared with. Give --background DATA.")
            self._background = take(others, self._sample(count(others), BACKGROUND))
        self.background_rows = 0 if self._background is None else count(self._background)
        width = len(subject.groups()[1]) * len(subject.functions[0].names)
        self._step = min(VALUES_AT_ONCE // width + 1, 64)

    def chosen(self, row: int | None, most: int | None) -> Indices:
        """Return the one row with this number from 1, or else a sample of at most so many."""
        if row is None:
            return self._sample(self.size, most or self.size)
        if row > self.size:
            raise ValueError(
                f"The data has {counted(self.size, 'row')}, so there is no --row {row}."
            )
        return np.array([row - 1])

    def of(self, rows: Indices) -> Explanation:
        found = mercer.explain(self._model, take(self._X, rows), background=self._background)
        return found.select()

    def in_parts(self, rows: Indices) -> Iterator[tuple[Indices, Explanation]]:
        return ((rows[part], self.of(rows[part])) for part in spans(rows.size, self._step))

    def _sample(self, size: int, most: int) -> Indices:
        return np.sort(np.random.default_rng(self._seed).permutation(size)[:most])
