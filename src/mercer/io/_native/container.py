"""The outside of a model file: a safetensors file with a format number and a checksum."""

import hashlib
import os
import re

import safetensors.numpy
from safetensors import SafetensorError

from mercer import __version__
from mercer._arrays import Array
from mercer._atomic import atomic_write
from mercer._messages import DataError, for_reader

FORMAT = 3  # the newest
_HEAD = 512  # bytes, within which the stamp lies
_BLANK = b"0" * 64
_STAMP = re.compile(rb'"mercer":"format=(\d{1,9}) writer=([\w.+!-]{1,64}) sha256=([0-9a-f]{64})"')
_OTHER_FILES = {
    rb"\x80[\x02-\x05][\x95c(\]}]": "It looks like a pickle, which load never opens.",
    rb"version https://git-lfs": "It is a Git LFS pointer: run git lfs pull.",
    rb"\x1f\x8b\x08|PK\x03\x04": "It is compressed: unpack it first.",
}


def write_arrays(arrays: dict[str, Array], path: str | os.PathLike[str], version: int) -> None:
    # One entry, because safetensors orders several at random, and equal models should be equal files.
    stamp = f"format={version} writer={__version__} sha256={_BLANK.decode()}"
    content = safetensors.numpy.save(arrays, {"mercer": stamp})
    at, view = content.index(b"sha256=" + _BLANK) + len("sha256="), memoryview(content)
    with atomic_write(path) as file:
        file.writelines([view[:at], _checksum(content, at), view[at + len(_BLANK) :]])


def read_arrays(path: str | os.PathLike[str]) -> dict[str, Array]:
    name = os.fspath(path)
    with open(path, "rb") as file:
        content = file.read(_HEAD)
        if not (stamp := _STAMP.search(content)):
            raise DataError(f"{name} {_without_stamp(content)}")
        if int(stamp[1]) > FORMAT:
            raise DataError(
                f"{name} has format {int(stamp[1])}, from the newer mercer {stamp[2].decode()}. "
                f"mercer {__version__} reads formats up to {FORMAT}: upgrade it."
            )
        content += file.read()
    if _checksum(content, stamp.start(3)) != stamp[3]:
        raise DataError(
            f"{name} is damaged: it was cut short or altered, for its checksum does not match."
        )
    try:
        return dict(safetensors.numpy.load(content))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{name} is not a valid safetensors file: {error}.") from error


def _checksum(content: bytes, at: int) -> bytes:
    """Hash the whole file, with zeros where the checksum itself stands."""
    digest, view = hashlib.sha256(), memoryview(content)
    for part in (view[:at], _BLANK, view[at + len(_BLANK) :]):
        digest.update(part)
    return digest.hexdigest().encode()


def _without_stamp(head: bytes) -> str:
    if not head:
        return "is empty, so it is not a mercer model file."
    if b'"mercer"' in head or b" sha256=" in head:
        return "is damaged: its header was cut short or altered."
    function = for_reader(", or mercer.io.load_libsvm_model", "")
    libsvm = {rb"svm_type\s": f"It is a LIBSVM model: use mercer svm-predict{function}."}
    for start, hint in (libsvm | _OTHER_FILES).items():
        if re.match(start, head):
            return f"is not a mercer model file. {hint}"
    return "is not a mercer model file, or its header is damaged."
