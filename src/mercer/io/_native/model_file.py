"""Model files: safetensors with a format number and a checksum, which never hold code."""

import hashlib
import json
import os
import re
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError
from sklearn.utils.validation import check_is_fitted

from mercer import __version__
from mercer._estimators.wrapper import check_parameters
from mercer._model.checks import require
from mercer._pickles import stored_parameters
from mercer._utils.arrays import Array
from mercer._utils.atomic import atomic_write
from mercer._utils.messages import DataError, for_reader, warn
from mercer._utils.names import IN_IO, IN_ROOT, by_name, resolve
from mercer.io._native.estimators import learnt, restore
from mercer.io._native.values import (
    KernelNeededError,
    Node,
    Reader,
    UnstorableError,
    Writer,
    code_in,
    name_of,
)
from mercer.io._replacing import MODEL, check_replaceable

FORMAT = 3  # the newest
_HEAD = 512  # bytes, within which the stamp lies
_BLANK = b"0" * 64
_STAMP = re.compile(rb'"mercer":"format=(\d{1,9}) writer=([\w.+!-]{1,64}) sha256=([0-9a-f]{64})"')
_OTHER_FILES = {
    rb"\x80[\x02-\x05][\x95c(\]}]": "It looks like a pickle, which load never opens.",
    rb"version https://git-lfs": "It is a Git LFS pointer: run git lfs pull.",
    rb"\x1f\x8b\x08|PK\x03\x04": "It is compressed: unpack it first.",
}
_CLASSES = {
    name: path
    for name, path in by_name(IN_ROOT + IN_IO).items()
    if path.startswith(("_estimators.", "_validation.", "_wrappers."))
}
_ONE_ESTIMATOR = ("error_model", "fitted")  # the fields that hold a fitted one
# How Python meets a field that is absent or of the wrong kind.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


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


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file. If that fails, any earlier file there stays whole.

    The file holds no code, and opens in every later release. It discloses the training rows that are
    support vectors. A kernel that is Python code is left out, with a warning, and `load` must be
    given it.

    Parameters
    ----------
    model : estimator
        A fitted mercer estimator or search, or a Conformal, MultiOutput or TableModel around one. For a
        Pipeline or a subclass, use pickle.
    path : str or path-like
        The file to write. One that exists and is not a model raises FileExistsError.

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save(model, "model.mercer")
    """
    if not _is_ours(model) and isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the path.")
    check_replaceable(path, MODEL)
    writer = Writer()
    record = _estimator_record(model, writer, fitted=True)
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    arrays = writer.arrays | {"model": np.frombuffer(text.encode(), np.uint8)}
    if code := list(writer.left_out.values()):
        _check_opens(text, Reader(arrays, code))
    write_arrays(arrays, path, writer.format)
    if code:
        warn(
            f"A model file cannot hold the Python code {name_of(code[0])!r} in this model's kernel. "
            f"To open it, give the kernel again: mercer.load({os.fspath(path)!r}, kernel=...)."
        )


def load(path: str | os.PathLike[str], *, kernel: Any = None) -> Any:
    """Read a model that `save` or `mercer train` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    kernel : Kernel or callable, default=None
        Only for a model whose kernel has Python code in it: the one that it was trained with.

    Returns
    -------
    estimator
        The fitted model. `mercer train` writes a `mercer.io.TableModel`.

    Raises
    ------
    mercer.io.DataError
        If the file is damaged, from a newer release, or not a model file.

    Examples
    --------
    >>> from mercer import SVC
    >>> model = SVC().fit([[0.0], [2.0]], [0, 1])
    >>> save(model, "model.mercer")
    >>> load("model.mercer").predict([[1.5]])
    array([1])
    """
    arrays, name = read_arrays(path), os.fspath(path)
    reader = Reader(arrays, code_in(kernel))
    try:
        model = _estimator(json.loads(arrays["model"].tobytes(), object_hook=reader.node), True)
    except KernelNeededError as error:
        raise DataError(f"{name}: {error}") from None
    except _MALFORMED as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{name} does not hold a valid model: {cause.rstrip('.')}.") from error
    if kernel is not None and not reader.used_code:
        raise ValueError(f"{name} holds its whole kernel, so load takes none. Leave out kernel=.")
    return model


def _check_opens(text: str, reader: Reader) -> None:
    """A user's code may need what a file does not keep of the samples, such as a column's dtype."""
    try:
        _estimator(json.loads(text, object_hook=reader.node), fitted=True)
    except (KernelNeededError, *_MALFORMED) as error:
        raise UnstorableError(
            "This model's kernel does not give the same values on its support vectors as a model "
            "file would hold them, so the file would not open. Use pickle or joblib."
        ) from error


def _is_ours(model: Any) -> bool:
    name = type(model).__name__
    return name in _CLASSES and type(model) is resolve(_CLASSES[name])


def _estimator_record(model: Any, writer: Writer, fitted: bool) -> Node:
    if not _is_ours(model):
        kind = type(model)
        foreign = kind.__module__.startswith("sklearn.svm") and kind.__name__ in _CLASSES
        advice = "mercer.io.from_sklearn converts it." if foreign else "Use pickle or joblib."
        raise TypeError(
            f"A model file holds mercer's own estimators, not {kind.__module__}.{kind.__name__}. "
            f"{advice}"
        )
    check_parameters(model)  # or the file would not open
    writers = {
        "estimator": lambda inner: (
            None if inner is None else _estimator_record(inner, writer, fitted=False)
        ),
        "kernel": writer.kernel,
        "cv": writer.optional,
        "scoring": writer.optional,
    }
    writer.note_format(model)
    given = stored_parameters(model).items()
    parameters = {name: writers.get(name, writer.value)(value) for name, value in given}
    record: Node = {"class": type(model).__name__, "parameters": parameters}
    if not fitted:
        return record
    check_is_fitted(model)
    for key, part in learnt(model).items():
        if key in _ONE_ESTIMATOR:
            record[key] = _estimator_record(part, writer, fitted=True)
        elif key == "outputs":
            record[key] = [_estimator_record(each, writer, fitted=True) for each in part]
        else:
            if key in ("machine", "table", "calibration"):
                writer.note_format(part)
            record[key] = writer.value(part)
    return record


def _estimator(record: Node, fitted: bool) -> Any:
    name, parameters = record["class"], record["parameters"]
    require(name in _CLASSES, f"it has the unknown estimator {name!r:.40}")
    if parameters.get("estimator") is not None:
        parameters["estimator"] = _estimator(parameters["estimator"], fitted=False)
    model = resolve(_CLASSES[name])(**parameters)
    check_parameters(model)
    if fitted:
        inside = {key: _estimator(record[key], True) for key in _ONE_ESTIMATOR if key in record}
        outputs = [_estimator(each, fitted=True) for each in record.get("outputs", ())]
        restore(model, record | inside | {"outputs": outputs})
    return model
