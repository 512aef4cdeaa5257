"""Open a file, standard input or a stream, unpack it, and tell its format."""

import bz2
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

from mercer._messages import DataError, listed
from mercer._tables.read.decoding import blocks_of, lines_of, stream_of

Source = str | os.PathLike[str] | IO[bytes]

MAX_LINE = 64 * 2**20  # characters
_COMPRESSED = {b"\x1f\x8b": gzip, rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2, b"\xfd7zXZ\0": lzma}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain xlsx or CSV",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or pipe it in with zstdcat",
    b"7z\xbc\xaf": "a 7z archive. Unpack it first",
    b"(?s).{257}ustar": "a tar archive. Unpack it first",
    b"%PDF-": "a PDF, not a table",
    b"\x93NUMPY": "a NumPy array, not a table",
}


def is_pipe(stream: IO[Any]) -> bool:
    """On Windows a pipe claims to be seekable, and then ignores a seek."""
    try:
        return stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode)
    except (AttributeError, OSError):  # it has no descriptor
        return False


class Opened:
    """An unpacked stream. `head` is its first bytes, and `format` "xlsx", "parquet" or "text"."""

    def __init__(self, name: str, stream: IO[bytes], stack: ExitStack) -> None:
        self.name, self.format, self._file = name, "text", stream
        can_seek = stream.seekable() and not is_pipe(stream)
        self._size = stream.seek(0, os.SEEK_END) if can_seek and not stream.tell() else 0
        self._seekable = stream if self._size else None
        if self._size:
            stream.seek(0)
        for _ in range(3):  # a gzip inside a zip is the most that people bring
            self.head = next(blocks := self._blocks(stream), b"")
            self._stream = stream_of(chain([self.head], blocks))
            with damage_reported(name, "a damaged or locked archive"):
                if (inner := self._unpacked(stack)) is None:
                    break
            stream, self._seekable = stack.enter_context(inner), None
        else:
            raise DataError(f"{name} is packed too many times over. Unpack it first.")
        if self.head.startswith(b"PAR1\x15"):
            self.format = "parquet"
        for mark, what in _UNSUPPORTED.items():
            if re.match(mark, self.head):
                raise DataError(f"{name} is {what}.")

    def share_read(self) -> float | None:
        return self._file.tell() / self._size if self._size else None

    def seekable(self) -> IO[bytes]:
        if self._seekable is None:
            self._seekable = io.BytesIO(self._stream.read())
        self._seekable.seek(0)
        return self._seekable

    def lines(self, encoding: str | None = None) -> Iterator[str]:
        return lines_of(self.name, self._stream, encoding, MAX_LINE)

    def _blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        with damage_reported(self.name, "damaged or cut short"):
            yield from blocks_of(stream)

    def _unpacked(self, stack: ExitStack) -> Any:
        for mark, library in _COMPRESSED.items():
            if re.match(mark, self.head):
                return library.open(self._stream)
        if not self.head.startswith(b"PK\x03\x04"):
            return None
        archive = stack.enter_context(zipfile.ZipFile(self.seekable()))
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
        yield Opened(name, stream, stack)


@contextmanager
def damage_reported(name: str, what: str) -> Iterator[None]:
    """On a damaged file, the libraries that read it raise almost anything."""
    try:
        yield
    except (DataError, Warning, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise DataError(f"{name} is {what}: {cause}") from error
