"""Check where a command is to write, and write rows there with the user's text kept as text."""

import csv
import io
import json
import math
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from mercer._tables.cells.numbers import read_number
from mercer._utils.atomic import atomic_write
from mercer._utils.messages import counted, notice, quoted, visible
from mercer.io._replacing import MODEL, FileKind, check_replaceable

CHECKPOINT = FileKind("a checkpoint", (rb'(?s).{8}\{"__metadata__":\{[^}]*"mercer-checkpoint"',))
PICTURE = FileKind("a picture", (rb"\x89PNG", rb"%PDF-", rb"(?s)\s*(<\?xml.*)?<svg"))
RANGES = FileKind("a range file", (rb"[xy]\r?\n\S+ \S+\r?\n",))
RESULTS = FileKind(
    "an earlier output of predict or explain",
    (
        rb'((("[^"]*")+|[^",\n]*),)*"?prediction[_",\r\n]',  # in the header, after any --keep
        rb'\{.*"prediction[_"]',
        rb'"?row_?"?,"?function_?"?,"?base_value',
        rb'\[\s*\{"row": \d+, "function":',
    ),
)
# Rows of data may start with a bare label too, but some have an index and a colon.
LIBSVM_RESULTS = FileKind(
    "an earlier output of svm-predict",
    (rb"(labels( -?\d+)+|label normal outlier|[-+.\de]+)\r?\n[^:]*\Z",),
)


def check_output(path: str, kind: FileKind, *inputs: str | None) -> None:
    """Refuse, before the work, an output that cannot be written or that would damage data."""
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder. Name a file for the output.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
    written = _identity(path, sys.stdout)
    for source in filter(None, inputs):
        if written is not None and written == _identity(source, sys.stdin):
            name = "standard output" if path == "-" else path
            raise ValueError(f"Writing {name} would replace an input. Name another file.")
        if path != "-" and _is_part(path, source):
            raise ValueError(f"{path} is in the folder of data {source}. Name a file outside it.")
    if path != "-":
        check_replaceable(path, kind)


def check_model_output(path: str, *inputs: str | None) -> None:
    if path == "-":
        raise ValueError("A model cannot go to standard output. Name a file for it.")
    check_output(path, MODEL, *inputs)


def _identity(path: str, standard: IO[Any]) -> tuple[int, int] | None:
    """Return the device and inode of a regular file. "-" is the file behind a standard stream."""
    with suppress(OSError):  # there is no such file, or the stream has none
        status = os.stat(standard.fileno() if path == "-" else path)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _is_part(path: str, source: str) -> bool:
    """Parquet's readers take each file in a folder for a part, unless it starts with _ or a dot."""
    file, folder = Path(os.path.realpath(path)), os.path.realpath(source)
    if not (os.path.isdir(folder) and file.is_relative_to(folder)):
        return False
    return not any(name.startswith(("_", ".")) for name in file.relative_to(folder).parts)


def check_plain_name(output: str) -> None:
    if output.lower().endswith((".xlsx", ".parquet", ".gz", ".bz2", ".xz", ".zip")):
        raise ValueError(f"The output is plain CSV or JSON, which the name {output} would hide.")


@contextmanager
def destination(output: str) -> Iterator[IO[str]]:
    if output != "-":
        with atomic_write(output, "w") as file:
            yield file
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as in a file
    yield sys.stdout


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell. It runs neither a number nor a lone sign."""
    if len(text) < 2 or text.lstrip(" ")[:1] not in ("=", "+", "-", "@", "\t", "\r"):
        return False
    point, comma, unit = read_number(text.strip(" "))
    return not (math.isfinite(point) or math.isfinite(comma)) or unit not in ("", "%")


class CsvWriter:
    """The header waits for the first rows, so that a file that cannot be read gives no output."""

    def __init__(
        self, stream: IO[str], names: list[str], escape: bool, has_flag: bool = True
    ) -> None:
        self._advice = " --no-escape turns that off." if has_flag else ""
        self._stream, self._escape, self._escaped, self._example = stream, escape, 0, ""
        self._on_terminal = stream.isatty()
        self._header: list[list[str]] = [self._safe(names)]

    def write(self, columns: list[list[Any]]) -> None:
        columns = [self._safe(c) if isinstance(c[0], str) else c for c in columns]
        text, rows = io.StringIO(), [*self._header, *zip(*columns, strict=True)]
        csv.writer(text, lineterminator="\n").writerows(rows)
        if "\r" in text.getvalue():  # which the csv module quotes only if it ends lines
            text = io.StringIO()
            csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        self._header = []
        self._stream.write(text.getvalue())
        self._stream.flush()

    def finish(self) -> None:
        self.write([])
        if self._escaped:
            notice(
                f"Put a ' before {counted(self._escaped, 'cell')} that a spreadsheet would run as a "
                f"formula, such as {quoted(self._example)}.{self._advice}"
            )

    def _safe(self, texts: list[str]) -> list[str]:
        if self._escape and (risky := set(filter(is_formula, set(texts)))):
            self._escaped += sum(text in risky for text in texts)
            self._example = self._example or min(risky)
            texts = [f"'{text}" if text in risky else text for text in texts]
        return list(map(visible, texts)) if self._on_terminal else texts


class JsonLinesWriter:
    def __init__(self, stream: IO[str], names: list[str]) -> None:
        self._stream, self._names = stream, names

    def write(self, columns: list[list[Any]]) -> None:
        rows = (dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True))
        self._stream.write("".join(json.dumps(row) + "\n" for row in rows))

    def finish(self) -> None:
        self._stream.flush()
