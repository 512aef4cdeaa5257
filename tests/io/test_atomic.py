"""A file is replaced whole, or not at all."""

import errno
import os

import pytest

from mercer._atomic import atomic_write
from mercer._extras import require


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


def test_links_and_permissions_survive(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    with atomic_write(link, "w") as file:
        file.write("é\r\n")
    assert link.is_symlink()
    assert path.read_bytes() == "é\r\n".encode()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_missing_folder_is_reported_under_the_name_given(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)


def test_a_missing_extra_gives_its_install_line():
    with pytest.raises(ModuleNotFoundError, match=r'Drawing needs absent.*install ".\[plot\]"'):
        require("absent.pyplot", "plot", "Drawing")
