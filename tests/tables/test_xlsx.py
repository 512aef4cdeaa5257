"""A sheet's numbers keep their values, whatever their format and the text beside them."""

import io
import zipfile

import openpyxl
import pytest

from mercer.io import DataError, DataWarning, read_table


def sheet(rows, number_format="General", merged=()):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = number_format
    for cells in merged:
        book.active.merge_cells(cells)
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


def rewritten(data, *replacements):
    source = zipfile.ZipFile(data)
    with zipfile.ZipFile(result := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            xml = source.read(name)
            for old, new in replacements:
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return io.BytesIO(result.getvalue())


@pytest.mark.parametrize("stored", [b"", b"<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
@pytest.mark.parametrize("other", [5, "red"])
def test_a_formula_with_no_result_is_an_error_if_its_column_is_used(stored, other):
    rows = [["a", "b"], *([at, other] for at in range(400)), [7, "=A2*2"]]
    data = rewritten(sheet(rows), (b"A2*2</f>", b"A2*2</f>" + stored)).getvalue()
    with pytest.raises(DataError, match="cell B402 has a formula with no stored result"):
        read_table(io.BytesIO(data))
    table = read_table(io.BytesIO(data), kinds={"b": "ignore"})
    assert table.a.tolist() == [*range(400), 7]


@pytest.mark.parametrize(("result", "flag"), [(2, b'fullCalcOnLoad="1"'), (0, b"")])
def test_a_stored_result_is_read_even_if_it_is_empty(result, flag):
    data = rewritten(
        sheet([["a", "b"], [1, "=A2*2"], [2, '=""']]),
        (b"A2*2</f>", b"A2*2</f><v>%d</v>" % result),
        (b'r="B3"', b'r="B3" t="str"'),
        (b'fullCalcOnLoad="1"', flag),
    )
    assert read_table(data).b.fillna(-1).tolist() == [result, -1]


def test_a_total_of_formulas_is_skipped_unread():
    rows = [["a", "b"], ["x", 1], ["y", 2], ["z", 4], ["Total", "=SUM(B2:B4)"]]
    with pytest.warns(DataWarning, match="skipped 'Total'"):
        assert read_table(sheet(rows)).b.tolist() == [1, 2, 4]


def test_merged_cells_have_their_value_and_a_merged_title_is_a_title():
    rows = [
        ["Harvest"],
        ["farm", "size"],
        [None, "low", "high"],
        ["Hill", 1, 2],
        [None, 3.5],
        ["Dale", 5, 6],
        [None, 7],
    ]
    merged = "A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A6:A7", "C6:C7"
    with pytest.warns(DataWarning, match="skipped 2 rows above"):
        table = read_table(sheet(rows, merged=merged))
    assert table.to_dict("list") == {
        "farm": ["Hill", "Hill", "Dale", "Dale"],
        "low": [1, 3.5, 5, 7],
        "high": [2, 3.5, 6, 6],
    }


def test_strict_open_xml_is_named():
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006/main"
    data = rewritten(sheet([["a"], [1]]), (usual, b"purl.oclc.org/ooxml/spreadsheetml/main"))
    with pytest.raises(DataError, match="is Strict Open XML. Save it as plain xlsx"):
        read_table(data)


def test_sheets_with_the_same_columns_need_a_choice():
    book = openpyxl.load_workbook(sheet([["a", "b"], [1, 2]]))
    book.copy_worksheet(book.active)["A2"] = 7
    book.save(data := io.BytesIO())
    with pytest.raises(DataError, match="several sheets with these columns.*sheet='Sheet Copy'"):
        read_table(io.BytesIO(data.getvalue()), kinds={"a": "number"})
    assert read_table(io.BytesIO(data.getvalue()), sheet="Sheet Copy").a.tolist() == [7]
