"""`mercer train --scheduler` on a folder of Parquet parts, with workers in this process."""

import json
import os
import threading

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._cli import main
from mercer._tables.read.parquet import Parquet
from mercer._utils.messages import parameter
from mercer.distributed import _parquet as remote_parts

from reference import assert_converged
from samples import blobs

pytestmark = pytest.mark.slow
X, y = blobs(600, width=3)
TABLE = pd.DataFrame(X, columns=list("abc")).assign(
    colour=np.array(["red", "green", "blue"])[np.arange(600) % 3],
    text=np.array(["abab abba", "cdcd dccd"])[y],
    w=1.0 + np.arange(600) % 2,
    kind=np.array(["no", "yes"], object)[y],
    amount=X[:, 0] * 100 + 7,
)
TABLE.loc[[5, 400], "b"] = np.nan
TABLE.loc[[7, 500], ["kind", "amount"]] = None
TABLE.loc[[9, 550], "kind"] = "n/a", "Yes"


@pytest.fixture
def train(local_client, tmp_path, monkeypatch, capsys):
    """Returns the report, the notes, the model, and whether the command's thread read any rows."""
    monkeypatch.chdir(tmp_path)
    readers, tables = [], Parquet.tables
    monkeypatch.setattr(
        Parquet, "tables", lambda self: readers.append(threading.current_thread()) or tables(self)
    )

    def run(table, words, on_cluster=True):
        (tmp_path / "data").mkdir(exist_ok=True)
        for number, rows in enumerate([slice(0, 250), slice(0, 0), slice(250, None)]):
            table[rows].to_parquet(f"data/part.{number}.parquet")
        readers.clear()
        # A cluster's default kernel is the plain one.
        cluster = ["--scheduler", local_client.scheduler.address] if on_cluster else ["-k", "rbf"]
        code, (out, err) = (
            main(["train", "data", "--json", *words.split(), *cluster]),
            capsys.readouterr(),
        )
        if code:
            return None, err, None, None
        return json.loads(out), err, mercer.load("data.mercer"), threading.main_thread() in readers

    return run


@pytest.mark.parametrize(
    "words",
    [
        "-t kind --ignore amount --weight w --probability",
        "-t amount --ignore kind",
        "-t kind --ignore amount --text text",
        "-t kind --ignore amount --components 20 --holdout 0",
        "-e one-class --nu 0.1 --ignore kind --ignore amount",
    ],
)
def test_a_small_folder_gives_the_local_model(train, words):
    expected, _, local, _ = train(TABLE, f"{words} --tol 1e-6", on_cluster=False)
    report, notes, model, read_here = train(TABLE, f"{words} --tol 1e-6")
    assert report, notes
    assert not read_here
    assert "Filled 2 empty cells" in notes
    assert (report["rows"], model.columns_) == (expected["rows"], local.columns_)
    assert (report["holdout"] or {}).get("rows") == (expected["holdout"] or {}).get("rows")
    method = "predict" if "-t amount" in words else "decision_function"
    np.testing.assert_allclose(
        getattr(model, method)(TABLE), getattr(local, method)(TABLE), atol=1e-3
    )


def test_a_large_folder_is_sampled_with_every_class(train, monkeypatch):
    monkeypatch.setattr(remote_parts, "SAMPLE", 100)
    table = TABLE.drop(columns=["amount", "text", "w"])
    table.loc[590, ["kind", "colour"]], table.loc[591, "colour"] = ("rare", "red"), "mauve"
    report, notes, model, read_here = train(table, "-t kind")
    assert not read_here
    assert "a sample of about 100 of the 600 rows" in notes
    assert model.columns_[-1].categories == ("blue", "green", "mauve", "red")
    assert report["rows"] == model.estimator_.shape_fit_[0] == 597
    assert 10 < report["holdout"]["rows"] < 30
    assert model.classes_.tolist() == ["no", "rare", "yes"]
    assert model.certificate_.converged


@pytest.mark.parametrize("target", ["kind", "amount"])
def test_the_sample_gives_the_columns_of_the_whole_folder(train, monkeypatch, target):
    monkeypatch.setattr(remote_parts, "SAMPLE", 100)
    table = TABLE[["a", "colour", target]].assign(
        flag=0, late=np.nan, code=np.arange(600) % 2, shop="north", tags=[["x"]] * 600
    )
    table.loc[591, "flag"], table.loc[[592, 593], "late"], table.loc[594, "code"] = 1, 1.0, 7
    table.loc[595, "shop"], table.loc[[3, 596], "colour"] = "south", ("mauve", None)
    table["shop"], words = (
        table["shop"].astype("category"),
        f"-t {target} --category code --ignore tags",
    )
    local, ours = (train(table, words, on_cluster)[2] for on_cluster in (False, True))
    assert [each.name for each in ours.columns_] == ["a", "colour", "flag", "late", "code", "shop"]
    assert ours.columns_[1:] == local.columns_[1:]


def test_categories_that_are_too_many_to_add_are_treated_alike(train, monkeypatch):
    monkeypatch.setattr(remote_parts, "SAMPLE", 100)
    monkeypatch.setattr(remote_parts, "MAX_CLASSES", 5)
    towns = [f"town {row if row % 10 == 0 else 0}" for row in range(600)]
    table = TABLE[["a"]].assign(town=towns, kind=y)
    _, notes, model, _ = train(table, "-t kind --holdout 0")
    assert "In 'town', the sample lacks the category of" in notes
    with pytest.warns(mercer.io.DataWarning, match="not seen in training"):
        assert_converged(model.estimator_, model.preprocess(table), y)


def test_workers_with_other_files_at_that_path_do_not_read_them(train, monkeypatch):
    def size(path):
        return os.stat(path).st_size + (threading.current_thread() is not threading.main_thread())

    monkeypatch.setattr(os.path, "getsize", size)
    _, notes, _, read_here = train(TABLE[["a", "b", "kind"]], "-t kind --holdout 0")
    assert read_here
    assert "do not find the same files" in notes


def test_the_sample_of_a_regression_takes_in_no_rare_targets(train, monkeypatch):
    monkeypatch.setattr(remote_parts, "SAMPLE", 100)
    table = TABLE[["a", "b"]].assign(amount=np.where(np.arange(600) == 591, 1e6, X[:, 0]))
    report, _, model, _ = train(table, "-t amount")
    assert report["rows"] == 600
    assert model.target_.scale < 10


def test_a_bad_cell_outside_the_sample_is_named(train, monkeypatch):
    monkeypatch.setattr(remote_parts, "SAMPLE", 50)
    table = TABLE[["a", "w", "kind"]].copy()
    table.loc[591, "w"] = -1
    report, error, *_ = train(table, "-t kind --weight w")
    assert report is None
    assert "row 592" in error
    assert "a weight must be" in error


def test_a_worker_in_another_process_names_flags():
    assert remote_parts._apply("tol", parameter) == "--tol"
    assert parameter("tol") == "tol"


def test_a_hive_folder_may_be_split_by_a_boolean_target(local_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote_parts, "SAMPLE", 100)
    table = TABLE[["a", "c", "colour"]].assign(late=y == 1)
    table.to_parquet("data", partition_cols=["late", "colour"])
    words = f"train data -t late --holdout 0 --scheduler {local_client.scheduler.address}"
    assert not main(words.split())
    model = mercer.load("data.mercer")
    assert model.estimator_.shape_fit_ == (600, 5)
    assert model.classes_.tolist() == ["false", "true"]
    features = model.preprocess(table)
    local = mercer.SVC(kernel=model.estimator_.kernel_).fit(features, y)
    np.testing.assert_allclose(
        model.decision_function(table), local.decision_function(features), atol=1e-2
    )


@pytest.mark.parametrize(
    ("column", "kept"),
    [
        ({"user_id": np.arange(600) % 20}, (480, 480)),
        ({"day": pd.date_range("2020-01-01", periods=600)}, (440, 520)),
        ({"day": pd.date_range("2020-01-01", periods=600)[::-1]}, (440, 520)),
    ],
)
def test_the_workers_leave_out_whole_groups_and_periods(train, monkeypatch, column, kept):
    monkeypatch.setattr(remote_parts, "SAMPLE", 200)
    sizes, fit = [], mercer.distributed.fit
    monkeypatch.setattr(
        mercer.distributed,
        "fit",
        lambda m, X, *y, **how: sizes.append(len(X)) or fit(m, X, *y, **how),
    )
    report, _, _, read_here = train(
        pd.DataFrame(X).add_prefix("x").assign(y=X[:, 1], **column), "-t y"
    )
    assert (report["split_column"], read_here) == (*column, False)
    assert kept[0] <= sizes[0] <= kept[1] < sizes[1] == 600


@pytest.mark.parametrize(
    "words", ["-t amount --ignore kind --coverage 0.9", "-t a -t c --ignore kind", "-e one-class"]
)
def test_a_wrapper_gives_the_local_model(train, words):
    table = TABLE.drop(columns="text")
    (_, notes, remote, _), (_, _, local, _) = (
        train(table, f"{words} --tol 1e-7", on_cluster) for on_cluster in (True, False)
    )
    assert "are read here and sent to the cluster" in notes
    np.testing.assert_allclose(remote.predict(table), local.predict(table), atol=1e-3)


def test_an_option_that_needs_the_rows_says_so(train):
    report, notes, _, read_here = train(TABLE[["a", "b", "kind"]], "-t kind --cv 2")
    assert read_here
    assert "since --cv needs them" in notes
    assert report["cv"]
