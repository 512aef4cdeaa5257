"""LIBSVM's data format: a label, then index:value for each feature that is not zero."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._tables.read.source import Source, open_source
from mercer._utils.arrays import Array, Floats, Indices
from mercer._utils.atomic import atomic_write
from mercer._utils.checks import refuse
from mercer._utils.messages import DataError, counted, notice, option, quoted

MAX_INDEX = 100_000_000  # the widest of LIBSVM's own data sets has 54.7 million features
CHUNK = 8192  # lines

_NUMBER = r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
_LABEL = rf"(?:{_NUMBER}|[-+]?+(?i:nan))"
_PAIR = rf"\+?+[0-9]{{1,18}}+:\s*+{_NUMBER}"
_QID = r"qid:[0-9]++"


class LibsvmRows(NamedTuple):
    """Parsed lines. Column j of `features` is index j as written, so column 0 is usually empty."""

    labels: Floats  # (rows,), or (rows, leading) where each line starts with several numbers
    features: Any  # a CSR array with sorted indices; a value written as 0 is stored
    lines: Indices  # where each row stands in the file


def parse_lines(
    lines: Iterable[str], name: str, first_line: int = 1, leading: int | None = None
) -> LibsvmRows:
    """Parse lines, skipping comments and blank ones.

    Each starts with `leading` numbers, as in a model file. With None it starts with one label,
    which may be absent, and is then NaN.
    """
    word, times, width = (_LABEL, "0,1", 1) if leading is None else (_NUMBER, leading, leading)
    head = rf"(?:{word}(?!\S)\s*+){{{times}}}+"
    grammar = re.compile(rf"({head})(?:{_QID}(?!\S)\s*+)?+((?:{_PAIR}(?!\S)\s*+)*+)")
    heads, bodies, numbers = [], [], []
    for number, line in enumerate(lines, first_line):
        if line := line.partition("#")[0].strip():
            if not (match := grammar.fullmatch(line)):
                raise DataError(f"{name}, line {number}{_fault(line, leading)}")
            heads.append(match[1] or ("nan" if leading is None else ""))
            bodies.append(match[2])
            numbers.append(number)
    labels = np.array(" ".join(heads).split(), np.float64).reshape(len(heads), width)
    pairs = np.array(" ".join(bodies).replace(":", " ").split(), np.float64)
    indices, values = pairs[::2], pairs[1::2]
    starts = np.cumsum([0, *(body.count(":") for body in bodies)])

    def reject(faulty: Any, fault: str) -> None:
        if faulty.any():
            at = int(faulty.argmax())
            line = numbers[np.searchsorted(starts, at, "right") - 1]
            raise DataError(f"{name}, line {line}: feature {int(indices[at])} {fault}.")

    reject(indices > MAX_INDEX, f"is beyond the largest index allowed, {MAX_INDEX:,}")
    reject(np.isinf(values), "has a value too large for float64")
    if (huge := np.flatnonzero(np.isinf(labels).any(axis=1))).size:
        raise DataError(f"{name}, line {numbers[huge[0]]}: the label is too large for float64.")
    features = sparse.csr_array(
        (values.copy(), indices.astype(np.int32), starts.astype(np.int32)),
        (len(heads), int(indices.max(initial=0)) + 1),
    )
    if not features.has_canonical_format:
        features.sort_indices()
        indices, rows = features.indices, np.repeat(np.arange(len(heads)), np.diff(starts))
        reject((np.diff(indices) == 0) & (np.diff(rows) == 0), "appears twice")
    labels = labels[:, 0] if leading is None else labels
    return LibsvmRows(labels, features, np.array(numbers, np.intp))


def parse_chunks(lines: Iterable[str], name: str) -> Iterator[LibsvmRows]:
    """Parse data lines a few at a time. Each chunk is as wide as its own largest index."""
    lines, first = iter(lines), 1
    while batch := list(islice(lines, CHUNK)):
        rows = parse_lines(batch, name, first)
        first += len(batch)
        if rows.lines.size:
            yield rows


def joined(chunks: Iterable[LibsvmRows], name: str) -> LibsvmRows:
    if not (parts := list(chunks)):
        raise DataError(f"{name} has no rows of data.")
    width = max(part.features.shape[1] for part in parts)
    return LibsvmRows(
        np.concatenate([part.labels for part in parts]),
        sparse.vstack([with_width(part.features, width) for part in parts], format="csr"),
        np.concatenate([part.lines for part in parts]),
    )


def read_rows(source: Source, may_be_empty: bool = False) -> tuple[LibsvmRows, str]:
    """Read a whole data file, with its indices as written. Also return its name for messages."""
    with open_source(source) as opened:
        if opened.format != "text":
            raise DataError(f"{opened.name} is an {opened.format} table, not LIBSVM text.")
        chunks = [parse_lines([], opened.name)] if may_be_empty else []
        chunks += parse_chunks(opened.lines(), opened.name)
        return joined(chunks, opened.name), opened.name


def with_width(features: Any, width: int, first: int = 0) -> Any:
    """Return the columns for `width` indices from `first` on, padded with zeros if need be."""
    columns = features[:, first : first + width]
    columns.resize(features.shape[0], width)
    return columns


def first_index(rows: LibsvmRows, name: str, zero_based: bool | None) -> int:
    """With None, the file itself decides."""
    zero = rows.features.indices == 0
    if zero.any() and zero_based is not None and not zero_based:
        line = rows.lines[np.searchsorted(rows.features.indptr, zero.argmax(), "right") - 1]
        raise DataError(
            f"{name}, line {line} has an index 0, where 1 is expected first. Correct it, or use "
            f"{option('zero_based', True)} if the whole file counts from 0."
        )
    return 0 if zero_based or zero.any() else 1


def check_indexing(owner: str, n_features: Any, zero_based: Any) -> None:
    whole = isinstance(n_features, Integral) and not isinstance(n_features, bool)
    if n_features is not None and not (whole and 0 < n_features <= MAX_INDEX + 1):
        allowed = f"None or an integer between 1 and {MAX_INDEX + 1:,}"
        raise refuse(owner, "n_features", allowed, n_features)
    # scikit-learn's "auto" would pass for True, and shift every column.
    if not isinstance(zero_based, bool | np.bool_ | None):
        raise refuse(owner, "zero_based", "True, False, or None to go by the file", zero_based)


def read_libsvm(
    source: Source, *, n_features: int | None = None, zero_based: bool | None = None
) -> tuple[Any, Floats]:
    """Read a file in LIBSVM's data format.

    Comments and `qid` are skipped, indices may come in any order, and a line with no label gets NaN.

    Parameters
    ----------
    source : str, path-like or binary stream
        The file, or "-" for standard input. It may be compressed.
    n_features : int, default=None
        The training file's width. A narrower file is padded; a wider one is cut, with a warning.
        None means as far as the largest index.
    zero_based : bool, default=None
        Whether indices start at 0. None means 1, unless the file has a 0 and `n_features` is None.

    Returns
    -------
    X : scipy.sparse.csr_array of shape (n_samples, n_features)
        The rows.
    y : ndarray of shape (n_samples,)
        Their labels, as floats.

    Examples
    --------
    >>> from io import BytesIO
    >>> X, y = read_libsvm(BytesIO(b"-1 2:0.5"))
    >>> X.toarray().tolist(), y.tolist()
    ([[0.0, 0.5]], [-1.0])
    """
    check_indexing("read_libsvm", n_features, zero_based)
    rows, name = read_rows(source)
    # In a test file, one stray index 0 would shift every feature.
    first = first_index(rows, name, bool(zero_based) if n_features else zero_based)
    if first == 0 and zero_based is None:
        notice(
            f"{name} has an index 0, so it is read as zero-based. Give zero_based=True for every "
            "file of this data, since another may lack that index."
        )
    width = n_features or max(rows.features.shape[1] - first, 1)
    if beyond := int(np.count_nonzero(rows.features.data[rows.features.indices >= first + width])):
        notice(f"{name}: left out {counted(beyond, 'value')} beyond index {first + width - 1}.")
    features = with_width(rows.features, width, first)
    features.eliminate_zeros()
    return features, rows.labels


def write_libsvm(X: Any, y: Any, path: str | os.PathLike[str]) -> None:
    """Write rows and their numeric labels as LIBSVM data, one-based and without loss.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows, whose values must be finite.
    y : array-like of shape (n_samples,)
        Their labels or targets, as numbers.
    path : str or path-like
        The file to write.

    Examples
    --------
    >>> from pathlib import Path
    >>> write_libsvm([[0.0, 0.5]], [-1], "rows.txt")
    >>> Path("rows.txt").read_text().split()
    ['-1', '2:0.5']
    """
    try:  # NumPy makes None a NaN, where SciPy would drop it as a 0
        X = X if sparse.issparse(X) else np.asarray(X, np.float64)
        labels = np.asarray(y, np.float64)
    except (TypeError, ValueError) as error:
        advice = "Number any classes or categories first."
        raise ValueError(f"LIBSVM data holds only numbers: {error}. {advice}") from error
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    if X.ndim != 2 or labels.shape != X.shape[:1]:
        raise ValueError(f"Expected a matrix and a label a row. Got {X.shape} and {labels.shape}.")
    if not (np.isfinite(X.data).all() and np.isfinite(labels).all()):
        raise ValueError("LIBSVM data cannot hold NaN, None or infinity.")
    with atomic_write(path, "w") as file:
        for label, start, end in zip(labels.tolist(), X.indptr[:-1], X.indptr[1:], strict=True):
            pairs = zip(X.indices[start:end].tolist(), X.data[start:end].tolist(), strict=True)
            words = (f"{index + 1}:{shortest(value)}" for index, value in pairs)
            file.write(" ".join([shortest(label), *words]) + "\n")


def shortest(value: float) -> str:
    """Return the shortest text that reads back as this value."""
    return repr(float(value)).removesuffix(".0")


def looks_like_libsvm(lines: Iterable[str], labels_suffice: bool = False) -> bool:
    """Whether most lines that have more than a label go on with index:value pairs."""
    rows = [words for line in lines if (words := line[:2000].partition("#")[0].split())]
    pair = re.compile(rf"(?:[0-9]+|qid):{_NUMBER}").fullmatch
    if rows and len(rows[0]) == 1 and not (pair(rows[0][0]) or re.fullmatch(_NUMBER, rows[0][0])):
        return False
    if labels_suffice and rows and all(re.fullmatch(_LABEL, " ".join(words)) for words in rows):
        return True
    tails = [tail for words in rows if (tail := words if ":" in words[0] else words[1:])]
    pairs = sum(bool(pair(tail[0])) and all(":" in word for word in tail[:-1]) for tail in tails)
    # A column of times of day looks the same, but for its leading zeros.
    clock = any(re.fullmatch(r"0\d:\d\d|\d\d?:0\d", tail[0]) for tail in tails)
    return pairs > len(tails) / 2 and not clock


def _fault(line: str, leading: int | None) -> str:
    """Name the first word that breaks the grammar."""
    words, first = re.findall(r"[^\s:]+:\s+[^\s:]+(?!\S)|\S+", line), _NUMBER
    if leading is None:
        leading, first = int(":" not in words[0]), _LABEL
    for at, word in enumerate(words):
        where = f", column {at + 1}: {quoted(word)}"
        if at < leading and not re.fullmatch(first, word):
            several = re.fullmatch(r"[0-9]+(,[0-9]+)+", word)
            return f"{where} is {'several labels, not one' if several else 'not a finite number'}."
        if at >= leading and not re.fullmatch(f"{_PAIR}|{_QID}" if at == leading else _PAIR, word):
            return f"{where} is not index:value, with a whole index and a finite number."
    return f" has {counted(len(words), 'number')}, where {leading} must come before the features."


def chosen_columns(features: Any, indices: Array) -> Any:
    """Return a column for each of these sorted indices, at a cost that ignores how large they are."""
    kept = np.isin(features.indices, indices)
    starts = np.concatenate([[0], np.cumsum(kept)])[features.indptr]
    parts = features.data[kept], np.searchsorted(indices, features.indices[kept]), starts
    return sparse.csr_array(parts, (features.shape[0], indices.size))


def finite_numbers(words: list[str], where: str) -> Floats:
    for word in words:
        if not (re.fullmatch(_NUMBER, word) and math.isfinite(float(word))):
            raise DataError(f"{where}: {quoted(word)} is not a finite number.")
    return np.array([*map(float, words)], np.float64)
