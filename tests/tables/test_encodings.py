"""Text is decoded in the encoding that is given, or else in the one that chardet detects."""

import gzip
import io

import pytest

from mercer._tables.read import source as _decoding
from mercer.io import DataError, DataWarning, read_table

LATE_ACCENT = ("size,town\n" + "1,Pau\n2,Aix\n" * 50_000 + "3,Évry\n").encode("cp1252")


def read(data, **options):
    return read_table(io.BytesIO(data), **options)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_accent_may_come_late(pack):
    with pytest.warns(DataWarning, match="read as cp1252"):
        table = read(pack(LATE_ACCENT))
    assert table.town.value_counts().to_dict() == {"Pau": 50_000, "Aix": 50_000, "Évry": 1}


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
@pytest.mark.parametrize(
    "towns", [["Évry", "Â°"], ["Â°", "Évry"], ["Â°", *["Pau"] * 100_000, "Évry"]]
)
def test_one_line_that_happens_to_be_utf8_does_not_decide(encoding, towns):
    data = "".join(["size,town\n", *(f"1,{town}\n" for town in towns)]).encode(encoding)
    with pytest.warns(DataWarning, match="read as cp125"):
        assert read(data).town.tolist() == towns


def test_the_only_accent_may_be_the_last_byte():
    with pytest.warns(DataWarning, match="read as cp1252"):
        assert read("size,place\n1,café".encode("cp1252")).place.tolist() == ["café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"])
def test_characters_may_straddle_the_end_of_the_window(monkeypatch, encoding):
    data = ("size,town\r\n" + "1,東京\r\n" * 20_000).encode(encoding)
    for window in (100, 101, 102):
        monkeypatch.setattr(_decoding, "_WINDOW", window)
        assert read(data).town.value_counts().to_dict() == {"東京": 20_000}


def test_a_bad_byte_beyond_the_window_is_an_error_that_names_its_line(monkeypatch):
    monkeypatch.setattr(_decoding, "_WINDOW", 100)
    with pytest.raises(DataError, match="line 30002: the text is not.*encoding='NAME'"):
        read(("size,town\n" + "1,Évry\n" * 30_000).encode() + "2,Évry\n".encode("cp1252"))


@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize(
    ("encoding", "names", "labels"),
    [
        ("shift_jis", "長さ,判定", "良品 不良"),
        ("gbk", "长度,结果", "合格 不合格"),
        ("gbk", "size,town", "北京 上海"),
        ("big5", "長度,結果", "合格 不合格"),
        ("euc-kr", "길이,판정", "양품 불량"),
        ("koi8-r", "длина,сорт", "хороший плохой"),
        ("cp1251", "длина,сорт", "хороший плохой"),
        ("cp1251", "size,answer", "да нет"),
        ("cp1250", "długość,miasto", "Łódź Gdańsk"),
        ("cp1253", "μήκος,πόλη", "Αθήνα Πάτρα"),
        ("cp1252", "größe,ort", "Süd Nord"),
        ("cp1252", "size,town", "Málaga Cádiz"),
        ("cp1252", "size,name", "José Ann"),
        ("cp1252", "price (£),size", "low high"),
        ("cp1252", "temp °C,price (€)", "low high"),
    ],
)
def test_a_code_page_is_detected(encoding, names, labels, size):
    labels = labels.split() * size
    lines = [names, *(f"{at / 7:.2f},{label}" for at, label in enumerate(labels))]
    with pytest.warns(DataWarning, match="is read as"):
        table = read("\n".join(lines).encode(encoding))
    assert (",".join(table), table.iloc[:, 1].tolist()) == (names, labels)


def test_a_given_encoding_is_obeyed():
    data = "size,ort\n1,Süd\n".encode("cp850")
    assert read(data, encoding="cp850").ort.tolist() == ["Süd"]
    with pytest.raises(DataError, match="line 2: the text is not utf-8"):
        read(data, encoding="utf-8")
    for name in ("klingon", "hex"):
        with pytest.raises(DataError, match="is not the name of a text encoding"):
            read(data, encoding=name)
