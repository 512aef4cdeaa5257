"""The ranges by which svm-scale maps features and targets, and the file that holds them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from mercer._tables.read.libsvm import MAX_INDEX, LibsvmRows, chosen_columns, finite_numbers
from mercer._tables.read.source import Source, open_source
from mercer._utils.arrays import Floats, Indices, spans
from mercer._utils.atomic import atomic_write
from mercer._utils.messages import DataError, counted, quoted

_CHUNK = 2**18  # values scaled at a time


class Interval(NamedTuple):
    low: float
    high: float

    def mapped(self, values: Floats, low: Any, high: Any) -> Floats:
        """Map [low, high] onto this interval, with the ends landing exactly."""
        with np.errstate(all="ignore"):
            between = self.low + (self.high - self.low) * (values - low) / (high - low)
            between = np.where(np.isfinite(high - low), between, np.nan)
        return np.where(values == low, self.low, np.where(values == high, self.high, between))


@dataclass(frozen=True)
class Ranges:
    """Feature `indices[i]` goes from `lows[i]` to `highs[i]`; any other is dropped."""

    limits: Interval
    indices: Indices
    lows: Floats
    highs: Floats
    target: tuple[Interval, Interval] | None = None  # its limits, and its range

    @classmethod
    def of(cls, features: Any, limits: Interval) -> Self:
        """Measure the features that vary. A row that omits one has 0 there."""
        indices, places, counts = np.unique(
            features.indices, return_inverse=True, return_counts=True
        )
        lows = np.where(counts < features.shape[0], 0, np.inf)
        highs = np.where(lows, -np.inf, 0)
        np.minimum.at(lows, places, features.data)
        np.maximum.at(highs, places, features.data)
        varying = lows < highs
        return cls(limits, indices[varying].astype(np.intp), lows[varying], highs[varying])


def scaled_rows(rows: LibsvmRows, ranges: Ranges, name: str) -> Iterator[LibsvmRows]:
    """Yield some rows at a time. Only features whose zero moves are written out in full."""
    indices, lows, highs = ranges.indices, ranges.lows, ranges.highs
    moves = ranges.limits.mapped(np.zeros(indices.size), lows, highs) != 0
    filled, size = np.flatnonzero(moves), rows.lines.size
    for part in spans(size, _CHUNK // (filled.size + rows.features.nnz // max(size, 1) + 1) + 1):
        given = chosen_columns(rows.features[part], indices)
        block, entries = given[:, filled].toarray(), given.tocoo()
        kept = ~moves[entries.col]
        owners = np.concatenate([entries.row[kept], np.repeat(np.arange(len(block)), filled.size)])
        columns = np.concatenate([entries.col[kept], np.tile(filled, len(block))])
        values = np.concatenate([entries.data[kept], block.ravel()])
        values = ranges.limits.mapped(values, lows[columns], highs[columns])
        labels, lines = rows.labels[part], rows.lines[part]
        if ranges.target:
            labels = ranges.target[0].mapped(labels, *ranges.target[1])
        overflows = ~np.isfinite(labels) & ~np.isnan(rows.labels[part])
        lost = np.concatenate([lines[owners[~np.isfinite(values)]], lines[overflows]])
        if lost.size:
            raise DataError(
                f"{name}, line {lost.min()}: scaling gives no finite value. Check the ranges."
            )
        shape = len(block), int(indices.max(initial=0)) + 1
        features: Any = sparse.csr_array((values, (owners, indices[columns])), shape)
        features.eliminate_zeros()
        features.sort_indices()
        yield LibsvmRows(labels, features, lines)


def write_ranges(ranges: Ranges, path: str | os.PathLike[str]) -> None:
    lines = ["y", *map(_line, ranges.target)] if ranges.target else []
    lines += ["x", _line(ranges.limits)]
    lines += map(_line, zip(ranges.indices, ranges.lows, ranges.highs, strict=True))
    with atomic_write(path, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def _line(numbers: tuple[Any, ...]) -> str:
    return " ".join(f"{number:.17g}" for number in numbers)


def read_ranges(source: Source) -> Ranges:
    with open_source(source) as opened:
        name, numbered = opened.name, enumerate(opened.lines(), 1)
        lines = (
            (f"{name}, line {number}", words)
            for number, line in numbered
            if (words := line.partition("#")[0].split())
        )
        target, (where, words) = None, _next(lines, name)
        if words == ["y"]:
            target = _limits(*_next(lines, name)), _interval(*_next(lines, name))
            where, words = _next(lines, name)
        if words != ["x"]:
            raise DataError(f"{where}: a range file has 'x' here, not {quoted(' '.join(words))}.")
        limits, found = _limits(*_next(lines, name)), dict[int, Interval]()
        for where, words in lines:
            if len(words) != 3:
                raise DataError(f"{where} must have a feature's index, minimum and maximum.")
            (index,) = finite_numbers(words[:1], where).tolist()
            if index % 1 or not 0 <= index <= MAX_INDEX:
                raise DataError(
                    f"{where}: {quoted(words[0])} is not an index from 0 to {MAX_INDEX:,}."
                )
            if index in found:
                raise DataError(f"{where}: feature {int(index)} appears twice.")
            found[int(index)] = _interval(where, words[1:])
    indices = sorted(index for index, (low, high) in found.items() if low < high)
    lows, highs = np.array([found[index] for index in indices]).reshape(-1, 2).T
    return Ranges(limits, np.array(indices, np.intp), lows, highs, target)


def _next(lines: Iterator[tuple[str, list[str]]], name: str) -> tuple[str, list[str]]:
    if (line := next(lines, None)) is None:
        raise DataError(f"{name} is cut short: a range file has a line 'x' and then the limits.")
    return line


def _interval(where: str, words: list[str]) -> Interval:
    if len(words) != 2:
        raise DataError(f"{where} has {counted(len(words), 'value')}, and needs 2: low and high.")
    low, high = finite_numbers(words, where).tolist()
    if low > high:
        raise DataError(f"{where}: the low end, {low:g}, is above the high end, {high:g}.")
    return Interval(low, high)


def _limits(where: str, words: list[str]) -> Interval:
    if (limits := _interval(where, words)).low == limits.high:
        raise DataError(f"{where}: the two limits are both {limits.low:g}.")
    return limits
