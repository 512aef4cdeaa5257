"""However a table was saved, it gives the clean file's result or a message that names the cause."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import re
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mercer._tables.read import grid as _grid
from mercer._tables.read import source as _source
from mercer.io import DataError, DataWarning, read_table

from damage import damaged

HEADER = "day,size,price,town"
BODY = "2024-01-31,1200,3.5,Évry\n2024-02-03,15000,1234.25,Pau\n2024-03-04,7,,Pau\n"
CLEAN = f"{HEADER}\n{BODY}"
CELLS = [
    [datetime.datetime(2024, 1, 31), 1200, 3.5, "Évry"],
    [datetime.datetime(2024, 2, 3), 15000, 1234.25, "Pau"],
    [datetime.datetime(2024, 3, 4), 7, None, "Pau"],
]


def read(data, **options):
    return read_table(io.BytesIO(data.encode() if isinstance(data, str) else data), **options)


def rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


def assert_clean(table):
    assert (list(table.columns), rows(table)) == (HEADER.split(","), CELLS)


def workbook(**sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(data)
    with zipfile.ZipFile(data) as archive:  # packed again without the time, so that damage repeats
        files = {name: archive.read(name) for name in archive.namelist()}
    notes = "docProps/core.xml"
    return zipped(
        **files | {notes: re.sub(rb"[-0-9]{10}T[:0-9]{8}", b"2024-01-01T00:00:00", files[notes])}
    )


def zipped(**files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


XLSX = workbook(data=[HEADER.split(","), *CELLS])
PARQUET = pd.DataFrame(CELLS, [5, 9, 2], HEADER.split(",")).to_parquet()
GERMAN = "day;size;price;town\n31.01.2024;1.200;3,5;Évry\n3.2.2024;15.000;1.234,25;Pau\n04.03.2024;7;?;Pau"
ARFF = (
    "% Sales\n@relation r\n@attribute day date 'yyyy-MM-dd'\n@attribute 'size' integer\n"
    f"@attribute price real\n@attribute town {{Évry,Pau}}\n@data\n{BODY.replace(',,', ',?,')}"
)
SAME = {
    "arff": ARFF,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(data=CLEAN),
    "xlsx": XLSX,
    "parquet": PARQUET,
    "gzipped parquet": gzip.compress(PARQUET),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "quoted and padded": '"' + CLEAN.replace(",", '" , "').replace("\n", '"\n"')[:-1],
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "blank lines around": f"\n\n{CLEAN}\n \n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "german": GERMAN,
    "thousands": CLEAN.replace("15000", '"15,000"').replace("1234.25", '"1,234.25"'),
    "numpy header": f"# {CLEAN}",
}
NOTICED = {
    "read as cp1252": CLEAN.encode("cp1252"),
    "skipped 2 lines above the table, from 'Sales": f"Sales, 2024\nRows,3,,\n\n{CLEAN}",
    "from 'When'": f"When,How much,,Where\n{CLEAN}",
    "line 2: skipped a row of units": f"{HEADER}\n,m2,EUR,\n{BODY}",
    "skipped a row of units, '-'": f"{HEADER}\n,-,-,\n{BODY}",
    "line 5: skipped 'Total'": f"{CLEAN}Total,16207,1237.75,\n",
    "skipped 'Source: the town hall'": f"{CLEAN}Source: the town hall\n",
    "line 3: skipped an empty row, and 1 more": CLEAN.replace("Évry\n", "Évry\n\n,,,\n"),
    "line 3: skipped a repeat of the header": CLEAN.replace("Évry\n", f"Évry\n{HEADER}\n"),
    "line 3: skipped a comment": CLEAN.replace("Évry\n", "Évry\n# checked\n"),
    "skipped 1 row above": workbook(data=[["Sales"], [], HEADER.split(","), *CELLS]),
    "reading the sheet 'a'.*sheet='b'": workbook(a=[HEADER.split(","), *CELLS], b=[["other"]]),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_table(name):
    assert_clean(read(SAME[name]))


@pytest.mark.parametrize("notice", NOTICED)
def test_the_same_table_with_a_notice(notice):
    with pytest.warns(DataWarning, match=notice):
        assert_clean(read(NOTICED[notice]))


@pytest.mark.parametrize(
    ("text", "names", "size"),
    [
        (BODY, ["column1", "column2", "column3", "column4"], 3),
        ("1,5;2,5\n3,5;4,5\n", ["column1", "column2"], 2),
        (",,,4\n1,2,3,4\n5,6,7,9\n", ["column1", "column2", "column3", "column4"], 3),
        ("ham\thello\nspam\twin\nham\tbye\n", ["column1", "column2"], 3),
        ("label\ttext\nspam\twin\nham\tbye\n", ["label", "text"], 2),
        (",x\n0,1.5\n1,2.5\n", ["column1", "x"], 2),
        ("a,,c\n1,2,3\n4,5,7\n", ["a", "column2", "c"], 2),
        ("0,1,2,y\n.1,.2,.3,a\n.4,.5,.6,a\n", ["0", "1", "2", "y"], 2),
        ("land,2019,2020,2021\nPeru,5,6,8\nChad,7,8,1\n", ["land", "2019", "2020", "2021"], 2),
        ("text\nwell, yes\nno\nperhaps not\n", ["text"], 3),
        ('x\n1\n""\n3\n', ["x"], 3),
    ],
)
def test_the_header_is_found_or_found_absent(text, names, size):
    table = read(text)
    assert (list(table.columns), len(table)) == (names, size)


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("a;b\n1.200;x\n", "may be 1.2 or 1200.*decimal=','", {"decimal": ","}, 1200),
        (
            "a,b\n01/02/2024,x\n",
            "date_order='mdy'",
            {"date_order": "mdy"},
            pd.Timestamp(2024, 1, 2),
        ),
        ("a,b\n1,x\n2,y\nten,z\n", "line 4, column 'a'.*kinds=", {"kinds": {"A": "category"}}, "1"),
        ("a,b\nx,1\ny,2\nSubtotal,9\nz,4\n", "line 4.*all_rows=True", {"all_rows": True}, "x"),
        ("a,b,\n7,1,5\n8,2,6\n", "column 3 has data and no name.*header=True", {"header": True}, 7),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(text, message, options, first):
    with pytest.raises(DataError, match=message):
        read(text)
    assert read(text, **options).a.iloc[0] == first


def spectra(names, label):
    values = np.random.default_rng(0).uniform(0.3, 0.6, (20, len(names.split(",")) - 1)).round(3)
    lines = [",".join([*map(str, row), label(at)]) for at, row in enumerate(values)]
    return "\n".join([names, *lines])


@pytest.mark.parametrize(
    ("names", "label"),
    [
        ("1100,1104,1108,1112,class", lambda at: "ab"[at % 2]),
        ("1100,1104,1108,1112,sugar", lambda at: str(at / 2)),
        ("3999.6,3997.7,3995.8,3993.9,3991.9,3990.1,3988.1", lambda at: str(at / 40)),
        ("450 nm,520 nm,class", lambda at: "ab"[at % 2]),
        ("0.35,0.4,0.45,0.5,class", lambda at: "ab"[at % 2]),
    ],
)
def test_a_header_of_numbers_is_an_error_that_names_the_option(names, label):
    text = spectra(names, label)
    with pytest.raises(DataError, match="line 1 may be a header.*header=True.*header=False"):
        read(text)
    table = read(text, header=True)
    assert (",".join(table), len(table)) == (names, 20)


@pytest.mark.parametrize(
    ("first", "label", "sign"),
    [
        ("900,450,700,7", lambda at: str(at / 2), "far outside"),
        ("0.5,0.4,0.45,class", lambda at: "ab"[at % 2], "'class' is not among"),
        ("0.35,0.4,0.45,0.5", lambda at: str(at % 7 / 10), "in order"),
        ("0,1", lambda at: str(at % 2), "whole numbers above"),
    ],
)
def test_one_sign_of_a_header_is_enough_for_the_error(first, label, sign):
    text = spectra(first, label)
    with pytest.raises(DataError, match=f"line 1 may be a header: .*{sign}.*header=True"):
        read(text)
    assert len(read(text, header=False)) == 21


@pytest.mark.parametrize(
    ("first", "label"), [("900,450,700,a", lambda at: "ab"[at % 2]), ("0.5,0,0", lambda at: "0.25")]
)
def test_a_first_row_that_cannot_be_names_is_data(first, label):
    assert len(read(spectra(first, lambda at: label(at) if at else "0"))) == 21


@pytest.mark.parametrize(
    "data",
    [
        "rate,term,\n1,0.5,12\n2,0.7,24\n",
        "width,height\nTILE,1.5,2\nTILE,2.5,3\n",
        "width,height\n0.5,1.5,2\n0.7,2.5,3\n",
        pytest.param(workbook(data=[["rate", "term"], [1, 0.5, 12], [2, 0.7, 24]]), id="xlsx"),
    ],
)
def test_a_last_column_with_no_name_may_mean_that_all_are_shifted(data):
    with pytest.raises(DataError, match="column 3 has data and no name"):
        read(data)


@pytest.mark.parametrize("title", ["Run 7", "Run 7,,"])
def test_a_table_with_no_header_may_have_a_title(title):
    with pytest.warns(DataWarning, match="skipped 1 line above"):
        assert read(f"{title}\n,,4\n1.5,2,3\n2.5,1,9\n").column3.tolist() == [4, 3, 9]


@pytest.mark.parametrize("ticker", ["ZZZ", "7203.T"])
def test_every_row_down_to_the_name_of_the_index_belongs_to_the_header(ticker):
    top = f"Price,Close,Open\nTicker,{ticker},{ticker}\nDate,,\n"
    with pytest.warns(DataWarning, match="skipped a row of units"):
        assert read(f"{top}2024-03-01,1.5,2\n2024-03-04,2.5,3\n").Close.tolist() == [1.5, 2.5]


def test_a_row_that_starts_empty_is_no_part_of_the_header():
    with pytest.warns(DataWarning, match="line 3: skipped a comment"):
        assert read("a,b\nNA,7\n# checked\n1,2\n3,4\n").b.tolist() == [7, 2, 4]


def test_the_row_names_of_r_have_no_name():
    with pytest.warns(DataWarning, match="one name short"):
        assert read('"x","y"\n"4",1.5,2\n"9",2.5,3\n').x.tolist() == [1.5, 2.5]


def sales(label, size=4):
    """Return the rows of two regions, with the sums of the first after it."""
    north = [f"North,shop {at},{at + 5},{at + 0.5}\n" for at in range(size)]
    sums = f"{label},{size * (size + 9) // 2},{size * size / 2}\n"
    return "".join(["region,shop,units,cost\n", *north, sums, "South,shop 1,3,2.5\n" * 3])


@pytest.mark.parametrize("size", [4, 400])
@pytest.mark.parametrize("label", ["Subtotal,", "North,Sub-total", "North Total,", "TOTAL:,all"])
def test_a_subtotal_inside_the_table_is_an_error(label, size):
    with pytest.raises(DataError, match=f"line {size + 2} is a subtotal.*all_rows=True"):
        read(sales(label, size))
    assert len(read(sales(label, size), all_rows=True)) == size + 4


@pytest.mark.parametrize("at", [1, 4, 5])
@pytest.mark.parametrize("name", ["Total", "Average", "Colgate Total"])
def test_a_company_may_be_called_total(name, at):
    lines = ["name,sales,sector", "Eni,9,oil", "BP,7,oil", "SAP,3,tech", "Aviva,4,money"]
    lines.insert(at, f"{name},8,oil")
    assert read("\n".join(lines)).name[at + 1] == name


def test_a_word_above_numbers_in_a_row_taken_for_data_may_be_a_name():
    with pytest.raises(DataError, match="line 1.*'sugar' is not a number.*Say header=True"):
        read("sugar,1100,1104\n10.1,0.5,0.4\n10.3,0.6,0.5\n")


CARS = '18.0   8   307.0\t"ford  pinto"\n15.0   6   ?\t"saab"\n24.5   4   97.5\t"saab"\n'


def test_spaces_and_tabs_may_both_part_the_cells():
    cells = [[18, 8, 307, "ford  pinto"], [15, 6, None, "saab"], [24.5, 4, 97.5, "saab"]]
    for text in (CARS, CARS.replace("   ", " ")):
        with pytest.raises(DataError, match="delimiter='space' if both.*delimiter='tab'"):
            read(text)
    for text in (CARS, CARS.replace("   ", " "), CARS.replace("   ", "\t\t ")):
        assert rows(read(text, delimiter="space")) == cells
    assert read(CARS, delimiter="tab").shape[1] == 2
    with pytest.raises(DataError, match="line 3.*found 3 cells.*delimiter='space'"):
        read("1\t2\n3\t4\n5\t\t6\n")


def test_spaces_inside_a_number_or_a_date_part_nothing():
    table = read("1 200,5\t31 Jan 2024\n3 400,5\t1 Feb 2024\n")
    assert table.column1.tolist() == [1200.5, 3400.5]


def test_options_overrule_the_guesses():
    assert list(read("1,5\n2,3\n", header=True).columns) == ["1", "5"]
    assert len(read("a,b\nc,d\n", header=False)) == 2
    assert list(read("p,q\na,b\n1,2\n", skip_lines=1).columns) == ["a", "b"]
    assert list(read("a:b\nx:y\n", delimiter=":").columns) == ["a", "b"]
    assert rows(read('a,b\n"x,y"\n', quotes=False)) == [['"x', 'y"']]
    assert rows(read("a\nNA\nEU\n", missing=[])) == [["NA"], ["EU"]]
    assert rows(read(workbook(a=[["x"], [1]], b=[["x"], [1.234]]), sheet="B")) == [[1.234]]


def test_an_option_for_another_format_is_refused():
    with pytest.raises(DataError, match="is a Parquet file, so encoding='cp1250' does not apply"):
        read(PARQUET, encoding="cp1250")


@pytest.mark.parametrize(("delimiter", "row"), [("space", [1, "1:2"]), ("none", ["1 1:2"])])
def test_a_delimiter_makes_a_table_of_what_looks_like_libsvm_text(delimiter, row):
    assert rows(read("1 1:2\n", delimiter=delimiter, header=False)) == [row]


def test_stray_quotes_swallow_no_rows():
    table = read('y\ttext\na\t"Hi\nb\tthere\na\tbye"\nb\t"So" he said\n')
    assert table.text.tolist() == ['"Hi', "there", 'bye"', '"So" he said']
    with pytest.warns(DataWarning, match="line 2: a quoted cell spans 3 lines.*quotes=False"):
        assert len(read('y,text\na,"Hi\nb,there\na,bye"\nb,so\n')) == 2


def test_lines_are_counted_through_quoted_cells_and_chunks(monkeypatch):
    monkeypatch.setattr(_grid, "CHUNK_CELLS", 40)
    text = 'x,note\n1,"two\nlines"\n' + "2,b\n" * 400
    assert read(text).index.tolist() == [2, *range(4, 404)]
    with pytest.raises(DataError, match="line 404, column 'x': '2O'"):
        read(text + "2O,b\n")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of data"),
        (CLEAN + "2024-05-05,1,2\n" + BODY, "line 5, column 4: found 3 cells, but the table has 4"),
        (CLEAN + "2024-05-05,1,2,Aix, Provence\n", "line 5, column 5: .*needs quotation marks"),
        ("x,y\nabc,\n1,a\n2,b\n", "line 2, column 'x': 'abc' is not a number"),
        (CLEAN + "2024-05-0", "line 5, column 2: found 1 cell"),
        (bytes(257) + b"ustar" + bytes(99), "is a tar archive"),
        (b"\x28\xb5\x2f\xfd" + bytes(99), "compressed with zstd"),
        (SAME["gzip"][:-12], "cut short"),
        (zipped(a=CLEAN, b=CLEAN), "must hold one file"),
        (XLSX[:-50], "damaged"),
        (PARQUET[:-50], "damaged parquet"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "old or password-protected Excel"),
        (bytes(range(256)), "not text"),
        ('[{"a": 1}]', "looks like JSON"),
        ("1 1:2\n", "LIBSVM text"),
        ("x," * 100_001, "the limit is 100,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_errors_name_the_cause(data, message):
    with pytest.raises(DataError, match=message):
        read(data)


def test_an_endless_line_is_refused_unread(monkeypatch):
    monkeypatch.setattr(_source, "MAX_LINE", 1000)
    stream = io.BytesIO(b"a\n" + b"x" * 10**7)
    with pytest.raises(DataError, match="line 2 is longer than the limit"):
        read_table(stream)
    assert stream.tell() < 10**6


WORDS = st.text("ab é,;\"\t\n'#=", max_size=6).map(lambda text: f"w{text}w")
RECORDS = st.tuples(st.floats(-1e300, 1e300), st.integers(-(10**9), 10**9), WORDS, st.dates())


@pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")
@given(
    st.lists(RECORDS, min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_delimited_text_round_trips(records, delimiter, encoding, quoting):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [list("abcd"), *records]
    )
    table = read(text.getvalue().encode(encoding), decimal=".")
    assert [(a, b, c, d.date()) for a, b, c, d in rows(table)] == records


@given(st.lists(RECORDS.map(lambda r: (float(f"{r[0]:.15g}"), *r[1:3])), min_size=1, max_size=4))
def test_xlsx_and_parquet_round_trip(records):
    frame = pd.DataFrame(records, columns=list("abc"))
    for data in (workbook(data=[list("abc"), *records]), frame.to_parquet()):
        assert [tuple(row) for row in rows(read(data))] == records


@pytest.mark.parametrize(
    "name",
    [
        "german",
        "quoted and padded",
        "utf-16",
        "gzip",
        "bz2",
        "xz",
        "zip",
        "xlsx",
        "parquet",
        "arff",
    ],
)
def test_damage_gives_a_table_or_a_clear_error(name):
    sound, messages = SAME[name], []
    for data in damaged(sound.encode() if isinstance(sound, str) else sound, 80):
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            try:
                assert len(read(data)) > 0
            except DataError as error:
                messages.append(str(error))
    assert messages
    assert all(message.startswith("the stream") for message in messages)


def test_the_message_collection_keeps_every_row(shared_data):
    table = read_table(shared_data / "sms.tsv.gz")
    assert table.column1.value_counts().to_dict() == {"ham": 4827, "spam": 747}
