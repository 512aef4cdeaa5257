"""Write rows as CSV or as JSON lines, with the user's text kept as text."""

import csv
import io
import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from mercer._atomic import atomic_write
from mercer._messages import counted, notice, quoted, visible
from mercer._tables.cells.numbers import read_number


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
