"""ARFF is read with the kinds that it declares."""

import gzip
import io
from datetime import datetime

import pytest

from mercer.io import DataError, read_table

WEKA = """% Where these rows came from, and who's to thank

@RELATION\tplants and trees
@ATTRIBUTE\t'petal length'\tREAL % in cm
@attribute "it's" integer [1,10]
% between the attributes
@attribute 'grade' { '1' , '2' , 3 }
@attribute zip string
@attribute sown date "dd/MM/yyyy"
@attribute class{'very tall', short, '5%'}

@data
% between the rows
1.250, 1.5, 1, 007, 01/02/2024, 'very tall'
?,2,3,'12',?,short % a remark

3e2,?,?,?,"31/12/9999",'5%'
"""
COLUMNS = {
    "petal length": [1.25, None, 300],
    "it's": [1.5, 2, None],
    "grade": ["1", "3", None],
    "zip": ["007", "12", None],
    "sown": [datetime(2024, 2, 1), None, datetime(9999, 12, 31)],
    "class": ["very tall", "short", "5%"],
}


def read(data, **options):
    return read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), **options)


def columns(table):
    return table.astype(object).where(table.notna(), None).to_dict("list")


def one(declared, *rows):
    return "\n".join(["@relation r", f"@attribute a {declared}", "@data", *rows])


@pytest.mark.parametrize(
    "data",
    [WEKA, WEKA.replace("\n", "\r\n"), gzip.compress(WEKA.encode()), "% a, b\n" * 1000 + WEKA],
    ids=["plain", "crlf", "gzip", "long preamble"],
)
def test_declared_kinds(data):
    assert columns(read(data, decimal=",", date_order="mdy")) == COLUMNS


def test_rows_are_indexed_by_line_and_kinds_hold_across_chunks(monkeypatch):
    monkeypatch.setattr("mercer._tables.read.grid.CHUNK_CELLS", 16)
    table = read(one("string", *map(str, range(40))))
    assert table.a.to_dict() == {4 + number: str(number) for number in range(40)}


def test_an_option_overrules_a_declared_kind():
    assert read(one("{1,2}", "1", "2"), kinds={"a": "number"}).a.tolist() == [1, 2]


@pytest.mark.parametrize("gap", ["\t", " ", " ,\t"])
@pytest.mark.parametrize("end", ["", ",", " ,,"])
def test_values_are_parted_as_weka_parts_them(gap, end):
    header = "@relation r\n@attribute a real\n@attribute b string\n@data\n"
    table = read(f"{header}1.5{gap}'x, y\tz,'{end}\n?{gap}w{end}\n2,\n")
    assert columns(table) == {"a": [1.5, None, 2], "b": ["x, y\tz,", "w", None]}


def test_escapes_are_read():
    table = read(one("string", r"'a\tb\nc'", r"'it\'s 5\%'", r'"caf\u00e9 \\n"'))
    assert table.a.tolist() == ["a\tb\nc", "it's 5%", "café \\n"]


def test_a_sparse_row_leaves_out_zeros_and_first_categories():
    header = "@relation r\n@attribute a real\n@attribute b real\n@attribute c {no,yes}\n@data\n"
    table = read(header + "{1 2.5, 2 yes}\n{}\n{0 ?}\n")
    assert columns(table) == {"a": [0, 0, None], "b": [2.5, 0, 0], "c": ["yes", "no", "no"]}


@pytest.mark.parametrize(
    ("pattern", "cell"),
    [
        ("", "2024-02-01T18:30:00"),
        ('"yyyy-MM-dd HH:mm:ss"', '"2024-02-01 18:30:00"'),
        ("'M/d/yy h:mm a'", "'2/1/24 6:30 PM'"),
        (r"'dd MMM yyyy \'at\' HHmmZ'", "'01 Feb 2024 at 2030+0200'"),
        ("yyyyMMddHHmmss.SSS", "20240201183000.000"),
    ],
)
def test_date_formats(pattern, cell):
    assert read(one(f"date {pattern}", cell)).a.tolist() == [datetime(2024, 2, 1, 18, 30)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (one("real", "1", "1O"), "line 5, '1O': .*not a number"),
        (one("{x,y}", "'5%'"), "line 4, .*in 'a' is not a declared value"),
        (one("real", "1,2"), "line 4, '1,2': .*one value for each attribute"),
        (one("string", "two words"), "line 4, 'two words': .*Spaces need quotes"),
        (one("date yyyy-MM", "2024-13"), "line 4, .*'2024-13' in 'a' is not a date"),
        (one("date yyyy-ww"), "line 2, .*'ww' is not supported"),
        (one("relational"), "line 2, .*numeric, nominal, string and date"),
        (one("string", "'open"), "line 4, .*is not a string"),
        (one("real", "{1 5}"), "line 4, .*pairs of an attribute's index and a value"),
        (one("real", "{0}"), "line 4, .*pairs of an attribute's index and a value"),
        (one("real", "{0 1},{5}"), "line 4, .*pairs of an attribute's index and a value"),
        (one("real", "1,{5}"), "line 4, .*one value for each attribute"),
        (one("real"), "no rows of data"),
        (one("real\n@attribute a real"), "More than one column is called 'a'"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_an_option_for_another_format_is_refused():
    with pytest.raises(DataError, match="is an ARFF file, so header=True does not apply"):
        read(WEKA, header=True)
