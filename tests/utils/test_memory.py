"""The cache that sizes itself."""

from types import SimpleNamespace

import psutil
import pytest

from mercer import SVC
from mercer._training.exact import trainer
from mercer._utils import memory
from mercer._utils.memory import USUAL, claimed_memory, free_memory

from samples import blobs

MB, GB = 2**20, 2**30


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A machine with 24 GB free, whose control groups are the files that a test writes."""
    state = SimpleNamespace(available=24 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: state)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    return state


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def test_a_limit_above_the_own_group_counts_and_files_can_be_evicted(machine, tmp_path):
    files = {"own": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 2 * GB}
    files |= {"job/memory.current": GB, "job/memory.stat": f"anon 5\ninactive_file {GB // 2}"}
    write(tmp_path, files)
    assert free_memory() == 1.5 * GB


def test_a_container_sees_its_first_version_group_as_the_root(machine, tmp_path):
    files = {
        "own": "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a",
        "memory/memory.limit_in_bytes": GB,
    }
    files |= {
        "memory/memory.usage_in_bytes": GB // 4,
        "memory/memory.stat": "total_inactive_file 0",
    }
    write(tmp_path, files)
    assert free_memory() == 0.75 * GB


def test_fits_that_run_at_once_leave_each_other_room(machine):
    with claimed_memory(1e12, 1) as first, claimed_memory(1e12, 1) as second:
        assert (first, second) == (8 * GB, 4 * GB)
    with claimed_memory(1e12, 1 / 8) as in_a_worker:
        assert in_a_worker == GB


@pytest.mark.parametrize(
    ("free", "wanted", "expected"),
    [
        (24 * GB, 3 * GB, 4 * GB),
        (700 * MB, 1e12, USUAL),
        (300 * MB, 1e12, 64 * MB),
        (0, 1e12, 8 * MB),
    ],
)
def test_a_claim_follows_the_problem_and_the_free_memory(free, wanted, expected, machine):
    machine.available = free
    with claimed_memory(wanted, 1) as size:
        assert size == expected


@pytest.mark.parametrize(("cache_size", "expected"), [(None, 32 * MB), (500, 500 * MB), (1, MB)])
def test_a_number_is_obeyed(cache_size, expected, machine, monkeypatch):
    machine.available, given, original = 100 * MB, [], trainer.Schedule
    monkeypatch.setattr(
        trainer, "Schedule", lambda gram, *rest: given.append(gram.memory) or original(gram, *rest)
    )
    assert SVC(cache_size=cache_size).fit(*blobs(2000)).certificate_.converged
    assert given == [expected]
