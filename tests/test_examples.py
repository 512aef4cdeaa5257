"""Each tutorial, and each script in examples/, runs from start to end in an empty folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tutorials

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        program = "sh" if name.endswith(".sh") else sys.executable
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [program, EXAMPLES / name, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "PYTHONIOENCODING": "utf-8"},
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_moving_a_pipeline_changes_no_label(run):
    output = run("move_pipeline.py")
    assert "Labels that the move changed: 0 of" in output
    assert len(set(re.findall(r"\{.*\}", output)[:3])) == 1


@pytest.mark.skipif(not shutil.which("sh"), reason="the example is a POSIX shell script")
def test_the_practical_guide(run, shared_data):
    output = run("libsvm_guide.sh", shared_data / "svmguide1", shared_data / "svmguide1.t")
    correct = [int(count) for count in re.findall(r"\((\d+)/4000\)", output)]
    assert correct == pytest.approx([2677, 3846, 3875], abs=2)


def test_a_kernel_of_ones_own(run, shared_data):
    output = run("own_kernel.py", shared_data / "sms.tsv.gz")
    assert "Matching letters: Not positive semidefinite" in output
    assert "Shared words: Positive semidefinite" in output
    assert float(output.split()[-1]) > 0.97


@pytest.mark.parametrize("name", tutorials.PAGES)
def test_a_tutorial_prints_what_it_shows(name, tmp_path, request):
    data = request.getfixturevalue("shared_data") if name in tutorials.DOWNLOADS else None
    tutorials.check(name, tmp_path, data)


def test_the_pictures_of_the_manual(run, tmp_path):
    run("pictures.py", ".")
    drawn = {path.name for path in tmp_path.glob("*.png")}
    shown = {path.name for path in EXAMPLES.parent.glob("docs/images/*.png")}
    assert drawn == shown - {"race.png", "domain.png", "coverage.png"}  # which benchmarks draw
