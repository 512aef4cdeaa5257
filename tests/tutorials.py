"""Run the tutorials as a reader would, and compare what they print with what they show.

`python tests/tutorials.py [NAME ...]` checks them with whichever mercer is installed. With
`--write` it puts what they print, and the pictures that they draw, into docs/tutorials.
"""

import argparse
import gzip
import io
import os
import re
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PAGES = {page.stem: page for page in sorted(ROOT.glob("docs/tutorials/*.md"))}
DOWNLOADS = {"intents": {f"{part}.csv": f"banking77-{part}.csv.gz" for part in ("train", "test")}}
# A pattern, the number that each of its matches should capture, and the tolerance.
CLAIMS = {
    "table": [
        (r"bad: precision \S+ recall (\S+),", [0.57, 0.8], 0.05),
        (r"accuracy \S+, ROC AUC (\S+)", [0.844, 0.833], 0.005),
        (r"(?m)^recall (\S+)", [0.8], 0.05),
    ],
    "intents": [
        (r"(?:accuracy|confidence) (0\S+)", [0.93, 0.95], 0.01),
        (r"turned away (\S+)", [0.01], 0.005),
    ],
    "molecules": [(r"R\^2 +(\S+)\n", [0.83, 0.83], 0.02), (r"Covered +(\S+)%", [90], 3)],
    "alarm": [(r"false alarms (\S+)%", [49, 1, 1], 0.5), (r"caught (\S+)%", [100, 75, 100], 2)],
    "million-rows": [(r"(?m)^[Aa]ccuracy +([\d.]+)", [0.784, 0.789, 0.789], 0.004)],
    "lecture": [
        (r"functions, accuracy (\S+)", [0.96, 0.95, 0.96], 0.011),
        (r"\) x1 x2 +(\d\S+)", [0.707], 0.001),
        (r"= (-?1\.\d{3})\b", [-1.5, -1.5, 1.414, 1.414], 0.001),
    ],
}
# A block of code, and the block of output that may follow it.
STEP = re.compile(r"^(```(python|sh)\n(.*?)^```\n)(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
NUMBER = re.compile(r"[-+]?\d(?:,\d{3}|\d)*\.?\d*(?:e[-+]\d+)?")


def run(name, folder, data):
    """Run a page's blocks in an empty folder, and return what each printed."""
    for file, source in DOWNLOADS.get(name, {}).items():
        (folder / file).write_bytes(gzip.decompress((data / source).read_bytes()))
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


def words_of(output):
    """Numbers vary with the processor, as do the order of near ties and the examples chosen."""
    return sorted(NUMBER.sub("#", re.sub(r"(?m)^Rows (for|against).*(\n .*)*", "", output)).split())


def pictures_of(name):
    return re.findall(r"\]\(images/([\w-]+\.png)\)", PAGES[name].read_text("utf-8"))


def check(name, folder, data):
    """Require the page's words and pictures, and the figures that its text relies on."""
    steps, printed = STEP.findall(PAGES[name].read_text("utf-8")), run(name, folder, data)
    for (*_, code, shown), found in zip(steps, printed, strict=True):
        assert words_of(found) == words_of(shown), f"{code}\nshows\n{shown}\nbut prints\n{found}"
    assert all((folder / picture).is_file() for picture in pictures_of(name))
    for pattern, expected, tolerance in CLAIMS[name]:
        figures = [float(each) for each in re.findall(pattern, "".join(printed))]
        assert len(figures) == len(expected), (pattern, figures)
        assert np.allclose(figures, expected, rtol=0, atol=tolerance), (pattern, figures)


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
