"""A table whose cells have been read, once, as numbers, dates and texts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Floats, Indices
from mercer._tables.cells.dates import stamps_of
from mercer._tables.cells.reader import Distinct


@dataclass(frozen=True)
class TypedTable:
    cells: Any  # the DataFrame that was read, which says where a cell is
    kinds: Mapping[str, str]  # in the order of the columns
    numbers: Mapping[str, Floats]  # NaN where empty; a date counts the days since 1970
    texts: Mapping[str, Distinct]  # of categories and text. An ignored column is in neither

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Indices) -> "TypedTable":
        """Return these rows, given in ascending order, with only the texts that they hold."""
        if rows.size == len(self):
            return self
        texts = {}
        for name, column in self.texts.items():
            codes, held = pd.factorize(column.codes[rows])
            texts[name] = Distinct([column.texts[at] for at in held], codes)
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        return TypedTable(self.cells.iloc[rows], self.kinds, numbers, texts)

    def strings(self, name: str) -> Any:
        """Return each row's text, which is "" for an empty cell."""
        return np.array(self.texts[name].texts, object)[self.texts[name].codes]

    def to_frame(self) -> Any:
        columns: dict[str, Any] = {}
        for name, kind in self.kinds.items():
            if name in self.texts:
                strings = self.strings(name)
                columns[name] = pd.Categorical(np.where(strings == "", None, strings))
            elif name in self.numbers:
                values = self.numbers[name]
                columns[name] = stamps_of(values) if kind == "date" else values
            else:
                columns[name] = self.cells[name].array
        frame = pd.DataFrame(columns, index=self.cells.index)
        frame.attrs = self.cells.attrs
        return frame
