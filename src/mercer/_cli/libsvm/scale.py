"""`mercer svm-scale`."""

import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mercer._cli.libsvm.flags import Arguments, UsageError
from mercer._cli.output import RANGES, check_output
from mercer._tables.read.libsvm import LibsvmRows, read_rows
from mercer._utils.messages import counted, listed, notice
from mercer.io._libsvm.ranges import Interval, Ranges, read_ranges, scaled_rows, write_ranges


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
    for part in scaled_rows(rows, ranges, name):
        _write(part)
        written += part.features.nnz
    if written > rows.features.nnz:
        notice(
            f"Scaling turned {rows.features.nnz:,} values into {written:,}. "
            "With many zeros, -l 0 keeps the data sparse."
        )


def _write(rows: LibsvmRows) -> None:
    features = rows.features
    words = list(map("{}:{:g} ".format, features.indices.tolist(), features.data.tolist()))
    for label, ends in zip(rows.labels.tolist(), pairwise(features.indptr.tolist()), strict=True):
        sys.stdout.write(f"{label:.17g} {''.join(words[slice(*ends)])}\n")
