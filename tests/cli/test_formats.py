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
