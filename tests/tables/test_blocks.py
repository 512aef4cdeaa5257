"""Columns that are read in blocks get what the reader gives each of them alone."""

import warnings

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from mercer._tables.cells.kinds import NumberBlocks, kind_of, read_columns
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import CellReader, Origin, numbers_in
from mercer.io import DataError

CELLS = ["1", " 20", "-999", "0.5", "1.250", "1,250", "2,5", "", "NA", "-", "$3", "inf", "x", None]
COLUMNS = st.lists(st.sampled_from(CELLS), min_size=2, max_size=2)


def one_by_one(table, reader):
    kinds = {name: kind_of(table[name], reader) for name in table}
    for name, kind in kinds.items():
        reader.survey(table[name], kind)
    return {name: reader.numbers(table[name]) for name in table if kinds[name] == "number"}


def outcome(read, table, options, delimiter):
    reader = CellReader(**options)
    reader.origin = Origin(delimiter=delimiter)
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        try:
            numbers = read(table, reader)
        except DataError as error:
            return str(error).partition(". ")[0]
    return numbers, reader.marks, [str(each.message) for each in notices]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(COLUMNS, min_size=1, max_size=3),
    st.sampled_from([{}, {}, {"decimal": ","}, {"missing": ["-999"]}]),
    st.sampled_from(",;"),
)
def test_values_marks_notices_and_errors_are_the_same(columns, options, delimiter):
    table = pd.DataFrame({f"x{at}": cells for at, cells in enumerate(columns)}, dtype=object)
    together = outcome(lambda *both: read_columns(*both, {}).numbers, table, options, delimiter)
    np.testing.assert_equal(together, outcome(one_by_one, table, options, delimiter))


def test_ordinary_numbers_are_read_in_blocks():
    cells = {"a": ["1", "2"], "b": ["NA", "0,5"], "c": [1.5, None], "d": ["1 kg", "2 kg"]}
    blocks = NumberBlocks(pd.DataFrame(cells), cells, CellReader())
    found = [blocks.numbers(name) for name in cells]
    np.testing.assert_equal(found, [[1, 2], [np.nan, 0.5], [1.5, np.nan], None])


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(st.from_regex(r"[-+]?[019]{0,4}(,[05]{0,4}){0,2}-?", fullmatch=True), max_size=2))
def test_many_decimal_commas_are_read_as_each_is_alone(texts):
    texts = [*texts, "1,250"]
    np.testing.assert_equal(list(zip(*numbers_in(texts), strict=True)), [*map(read_number, texts)])
