"""`train` learns from every column that can tell something about new rows, and from no other."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame({"x": random.normal(size=120), "y": np.repeat(["ill", "well"], 60)})


def used(run, table, options=""):
    table.to_csv("a.csv", index=False)
    return [column["name"] for column in run(f"train a.csv --json {options}").json["columns"]]


@pytest.mark.parametrize("target", ["x", "y"])
def test_the_target_twice_is_no_feature(run, table, target):
    assert len(used(run, table[["x", "y", target]], f"-t {target}")) == 1
    assert "again" not in used(run, table.assign(again=table[target]), f"-t {target}")


def test_a_rising_number_in_a_file_sorted_by_class_is_no_feature(run, table):
    table["tube"] = np.cumsum(np.random.default_rng(0).integers(1, 500, 120))
    assert used(run, table, "-t y") == ["x"]
    assert used(run, table, "-t x") == ["y", "tube"]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "-k rbf", "-k linear", "--components 40", "--tune"])
def test_free_text_beside_other_columns_is_used(run, table, options):
    random = np.random.default_rng(0)
    words = {"ill": "a cough and high fever today", "well": "slept and ate fine all day"}
    table["note"] = [" ".join(random.choice(words[y].split(), 16)) for y in table.y]
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 30, 120), "D")
    table.to_csv("a.csv", index=False)
    result = run(f"train a.csv -t y --json {options}").json
    assert [column["name"] for column in result["columns"]] == ["x", "note", "day"]
    assert result["holdout"]["accuracy"] == 1


@pytest.mark.parametrize("change", [{"y": "dead"}, {"ward": "west"}])
def test_a_one_class_model_flags_a_category_never_seen(run, table, change):
    used(run, table := table.assign(ward="east"), "-e one-class --nu 0.05")
    table.assign(**change).to_csv("new.csv", index=False)
    assert (run("predict a.mercer new.csv").table.prediction == -1).all()


@pytest.mark.parametrize(("year", "version"), [(1950, 3), (2010, 1)])
def test_only_an_unusual_century_needs_the_newest_format(run, table, year, version):
    used(run, table.assign(born=[f"{year + at % 9}-03-31" for at in range(120)]), "-t y -k rbf")
    assert f"format={version} ".encode() in Path("a.mercer").read_bytes()
    assert 0 < year - mercer.load("a.mercer").columns_[1].first_year < 50


def test_the_polynomial_kernel_has_one_name(run):
    assert "Name one of" in run("train a.csv -t y -k polynomial", status=1).err
