import pytest
from matplotlib.figure import Figure


@pytest.fixture
def ax(monkeypatch):
    """Axes outside pyplot, with a coarser grid than a real picture needs."""
    monkeypatch.setattr("mercer.plot._field.FINEST", 120)
    return Figure(layout="constrained").subplots()
