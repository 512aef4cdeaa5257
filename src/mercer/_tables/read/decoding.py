"""Turn a stream of bytes into lines, in the encoding that is given or that chardet detects."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import chardet

from mercer._messages import DataError, for_reader, notice, option

# Unrestricted, chardet takes short Windows-1252 files for other code pages.
_DETECTED = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1252"
# These are only ever suggested.
_SUGGESTED = (
    "utf-8 utf-16 cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp874 latin-1 koi8-r "
    "cp850 cp866 mac-roman cp932 euc-jp gb18030 big5 cp949"
)
_BLOCK, _WINDOW = 2**16, 2**24  # bytes; chardet sees one window, so memory stays bounded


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


class Decoder:
    """Decodes one stream. With no `encoding`, that is UTF-8, UTF-16, UTF-32 or Windows-1252."""

    def __init__(self, name: str, stream: IO[bytes], encoding: str | None) -> None:
        try:
            "a".encode("utf-8" if encoding is None else encoding)
        except (LookupError, UnicodeError):
            raise DataError(f"{encoding!r} is not the name of a text encoding.") from None
        self._name, self._stream, self._given, self._detected = name, stream, encoding, "utf-8"

    def lines(self, longest: int) -> Iterator[str]:
        """Yield the lines with their ends. One of more than `longest` characters is an error."""
        blocks = blocks_of(self._stream) if self._given else self._as_utf8()
        text, number = io.TextIOWrapper(stream_of(blocks), self._given or "utf-8", newline=""), 1
        try:
            while line := text.readline(longest + 1):
                if len(line) > longest:
                    raise DataError(
                        f"{self._name}, line {number} is longer than the limit of {longest:,} characters."
                    )
                yield line.removeprefix("\ufeff")  # files joined end to end repeat the mark
                number += 1
        except UnicodeError as error:
            raise self._undecodable(number, error) from error

    def _as_utf8(self) -> Iterator[bytes]:
        """Leading ASCII needs no decision, so chardet's window starts where that ends."""
        blocks, number = blocks_of(self._stream), 1
        block = next(blocks, b"")
        if b"\0" not in block:  # UTF-16 with no mark may have no byte above 127
            while block and block.isascii():
                yield block
                number += _line_ends(block)
                block = next(blocks, b"")
        if not block:
            return
        window = block + self._stream.read(_WINDOW)
        self._detected = self._detect(window)
        decoded = codecs.iterdecode(chain([window], blocks), self._detected)
        first = next(decoded, "")
        if self._detected == "cp1252":
            self._mention_code_page(window, number)
        yield from map(str.encode, chain([first], decoded))

    def _detect(self, window: bytes) -> str:
        found = chardet.detect(
            window, max_bytes=len(window), include_encodings=_DETECTED.split(), compat_names=False
        )["encoding"]
        if found is None:
            example = option("encoding", "utf-8")
            advice = f" If it is text after all, name its encoding, as in {example}."
            advice = for_reader(advice, advice, "")
            raise DataError(f"{self._name} is not text, xlsx or Parquet.{advice}")
        return "utf-8" if found == "ascii" else found

    def _mention_code_page(self, window: bytes, number: int) -> None:
        try:
            window.decode()
        except UnicodeDecodeError as error:
            examples = _examples(window, "utf-8", "cp1252", "latin-1")
            advice = f" If letters come out wrong, name its encoding{examples}."
            notice(
                f"{self._name}, line {number + _line_ends(window[: error.start])} is not UTF-8, so "
                f"the file is read as Windows-1252.{for_reader(advice, advice, '')}"
            )

    def _undecodable(self, number: int, error: UnicodeError) -> DataError:
        """`number` is the line on which the block that failed starts."""
        failed, data = self._given or self._detected, b""
        if isinstance(error, UnicodeDecodeError):
            number, data = number + _line_ends(error.object[: error.start]), error.object
        tried = "UTF-8 or Windows-1252" if failed == "cp1252" and not self._given else failed
        naming = f"Name its encoding{_examples(data, failed)}"
        advice = for_reader(naming, naming, "Save it as UTF-8")  # LIBSVM has no such flag
        return DataError(f"{self._name}, line {number}: the text is not {tried}. {advice}.")


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _examples(data: bytes, *excluded: str) -> str:
    """Return ", as in ..." with the likeliest encodings that can decode the data."""
    sample = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
    tried = {codecs.lookup(name).name for name in excluded}
    ranking = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=[n for n in _SUGGESTED.split() if codecs.lookup(n).name not in tried],
        compat_names=False,
        no_match_encoding=None,
        empty_input_encoding=None,
    )
    names = [option("encoding", each["encoding"]) for each in ranking[:3] if each["encoding"]]
    return f", as in {' or '.join(names)}" if names else ""
