"""Text is decoded as UTF-8, UTF-16, UTF-32 or Windows-1252, or the message asks for its encoding."""

import gzip
import io
import re
import warnings

import pytest

from mercer._tables.read import decoding as _decoding
from mercer.io import DataError, DataWarning, read_table

LATE_ACCENT = ("size,town\n" + "1,Pau\n2,Aix\n" * 50_000 + "3,Évry\n").encode("cp1252")


def read(data, **options):
    return read_table(io.BytesIO(data), **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_may_come_late(pack):
    with pytest.warns(DataWarning, match="line 100002 is not UTF-8.*Windows-1252"):
        table = read(pack(LATE_ACCENT))
    assert table.town.value_counts().to_dict() == {"Pau": 50_000, "Aix": 50_000, "Évry": 1}


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
@pytest.mark.parametrize(
    "towns", [["Évry", "Ã©"], ["Ã©", "Évry"], ["Ã©", *["Pau"] * 100_000, "Évry"]]
)
def test_one_line_that_happens_to_be_utf8_does_not_decide(encoding, towns):
    data = "".join(["size,town\n", *(f"1,{town}\n" for town in towns)]).encode(encoding)
    with pytest.warns(DataWarning, match=f"line {towns.index('Évry') + 2} is not UTF-8"):
        assert read(data).town.tolist() == towns


def test_the_only_accent_may_be_the_last_byte():
    with pytest.warns(DataWarning, match="Windows-1252"):
        assert read("size,place\n1,café".encode("cp1252")).place.tolist() == ["café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
def test_characters_may_straddle_the_end_of_the_window(monkeypatch, encoding):
    data = ("size,town\r\n" + "1,東京\r\n" * 20_000).encode(encoding)
    for window in (100, 101, 102):
        monkeypatch.setattr(_decoding, "_WINDOW", window)
        assert read(data).town.value_counts().to_dict() == {"東京": 20_000}


def test_a_bad_byte_beyond_the_window_is_an_error_that_names_its_line(monkeypatch):
    monkeypatch.setattr(_decoding, "_WINDOW", 100)
    with pytest.raises(DataError, match="line 30002: the text is not utf-8. Name its encoding, as"):
        read(("size,town\n" + "1,Évry\n" * 30_000).encode() + "2,Évry\n".encode("cp1252"))


@pytest.mark.parametrize("given", [None, "utf-8"])
@pytest.mark.parametrize(
    ("encoding", "names", "label"),
    [
        ("shift_jis", "長さ,幅,判定", "良品"),
        ("euc-jp", "長さ,幅,判定", "良品"),
        ("gbk", "长度,宽度,结果", "合格"),
        ("big5", "長度,寬度,結果", "合格"),
        ("euc-kr", "길이,너비,판정", "양품"),
        ("koi8-r", "длина,ширина,сорт", "хороший"),
        ("cp1251", "длина,ширина,сорт", "хороший"),
        ("cp1250", "długość,szerokość,miasto", "Łódź"),
        ("cp850", "länge,größe,ort", "Süd"),
    ],
)
def test_another_encoding_is_asked_for_with_examples_that_work(encoding, names, label, given):
    data = f"{names}\n1,2,{label}\n".encode(encoding)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises((DataError, DataWarning), match="ame its encoding") as caught,
    ):
        read(data, encoding=given)
    examples = re.findall("encoding='(.+?)'", str(caught.value))
    assert (given or "cp1252") not in examples
    headers = [",".join(read(data, encoding=example, header=True)) for example in examples]
    assert names in headers
