"""`mercer svm-scale`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from mercer._arrays import spans
from mercer._cli.libsvm.flags import Arguments, UsageError
from mercer._cli.output import RANGES, check_output
from mercer._messages import DataError, counted, listed, notice
from mercer._tables.read.libsvm import LibsvmRows, chosen_columns, read_rows
from mercer.io._libsvm.ranges import Interval, Ranges, read_ranges, write_ranges

_CHUNK = 2**18  # values written at a time


def run(arguments: Arguments) -> None:
    limits, target = Interval(arguments["l"], arguments["u"]), arguments["y"]
    if not np.isfinite([*limits, *(target or ())]).all():
        raise UsageError("The limits of -l, -u and -y must be finite.")
    arguments.require("u", limits.high > limits.low, f"above -l, which is {limits.low:g}")
    if target and target[0] >= target[1]:
        raise UsageError("-y takes the lower limit, and then a greater one.")
    if arguments["s"] and arguments["r"]:
        raise UsageError("-s saves new ranges and -r uses old ones: give only one of them.")
    for output in filter(None, [arguments["s"], "-"]):
        check_output(output, RANGES, arguments.files[0], arguments["r"])
    rows, name = read_rows(arguments.files[0], may_be_empty=True)
    ranges = measured = Ranges.of(rows.features, limits)
    if arguments["r"]:
        ranges = read_ranges(arguments["r"])
        if (unseen := np.setdiff1d(measured.indices, ranges.indices)).size:
            notice(
                f"{arguments['r']} has no range for {counted(unseen.size, 'feature')} of {name}, "
                f"scaled to 0: {listed(unseen.tolist())}."
            )
    if target and not ranges.target and (known := rows.labels[~np.isnan(rows.labels)]).size:
        spread = Interval(known.min(), known.max())
        ranges = replace(ranges, target=(Interval(*target), spread))
    if arguments["s"]:
        write_ranges(ranges, arguments["s"])
    written = 0
    for part in _scaled(rows, ranges, name):
        _write(part)
        written += part.features.nnz
    if written > rows.features.nnz:
        notice(
            f"Scaling turned {rows.features.nnz:,} values into {written:,}. "
            "With many zeros, -l 0 keeps the data sparse."
        )


def _scaled(rows: LibsvmRows, ranges: Ranges, name: str) -> Iterator[LibsvmRows]:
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


def _write(rows: LibsvmRows) -> None:
    features = rows.features
    words = list(map("{}:{:g} ".format, features.indices.tolist(), features.data.tolist()))
    for label, ends in zip(rows.labels.tolist(), pairwise(features.indptr.tolist()), strict=True):
        sys.stdout.write(f"{label:.17g} {''.join(words[slice(*ends)])}\n")
