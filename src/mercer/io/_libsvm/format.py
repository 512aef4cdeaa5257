"""The text of LIBSVM's model file: a header of named lines, "SV", and a line for each point."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np

from mercer._tables.read.libsvm import (
    CHUNK,
    MAX_INDEX,
    LibsvmRows,
    finite_numbers,
    joined,
    parse_lines,
    shortest,
)
from mercer._tables.read.source import Source, open_source
from mercer._utils.arrays import Array, Floats, Indices
from mercer._utils.atomic import atomic_write
from mercer._utils.messages import DataError, counted, for_reader, quoted
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.io._replacing import MODEL, check_replaceable
from mercer.kernels import RBF, Kernel, Linear, Polynomial, Precomputed, Sigmoid
from mercer.kernels._base import is_per_column
from mercer.kernels._numbers import gamma_of

# Both in the order of svm-train's -s and -t.
TYPES = {
    "c_svc": "SVC",
    "nu_svc": "NuSVC",
    "one_class": "OneClassSVM",
    "epsilon_svr": "SVR",
    "nu_svr": "NuSVR",
}
KERNELS: dict[str, tuple[type[Kernel], tuple[str, ...]]] = {
    "linear": (Linear, ()),
    "polynomial": (Polynomial, ("degree", "gamma", "coef0")),
    "rbf": (RBF, ("gamma",)),
    "sigmoid": (Sigmoid, ("gamma", "coef0")),
    "precomputed": (Precomputed, ()),
}
MARKS = 10
LARGEST_INTEGER = 2**31 - 1  # LIBSVM holds labels and counts as C's int
# LIBSVM writes an infinite rho where a class has no weight, and for one class at nu = 1.
_INFINITE_RHO = {"inf": "1e30", "-inf": "-1e30"}
_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv"),
)


@dataclass(frozen=True)
class LibsvmModel:
    """A file's content. Column j of the points is index j; precomputed points are serial numbers."""

    svm_type: str
    pairs: PairwiseModel
    laplace_scale: float | None = None
    density_marks: Floats | None = None

    @property
    def has_probabilities(self) -> bool:
        parts = self.pairs.sigmoids, self.laplace_scale, self.density_marks
        return any(part is not None for part in parts)


def kernel_fields(kernel: Kernel) -> tuple[str, dict[str, Any]]:
    """Return LIBSVM's name for a kernel, and its parameters."""
    for name, (kind, keys) in KERNELS.items():
        if type(kernel) is kind and not is_per_column(kernel):
            plain = RBF(gamma_of(kernel)) if isinstance(kernel, RBF) else kernel
            return name, {key: getattr(plain, key) for key in keys}
    raise ValueError(
        f"LIBSVM has no kernel {kernel}, only {', '.join(KERNELS)}. Use {instead_of_export()}."
    )


def instead_of_export() -> str:
    return for_reader("mercer.save", "the model as it is, with mercer predict")


def write_model(model: LibsvmModel, path: str | os.PathLike[str]) -> None:
    pairs, (kernel_type, parameters) = model.pairs, kernel_fields(model.pairs.kernel)
    slopes, shifts = pairs.sigmoids or (model.laplace_scale, None)
    header = parameters | {
        "nr_class": len(pairs.coef) + 1,
        "total_sv": pairs.coef.shape[1],
        "rho": pairs.rho,
        "label": pairs.labels,
        "probA": slopes,
        "probB": shifts,
        "prob_density_marks": model.density_marks,
        "nr_sv": pairs.counts,
    }
    check_replaceable(path, MODEL)
    with atomic_write(path, "w") as file:
        file.write(f"svm_type {model.svm_type}\nkernel_type {kernel_type}\n")
        for key, numbers in header.items():
            if numbers is not None:
                file.write(" ".join([key, *map(_text, np.ravel(numbers).tolist())]) + "\n")
        file.write("SV\n")
        for coef, features in zip(pairs.coef.T, _point_texts(pairs), strict=True):
            file.write(" ".join([*map(_text, coef.tolist()), *features, "\n"]))


def _text(number: float) -> str:
    return shortest(number + 0.0)  # no "-0"


def _point_texts(pairs: PairwiseModel) -> Iterator[list[str]]:
    if isinstance(pairs.kernel, Precomputed):
        yield from ([f"0:{serial}"] for serial in pairs.points.tolist())
        return
    indices, values = pairs.points.indices, pairs.points.data
    for start, end in pairwise(pairs.points.indptr.tolist()):
        entries = zip(indices[start:end].tolist(), values[start:end].tolist(), strict=True)
        yield [f"{index}:{shortest(value)}" for index, value in entries]


class _Header:
    """The lines before "SV", in any order."""

    def __init__(self, lines: Iterator[str], name: str) -> None:
        self.name, self.fields = name, dict[str, tuple[str, list[str]]]()
        for number, line in enumerate(lines, 1):
            key, *words = line.partition("#")[0].split() or [""]
            where = f"{name}, line {number}"
            if key == "SV" and not words:
                self.end = number
                return
            if key in self.fields:
                raise DataError(f"{where}: {key} appears twice.")
            if key in _KEYS:
                self.fields[key] = where, words
            elif key == "solver_type":
                raise DataError(f"{name} is a LIBLINEAR model, not a LIBSVM one.")
            elif key:
                raise DataError(f"{where}: {quoted(key)} has no place in a LIBSVM model's header.")
        raise DataError(f"{name} is cut short, or is not a LIBSVM model: it has no line 'SV'.")

    def fault(self, key: str, text: str) -> DataError:
        return DataError(f"{self.fields[key][0]}: {text}.")

    def words(self, key: str, size: int) -> tuple[str, list[str]]:
        if key not in self.fields:
            raise DataError(f"{self.name} has no line '{key}', which this LIBSVM model needs.")
        where, words = self.fields[key]
        if len(words) != size:
            raise self.fault(key, f"{key} has {counted(len(words), 'value')}, and needs {size:,}")
        return where, words

    def choice(self, key: str, choices: Any) -> str:
        where, (word,) = self.words(key, 1)
        if word not in choices:
            raise DataError(f"{where}: {key} is {quoted(word)}, not one of {', '.join(choices)}.")
        return word

    def numbers(self, key: str, size: int, least: float = -math.inf) -> Floats:
        where, words = self.words(key, size)
        if ((values := finite_numbers(words, where)) < least).any():
            raise DataError(f"{where}: {key} must be at least {least:g}, not {values.min():g}.")
        return values

    def integers(self, key: str, size: int, least: int = 0) -> Indices:
        values = self.numbers(key, size, least)
        if (values % 1).any() or (values > LARGEST_INTEGER).any():
            raise self.fault(key, f"{key} takes whole numbers up to {LARGEST_INTEGER:,}")
        return values.astype(np.intp)

    def optional(self, key: str, size: int) -> Floats | None:
        return self.numbers(key, size) if key in self.fields else None

    def kernel(self) -> Kernel:
        kind, keys = KERNELS[self.choice("kernel_type", KERNELS)]
        readers: dict[str, Any] = {"degree": self.integers, "gamma": partial(self.numbers, least=0)}
        return kind(*(readers.get(key, self.numbers)(key, 1).item() for key in keys))


def read_model(source: Source) -> LibsvmModel:
    with open_source(source) as opened:
        if b'"mercer":"format=' in opened.head:
            function = for_reader(", or mercer.load", "")
            raise DataError(f"{opened.name} is a mercer model: use mercer predict{function}.")
        lines, name = opened.lines(), opened.name
        header = _Header(lines, name)
        svm_type, kernel = header.choice("svm_type", TYPES), header.kernel()
        classes = header.integers("nr_class", 1, 1).item()
        size = header.integers("total_sv", 1).item()
        if classes != 2 and not svm_type.endswith("svc"):
            raise header.fault("nr_class", f"{svm_type} needs nr_class 2")
        where, words = header.words("rho", classes * (classes - 1) // 2)
        stand_ins = {} if svm_type.endswith("svr") else _INFINITE_RHO
        rho = finite_numbers([stand_ins.get(word, word) for word in words], where)
        rows = _read_points(lines, header, classes - 1, size)
    points = serial_numbers(rows, name) if isinstance(kernel, Precomputed) else rows.features
    parts = kernel, points, np.ascontiguousarray(rows.labels.T), rho
    if svm_type == "one_class":
        marks = header.optional("prob_density_marks", MARKS)
        if marks is not None and (marks[1:] < marks[:-1]).any():
            raise header.fault("prob_density_marks", "the marks must rise")
        return LibsvmModel(svm_type, PairwiseModel(*parts), density_marks=marks)
    slopes = header.optional("probA", rho.size)
    if svm_type.endswith("svr"):
        laplace_scale = None if slopes is None else slopes.item()
        return LibsvmModel(svm_type, PairwiseModel(*parts), laplace_scale)
    sigmoids = None if slopes is None else (slopes, header.numbers("probB", rho.size))
    return LibsvmModel(svm_type, PairwiseModel(*parts, *_classes(header, classes, size), sigmoids))


def _classes(header: _Header, classes: int, size: int) -> tuple[Array, Indices]:
    labels = header.integers("label", classes, -LARGEST_INTEGER - 1)
    if np.unique(labels).size < classes:
        raise header.fault("label", "a label appears twice")
    if (counts := header.integers("nr_sv", classes)).sum() != size:
        raise header.fault("nr_sv", f"nr_sv adds up to {counts.sum():,}, but total_sv is {size:,}")
    return labels, counts


def _read_points(lines: Iterator[str], header: _Header, leading: int, size: int) -> LibsvmRows:
    name, first, last = header.name, header.end + 1, "\n"
    parts = [parse_lines([], name, first, leading)]
    while batch := list(islice(lines, CHUNK)):
        parts.append(parse_lines(batch, name, first, leading))
        first, last = first + len(batch), batch[-1]
    rows = joined(parts, name)
    if rows.lines.size != size:
        raise DataError(
            f"{name} {'is cut short: it ' if rows.lines.size < size else ''}has "
            f"{counted(rows.lines.size, 'support vector')}, but total_sv is {size:,}."
        )
    if last.strip() and not last.endswith(("\n", "\r")):
        raise DataError(
            f"{name} seems cut short in its last line. If that line is whole, end it with a line break."
        )
    return rows


def serial_numbers(rows: LibsvmRows, name: str, largest: int = MAX_INDEX) -> Indices:
    """Return what each row has at index 0, which numbers it under a precomputed kernel."""
    serials = rows.features[:, [0]].toarray().ravel()
    if (faulty := (serials < 1) | (serials > largest) | (serials % 1 != 0)).any():
        raise DataError(
            f"{name}, line {rows.lines[faulty.argmax()]}: with a precomputed kernel the features "
            f"start with 0:N, where N is the training row's number, from 1 to {largest:,}."
        )
    return serials.astype(np.intp)  # type: ignore[no-any-return]
