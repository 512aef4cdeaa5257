"""Each job in examples/ runs from start to end, as a process of its own in an empty folder."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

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


def test_a_raw_table_is_served_by_onnxruntime(run, shared_data, tmp_path):
    for name in ("train", "test"):
        with gzip.open(shared_data / f"adult-{name}.csv.gz") as file:
            (tmp_path / name).write_bytes(b"".join(islice(file, 1500)))
    output = run("table_to_onnx.py", "train", "test", "income")
    assert float(re.search(r"onnxruntime: accuracy (\S+)", output)[1]) > 0.82
    assert "Labels that differ from `mercer predict`: 0" in output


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


def test_the_kernel_trick(run, tmp_path):
    right = dict(re.findall(r": (.*): (\d+)% right", run("kernel_trick.py", ".")))
    assert int(right["A line"]) <= 75
    assert right["A line among features"] == right["(x.z + 1)^2"] == "100"
    assert int(right["One against the rest"]) < int(right["One against one"])
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_the_pictures_of_the_manual(run, tmp_path):
    run("pictures.py", ".")
    drawn = {path.name for path in tmp_path.glob("*.png")}
    assert drawn == {"boundary.png", "claims.png", "gram.png", "search.png"}
