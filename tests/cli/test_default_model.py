"""What `mercer train` fits where no kernel or estimator is named."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._wrappers import table_default

from samples import mixed_table

QUICK = "train t.csv --holdout 0 --json"


@pytest.fixture
def table(tmp_path):
    X, y = mixed_table(120)
    X = X.assign(y=y, label=np.where(y > 1, "high", "low"), stars=np.digitize(y, [0, 1, 2]))
    X.assign(count=1000 * (1 + np.arange(120) % 2)).to_csv(tmp_path / "t.csv", index=False)
    return X


@pytest.mark.parametrize(
    ("options", "estimator", "kernel", "loss"),
    [
        ("-t label", "SVC", "Learned", "squared_hinge"),
        ("-t y -C 2", "SVR", "Learned", "squared_epsilon_insensitive"),
        ("-t stars --number stars", "SVR", "Learned", "squared_epsilon_insensitive"),
        ("-t y --components 20", "NystroemSVR", "Learned", "squared_epsilon_insensitive"),
        ("-t label --loss plain", "SVC", "Learned", None),
        ("-t stars --multi-class crammer-singer", "SVC", "Learned", None),
        ("-t label -e nu-svc -k learned", "NuSVC", "Learned", None),
        ("-t y --quantile 0.9 -k learned", "QuantileSVR", "Learned", None),
        ("-t label -k rbf --loss squared", "SVC", "RBF", "squared_hinge"),
        ("-t label -e svc", "SVC", "RBF", None),
        ("-t label --gamma 0.1", "SVC", "RBF", None),
        ("-t label --nu 0.3", "NuSVC", "RBF", None),
    ],
)
def test_what_the_options_lead_to(run, table, options, estimator, kernel, loss):
    found = run(f"{QUICK} {options}").json
    assert (found["estimator"], found["parameters"].get("loss")) == (estimator, loss)
    assert found["kernel"].startswith(kernel)
    assert len(run("predict t.mercer t.csv").table) == 120


def test_the_report_has_each_columns_weight(run, table):
    shown = run("train t.csv -t y --ignore label --ignore stars").out
    weights = mercer.load("t.mercer").kernel_.column_weights()
    assert run("inspect t.mercer --json").json["column_weights"] == weights.to_dict()
    assert all(f"{name} {weight:.0%}" in shown for name, weight in weights.items())
    assert "stars: " in run("train t.csv -t label -t stars --holdout 0").out.split("Weights")[1]


def test_weights_far_from_one_need_no_other_cost(run, table):
    assert run(f"{QUICK} -t y --weight count").json["parameters"]["C"] == 1


def test_the_shapes_need_no_rows(run, table):
    run(f"{QUICK} -t y")
    assert "shapes picture" in run("plot t.mercer --column AGE --column shop -o s.svg").err
    drawn = Path("s.svg").read_text("utf-8")
    assert ("age" in drawn, "south" in drawn, "income" in drawn) == (True, True, False)


def test_many_rows_get_a_basis_unless_an_option_needs_them_all(run, table, monkeypatch):
    monkeypatch.setattr(table_default, "MOST_EXACT", 100)
    monkeypatch.setattr(table_default, "COMPONENTS", 30)
    assert run(f"{QUICK} -t y").json["components"] == 30
    assert run(f"{QUICK} -t y --checkpoint c").json["estimator"] == "SVR"


def test_an_embedding_gets_a_plain_kernel(run):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=200)
    rows = random.normal(size=(200, 64)) + random.normal(0, 0.6, (3, 64))[labels]
    pd.DataFrame(rows).add_prefix("x").assign(y=labels).to_csv("t.csv", index=False)
    result = run(f"{QUICK} -t y")
    assert result.json["kernel"].startswith("RBF")
    assert "Chose a plain RBF kernel" in result.err


def test_libsvm_text_keeps_its_default(run):
    Path("a.libsvm").write_text("".join(f"{at % 2} 1:{at} 2:{at % 2}\n" for at in range(20)))
    assert run("train a.libsvm --json").json["kernel"].startswith("RBF")


def test_a_bare_estimator_from_python_reads_a_file(run, table):
    X = table[["age", "income", "shop"]]
    mercer.save(model := mercer.SVR(kernel="learned").fit(X, table.y), "bare.mercer")
    np.testing.assert_allclose(run("predict bare.mercer t.csv").table.prediction, model.predict(X))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train t.csv -t y -k learned --gamma 1", "--gamma has no effect"),
        ("train t.csv -t y -k learned --text shop", "reads no free text"),
        ("train t.csv -e one-class -k learned", "has none"),
        ("train t.csv -t y -e nu-svr --loss squared", "--loss has no effect"),
        ("check-kernel t.csv -k learned", "needs no check"),
    ],
)
def test_what_cannot_apply_is_refused(run, table, line, message):
    assert message in run(line, status=1).err


@pytest.mark.parametrize(("kernel", "is_kept"), [("minmax", True), ("rbf", False)])
def test_a_kernel_of_amounts_keeps_a_bit_that_is_never_set(run, kernel, is_kept):
    Path("t.csv").write_text("a,b,never,y\n" + "1,0,0,0.5\n0,2,0,1.5\n2,1,0,2.5\n" * 3)
    run(f"{QUICK} -t y -k {kernel}")
    assert ("never" not in mercer.load("t.mercer").ignored_) == is_kept
