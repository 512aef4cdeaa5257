import io
import json
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from mercer._cli import main
from mercer._training.learning import descent


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def table(self):
        # This engine reads floats exactly.
        return pd.read_csv(io.BytesIO(self.out.encode()), engine="pyarrow")


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in this process and in an empty folder, and require its exit status."""
    monkeypatch.chdir(tmp_path)
    # These tests are of the command. tests/training and the tutorials learn kernels at full size.
    monkeypatch.setattr(descent, "BATCH", 128)
    monkeypatch.setattr(descent, "STEPS", 20)

    def run(line, *more, stdin=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        result = Result(main([*line.split(), *map(str, more)]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def fruit(tmp_path):
    """Write fruit.csv, with three kinds and a price, and return it as a DataFrame."""
    random, kind = np.random.default_rng(0), np.arange(90) % 3
    table = pd.DataFrame(
        {
            "id": np.arange(1001, 1091),
            "mass": (1200 + 400 * kind + random.normal(0, 90, 90)).round(1),
            "sugar": (10 + 3 * (kind == 1) + random.normal(0, 1, 90)).round(2),
            "farm": random.choice(["North", "Süd"], 90),
            "picked": pd.Timestamp("2024-01-05") + pd.to_timedelta(random.integers(0, 99, 90), "D"),
            "kind": np.array(["melon", "papaya", "pumpkin"])[kind],
        }
    )
    table["price"] = (4 * table.mass + 100 * table.sugar).round(2)
    table.loc[3, "sugar"] = np.nan
    table.to_csv(tmp_path / "fruit.csv", index=False)
    return table
