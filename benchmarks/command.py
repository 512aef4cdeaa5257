"""The command as a whole process: its start, its scores on raw files, and its cost on large ones.

python benchmarks/command.py --data FOLDER [help scores million wide]
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from measure import arguments, best_time, describe_machine, print_header, print_row

MERCER = [sys.executable, "-m", "mercer"]

# A child's peak counts its parent's memory at the fork, so a small process stands between.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""


def mercer(*words, launcher=()):
    done = subprocess.run([*launcher, *MERCER, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def start(data):
    print_header("Command", "Seconds")
    for words in (["--help"], ["train", "--help"], ["--version"]):
        print_row(f"mercer {' '.join(words)}", best_time(lambda w=words: mercer(*w), repeat=10)[0])


def scores(data):
    print_header("File", "Measure", "Score", "Seconds to train")
    adult = "train", data / "adult-train.csv.gz", "--target", "income"
    seconds, _ = best_time(lambda: mercer(*adult))
    result = json.loads(
        mercer("evaluate", "adult-train.mercer", data / "adult-test.csv.gz", "--json")
    )
    print_row("adult", "accuracy on adult-test", f"{result['accuracy']:.4f}", seconds)
    housing = "train", data / "housing.csv.gz", "--target", "median_house_value", "--json"
    seconds, output = best_time(lambda: mercer(*housing))
    print_row("housing", "held-out R^2", f"{json.loads(output)['holdout']['r2']:.4f}", seconds)


def million(data):
    mercer(
        "train", data / "adult-train.csv.gz", "-t", "income", "--holdout", 0, "-o", "adult.mercer"
    )
    with gzip.open(data / "adult-test.csv.gz", "rt") as file:
        header, *rows = file
    print_header("Rows of adult", "Peak memory, MB", "Seconds", "Rows out")
    for size in (10_000, 100_000, 300_000, 1_000_000):
        with open("rows.csv", "w") as file:
            file.write(header)
            file.writelines(islice(cycle(rows), size))
        began = time.perf_counter()
        words = "predict", "adult.mercer", "rows.csv", "-o", "out.csv"
        peak = mercer(*words, launcher=[sys.executable, "-c", _PEAK])
        seconds = time.perf_counter() - began
        written = Path("out.csv").read_bytes().count(b"\n") - 1
        print_row(f"{size:,}", int(peak), seconds, f"{written:,}")


def wide(data):
    random, shape = np.random.default_rng(0), (60, 10_000)
    tables = {
        "2 numbers": random.normal(size=(60, 2)).round(4),
        "10,000 numbers": random.normal(size=shape).round(4),
        "10,000 categories": random.choice(["AA", "AB", "BB"], shape),
    }
    print_header("Columns of 60 rows", "Seconds to train", "Seconds to predict")
    for title, cells in tables.items():
        table = pd.DataFrame(cells).add_prefix("gene").assign(y=["ill", "well"] * 30)
        table.to_csv("wide.csv", index=False)
        commands = ("train", "wide.csv", "-t", "y"), ("predict", "wide.mercer", "wide.csv")
        print_row(
            title, *(best_time(lambda w=words: mercer(*w), repeat=3)[0] for words in commands)
        )


CASES = {"help": start, "scores": scores, "million": million, "wide": wide}

if __name__ == "__main__":
    options = arguments(__doc__, CASES).parse_args()
    describe_machine()
    data = options.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for case in options.cases:
            CASES[case](data)
            print()
