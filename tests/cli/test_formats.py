"""train, predict and evaluate read every format, from a file and from a pipe."""

import io
import sys
from pathlib import Path

import pytest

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
        assert "line 100012 is not UTF-8, so the file is read as Windows-1252" in err
    assert out.splitlines()[-11:] == [",Pau"] + ["Évry,Évry"] * 10


def test_predict_does_not_wait_for_the_end_of_a_pipe(run, monkeypatch):
    run("train - -t y -o m", stdin=b"x,y\n" + b"1,a\n2,b\n" * 5)
    monkeypatch.setattr("mercer.io._grid.CHUNK_CELLS", 100)
    pipe, positions = piped(monkeypatch, b"x\n" + b"1.0000000000000000000\n" * 30_000), []
    monkeypatch.setattr(sys.stdout, "write", lambda text: positions.append(pipe.data.tell()))
    assert main(["predict", "m", "-"]) == 0
    assert positions[0] < positions[-1] / 2
