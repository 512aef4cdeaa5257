"""A sheet's numbers keep their values, whatever their format and the text beside them."""

import io
import zipfile

import openpyxl
import pytest

from mercer.io import DataError, DataWarning, read_table


def sheet(rows, number_format="General"):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = number_format
    book.save(data)
    return io.BytesIO(data.getvalue())


@pytest.mark.parametrize(
    ("number_format", "value"),
    [
        *(
            (f, 1.5)
            for f in ("0.0_%", '0.0"%"', r"0.0\%", "0.0*%", '0.0" % of all"', "[$%-409]0.0")
        ),
        *(
            (f, 150)
            for f in ("0%", "0.0%_)", r"0.0\ %", "[Red]0%", '0%;-0%;"-"', '"a"0%"b"', "__0%")
        ),
    ],
)
def test_only_a_real_percentage_is_multiplied(number_format, value):
    assert read_table(sheet([["a"], [1.5]], number_format)).a.tolist() == [value]


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
@pytest.mark.parametrize(("number_format", "first"), [("General", 1.234), ("0.000%", 123.4)])
def test_a_number_is_not_read_in_the_notation_of_text(options, number_format, first):
    rows = [["a", "b", "c"], [1.234, "1,5", "1.250"], [0.01125, 2.125, "2.500"]]
    table = read_table(sheet(rows, number_format), **options)
    assert table.iloc[0].tolist() == [first, 1.5, 1250]
    assert table.b.tolist() == [1.5, 2.125]


def test_a_number_does_not_prove_the_notation_of_text():
    with pytest.warns(DataWarning, match="'1,200' is read as 1200.*decimal=','"):
        assert read_table(sheet([["a", "b"], [1.5, "1,200"]])).b.tolist() == [1200]


def test_a_plain_number_among_percentages_is_refused():
    book = openpyxl.load_workbook(sheet([["a"], [0.4], [0.5], [40]], "0%"))
    book.active["A4"].number_format = "General"
    book.save(data := io.BytesIO())
    with pytest.raises(DataError, match="row 4.*'40' is not a number in %"):
        read_table(io.BytesIO(data.getvalue()))


def test_formulas_with_no_stored_result_are_named():
    with pytest.warns(DataWarning, match="2 formulas with no stored result, from cell B2"):
        table = read_table(sheet([["a", "b"], [1, "=A2*2"], [2, "=A3*2"], [None, 5]]))
    assert table.b.isna().tolist() == [True, True, False]


def test_formulas_are_found_among_blank_cells_in_a_long_sheet():
    rows = [["a", "b"], *([None if at % 7 else "=1", at] for at in range(3000)), [], ["=1", 0]]
    with pytest.warns(DataWarning) as caught:
        table = read_table(sheet(rows, "0.0"))
    assert "430 formulas with no stored result" in " ".join(str(each.message) for each in caught)
    assert table.b.tolist() == [*range(3000), 0]


def test_a_stored_result_is_read_even_if_it_is_empty():
    source = zipfile.ZipFile(sheet([["a", "b"], [1, "=A2*2"], [2, '=""']]))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            xml = source.read(name).replace(b"A2*2</f>", b"A2*2</f><v>2</v>")
            archive.writestr(name, xml.replace(b'r="B3"', b'r="B3" t="str"'))
    assert read_table(io.BytesIO(data.getvalue())).b.fillna(-1).tolist() == [2, -1]
