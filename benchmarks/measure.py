"""What the benchmarks share: their arguments, timing, memory, and a process for each measurement."""

import argparse
import math
import platform
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import joblib
import scipy.linalg  # noqa: F401 - loads the BLAS that `describe_machine` reports
import threadpoolctl


def arguments(description, cases=(), needs_data=True):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--data", type=Path, required=needs_data, help="see benchmarks/README.md")
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    return parser


def run_cases(description, *cases, needs_data=True):
    """Run the named cases, or all. Each is a function of the data folder."""
    by_name = {case.__name__: case for case in cases}
    args = arguments(description, by_name, needs_data).parse_args()
    describe_machine()
    for name in args.cases:
        by_name[name](args.data)
        print()


def describe_machine():
    details = Path("/proc/cpuinfo").read_text("utf-8") if sys.platform == "linux" else ""
    model = (
        match[1] if (match := re.search(r"model name\s*: (.*)", details)) else platform.processor()
    )
    kernels = {info.get("architecture") for info in threadpoolctl.threadpool_info()} - {None}
    print(f"{model}, {joblib.cpu_count()} cores, BLAS kernel {', '.join(kernels)}\n")


def best_time(call, repeat=3, patience=5.0):
    """Return the least time of some calls, and the last result. Slow calls are repeated less."""
    times = []
    while not times or (len(times) < repeat and sum(times) < patience):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def added_memory(call):
    """Return the peak of resident memory during the call, above its start, and the result."""
    if sys.platform != "linux":  # no other system lets the peak be reset
        return math.nan, call()
    Path("/proc/self/clear_refs").write_text("5")
    before, result = megabytes("VmRSS"), call()
    return megabytes("VmHWM") - before, result


def in_process(function, *args):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
        return process.submit(function, *args).result()


def print_row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
