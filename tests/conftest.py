import logging
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from mercer._loops import compile_clock
from mercer._loops.jit import ENTRIES
from mercer._loops.prepare import all_loops, prepare
from mercer._solver import small, solve

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
CLUSTER = {
    "n_workers": 2,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
}


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):  # before xdist's workers start
        prepare()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "shared_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def known_signatures():
    return set(all_loops())


@pytest.fixture(autouse=True)
def _nothing_compiles(known_signatures):
    """Every call of a loop must have the types that it declares, and so was compiled for."""
    yield
    new = {(loop, types) for loop in ENTRIES for types in loop.overloads} - known_signatures
    known_signatures |= new  # so that only the first test to use them fails
    assert not new


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets. If MERCER_DATA names it, its tests never skip."""
    if "MERCER_DATA" in os.environ:
        folder = Path(os.environ["MERCER_DATA"])
        assert folder.is_dir(), f"MERCER_DATA names {folder}, which is not a folder"
    elif not (folder := Path(__file__).parents[2] / "shared" / "data").is_dir():
        pytest.skip("../shared/data is not there, and MERCER_DATA is not set")
    return folder.resolve()


@pytest.fixture(scope="module")
def client():
    """Of a Dask cluster of two processes on loopback."""
    with (
        # By default, a worker killed again 15 s after an earlier kill is closed for good.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(**CLUSTER) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def local_client():
    """Of a Dask cluster whose two workers are threads of this process."""
    with (
        LocalCluster(processes=False, protocol="tcp://", **CLUSTER) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["one block", "decomposition"])
def either_solver(request, monkeypatch):
    """Run a test on the small problems' solver, and again on the one that large problems get."""
    if request.param == "decomposition":
        monkeypatch.setattr(small.SizeLimits, "of", lambda *_: small.SizeLimits(0, 0))
    ran = set()

    def watch(module, name, solver):
        original = getattr(module, name)

        def watched(*args):
            ran.add(solver)
            return original(*args)

        monkeypatch.setattr(module, name, watched)

    watch(small, "solve_batch", "one block")
    watch(small, "solve_batch_in_float32", "one block")
    watch(solve, "BoxDual", "decomposition")
    watch(solve, "JointDual", "Crammer-Singer")
    yield request.param
    if ran != {"Crammer-Singer"}:  # which has only one solver
        assert request.param in ran
    # The decomposition may finish what one block began, but never the reverse.
    assert request.param == "one block" or "one block" not in ran


@pytest.fixture
def clock(monkeypatch):
    """The clock of `max_time`, which stands at `now` and moves by `step` each time it is read."""

    def perf_counter():
        fake.now += fake.step
        return fake.now

    fake = SimpleNamespace(now=0.0, step=1e-8, perf_counter=perf_counter)
    monkeypatch.setattr(compile_clock, "time", fake)
    return fake
