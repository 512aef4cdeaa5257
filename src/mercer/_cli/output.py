"""Check where a command is to write."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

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
