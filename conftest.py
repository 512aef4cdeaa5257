import pytest


@pytest.fixture(autouse=True)
def _docstrings_write_elsewhere(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
