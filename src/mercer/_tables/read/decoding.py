"""Turn a stream of bytes into lines, in the encoding that is given or that chardet detects."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import chardet

from mercer._messages import DataError, for_reader, notice, option

# With rarer ones among them, chardet takes short Windows-1252 files for those.
_ENCODINGS = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251 "
    "cp1252 cp1253 cp1254 cp1255 cp1256 cp874 koi8-r cp932 euc-jp gb18030 big5 cp949"
)
_LETTER = re.compile(rb"[@-\xff]")
_CONTEXT = b" and the rest\n"  # with hardly any other words, "Évry" would pass for Russian
_BLOCK, _WINDOW = 2**16, 2**20  # bytes; chardet sees one window, so memory stays bounded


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
