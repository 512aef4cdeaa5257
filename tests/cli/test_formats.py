"""train, predict and evaluate read every format, from a file and from a pipe."""

import io
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._cli import main


class Pipe(io.RawIOBase):
    """A stream that cannot seek."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(buffer)


def piped(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(pipe := Pipe(data))))
    return pipe


@pytest.mark.parametrize("source", ["late.csv", "-"])
def test_the_first_accent_may_come_late(run, monkeypatch, capsys, source):
    # Rows with no target are left out of training, which keeps the fit small.
    text = "size,town\n" + "1,Pau\n2,Pau\n" * 5 + "1,\n" * 100_000 + "8,Évry\n9,Évry\n" * 5
    Path("late.csv").write_bytes(data := text.encode("cp1252"))
    for line in (f"train {source} -t town -o m", f"predict m {source} --keep town"):
        piped(monkeypatch, data)
        assert main(line.split()) == 0
        out, err = capsys.readouterr()
        assert "is read as cp1252" in err
    assert out.splitlines()[-11:] == [",Pau"] + ["Évry,Évry"] * 10


def test_predict_does_not_wait_for_the_end_of_a_pipe(run, monkeypatch):
    run("train - -t y -o m", stdin=b"x,y\n" + b"1,a\n2,b\n" * 5)
    monkeypatch.setattr("mercer._tables.read.grid.CHUNK_CELLS", 100)
    pipe, positions = piped(monkeypatch, b"x\n" + b"1.0000000000000000000\n" * 30_000), []
    monkeypatch.setattr(sys.stdout, "write", lambda text: positions.append(pipe.data.tell()))
    assert main(["predict", "m", "-"]) == 0
    assert positions[0] < positions[-1] / 2


def test_a_pipe_that_claims_to_seek_loses_no_rows(run, monkeypatch):
    class WindowsPipe(Pipe):
        def fileno(self):
            return reading

        def seekable(self):
            return True

        def seek(self, offset, whence=os.SEEK_SET):
            return 4096 if whence == os.SEEK_END else 0  # the bytes that are waiting

    run("train - -t y -o m", stdin=b"x,y\n" + b"1,a\n2,b\n" * 5)
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        pipe = io.BufferedReader(WindowsPipe(b"x\n" + b"1\n" * 20_000), 512)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe, "utf-8"))
        assert main(["predict", "m", "-", "-o", "out"]) == 0
    assert Path("out").read_bytes() == b"prediction\n" + b"a\n" * 20_000


POINTS = np.random.default_rng(0).normal(0, 0.1, (40, 4)).round(3) + np.arange(40)[:, None] % 2
LABELS = ["low", "high"] * 20
ROWS = [[*map(str, point), label] for point, label in zip(POINTS, LABELS, strict=True)]


def write_arff():
    attributes = "".join(f"@attribute 'x {at}' numeric\n" for at in range(4))
    header = f"% A note, or two\n@relation r\n{attributes}@attribute y {{low,high}}\n@data\n"
    Path("data").write_text(header + "\n".join(map(",".join, ROWS)))


def write_vectors():
    pd.DataFrame({"x": list(POINTS), "y": LABELS}).to_parquet("data")


def write_parts():
    Path("data").mkdir()
    table = pd.DataFrame({"x": list(POINTS), "y": LABELS})
    for number in range(14):
        table[3 * number : 3 * number + 3].to_parquet(f"data/part.{number}.parquet")


def write_aligned():
    Path("data").write_text("".join(f'{"   ".join(row[:4])}\t"{row[4]}"\n' for row in ROWS))


def write_spectra():
    Path("data").write_text("400,410,420,430,class\n" + "\n".join(map(",".join, ROWS)))


@pytest.mark.parametrize(
    ("write", "option"),
    [
        (write_arff, ""),
        (write_vectors, ""),
        (write_parts, ""),
        (write_aligned, "--delimiter space"),
        (write_spectra, "--header"),
    ],
)
def test_every_command_reads_the_file(run, write, option):
    write()
    if option:
        assert option in run("train data -t -1", status=1).err
    assert run(f"train data -t -1 {option} --json").json["rows"] == 40
    assert len(mercer.load("data.mercer").columns_) == 4
    assert run(f"predict data.mercer data {option}").table.prediction.tolist() == LABELS
    assert run(f"evaluate data.mercer data {option} --json").json["accuracy"] == 1


def test_options_name_a_column_of_vectors_as_the_file_does(run):
    pd.DataFrame({"x": list(POINTS), "z": POINTS[:, 0], "y": LABELS}).to_parquet("data")
    for options in ("--ignore x -t y", "--ignore 1 -t 3"):
        run(f"train data {options}")
        assert [column.name for column in mercer.load("data.mercer").columns_] == ["z"]
    assert run("predict data.mercer data --keep x").table.x[0] == str(POINTS[0])
    assert "Name one element, as in 'x[0]'" in run("train data -t x", status=1).err


def test_vectors_of_another_length_than_in_training_are_refused(run):
    write_vectors()
    run("train data -t y")
    for length, message in ((3, "has no column 'x[3]'"), (5, "of 5 numbers, but the model was")):
        pd.DataFrame({"x": [[0.5] * length]}).to_parquet("new")
        assert message in run("predict data.mercer new", status=1).err


def test_a_target_of_formulas_with_no_result_is_named(run):
    pd.DataFrame({"x": [1, 2, 3], "y": ["=A2", "=A3", "=A4"]}).to_excel("data.xlsx", index=False)
    assert "B2 has a formula with no stored result" in run("train data.xlsx -t y", status=1).err


def test_predict_minds_formulas_only_in_the_columns_that_it_reads(run):
    run("train - -t y --holdout 0", stdin=b"x,y\n" + b"1,a\n2,b\n" * 5)
    table = pd.DataFrame({"x": [1, 2], "z": ["=A2", "=A3"]})
    table.to_excel("new.xlsx", index=False)
    assert run("predict model.mercer new.xlsx").out == "prediction\na\nb\n"
    assert "no stored result" in run("predict model.mercer new.xlsx --keep z", status=1).err
    table.assign(x=[1, "=A2*2"]).to_excel("new.xlsx", index=False)
    assert "A3 has a formula" in run("predict model.mercer new.xlsx", status=1).err


def test_serial_dates_count_from_the_day_that_their_workbook_names(run):
    days = pd.date_range("2024-01-01", periods=20, freq="3D")
    table = pd.DataFrame({"day": days, "y": np.arange(20) ** 2 / 7})
    table.to_csv("a.csv", index=False)
    run("train a.csv -t y --holdout 0")
    for epoch in map(pd.Timestamp, ["1899-12-30", "1904-01-01"]):
        with pd.ExcelWriter("a.xlsx", engine="openpyxl") as writer:
            writer.book.epoch = epoch.to_pydatetime()
            table.assign(day=(days - epoch).days).to_excel(writer, index=False)
        assert run("predict a.mercer a.xlsx").out == run("predict a.mercer a.csv").out


def test_libsvm_text_has_no_other_target(run):
    assert "Leave out --target" in run("train - -t 2", stdin=b"1 1:1\n2 1:2\n", status=1).err
