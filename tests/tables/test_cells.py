"""Cells are read as people mean them, and what has two meanings is refused."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mercer._tables.cells.kinds import kind_of, typed
from mercer._tables.cells.reader import CellReader
from mercer.io import DataError, DataWarning


def column(*cells):
    return pd.Series(cells, name="x", dtype=object)


def days(*date):
    return (datetime.datetime(*date) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12", "1.000"], [1234.5, 12, 1000]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.250", "2.500"], [1.25, 2.5]),
        (["(12)", "12-", "−12", "+12"], [-12, -12, -12, 12]),
        (["$3.50", "-$4", "$-5", "($6)", "7"], [3.5, -4, -5, -6, 7]),
        (["3,5 €", "4 €"], [3.5, 4]),
        (["12 kg", "1.5kg"], [12, 1.5]),
        (["839.54K", "8.60M", "1.2B", "85k", "950"], [839540, 8.6e6, 1.2e9, 85000, 950]),
        (["$1.5M", "($300K)", "-2K"], [1.5e6, -3e5, -2000]),
        (["1,5M €", "300K€"], [1.5e6, 3e5]),
        (["300 K", "273.15 K"], [300, 273.15]),
        (["3MB", "12MB"], [3, 12]),
        (["40%", "2.5 %"], [40, 2.5]),
        (["60 m²", "75 m²"], [60, 75]),
        (["1e3", "2.5E-1", ".5", "5.", " 7 ", "１２"], [1000, 0.25, 0.5, 5, 7, 12]),
        (["TRUE", "false", ""], [1, 0, math.nan]),
        (["1", "?", "NA", "n/a", "-", "#DIV/0!", "None", None], [1] + [math.nan] * 7),
    ],
)
def test_spellings_of_numbers(cells, values):
    assert kind_of(column(*cells), CellReader()) == "number"
    np.testing.assert_array_equal(CellReader().numbers(column(*cells)), values)


@pytest.mark.parametrize(
    "typo",
    ["1O", "5x", "1.2.3", "12,5", "1,23,4", "1_0", "--3", "(3", "10²", "½", "3 4", "inf", "1e999"],
)
def test_one_typo_is_an_error_and_never_a_category(typo):
    table = pd.DataFrame({"x": ["1.5", "2.5", typo, "4", "5"]})
    with pytest.raises(DataError, match="row 2, column 'x'.* is not a"):
        typed(table, CellReader(), {})


def test_a_common_word_among_measurements_is_an_error_that_missing_settles():
    table = pd.DataFrame({"x": [*map(str, range(30)), *["unknown"] * 70]})
    with pytest.raises(DataError, match=r"missing=\['unknown'\]"):
        typed(table, CellReader(), {})
    assert typed(table, CellReader(missing=["unknown"]), {}).x.isna().sum() == 70


def test_levels_that_are_partly_numbers_become_categories_with_a_notice():
    with pytest.warns(DataWarning, match="'5more'.*read as categories"):
        assert kind_of(column(*["2", "3", "4", "5more"] * 10), CellReader()) == "category"


@pytest.mark.parametrize("level", ["4+", ">3", "<1", "4 or more", "4more"])
def test_an_open_ended_level_makes_categories_however_rare(level):
    with pytest.warns(DataWarning, match="read as categories"):
        assert kind_of(column(*["1", "2", "3"] * 30, level), CellReader()) == "category"


def test_a_house_number_is_not_billions():
    with pytest.raises(DataError, match="'12B' is not a number"):
        typed(pd.DataFrame({"x": [*map(str, range(1, 40)), "12B"]}), CellReader(), {})


def test_measurements_in_mixed_units_are_an_error_and_not_identifiers():
    cells = [f"{n}.5{'kg' if n % 3 else 'g'}" for n in range(60)]
    with pytest.raises(DataError, match="'0.5g' is not a number in kg"):
        typed(pd.DataFrame({"x": cells}), CellReader(), {})


def test_the_usual_spellings_stay_empty_among_numbers_whatever_missing_says():
    read = CellReader(missing=["pending"]).numbers(column("1.5", "pending", "NA", "-", "\\N"))
    np.testing.assert_array_equal(read, [1.5] + [np.nan] * 4)


def test_a_number_can_stand_for_missing_in_any_format():
    for cells in (column("-999", "-999.0", "3"), pd.Series([-999.0, -999.0, 3.0])):
        np.testing.assert_array_equal(
            CellReader(missing=["-999"]).numbers(cells), [np.nan] * 2 + [3]
        )


def test_a_comma_in_doubt_is_settled_by_an_option_or_by_another_column():
    with pytest.raises(DataError, match="'1,200' may be 1200 or 1.2.*decimal="):
        CellReader().numbers(column("1,200", "7"))
    assert CellReader(decimal=",").numbers(column("1,200"))[0] == 1.2
    for proof, value in (("0,5", 1.2), ("0.5", 1200)):
        assert typed(pd.DataFrame({"x": ["1,200"], "y": [proof]}), CellReader(), {}).x[0] == value


def test_a_typed_number_among_text_keeps_its_value():
    cells = column(Decimal("1.250"), 2.125, np.float32(3.125), 4, "1,5", "1.250")
    assert CellReader().numbers(cells).tolist() == [1.25, 2.125, 3.125, 4, 1.5, 1250]


def test_a_later_part_cannot_change_the_notation():
    reader = CellReader()
    reader.numbers(column("1.200"))
    with pytest.raises(DataError, match="'3,5' is not a number with a decimal point"):
        reader.numbers(column("3,5"))


@given(
    st.lists(st.decimals(-(10**12), 10**12, places=2), min_size=1, max_size=8),
    st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]),
)
def test_formatted_numbers_round_trip(values, marks):
    cells = [f"{value:,.2f}".translate({44: marks[0], 46: marks[1]}) for value in values]
    assert CellReader().numbers(column(*cells)).tolist() == [float(value) for value in values]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m-%d-%y",
        "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%Y-%m-%dT00:00:00Z",
        "%Y-%m-%d 02:00:00.000+02:00", "%m/%d/%Y 12:00 AM",
    ],
)  # fmt: skip
def test_spellings_of_dates(spelling):
    dates = [(2024, 1, 31), (1999, 2, 3)]
    cells = column(*(datetime.date(*date).strftime(spelling) for date in dates), "?")
    assert kind_of(cells, CellReader()) == "date"
    np.testing.assert_array_equal(CellReader().dates(cells), [*(days(*d) for d in dates), np.nan])


@pytest.mark.parametrize(
    ("first", "last"), [(1940, 1999), (1925, 2005), (1960, 1975), (1995, 2024)]
)
@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y 00:00:00.0000"])
def test_two_digit_years_get_the_century_that_keeps_them_together(first, last, spelling):
    dates = [(year, 3, 31) for year in range(first, last + 1)]
    cells = [datetime.date(*date).strftime(spelling) for date in dates]
    expected = [*(days(*date) for date in dates), np.nan]
    np.testing.assert_array_equal(CellReader().dates(column(*cells, "")), expected)


def test_years_that_are_written_out_give_the_century():
    read = CellReader().dates(column("31/03/1950", "31/03/45", "29/02/52"))
    assert read.tolist() == [days(1950, 3, 31), days(1945, 3, 31), days(1952, 2, 29)]


def test_dates_centuries_away():
    read = CellReader().dates(column("9999-12-31", "1 Jan 1500"))
    np.testing.assert_array_equal(read, [days(9999, 12, 31), days(1500, 1, 1)])


def test_a_date_column_may_hold_the_serial_numbers_of_a_spreadsheet():
    with pytest.warns(DataWarning, match="a spreadsheet's dates"):
        assert CellReader().dates(pd.Series([45322.5], name="x")) == days(2024, 1, 31, 12)


def test_dates_in_doubt_need_an_order():
    with pytest.raises(DataError, match="'01/02/2024' may have the day.*date_order='dmy'"):
        CellReader().dates(column("03/03/2024", "01/02/2024"))
    assert CellReader(date_order="mdy").dates(column("01/02/2024 6:00 pm")) == days(2024, 1, 2, 18)
    with pytest.raises(DataError, match="row 2.*'01/31/2024' is not a date in the order dmy"):
        CellReader().dates(column("31/01/2024", "30/01/2024", "01/31/2024"))
    with pytest.raises(DataError, match="'2023-02-29' is not a date"):
        CellReader().dates(column("2023-02-28", "2023-02-29"))


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.10", "1.3.0", "2.0.1"],
        ["May", "June"],
        ["10-20", "20-30"],
        ["1st", "2nd", "3rd"],
        ["4K", "8K", "HD"],
    ],
)
def test_what_only_resembles_numbers_or_dates_is_a_category(cells):
    assert kind_of(column(*cells), CellReader()) == "category"
