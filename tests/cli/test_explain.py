import json

import numpy as np
import pandas as pd
import pytest

import mercer


def test_importance_and_one_rows_reasons(run, fruit):
    run("train fruit.csv -t price --ignore kind")
    model = mercer.load("fruit.mercer")
    expected = mercer.explain(model, fruit)
    found = run("explain fruit.mercer fruit.csv --json").json
    assert found["importance"] == pytest.approx(expected.importance().to_dict())
    assert (found["rows"], found["exact"], next(iter(found["importance"]))) == (90, True, "mass")
    row = run("explain fruit.mercer fruit.csv --row 4 --json").json
    assert row["value"] == pytest.approx(model.predict(fruit)[3])
    assert [each["contribution"] for each in row["reasons"]] == pytest.approx(
        expected.reasons(3).contribution.tolist()
    )
    assert {each["feature"]: each["value"] for each in row["reasons"]}["sugar"] is None
    example = row["examples"][0]
    assert example["features"]["mass"] == fruit.mass[example["line"] - 2]
    text = run("explain fruit.mercer fruit.csv --row 4").out
    assert "empty" in text
    assert "exact Shapley values, against 90 background rows" in text


def test_every_rows_values_are_written(run, fruit, tmp_path):
    run("train fruit.csv -t kind --multi-class ovr")
    table, scores = (
        run("explain fruit.mercer fruit.csv -o -").table,
        run("predict fruit.mercer fruit.csv --scores").table,
    )
    best = np.sort(scores.iloc[:, 1:], axis=1)
    np.testing.assert_allclose(table.iloc[:, 2:].sum(axis=1), best[:, -1] - best[:, -2])
    assert table.function.str.split(" against ").str[0].tolist() == scores.prediction.tolist()
    assert "Wrote" in run("explain fruit.mercer fruit.csv -o v.json").out
    records = json.loads((tmp_path / "v.json").read_text())
    assert records[70]["values"] == pytest.approx(table.iloc[70, 3:].to_dict())


def test_a_background_file_and_a_sampled_kernel(run, fruit):
    run("train fruit.csv -t price -k matern")
    fruit[:1].to_csv("one.csv", index=False)
    assert "Give --background" in run("explain fruit.mercer one.csv", status=1).err
    text = run("explain fruit.mercer one.csv --row 1 --background fruit.csv").out
    assert "±" in text
    assert "sampled Shapley values" in text
    assert (
        "no --row 2"
        in run("explain fruit.mercer one.csv --row 2 --background fruit.csv", status=1).err
    )


def test_ngrams_for_and_against_stay_text(run, tmp_path):
    texts = ["=win cash now \x1b[31m", "see you at six", "cash to win!", "at home, you?"] * 10
    table = pd.DataFrame({"text": texts, "y": ["spam", "ham"] * 20, "row": np.arange(40) % 3})
    table.to_csv("t.csv", index=False)
    run("train t.csv -t y --text text --ignore row -o alone")
    report = run("explain alone t.csv --row 1").out
    assert "n-gram" in report
    assert "\x1b" not in report
    found = run("explain alone t.csv -o -").table
    assert "'=wi" in found.ngram.tolist()
    sums = found.groupby("row").contribution.sum() + found.base_value[0]
    np.testing.assert_allclose(sums, run("predict alone t.csv --scores").table.score)
    run("train t.csv -t y --text text --number row -o mixed")
    row = run("explain mixed t.csv --row 2 --json").json
    assert {each["feature"] for each in row["reasons"]} == {"text", "row"}
    assert {each["feature"]: each["contribution"] for each in row["ngrams"]}["you"] < 0
    assert list(run("explain mixed t.csv -o -").table)[:1] == ["row_"]


def test_one_of_several_targets(run, fruit):
    run("train fruit.csv -t price -t mass")
    assert "Choose one with --target" in run("explain fruit.mercer fruit.csv", status=1).err
    assert run("explain fruit.mercer fruit.csv -t mass --row 1 --json").json["function"] == "mass"


@pytest.mark.parametrize("options", ["--kind importance", "--row 4"])
def test_the_pictures(run, fruit, tmp_path, options):
    fruit.rename(columns={"farm": r"$\farm$"}).to_csv("fruit.csv", index=False)
    run("train fruit.csv -t kind")
    run(f"plot fruit.mercer fruit.csv -o p.svg {options}")
    assert r"<!-- $\farm$" in (tmp_path / "p.svg").read_text()


def test_per_column_and_tune_kernel(run):
    X = np.random.default_rng(0).normal(size=(200, 6))
    pd.DataFrame(X, columns=[*"abcdef"]).assign(y=X[:, 2] * X[:, 4]).to_csv("t.csv", index=False)
    line = "train t.csv -t y -C 8 --epsilon 0.1"
    gammas = run(f"{line} --per-column --json").json["gamma_by_feature"]
    assert {*sorted(gammas, key=gammas.get)[-2:]} == {"c", "e"}
    assert "[one for each column]" in run("inspect t.mercer").out
    assert "RBF(gamma=9)" in run(f"{line} --tune -k RBF(9)+Linear()").out
    assert run(f"{line} --tune-kernel -k RBF(9)+Linear() --json").json["holdout"]["r2"] > 0.5
    assert "--per-column is for" in run(f"{line} --per-column -k linear", status=1).err
