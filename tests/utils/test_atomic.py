"""A file is replaced whole, or not at all."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mercer._utils.atomic import atomic_write
from mercer._utils.checks import require


def test_a_full_disk_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*model"), atomic_write(path) as file:
        file.write(b"new")
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model"]


def write(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    script = (  # when its input closes it dies as if killed, with no clean-up
        "import os, sys; from mercer._utils.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]): print(flush=True); sys.stdin.read(); os._exit(1)"
    )
    path = tmp_path / "model[1].mercer"
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        theirs = os.listdir(tmp_path)
        write(path, b"while it lives")
        assert sorted(os.listdir(tmp_path)) == sorted([*theirs, path.name])
    assert len(os.listdir(tmp_path)) > 1
    write(path, b"new")
    assert os.listdir(tmp_path) == [path.name]


def test_only_this_name_s_temporary_files_are_removed(tmp_path):
    others = [".model.v2.0123abcd.tmp", ".models.0123abcd.tmp", ".model.notes.tmp", ".model.lock"]
    for name in [*others, ".model.0123abcd.tmp", ".model.4567abcd.lock"]:
        (tmp_path / name).touch()
    write(tmp_path / "model", b"new")
    assert sorted(os.listdir(tmp_path)) == sorted([*others, "model"])


@pytest.mark.parametrize("second", ["x" * 60, "x" * 60 + "y"], ids=["same name", "same prefix"])
def test_a_live_writer_is_left_alone(tmp_path, second):
    first = tmp_path / ("x" * 60)
    with atomic_write(first) as file:
        write(tmp_path / second, b"second")
        file.write(b"first")
    assert first.read_bytes() == b"first"
    assert set(os.listdir(tmp_path)) == {first.name, second}


def test_many_writers_at_once_all_succeed(tmp_path):
    contents = [b"%d" % number for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [tmp_path / "model"] * 200, contents))
    assert (tmp_path / "model").read_bytes() in contents
    assert os.listdir(tmp_path) == ["model"]


def test_a_file_system_without_locks_is_written_to_and_not_swept(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with atomic_write(tmp_path / "model") as file:
        write(tmp_path / "model", b"second")
        file.write(b"first")
    assert (tmp_path / "model").read_bytes() == b"first"


def test_text_is_written_as_given_and_permissions_survive(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    mode = path.stat().st_mode
    with atomic_write(path, "w") as file:
        file.write("é\r\n")
    assert (path.read_bytes(), path.stat().st_mode) == ("é\r\n".encode(), mode)


def test_a_link_survives(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    mode = path.stat().st_mode
    try:
        link.symlink_to(path)
    except OSError:
        pytest.skip("Windows gives links only to administrators and in developer mode")
    write(link, b"new")
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", mode)


def test_a_file_that_is_held_open_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    def as_on_windows(draft, target):
        if next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", str(draft))
        replace(draft, target)

    path, replace, refusals = tmp_path / "model", os.replace, iter(range(3))
    monkeypatch.setattr(os, "replace", as_on_windows)
    monkeypatch.setattr("time.sleep", lambda _: None)
    write(path, b"old")
    refusals = iter(range(1000))
    with pytest.raises(PermissionError) as caught:
        write(path, b"new")
    assert (caught.value.filename, path.read_bytes()) == (str(path), b"old")
    assert os.listdir(tmp_path) == ["model"]


def test_a_lock_file_that_cannot_be_removed_does_not_fail_the_write(tmp_path, monkeypatch):
    def in_use(*_, **__):
        raise PermissionError(errno.EACCES, "The file is being used by another process")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", in_use)
        write(tmp_path / "model", b"old")
    write(tmp_path / "model", b"new")
    assert os.listdir(tmp_path) == ["model"]


def test_a_missing_folder_is_reported_under_the_name_given(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)


def test_a_missing_extra_gives_its_install_line():
    with pytest.raises(ModuleNotFoundError, match=r'Drawing needs absent.*install ".\[plot\]"'):
        require("absent.pyplot", "plot", "Drawing")
