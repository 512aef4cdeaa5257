"""The code in the manual runs, and its links lead somewhere."""

import doctest
import io
import re
import shlex
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from mercer import SVC
from mercer._cli import main
from mercer.io import TableModel, to_onnx, write_libsvm

from samples import blobs

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])


def blocks_of(page):
    """Return the language and text of each block of Python, or of mercer's commands."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [
        (language, text)
        for language, text in blocks
        if language in ("python", "pycon", "console") or text.startswith("mercer ")
    ]


@pytest.fixture
def _readers_files(tmp_path, monkeypatch):
    """The files that the manual takes the reader to have."""
    monkeypatch.chdir(tmp_path)
    X, y = blobs(60, 3)
    plants = pd.DataFrame(X, columns=["height", "width"])
    plants.to_csv("new.csv", index=False)
    plants["species"] = np.array(["ash", "elm", "oak"])[y]
    plants.to_csv("plants.csv", index=False)
    plants.to_excel("plants.xlsx", index=False)
    for name in ("train", "test", "train.txt", "test.txt"):
        write_libsvm(X, y, name)
    people = pd.DataFrame({"age": X[:, 0], "town": ["York", "Hull"] * 30})
    to_onnx(TableModel(SVC()).fit(people, y), "people.onnx")
    yield
    pyplot.close("all")


def run_command(line):
    """Return the exit status and output of `mercer ...`, which may end in `> FILE`."""
    command, _, target = line.partition(" > ")
    with redirect_stdout(io.TextIOWrapper(output := io.BytesIO(), "utf-8")) as stream:
        status = main(shlex.split(command, comments=True)[1:])
    stream.flush()
    if target:
        Path(target.split()[0]).write_bytes(output.getvalue())
    return status, output.getvalue().decode()


@pytest.mark.filterwarnings("ignore:A model file cannot hold the Python code")
@pytest.mark.usefixtures("_readers_files")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem == "scaling"))
        for page in PAGES
        if blocks_of(page)
    ],
)
def test_the_code_runs(page, monkeypatch, request):
    names = {"client": request.getfixturevalue("client")} if page.stem == "scaling" else {}
    for language, text in blocks_of(page):
        if language == "python":
            exec(text, names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page.name, None, 0)
            assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
            names = test.globs
        elif language == "console":
            piped, line, shown = re.fullmatch(
                r"(?s)\$ printf '(.*?)' \| (.*?)\n(.*)", text
            ).groups()
            data = io.BytesIO(piped.replace("\\n", "\n").encode())
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(data)))
            assert run_command(line)[1] == shown
        else:
            assert {run_command(line)[0] for line in text.splitlines()} == {0}


@pytest.mark.parametrize(
    "page", [*PAGES, *sorted(ROOT.glob("docs/tutorials/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8"))
    for target, anchor in links:
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
