"""The cache of machine code, seen from new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mercer

pytestmark = pytest.mark.slow
NORM = """
import numpy as np
from mercer._loops.points import squared_norms
out = np.zeros(1)
squared_norms(np.array([0, 2]), np.array([3.0, 4.0]), out)
print(out[0], sum(squared_norms.stats.cache_hits.values()))
"""


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def copy_of_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(Path(mercer.__file__).parent, folder / "mercer", ignore=ignore))


def test_an_edit_to_any_loop_discards_the_cache(tmp_path):
    package = copy_of_package(tmp_path)
    where = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(NORM, **where) == ["25.0", "0"]
    assert run(NORM, **where) == ["25.0", "1"]
    with (package / "_loops" / "lanes.py").open("a") as file:
        file.write("# edited\n")
    assert run(NORM, **where) == ["25.0", "0"]


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    package = copy_of_package(tmp_path)
    blocked = package / "_loops" / "__pycache__"
    blocked.touch()  # a file in the folder's place stops root too
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "x"))
    for _ in range(2):
        assert run(NORM, PYTHONPATH=str(tmp_path), **nowhere) == ["25.0", "0"]


def test_other_layouts_and_types_of_input_compile_nothing():
    first = """
import numpy as np, mercer
X = np.random.default_rng(0).normal(size=(3000, 10)); y = X[:, 0] > 0
X[:, 2:] *= X[:, 2:] > 1.5
for rows in (50, 3000):
    for data in (X, X[:, :2]):
        mercer.SVC().fit(data[:rows], y[:rows]).predict(data)
"""
    second = """
from numba.core import event
from scipy import sparse
frozen = X.copy(); frozen.flags.writeable = False
for data in (np.asfortranarray(X), X.astype("f4"), frozen, X.astype(int), sparse.csr_array(X)):
    for rows in (50, 3000):
        mercer.SVC(C=2, gamma=np.float32(0.1), max_iter=10**6).fit(data[:rows], y[:rows]).predict(data)
print(len(compiles.buffer))
"""
    listen = "from numba.core import event\n"
    listen += "event.register('numba:compile', compiles := event.RecordingListener())\n"
    run(first)
    assert run(listen + first + second) == ["0"]


def test_importing_the_package_loads_nothing_heavy():
    assert run("import sys, mercer; print({'numba', 'numpy', 'sklearn'} & {*sys.modules})") == [
        "set()"
    ]


def test_the_narrow_vectors_of_other_processors_give_the_same_answers():
    code = """
import numpy as np, mercer, sklearn.svm
from mercer._loops.jit import LANE_BYTES
X = np.random.default_rng(0).normal(size=(2700, 3)); y = (X**2).sum(axis=1) > 2
ours, theirs = (m.SVC(tol=1e-6).fit(X, y).decision_function(X) for m in (mercer, sklearn.svm))
print(LANE_BYTES, np.abs(ours - theirs).max() < 1e-3)
"""
    assert run(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == ["128", "True"]


def test_a_newton_step_reads_no_row_that_has_not_been_made():
    code = """
import numpy as np, mercer
X = 1e-6 * np.random.default_rng(0).normal(size=(5, 2))
model = mercer.SVR(epsilon=0, kernel="linear").fit(X, [2, 0, 0, 1, 1], [0, 2, 2, 0, 1])
print(model.certificate_.converged)
"""
    assert run(code, NUMBA_BOUNDSCHECK="1") == ["True"]


def test_compiling_is_announced_on_a_terminal_and_stops_the_clock(tmp_path):
    code = """
import io, sys, time
from mercer._loops.compile_clock import clock
class Terminal(io.StringIO):
    isatty = lambda self: True
sys.stderr = Terminal()
"""
    code += (
        NORM + "print(sys.stderr.getvalue().count('compiling'), clock() < time.monotonic() - 1e-3)"
    )
    assert run(code, NUMBA_CACHE_DIR=str(tmp_path))[2:] == ["1", "True"]
    assert run(code, NUMBA_CACHE_DIR=str(tmp_path))[2:] == ["0", "True"]  # loading


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_compiled_again(tmp_path, suffix, kept):
    run(NORM, NUMBA_CACHE_DIR=str(tmp_path))
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, int(kept * file.stat().st_size))
    assert run(NORM, NUMBA_CACHE_DIR=str(tmp_path)) == ["25.0", "0"]
    assert run(NORM, NUMBA_CACHE_DIR=str(tmp_path)) == ["25.0", "1"]


def test_without_the_compiler_the_error_names_the_variable():
    with pytest.raises(AssertionError, match="ImportError: .* NUMBA_DISABLE_JIT"):
        run("from mercer import SVC", NUMBA_DISABLE_JIT="1")
