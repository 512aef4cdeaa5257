"""Machine code on disk, and compiling it ahead, seen from new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import mercer
from mercer._loops.target import LEVEL, LEVELS

pytestmark = pytest.mark.slow
NORM = """
import numpy as np
from mercer._loops.points import squared_norms
values, out = np.array([3.0, 4.0]), np.zeros(1)
values.flags.writeable = False
squared_norms(np.array([0, 2]), values, out)
print(out[0], "loaded" if squared_norms.stats.cache_hits else "compiled")
"""
LOADED, COMPILED = ["25.0", "loaded"], ["25.0", "compiled"]
COMMAND = "import sys; from mercer._cli import main; sys.exit(main({}))"
COMPILE = COMMAND.format(["compile"])
JOBS = """
import numpy as np, mercer
from mercer.kernels import RBF, Linear, Subsequence
from scipy import sparse
X = np.random.default_rng(0).normal(size=(5200, 10)); y = X[:, 0] > 0
frozen = X.copy(); frozen.flags.writeable = False
for data in (X[:, :2], np.asfortranarray(X), X.astype("f4"), frozen, X.astype(int), sparse.csr_array(X)):
    for rows in (50, 5200):
        mercer.SVC(C=2, gamma=np.float32(0.1), max_iter=10**6).fit(data[:rows], y[:rows]).predict(data)
mercer.SVC(multi_class="crammer_singer", probability=True).fit(X[:90], np.arange(90) % 3).predict_proba(X)
mercer.NuSVR(kernel=RBF(0.1) + Linear()).fit(frozen[:90], frozen[:90, 0]).predict(X)
print(mercer.SVC(kernel=Subsequence(2)).fit(["abc", "xyz"], [0, 1]).predict(["xy"])[0])
"""


class Copy:
    """The package elsewhere, with new file times, and a home folder of its own."""

    def __init__(self, folder):
        self.package, self.home = folder / "mercer", folder / "home"
        shutil.copytree(Path(mercer.__file__).parent, self.package, copy_function=shutil.copyfile)
        self.code = self.package / "_loops" / "machine_code"
        self.environment = os.environ | {"PYTHONPATH": str(folder)}
        for name in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):
            self.environment[name] = str(self.home)
        if elsewhere := self.environment.pop("NUMBA_CACHE_DIR", None):
            shutil.copytree(Path(elsewhere, "mercer"), self.code, dirs_exist_ok=True)

    def start(self, code, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        command = [sys.executable, "-c", code]
        return subprocess.Popen(command, env=self.environment | environment, **pipes)

    def finish(self, process, status=0):
        output, self.errors = process.communicate()
        assert process.returncode == status, self.errors
        return output.split()

    def run(self, code, status=0, **environment):
        return self.finish(self.start(code, **environment), status)

    def files(self, loop):
        return sorted(self.code.rglob(f"*{loop}-*.gz"))

    def forget(self, *loops):
        for loop in loops:
            for file in self.files(loop):
                file.unlink()

    def block(self, folder):
        """A file in a folder's place stops root too."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.touch()


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


def test_a_copy_with_new_times_compiles_nothing_and_writes_nothing(copy):
    copy.block(copy.home)
    before = sorted(copy.code.rglob("*"))
    assert copy.run(JOBS) == ["1"]
    assert copy.errors == ""
    assert sorted(copy.code.rglob("*")) == before


@pytest.mark.parametrize("source", ["_loops/lanes.py", "_utils/arrays.py"])
def test_an_edit_to_any_loop_discards_the_code(copy, source):
    assert copy.run(NORM) == LOADED
    with (copy.package / source).open("a", encoding="utf-8") as file:
        file.write("# edited\n")
    assert copy.run(NORM) == COMPILED
    assert copy.run(NORM) == LOADED


def test_code_from_another_numba_is_not_loaded(copy):
    assert copy.run("import numba; numba.__version__ += '.1'" + NORM) == COMPILED


def test_it_runs_where_nothing_can_be_written_and_compile_says_why_it_cannot(copy):
    copy.block(copy.code)
    copy.block(copy.home)
    for _ in range(2):
        assert copy.run(NORM) == COMPILED
    copy.run(COMPILE, status=1)
    assert "Set NUMBA_CACHE_DIR" in copy.errors


def test_a_package_that_cannot_be_written_uses_the_users_folder_or_the_one_named(copy, tmp_path):
    copy.block(copy.code)
    named = {"NUMBA_CACHE_DIR": str(tmp_path / "named")}
    assert [copy.run(NORM, **named) for _ in range(2)] == [COMPILED, LOADED]
    assert not copy.home.exists()
    assert [copy.run(NORM) for _ in range(2)] == [COMPILED, LOADED]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut"),
        pytest.param(lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], id="one bit"),
        pytest.param(lambda data: bytes(len(data)), id="zeros"),
    ],
)
def test_a_damaged_file_is_compiled_again(copy, damage):
    for file in copy.files("squared_norms"):
        file.write_bytes(damage(file.read_bytes()))
    assert copy.run(NORM) == COMPILED
    assert copy.run(NORM) == LOADED


def test_compile_mends_what_is_damaged_or_missing_and_removes_what_is_outdated(copy):
    copy.forget("count_votes")
    for file in copy.files("squared_norms"):
        os.truncate(file, 100)
    (outdated := copy.code / "0123456789ab").mkdir()
    copy.run(COMPILE)
    assert f"in {copy.code}." in copy.errors
    assert not outdated.exists()
    assert (copy.run(JOBS), copy.errors) == (["1"], "")


def test_processes_that_compile_at_once_leave_whole_files(copy):
    copy.forget("squared_norms", "gather", "count_votes")
    processes = [copy.start(code) for code in (COMPILE, NORM, COMPILE, NORM)]
    assert [copy.finish(process)[:1] for process in processes] == [[], ["25.0"]] * 2
    assert (copy.run(JOBS), copy.errors) == (["1"], "")
    assert {file.suffix for file in copy.code.rglob("*.*")} == {".gz"}


def test_no_worker_outlives_a_compile_that_is_killed(copy):
    copy.forget("squared_norms", "count_votes")
    with copy.start(COMPILE) as process:
        while not (workers := psutil.Process(process.pid).children()):
            assert process.poll() is None
        process.kill()
        assert process.stderr.read() == ""  # the workers hold it open until they end
    assert workers


def test_portable_code_is_loaded_by_each_level_of_processor(copy):
    few = "from mercer._loops import prepare\n"
    few += "prepare.Loop.file = lambda self, level, file=prepare.Loop.file: "
    few += "file(self, level if self.dispatcher.__name__ == 'squared_norms' else prepare.LEVEL)\n"
    copy.run(few + COMMAND.format(["compile", "--portable"]))
    assert all(level in copy.errors for level in LEVELS)
    for level in list(LEVELS)[list(LEVELS).index(LEVEL) :]:
        features = LEVELS[level]
        assert copy.run(NORM, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features) == LOADED


def test_importing_the_package_loads_nothing_heavy(copy):
    code = "import sys, mercer; print({'numba', 'numpy', 'sklearn'} & {*sys.modules})"
    assert copy.run(code) == ["set()"]


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(copy, before):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    said = copy.run(f"import gc, json; {before}; {state}; from mercer import SVC; {state}")
    assert said[:2] == said[2:]


def test_the_narrow_vectors_of_other_processors_give_the_same_answers(copy):
    code = """
import numpy as np, mercer, sklearn.svm
from mercer._loops.target import LANE_BYTES
X = np.random.default_rng(0).normal(size=(2700, 3)); y = (X**2).sum(axis=1) > 2
ours, theirs = (m.SVC(tol=1e-6).fit(X, y).decision_function(X) for m in (mercer, sklearn.svm))
print(LANE_BYTES, np.abs(ours - theirs).max() < 1e-3)
"""
    assert copy.run(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == ["128", "True"]


def test_code_compiled_on_demand_gives_what_the_prepared_code_gives(copy):
    code = """
import numpy as np, mercer
X = np.random.default_rng(0).normal(size=(300, 3))
print(*mercer.SVR().fit(X, np.sin(X[:, 0])).predict(X))
"""
    prepared = copy.run(code)
    copy.forget("evaluate")
    assert copy.run(code) == prepared
    assert "compiling" in copy.errors


def test_a_newton_step_reads_no_row_that_has_not_been_made(copy):
    code = """
import numpy as np, mercer
X = 1e-6 * np.random.default_rng(0).normal(size=(5, 2))
model = mercer.SVR(epsilon=0, kernel="linear").fit(X, [2, 0, 0, 1, 1], [0, 2, 2, 0, 1])
print(model.certificate_.converged)
"""
    assert copy.run(code, NUMBA_BOUNDSCHECK="1") == ["True"]


def test_compiling_is_announced_and_stops_the_clock(copy):
    copy.forget("squared_norms")
    code = NORM + "import time; from mercer._loops.compile_clock import clock\n"
    code += "print(clock() < time.perf_counter() - 1e-3)"
    assert copy.run(code) == [*COMPILED, "True"]
    assert copy.errors.count("`mercer compile`") == 1
    assert (copy.run(code), copy.errors) == ([*LOADED, "True"], "")


def test_without_the_compiler_the_error_names_the_variable(copy):
    copy.run("from mercer import SVC", status=1, NUMBA_DISABLE_JIT="1")
    assert "ImportError: mercer cannot run with NUMBA_DISABLE_JIT" in copy.errors


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"])
@pytest.mark.parametrize("value", ["", "."])
def test_code_is_never_read_from_the_current_folder(copy, tmp_path, monkeypatch, variable, value):
    (current := tmp_path / "downloads").mkdir()
    shutil.move(copy.code, current / "mercer")
    copy.block(copy.code)
    monkeypatch.chdir(current)
    assert copy.run(NORM, **{variable: value}) == COMPILED


@pytest.mark.parametrize("open_folder", [".", "named", "named/mercer"])
def test_code_is_never_read_from_a_folder_that_others_can_write(copy, tmp_path, open_folder):
    (named := tmp_path / "shared" / "named").mkdir(parents=True)
    shutil.move(copy.code, named / "mercer")
    copy.block(copy.code)
    assert copy.run(NORM, NUMBA_CACHE_DIR=str(named)) == LOADED
    (named.parent / open_folder).chmod(0o777)
    assert copy.run(NORM, NUMBA_CACHE_DIR=str(named)) == COMPILED


@pytest.mark.parametrize("private", ["_rebuild", "_reduce"])
def test_a_numba_whose_private_parts_have_changed_still_fits(copy, private):
    if private == "_reduce":  # which saves
        copy.forget("squared_norms")
    change = f"from numba.core.compiler import CompileResult; del CompileResult.{private}"
    assert copy.run(change + NORM) == COMPILED


def test_lapack_is_given_integers_of_64_bits(copy):
    """A SciPy that is built for them reads eight bytes of each."""
    code = """
import ctypes, numpy as np, numba
from llvmlite import binding
from mercer._loops import lapack
@ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 5)
def potrf(flag, size, matrix, stride, info):
    print(size[0], stride[0], ctypes.addressof(info.contents) - ctypes.addressof(size.contents))
binding.add_symbol("mercer_dpotrf", ctypes.cast(potrf, ctypes.c_void_p).value)
numba.njit(lambda matrix: lapack.cholesky(matrix))(np.eye(3, 4))
"""
    assert copy.run(code) == ["3", "4", "16"]
