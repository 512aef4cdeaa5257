"""Run the tutorials as a reader would, and compare what they print with what they show.

`python tests/tutorials.py [NAME ...]` checks them with whichever mercer is installed. With
`--write` it puts what they print, and the pictures that they draw, into docs/tutorials.
"""

import argparse
import gzip
import io
import math
import os
import re
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.stem: page for page in sorted(ROOT.glob("docs/tutorials/*.md"))}
DOWNLOADS = {"house-prices": "housing.csv"}
# A block of code, and the block of output that may follow it.
STEP = re.compile(r"^(```(python|sh)\n(.*?)^```\n)(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
NUMBER = re.compile(r"[-+]?\d(?:,\d{3}|\d)*\.?\d*(?:e[-+]\d+)?")


def run(name, folder, data):
    """Run a page's blocks in an empty folder, and return what each printed."""
    if file := DOWNLOADS.get(name):
        (folder / file).write_bytes(gzip.decompress((data / f"{file}.gz").read_bytes()))
    names, steps = {}, STEP.findall(PAGES[name].read_text("utf-8"))
    with chdir(folder):
        printed = [
            _shell(code) if kind == "sh" else _python(code, names) for _, kind, code, _ in steps
        ]
    plt.close("all")
    return printed


def _python(code, names):
    with redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return output.getvalue()


def _shell(code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-ec", f"exec 2>&1\n{code}"],
        env=os.environ | {"PATH": path, "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def agrees(shown, printed):
    """The words must be equal, and the numbers as near as two processors leave them."""
    # How far below `tol` a fit ends is chance.
    texts = [re.sub(r"(KKT|duality) gap .*", "", text) for text in (shown, printed)]
    words = [NUMBER.sub("#", text).split() for text in texts]
    numbers = [[each.replace(",", "") for each in NUMBER.findall(text)] for text in texts]
    return words[0] == words[1] and all(
        math.isclose(float(a), float(b), rel_tol=0.03, abs_tol=1 if a.isdigit() else 0.005)
        for a, b in zip(*numbers, strict=True)
    )


def pictures_of(name):
    return re.findall(r"\]\(images/([\w-]+\.png)\)", PAGES[name].read_text("utf-8"))


def check(name, folder, data):
    steps = STEP.findall(PAGES[name].read_text("utf-8"))
    for (*_, code, shown), printed in zip(steps, run(name, folder, data), strict=True):
        assert agrees(shown, printed), f"{code}\nshows\n{shown}\nbut prints\n{printed}"
    assert all((folder / picture).is_file() for picture in pictures_of(name))


def write(name, folder, data):
    printed, page = iter(run(name, folder, data)), PAGES[name]

    def with_output(step):
        output = re.sub(r" +$", "", next(printed), flags=re.M)
        return step[1] + f"\n```text\n{output}```\n" * bool(output)

    page.write_text(STEP.sub(with_output, page.read_text("utf-8")), "utf-8")
    for picture in pictures_of(name):  # with 256 colours it is a third of the size
        Image.open(folder / picture).convert("RGB").quantize(256).save(
            page.parent / "images" / picture
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PAGES))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as folder:
            (write if options.write else check)(name, Path(folder), options.data)
        print(f"{name}: done")
