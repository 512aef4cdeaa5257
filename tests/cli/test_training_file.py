"""The model that `train` scores is the one that it saves, and that reads its own training file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mercer
from mercer import SVC
from mercer.io import DataWarning, TableModel
from mercer.kernels import Normalized, Spectrum

from samples import held_out_split

WORDS = {"ham": "see you at the station bring milk", "spam": "claim your free prize cash now call"}


def messages(size=80, nameless=3, strays=()):
    """Rows like those of Kaggle's SMS file, where commas have split a few texts."""
    random = np.random.default_rng(0)
    rows = [
        [kind, " ".join(random.choice(WORDS[kind].split(), 8)), *[""] * nameless]
        for kind in ["ham", "spam"] * (size // 2)
    ]
    for at in strays:
        rows[at][2:] = [f"and so on and on {at}", "ok", "7"][-nameless:]
    return rows


def write(rows, header=None, delimiter=","):
    lines = [header, *rows] if header else rows
    Path("a.csv").write_text("".join(delimiter.join(map(str, line)) + "\n" for line in lines))


def assert_reads_its_file(run, labels, options=""):
    assert run(f"predict a.mercer a.csv {options}").out.split()[1:] == list(labels)
    scores = run(f"evaluate a.mercer a.csv --json {options}").json
    assert (scores["rows"], scores["accuracy"]) == (len(labels), 1)
    assert "Wrote" in run(f"plot a.mercer a.csv -o a.svg {options}").err


@pytest.fixture
def fits(monkeypatch):
    """The kernel and the width of the input of each fit."""
    seen, fit = [], SVC.fit

    def spy(self, X, *args, **options):
        seen.append((repr(self.kernel), np.shape(X)[1:]))
        return fit(self, X, *args, **options)

    monkeypatch.setattr(SVC, "fit", spy)
    return seen


HELD = held_out_split(80, pd.Series(["ham", "spam"] * 40), 0.2, 0)[1]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--tune", "--holdout 0", "-k spectrum"])
@pytest.mark.parametrize(("nameless", "strays"), [(1, HELD[:1]), (2, [1, 2, 9]), (3, HELD[:8])])
def test_stray_cells_do_not_displace_the_text(run, nameless, strays, options):
    write(rows := messages(80, nameless, strays), ["v1", "v2", *[""] * nameless])
    result = run(f"train a.csv -t v1 --json {options}").json
    assert result["columns"] == [{"kind": "text", "name": "v2"}]
    assert result["holdout"] is None or result["holdout"]["accuracy"] == 1
    assert_reads_its_file(run, [row[0] for row in rows])
    new = b"v2\nfree cash prize now\n"
    assert run("predict a.mercer -", stdin=new).out == "prediction\nspam\n"


@pytest.mark.slow
@pytest.mark.parametrize("header", [["v1", "v2", "", "", ""], None])
@pytest.mark.parametrize("strays", [[7, 370], [370], [0]])
def test_stray_cells_may_come_early_or_late(run, header, strays):
    write(rows := messages(400, 3, strays), header)
    result = run("train a.csv -t 1 --json")
    assert (result.json["rows"], result.json["holdout"]["accuracy"]) == (400, 1)
    assert ("skipped text beyond column 2" in result.err) == (strays == [370])
    assert_reads_its_file(run, [row[0] for row in rows])


@pytest.mark.parametrize("kernel", ["", "-k spectrum", "-k subsequence", "--text v2"])
def test_folded_case_is_kept_in_the_model(run, kernel):
    write(messages(80, 0), ["v1", "v2"])
    both = b"v2\nfree cash prize now\nFREE CASH PRIZE NOW\n"
    for option, version, scores in ("", 1, 2), ("--fold-case", 2, 1):
        run(f"train a.csv -t v1 {kernel} {option}")
        assert run("predict a.mercer - --scores", stdin=both).table.score.nunique() == scores
        assert f"format={version} ".encode() in Path("a.mercer").read_bytes()


@pytest.mark.parametrize("option", ["--fold-case", "--length 2"])
def test_options_for_text_need_text(run, fruit, option):
    assert "has no effect" in run(f"train fruit.csv -t kind {option}", status=1).err


def test_python_chooses_the_same_text(run):
    write(messages(200, strays=range(100, 110)), ["v1", "v2", "a", "b", "c"])
    assert "almost empty. --category a keeps it" in run("train a.csv -t v1").err
    table = pd.read_csv("a.csv")
    for model in (clone(mercer.load("a.mercer")), TableModel(SVC(kernel=Normalized(Spectrum())))):
        with pytest.warns(DataWarning, match="Ignored"):
            assert [column.name for column in model.fit(table, table.v1).columns_] == ["v2"]


def test_a_column_that_is_named_or_well_filled_is_not_stray(run):
    write(messages(80, 1, [3]), ["v1", "v2", "flag"])
    assert run("train a.csv -t v1 --category flag --json").json["columns"][-1]["name"] == "flag"
    write(messages(80, 1, range(0, 80, 2)), ["v1", "v2", "flag"])
    assert run("train a.csv -t v1 --json").json["columns"][-1]["name"] == "flag"


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-k laplacian", "-k laplacian --tune", "--text note"])
def test_columns_that_only_held_out_rows_fill_are_in_both_fits(run, fits, options):
    table = pd.DataFrame([row[:2] for row in messages()], columns=["y", "note"])
    table = table.assign(x=np.arange(80) % 2 + 0.5, empty=np.nan, constant=1, town="Aix")
    table.loc[HELD[:2], ["empty", "constant"]] = [[1.5, 2], [2.5, 3]]
    table.loc[HELD[0], "town"] = "Pau"
    table.to_csv("a.csv", index=False)
    result = run(f"train a.csv -t y --json {options}").json
    assert {"x", "empty", "constant", "town"} <= {column["name"] for column in result["columns"]}
    assert len(fits) == 2
    assert fits[0] == fits[1]


def test_a_category_of_held_out_rows_is_scored_as_unseen(run):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=80), "town": random.choice(["Aix", "Pau"], 80)})
    kept, held = held_out_split(80, None, 0.2, 0)
    X.loc[held[:6], "town"] = "Nice"
    X.assign(y=(y := 2 * X.x)).to_csv("a.csv", index=False)
    model = TableModel(mercer.SVR(gamma=0.5)).fit(X.iloc[kept], y[kept].to_numpy())
    with pytest.warns(DataWarning, match="not seen in training"):
        expected = model.score(X.iloc[held], y[held])
    scores = run("train a.csv -t y --gamma 0.5 --json").json["holdout"]
    assert scores["r2"] == pytest.approx(expected)


KINDS = ["ham", "spam"] * 20
COLUMNS = {
    "y": KINDS,
    "id": range(40),
    "number": [at % 2 * 9 + at % 3 / 4 for at in range(40)],
    "word": ["left", "right"] * 20,
    "mark": ["$5", ""] * 20,
    "tick": ["1", "-"] * 20,
    "text": [row[1] for row in messages(40)],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "header", "options"),
    [
        ("word y", ["", "y"], "-t y"),
        ("y text word", ["y", "text", ""], "-t y --header"),
        ("id text y", ["", "text", "y"], "-t y"),
        ("mark y", ["a", "y"], "-t y"),
        ("tick y", ["a", "y"], "-t y"),
        ("number word y", ["a", "a", "y"], "-t y --ignore a"),
        ("y text", ["", "text"], "-t 1"),
        ("number number y", ["0", "1", "y"], "-t y"),
        ("number number y", ["400.5", "410.5", "7"], "-t -1 --header"),
        ("number y", None, "-t 2"),
        ("word y", None, "-t 2 --no-header"),
        ("y text", None, "-t 1"),
        ("id y number word", None, "-t 2 --ignore 3"),
    ],
)
@pytest.mark.parametrize("delimiter", [",", ", ", "\t"])
def test_a_model_reads_its_training_file(run, columns, header, options, delimiter):
    write(list(zip(*map(COLUMNS.get, columns.split()), strict=True)), header, delimiter)
    run(f"train a.csv {options}")
    assert "not seen" not in run("predict a.mercer a.csv").err
    assert_reads_its_file(run, KINDS)


@pytest.mark.parametrize(
    ("top", "below"),
    [
        ("Price,Close,Open\nTicker,ZZZ,ZZZ\nDate,,\n", ""),
        ("Ticker,ZZZ,ZZZ\nPrice,Close,Open\nDate,,\n", ""),
        ("Date,Close,Open\n", "Total,1,2\n,,\n,,\nSource: the exchange,,\n"),
    ],
)
def test_a_model_skips_the_rows_that_training_skipped(run, top, below):
    rows = "".join(f"2024-03-{day:02},{day * day % 17}.5,{day % 7}.25\n" for day in range(1, 31))
    Path("a.csv").write_text(top + rows + below)
    assert run("train a.csv -t Close --json").json["rows"] == 30
    plain = f"{mercer.load('a.mercer').feature_names_in_[0]},Close,Open\n{rows}"
    assert run("predict a.mercer a.csv").out == run("predict a.mercer -", stdin=plain.encode()).out


@pytest.mark.slow
def test_a_wide_file_gives_the_model_of_its_standardised_numbers(run):
    X = np.random.default_rng(0).normal(3, 2, (40, 2000)).round(3)
    pd.DataFrame(X).add_prefix("gene").assign(y=KINDS).to_csv("a.csv", index=False)
    run("train a.csv -t y")
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = SVC().fit(scaled, KINDS).decision_function(scaled)
    np.testing.assert_allclose(run("predict a.mercer a.csv --scores").table.score, expected, 1e-6)


def test_a_row_with_no_target_is_not_read_by_evaluate_or_plot_either(run, monkeypatch):
    monkeypatch.setattr("mercer._tables.read.grid.CHUNK_CELLS", 10)
    notes = [[f"Measured in {year}", "by hand", ""] for year in range(2000, 2040)]
    write([*zip(*map(COLUMNS.get, ("number", "word", "y")), strict=True), *notes], ["a", "b", "y"])
    assert run("train a.csv -t y --json").json["rows"] == 40
    result = run("evaluate a.mercer a.csv --json")
    assert (result.json["rows"], result.json["accuracy"]) == (40, 1)
    assert "left out 40 rows with no target" in result.err
    assert "left out 40 rows with no target" in run("plot a.mercer a.csv").err
