"""Open a file, standard input or a stream, unpack it, tell its format, and decode its lines."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

import chardet

from mercer._utils.messages import DataError, for_reader, listed, notice, option

# With rarer ones among them, chardet takes short Windows-1252 files for those.
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251 "
    "cp1252 cp1253 cp1254 cp1255 cp1256 cp874 koi8-r cp932 euc-jp gb18030 big5 cp949"
)
_LETTER = re.compile(rb"[@-\xff]")
_CONTEXT = b" and the rest\n"  # with hardly any other words, "Évry" would pass for Russian
_BLOCK, _WINDOW = 2**16, 2**20  # bytes; chardet sees one window, so memory stays bounded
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


class _BlockReader(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self._current = filter(None, blocks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._current.readinto(buffer):
            return size
        self._current = io.BytesIO(next(self._blocks, b""))
        return self._current.readinto(buffer)


def stream_of(blocks: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_BlockReader(blocks), _BLOCK)


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_BLOCK), b"")


def lines_of(name: str, stream: IO[bytes], encoding: str | None, longest: int) -> Iterator[str]:
    """Yield the lines with their ends. One of more than `longest` characters is an error."""
    blocks, number = blocks_of(stream) if encoding else _as_utf8(name, stream), 1
    try:
        text = io.TextIOWrapper(stream_of(blocks), encoding or "utf-8", newline="")
        while line := text.readline(longest + 1):
            if len(line) > longest:
                raise DataError(
                    f"{name}, line {number} is longer than the limit of {longest:,} characters."
                )
            yield line.removeprefix("\ufeff")  # files joined end to end repeat the mark
            number += 1
    except LookupError:
        raise DataError(f"{encoding!r} is not the name of a text encoding.") from None
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # a whole block is decoded at a time
            number += error.object.count(b"\n", 0, error.start)
        failed = encoding or "in the encoding that was detected"
        raise DataError(f"{name}, line {number}: the text is not {failed}. {_advice()}") from error


def _as_utf8(name: str, stream: IO[bytes]) -> Iterator[bytes]:
    """Leading ASCII needs no decision, so chardet's window starts where that ends."""
    blocks = blocks_of(stream)
    block = next(blocks, b"")
    is_wide = b"\0" in block  # UTF-16 with no mark may have no byte above 127
    while block and block.isascii() and not is_wide:
        yield block
        block = next(blocks, b"")
    if not block:
        return
    window = block + stream.read(_WINDOW) + stream.readline(_WINDOW)
    # chardet knows prose, so a table's numbers and repeated labels would mislead it.
    words = filter(_LETTER.search, dict.fromkeys(re.split(rb"[\s,;]", window)))
    sample = window if is_wide else b" ".join(words) + _CONTEXT
    encoding = chardet.detect(
        sample, max_bytes=len(sample), include_encodings=_ENCODINGS.split(), compat_names=False
    )["encoding"]
    if encoding is None:
        raise DataError(f"{name} is not text, xlsx or Parquet. {_advice()}")
    if not encoding.startswith(("utf", "ascii")):
        notice(f"{name} is read as {encoding}. {_advice()}")
    yield from map(str.encode, codecs.iterdecode(chain([window], blocks), encoding))


def _advice() -> str:
    naming = f"say {option('encoding', 'NAME')}"  # LIBSVM's commands have no such flag
    return f"If it has another encoding, {for_reader(naming, naming, 'save it as UTF-8')}."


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
