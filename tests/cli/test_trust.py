"""The domain, a later coverage, missing labels and the lines of examples, in the command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer


def table_of(size, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(size, 3)).round(4), columns=[*"abc"])
    amount = table.a + table.b**2 + random.normal(0, 0.2, size)
    return table.assign(amount=amount, kind=np.where(amount > 1, "high", "low"), flag=table.c > 0)


@pytest.mark.parametrize(("target", "others"), [("amount", "kind"), ("kind", "amount")])
def test_predict_has_the_domain_and_takes_a_coverage(run, target, others):
    table_of(400, 0).to_csv("t.csv", index=False)
    (new := table_of(600, 1)).to_csv("new.csv", index=False)
    run(f"train t.csv -t {target} --ignore {others} -k rbf --coverage 0.99 --holdout 0")
    model, found = mercer.load("t.mercer"), run("predict t.mercer new.csv --coverage 0.7").table
    assert found.columns[-1] == "domain_p_value"
    np.testing.assert_array_equal(found["domain_p_value"], model.domain_p_values(new))
    scores = run("evaluate t.mercer new.csv --coverage 0.7 --json").json
    if target == "amount":
        np.testing.assert_allclose(found[["lower", "upper"]], model.predict_interval(new, 0.7))
        assert scores["coverage"] == pytest.approx(0.7, abs=0.08)
    else:
        assert (found["set"].str.count(r"\|") + 1).mean() == scores["mean_set_size"]
        assert scores["mean_set_size"] < model.predict_set(new).sum(axis=1).mean()


@pytest.mark.parametrize(
    ("options", "asked", "message"),
    [
        ("-t amount -k rbf", 0.8, "trained with a coverage"),
        ("-e one-class", 0.8, "use its p-values"),
        ("-t amount -k rbf --coverage 0.9", 80, "--coverage must be a share"),
        ("-t amount -k rbf --coverage 0.9", 0.999, "999 held-out rows"),
    ],
)
def test_a_coverage_that_cannot_be_had_writes_nothing(run, options, asked, message):
    table_of(100, 0).to_csv("t.csv", index=False)
    run(f"train t.csv {options} --holdout 0")
    assert message in run(f"predict t.mercer t.csv --coverage {asked} -o out.csv", status=1).err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    "options", ["", "-k rbf --cv 3 --probability", "-k rbf --coverage 0.8", "-k rbf --threshold f1"]
)
def test_an_assay_table_that_is_mostly_empty(run, options):
    table = table_of(400, 0).drop(columns="amount").astype({"flag": int}).astype({"flag": "Int64"})
    known = np.random.default_rng(0).random((400, 2)) < 0.3
    table[["kind", "flag"]] = table[["kind", "flag"]].where(known)
    table.to_csv("t.csv", index=False)
    result = run(f"train t.csv -t kind -t flag --json {options}")
    assert result.json["rows"] == known.any(axis=1).sum()
    assert f"left out {(~known).all(axis=1).sum()} rows with no target" in result.err
    assert (result.json["holdout"] or result.json["cv"])["accuracy"] > 0.7
    scores, found = run("evaluate t.mercer t.csv --json").json, run("predict t.mercer t.csv").table
    assert set(found["prediction_flag"].astype(str)) == {"0", "1"}
    for name, rows in zip(["kind", "flag"], known.T, strict=True):
        share = np.mean(found[f"prediction_{name}"][rows] == table[name][rows])
        assert [scores["outputs"][name][key] for key in ("rows", "accuracy")] == [rows.sum(), share]
    table.assign(kind=None).to_csv("one.csv", index=False)
    assert run("evaluate t.mercer one.csv").out.split("kind")[1].split()[:2] == ["0", "none"]


def test_examples_are_named_by_their_lines(run):
    table = table_of(150, 0).drop(columns="amount")
    table.loc[::7, "kind"] = None
    lines = ["Survey of March", "", *table.to_csv(index=False).splitlines()]
    lines.insert(40, "# a comment")
    Path("t.csv").write_text("\n".join(lines))
    run("train t.csv -t kind --coverage 0.8")
    examples = run("explain t.mercer t.csv --row 2 --json").json["examples"]
    assert [each["side"] for each in examples] == ["for"] * 5 + ["against"] * 5
    for each in examples:
        cells = lines[each["line"] - 1].split(",")
        assert (float(cells[0]), cells[3]) == (each["features"]["a"], each["class"])
    assert run("explain t.mercer t.csv --row 2").out.count("training line") == 2
