"""An output replaces only a file of its own kind, so that a slip in its name destroys no data."""

import os
import re
from typing import NamedTuple

_HEAD = 2**20  # bytes, enough for the header of a wide table


class FileKind(NamedTuple):
    name: str
    starts: tuple[bytes, ...]  # regular expressions, of which one matches a file's first bytes


MODEL = FileKind(
    "a model",
    (
        rb'(?s).{8}\{"__metadata__":\{"mercer":',
        rb"(svm|solver)_type\s",  # LIBSVM and LIBLINEAR
        rb"\x08[\x01-\x7f][\x12\x3a]",  # ONNX: the IR version, then the producer or the graph
    ),
)


def check_replaceable(path: str | os.PathLike[str], kind: FileKind) -> None:
    """An empty file, a pipe or a device has nothing to lose."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    if head and not any(re.match(start, head) for start in kind.starts):
        raise FileExistsError(
            f"{os.fspath(path)} exists and is not {kind.name}, so it is not replaced. "
            "Name another file."
        )
