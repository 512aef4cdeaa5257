"""Open a file, standard input or a stream: unpack it, decode it, and give its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from mercer._tabular.messages import DataError, listed, notice, option

Source = str | os.PathLike[str] | IO[bytes]

MAX_LINE = 64 * 2**20  # characters
_HEAD = 4096  # bytes
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it in with zstdcat",
    b"7z\xbc\xaf": "a 7z archive. Unpack it first",
    b"%PDF-": "a PDF, not a table",
    b"\x93NUMPY": "a NumPy array, not a table",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


class _Replay(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Opened:
    """An unpacked stream. `head` is its first bytes, and `format` "xlsx", "parquet" or "text"."""

    def __init__(self, name: str, stream: IO[bytes], stack: ExitStack) -> None:
        self.name, self.format = name, "text"
        self._stream = stream
        self._size = stream.seek(0, os.SEEK_END) if stream.seekable() and not stream.tell() else 0
        if self._size:
            stream.seek(0)
        self._file = stream
        for _ in range(3):  # a gzip inside a zip is the most that people bring
            self._peek()
            if (inner := self._unpacked(stack)) is None:
                break
            self._stream = stack.enter_context(inner)
        else:
            raise DataError(f"{name} is packed too many times over. Unpack it first.")
        if self.head.startswith(b"PAR1\x15"):
            self.format = "parquet"
        for mark, what in _UNSUPPORTED.items():
            if self.head.startswith(mark):
                raise DataError(f"{name} is {what}.")
        if self.head[257:262] == b"ustar":
            raise DataError(f"{name} is a tar archive. Unpack it first.")

    @property
    def share_read(self) -> float | None:
        return self._file.tell() / self._size if self._size else None

    def seekable(self) -> IO[bytes]:
        if not (self._stream is self._file and self._size) and not isinstance(
            self._stream, io.BytesIO
        ):
            self._stream = io.BytesIO(self._stream.read())
        self._stream.seek(0)
        return self._stream

    def lines(self, encoding: str | None = None) -> Iterator[str]:
        """Yield the lines with their ends. Unmarked text is UTF-8, or failing that Windows-1252."""
        chosen = self._encoding(encoding)
        stream = io.BufferedReader(_Replay(b"", self._stream), 2**16)
        text = io.TextIOWrapper(stream, chosen, errors="surrogateescape", newline="")
        seen, number = "" if encoding is None and chosen == "utf-8" else chosen, 0
        try:
            while line := text.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise DataError(
                        f"{self.name}, line {number} is longer than the limit of {MAX_LINE:,} characters."
                    )
                if not line.isascii():
                    line, seen = self._decoded(line, number, seen)
                yield line
        except UnicodeError as error:
            raise self._undecodable(f"line {number + 1} or soon after", chosen) from error

    def _peek(self) -> None:
        self.head = self._stream.read(_HEAD)
        if self._stream is self._file and self._size:
            self._stream.seek(0)
        else:
            self._stream = io.BufferedReader(_Replay(self.head, self._stream))

    def _unpacked(self, stack: ExitStack) -> Any:
        if self.head.startswith(b"\x1f\x8b"):
            return gzip.open(self._stream)
        if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", self.head):
            return bz2.open(self._stream)
        if self.head.startswith(b"\xfd7zXZ\0"):
            return lzma.open(self._stream)
        if not self.head.startswith(b"PK\x03\x04"):
            return None
        try:
            return self._member(stack.enter_context(zipfile.ZipFile(self.seekable())))
        except DataError:
            raise
        except (RuntimeError, ValueError, OSError) as error:  # a password, a rare method, or damage
            raise DataError(f"{self.name} cannot be unpacked: {error}.") from error

    def _member(self, archive: zipfile.ZipFile) -> IO[bytes] | None:
        names = archive.namelist()
        if "xl/workbook.xml" in names:
            self.format = "xlsx"
            return None
        if "mimetype" in names and "content.xml" in names:
            raise DataError(f"{self.name} is an OpenDocument file. Save it as xlsx or CSV.")
        files = [n for n in names if not re.search(r"/$|^__MACOSX/|(^|/)\.DS_Store$", n)]
        if len(files) != 1:
            raise DataError(
                f"{self.name} must hold one file, but it holds {listed(files) or 'none'}."
            )
        return archive.open(files[0])

    def _encoding(self, given: str | None) -> str:
        if given is not None:
            try:
                "a".encode(given)
            except (LookupError, UnicodeError):
                raise DataError(f"{given!r} is not the name of a text encoding.") from None
            return given
        for mark, name in _MARKS.items():
            if self.head.startswith(mark):
                return name
        even, odd = self.head[::2].count(0), self.head[1::2].count(0)
        if max(even, odd) > max(len(self.head) / 8, 10 * min(even, odd)):
            return "utf-16-be" if even > odd else "utf-16-le"
        if len(_CONTROL.findall(self.head)) + (even + odd) / 10 > 2 + len(self.head) / 50:
            raise DataError(f"{self.name} is not text, xlsx or Parquet.")
        return "utf-8"

    def _decoded(self, line: str, number: int, seen: str) -> tuple[str, str]:
        """Return the line, and the encoding that the file has now shown."""
        if not _UNDECODED.search(line) and seen != "guessed":
            return line.removeprefix("\ufeff"), seen or "utf-8"
        if seen not in ("", "guessed"):
            raise self._undecodable(f"line {number}", seen)
        if seen and not _UNDECODED.search(line):
            raise DataError(f"{self.name}, line {number} is UTF-8, but earlier lines are not.")
        try:
            line = line.encode("utf-8", "surrogateescape").decode("cp1252")
        except UnicodeDecodeError:
            raise self._undecodable(f"line {number}", "UTF-8 or Windows-1252") from None
        if not seen:
            notice(
                f"{self.name}, line {number} is not UTF-8, so the file is read as Windows-1252. "
                f"If letters come out wrong, name its encoding, as in {option('encoding', 'cp1250')}."
            )
        return line, "guessed"

    def _undecodable(self, where: str, encoding: str) -> DataError:
        return DataError(
            f"{self.name}, {where}: the text is not {encoding}. "
            f"Name its encoding, as in {option('encoding', 'cp1252')}."
        )


@contextmanager
def open_source(source: Source) -> Iterator[Opened]:
    """Open a path, "-" for standard input, or a binary stream. Formats go by content, not name."""
    with ExitStack() as stack:
        if isinstance(source, str) and source == "-":
            name, stream = "standard input", sys.stdin.buffer
        elif isinstance(source, str | os.PathLike):
            name, stream = os.fspath(source), stack.enter_context(open(source, "rb"))
        elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            raise TypeError(f"Expected a path or a binary stream, got {type(source).__name__}.")
        else:
            name, stream = str(getattr(source, "name", "the stream")), source
        try:
            yield Opened(name, stream, stack)
        except (
            EOFError,
            gzip.BadGzipFile,
            zlib.error,
            lzma.LZMAError,
            zipfile.BadZipFile,
        ) as error:
            raise DataError(f"{name} is damaged or cut short: {error}.") from error
        except OSError as error:
            if str(error) != "Invalid data stream":  # bz2 has no error of its own
                raise
            raise DataError(f"{name} is damaged: {error}.") from error
