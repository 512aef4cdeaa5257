"""Real signals and real limits, each on a process of the test's own."""

import gc
import os
import subprocess
import sys
import threading
import weakref

import psutil
import pytest

import mercer

from samples import blobs

pytestmark = pytest.mark.slow

START = """
import os, signal, sys, threading, numpy as np, mercer
rng = np.random.default_rng(0)
X, y = rng.normal(size=(3000, 30)), rng.integers(3, size=3000)
"""


def child(code, folder):
    return subprocess.Popen(
        [sys.executable, "-uc", START + code], cwd=folder, stdout=subprocess.PIPE, text=True
    )


def output_of(code, folder):
    with child(code, folder) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output


def open_files():
    return psutil.Process().num_handles() if psutil.WINDOWS else psutil.Process().num_fds()


def test_many_fits_leave_no_thread_file_or_array_behind():
    X, y = blobs(700, 3)
    machines = [mercer.SVC(probability=True), mercer.SVR(), mercer.NuSVC(), mercer.OneClassSVM()]
    for machine in machines:
        machine.fit(X, y).predict(X)
    threads, files, inputs = set(threading.enumerate()), open_files(), []
    for machine in machines * 50:
        inputs.append(weakref.ref(data := X.copy()))
        machine.fit(data, y).predict(data)
    del data
    gc.collect()
    assert not [array for array in inputs if array() is not None]
    assert set(threading.enumerate()) <= threads
    assert open_files() <= files


@pytest.mark.parametrize(
    "machine",
    [
        "SVC(C=100)",
        "SVR(C=100)",
        "SVC(multi_class='crammer_singer')",
        "SVCCV(Cs=[1], gammas=[0.1])",
    ],
)
def test_ctrl_c_during_a_fit_leaves_the_earlier_model(machine, tmp_path):
    code = f"""
model = mercer.{machine}.fit(X, y)
before = model.predict(X)
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    model.fit(rng.normal(size=(300_000, 30)), rng.integers(3, size=300_000))
except KeyboardInterrupt:
    print((model.predict(X) == before).all())
"""
    assert output_of(code, tmp_path) == "True\n"


def test_ctrl_c_waits_while_llvmlite_takes_in_machine_code(tmp_path):
    code = """
import traceback
from llvmlite.binding import ffi
call = ffi._lib_fn_wrapper.__call__

def interrupted(function, *args):
    result = call(function, *args)
    if function is ffi.lib.LLVMPY_AddModule and inside:  # LLVM owns it, unknown to Python
        inside.clear()
        signal.raise_signal(signal.SIGINT)
    return result

mercer.kernels.RBF()(X[:2], X[:2])
ffi._lib_fn_wrapper.__call__, inside = interrupted, [True]
try:
    mercer.SVC(n_jobs=1).fit(X, y)
except KeyboardInterrupt as error:
    print(any("llvmlite" in frame.filename for frame in traceback.extract_tb(error.__traceback__)))
print(mercer.SVC().fit(X, y).certificate_.converged)
"""
    output_of("mercer.SVC().fit(X, y)", tmp_path)  # so that the loops are on disk
    assert output_of(code, tmp_path) == "False\nTrue\n"


def test_ctrl_c_that_a_library_clears_still_stops_the_fit(tmp_path):
    code = """
calls = []

def kernel(A, B):
    calls.append(None)
    if len(calls) == 6:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            pass
    return A @ B.T

try:
    mercer.SVC(kernel=kernel, n_jobs=1).fit(X, y)
except KeyboardInterrupt:
    print(len(calls) < 9, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert output_of(code, tmp_path) == "True True\n"


@pytest.mark.parametrize("killed", [False, True])
def test_a_signal_during_a_save_leaves_a_whole_file(killed, tmp_path):
    code = f"""
model = mercer.SVC().fit(X, y)
mercer.save(model, "model")
os.fsync = lambda _: os.kill(os.getpid(), 9) if {killed} else signal.raise_signal(signal.SIGINT)
try:
    mercer.save(model.fit(X[:50], y[:50]), "model")
except KeyboardInterrupt:
    sys.exit(130)
"""
    with child(code, tmp_path) as process:
        process.wait()
    assert abs(process.returncode) == (9 if killed else 130)
    assert mercer.load(tmp_path / "model").shape_fit_ == (3000, 30)
    assert killed or os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_disk_that_fills_up(tmp_path):
    code = """
import resource
small, large = mercer.SVC().fit(X[:20], y[:20]), mercer.SVC().fit(X, y)
mercer.save(small, "model")
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for write in (lambda: mercer.save(large, "model"), lambda: small.fit(X, y, checkpoint="state")):
    try:
        write()
    except OSError as error:
        print(error.filename, small.shape_fit_)
"""
    assert output_of(code, tmp_path) == "model (20, 30)\nstate (20, 30)\n"
    assert mercer.load(tmp_path / "model").shape_fit_ == (20, 30)
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
# A cache that sizes itself is smaller under the cap, and so takes another way to the optimum.
@pytest.mark.parametrize(("cache_size", "difference"), [(200, 0), (None, 1e-6)])
def test_a_memory_cap_gives_an_error_or_the_model(cache_size, difference, tmp_path):
    code = f"""
import resource
X, y = rng.normal(size=(9000, 300)), rng.integers(2, size=9000)
expected = mercer.SVC(max_iter=10**6, cache_size={cache_size}).fit(X, y).certificate_.dual_objective
limits = resource.getrlimit(resource.RLIMIT_AS)
for megabytes in (1, 10, 30, 100, 300, 2000):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, limits[1]))
    try:
        model = mercer.SVC(cache_size={cache_size})
        print(abs(model.fit(X, y).certificate_.dual_objective / expected - 1) <= {difference})
    except (MemoryError, RuntimeError):  # the second is "can't start new thread"
        print("refused" if not hasattr(model, "support_") else "half fitted")
    resource.setrlimit(resource.RLIMIT_AS, limits)
"""
    outcomes = output_of(code, tmp_path).splitlines()
    assert set(outcomes) == {"refused", "True"}
    assert (outcomes[0], outcomes[-1]) == ("refused", "True")
