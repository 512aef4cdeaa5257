"""`mercer train`, and `inspect` on what it saves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, r2_score

import mercer
from mercer import SVC
from mercer._tables.cells import kinds
from mercer._training.exact.trainer import Fit
from mercer.io import TableModel, write_libsvm
from mercer.kernels import RBF, Polynomial

from samples import held_out_split

QUICK = "train fruit.csv --holdout 0 --json -t"


@pytest.mark.parametrize(
    ("options", "estimator"), [("", None), ("--kernel rbf", SVC()), ("-e svc", SVC())]
)
def test_it_says_what_it_chose_and_saves_a_model_for_raw_frames(run, fruit, options, estimator):
    result = run(f"train fruit.csv --target KIND {options}")
    assert ("Chose classification, since 'kind' holds labels" in result.err) != ("-e" in options)
    assert "Ignored 'id', because its values look like identifiers. --number id" in result.err
    assert ("Filled 1 empty cell in 'sugar'" in result.err) == bool(options)
    assert ("Chose to learn the kernel" in result.err) == ("Weights" in result.out) != bool(options)
    for part in ("Accuracy", "true \\ predicted", "converged, KKT gap", "fruit.mercer"):
        assert part in result.out
    raw = pd.read_csv("fruit.csv")
    expected = TableModel(estimator).fit(raw.drop(columns=["id", "kind"]), raw.kind)
    np.testing.assert_array_equal(
        mercer.load("fruit.mercer").decision_function(raw), expected.decision_function(raw)
    )


def test_the_score_comes_from_rows_that_nothing_has_seen(run, fruit):
    scores = run("train fruit.csv -t price --seed 7 --json").json["holdout"]
    kept, held = held_out_split(90, None, 0.2, 7)
    X, y = fruit.drop(columns=["id", "price"]), fruit.price
    predicted = TableModel().fit(X.iloc[kept], y[kept]).predict(X.iloc[held])
    assert (scores["rows"], scores["r2"]) == (18, pytest.approx(r2_score(y[held], predicted)))
    assert scores["residuals"]["max"] == pytest.approx((y[held] - predicted).max())
    assert scores == run("train fruit.csv -t price --seed 7 --json").json["holdout"]
    assert scores != run("train fruit.csv -t price --seed 8 --json").json["holdout"]


def test_the_split_is_shuffled_and_leaves_every_class_to_fit_on(run, fruit):
    labels = pd.Series(["a"] * 50 + ["b"] * 49 + ["c"])
    kept, held = held_out_split(100, labels, 0.2, 0)
    assert labels[held].value_counts().to_dict() == {"a": 10, "b": 10}
    assert sorted([*kept, *held]) == list(range(100))
    scores = run("train fruit.csv -t kind -C 0.1 --json").json["holdout"]
    kept, held = held_out_split(90, fruit.kind, 0.2, 0)
    X, y = fruit.drop(columns=["id", "kind"]), fruit.kind
    predicted = TableModel(SVC(C=0.1)).fit(X.iloc[kept], y[kept]).predict(X.iloc[held])
    assert scores["confusion_matrix"]["counts"] == confusion_matrix(y[held], predicted).tolist()


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (np.arange(260) % 2 - 0.5, "classification"),
        (np.arange(260) % 10, "classification"),
        (np.arange(260) % 26 + 1, "classification"),
        (np.arange(260) % 2 == 0, "classification"),
        (np.arange(260) % 10 / 4, "regression"),
        (np.arange(260) % 50 + 18, "regression"),
        (np.random.default_rng(0).geometric(0.1, 260), "regression"),
    ],
)
def test_classes_are_told_from_quantities(run, values, task):
    pd.DataFrame({"x": np.linspace(0, 1, 260), "y": values}).to_csv("a.csv", index=False)
    assert run("train a.csv -t y --holdout 0 --json").json["task"] == task


@pytest.mark.parametrize(
    ("options", "estimator", "parameters"),
    [
        ("kind -C 5 --multi-class ovr", "SVC", {"C": 5, "multi_class": "ovr"}),
        ("kind --multi-class crammer-singer", "SVC", {"multi_class": "crammer_singer"}),
        ("kind --balanced --tol 1e-5 -j 1", "SVC", {"class_weight": "balanced", "tol": 1e-5}),
        ("kind --nu 0.2", "NuSVC", {"nu": 0.2}),
        ("price --epsilon 0.3", "SVR", {"epsilon": 0.3}),
        ("-1 -e nu-svr -C 2", "NuSVR", {"C": 2}),
        ("kind -e one-class --nu 0.1", "OneClassSVM", {"nu": 0.1}),
    ],
)
def test_every_estimator_has_its_options(run, fruit, options, estimator, parameters):
    result = run(f"{QUICK} {options}").json
    assert (result["estimator"], result["certificate"]["converged"]) == (estimator, True)
    assert result["parameters"].items() >= parameters.items()
    assert run("inspect fruit.mercer --json").json.items() <= result.items()
    assert estimator in run("inspect fruit.mercer").out


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ("linear", "Linear()"),
        ("RBF --gamma 0.5", "RBF(gamma=0.5)"),
        ("rbf --sigma 2", "RBF(sigma=2.0)"),
        ("poly --degree 2 --gamma 0.5 --coef0 3", "Polynomial(degree=2, gamma=0.5, coef0=3.0)"),
        ("sigmoid --gamma 0.01", "Sigmoid(gamma=0.01)"),
        ("laplacian --gamma 0.5", "Laplacian(gamma=0.5)"),
        ("exponential --sigma 3", "Exponential(sigma=3.0)"),
        ("chi2 --gamma 2", "Chi2(gamma=2.0)"),
        ("intersection", "Intersection()"),
        ("tanimoto", "Tanimoto()"),
        ("RBF(0.5)+0.1*Polynomial(2)**2", repr(RBF(0.5) + 0.1 * Polynomial(2) ** 2)),
    ],
)
def test_every_kernel_has_its_options(run, fruit, options, kernel):
    assert run(f"{QUICK} kind -k {options}").json["kernel"] == kernel
    assert run("evaluate fruit.mercer fruit.csv --json").json["accuracy"] > 0.6


def test_text_alone_and_beside_other_columns(run, fruit):
    fruit["note"] = [f"this one is a {kind} of lot {i}" for i, kind in enumerate(fruit.kind)]
    fruit.to_csv("fruit.csv", index=False)
    assert "reads the free text in 'note'" in run(f"{QUICK} kind").err
    for options, used in (
        ("-k spectrum --length 4", {"text"}),
        ("-k subsequence --decay 0.7 --text note", {"text"}),
        ("--text note --length 2", {"text", "number", "date", "category"}),
    ):
        result = run(f"{QUICK} kind {options}").json
        assert {column["kind"] for column in result["columns"]} == used
        assert run("predict fruit.mercer fruit.csv").table.prediction.equals(fruit.kind)
    fruit[["kind", "note"]].to_csv("notes.tsv", sep="\t", index=False, header=False)
    assert run("train notes.tsv -t 1 --json").json["holdout"]["accuracy"] == 1
    lines = b"well, this one is a melon\nthis one is a papaya, I think\n"
    assert run("predict notes.mercer -", stdin=lines).out == "prediction\nmelon\npapaya\n"


def test_rows_with_no_target_are_left_out_with_a_notice(run, fruit):
    fruit.assign(kind=fruit.kind.replace("melon", "NA")).to_csv("fruit.csv", index=False)
    result = run(f"{QUICK} kind --missing NA")
    assert (
        "line 2, column 'kind': left out 30 rows with no target. If 'NA' is a label" in result.err
    )
    assert result.json["rows"] == 60
    assert run(f"{QUICK} kind --missing", "").json["classes"] == ["NA", "papaya", "pumpkin"]
    assert run("evaluate fruit.mercer fruit.csv --json").json["rows"] == 90


def test_a_slip_in_a_label_or_a_category_makes_no_new_one(run, fruit):
    expected = run(f"{QUICK} kind").json
    fruit.loc[0, "kind"] = "Melon."
    fruit.loc[fruit.farm.eq("North").idxmax(), "farm"] = "north"
    fruit.to_csv("fruit.csv", index=False)
    result = run(f"{QUICK} kind")
    assert result.json == expected
    assert "took 'Melon.' for 'melon'. --category kind keeps every spelling" in result.err
    assert len(run(f"{QUICK} kind --category kind").json["classes"]) == 4


def test_other_columns_settle_the_notation_of_the_target(run):
    run("train - -t y -e svr --holdout 0", stdin=b"x;y\n0,5;1.000\n1,5;3.000\n")
    assert mercer.load("model.mercer").target_.mean == 2000


def test_wide_libsvm_data_stays_sparse(run):
    X = np.eye(2000)[[0, 1, 1999, 1998] * 5]
    write_libsvm(X, [1, 1, -1, -1] * 5, "wide")
    assert "stays sparse" in run("train wide -C 100").err
    np.testing.assert_array_equal(mercer.load("wide.mercer").predict(X[:4]), [1, 1, -1, -1])
    result = run("predict wide.mercer -", stdin=b"0 1999:1 5000:1\n0 1:1\n")
    assert result.out == "prediction\n-1\n1\n"
    assert "left out 1 value of features not seen in training" in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "Say which column to predict with --target: 'id', 'mass'"),
        ("-t knid", "no column 'knid'. Did you mean 'kind'?"),
        ("-t 9", "has 7 columns, numbered from 1"),
        ("-t picked", "holds dates"),
        ("-t kind -e svr", "line 2, column 'kind': 'melon' is not a number"),
        ("-t kind --epsilon 1", "--epsilon has no effect with svc"),
        ("-t price --probability", "--probability has no effect with svr"),
        ("-t kind --nu 0.1 --multi-class ovr", "--multi-class has no effect with nu-svc"),
        ("-t kind -k linear --gamma 1", "--gamma has no effect with --kernel linear"),
        ("-t kind -k gauss", "is not a kernel"),
        ("-t kind -k print(1)", "is not a kernel"),
        ("-t kind -k RBF(-1)", "'gamma' parameter of RBF"),
        ("-t kind -C -1", "-C must be"),
        ("-t kind --number farm", "line 2, column 'farm'"),
        ("-t kind --ignore farm --text farm", "cannot be both"),
        ("-t kind --holdout 20", "such as 0.2"),
        ("-t kind -o fruit.csv", "would replace an input"),
        ("-t kind -o absent/model", "there is no folder absent"),
    ],
)
def test_a_mistake_gets_one_line_and_no_model(run, fruit, options, message):
    result = run(f"train fruit.csv {options}", status=1)
    assert result.out == ""
    assert result.err.splitlines()[-1].startswith("error: ")
    assert message in result.err.splitlines()[-1]
    assert not Path("fruit.mercer").exists()


def test_the_raw_adult_and_housing_files_give_good_models(run, shared_data):
    run("train --target income --holdout 0", shared_data / "adult-train.csv.gz")
    scores = run("evaluate --json adult-train.mercer", shared_data / "adult-test.csv.gz").json
    assert scores["accuracy"] >= 0.85
    result = run("train --json --target median_house_value", shared_data / "housing.csv.gz")
    assert result.json["holdout"]["r2"] >= 0.74


def test_a_checkpoint_lets_the_same_command_go_on(run, fruit):
    line = "train fruit.csv -t kind --checkpoint state"
    run(line)
    assert mercer.load("fruit.mercer").estimator_.n_iter_.all()
    run(line)
    assert not mercer.load("fruit.mercer").estimator_.n_iter_.any()
    assert "of other data or parameters" in run(f"{line} -C 3", status=1).err
    assert "--max-time" in run(f"{line} --tune", status=1).err


def test_a_quantile_model_reports_its_pinball_loss(run, fruit):
    scores = run("train fruit.csv -t price --quantile 0.8 --json").json["holdout"]
    kept, held = held_out_split(90, None, 0.2, 0)
    X, y = fruit.drop(columns=["id", "price"]), fruit.price
    model = TableModel(mercer.QuantileSVR(quantile=0.8)).fit(X.iloc[kept], y[kept])
    errors = y[held] - model.predict(X.iloc[held])
    assert scores["pinball_loss"] == pytest.approx(np.maximum(0.8 * errors, -0.2 * errors).mean())
    assert scores["share_below"] == (errors < 0).mean()
    assert "pinball loss" in run("evaluate fruit.mercer fruit.csv").out
    assert "pinball_loss" not in run("train fruit.csv -t price --json").json["holdout"]


def test_each_column_is_typed_once(run, fruit, monkeypatch):
    judged, kind_of = [], kinds.kind_of

    def spy(column, reader):
        judged.append(column.name)
        return kind_of(column, reader)

    for module in ("_tables.cells.kinds", "_tables.preprocess.targets"):
        monkeypatch.setattr(f"mercer.{module}.kind_of", spy)
    run("train fruit.csv -t price")
    assert sorted(judged) == ["farm", "kind", "picked", "price"]


@pytest.mark.parametrize("options", ["", "-k linear --coverage 0.9", "-k linear -t z"])
def test_a_collapsed_margin_is_an_error(run, options):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=200), "y": random.integers(0, 2, 200)})
    table.assign(z=table.x > 0).to_csv("noise.csv", index=False)
    said = run(f"train noise.csv -t y --nu 0.1 --holdout 0 {options}", status=1).err
    assert "overlap too much for --nu 0.1" in said.splitlines()[-1]
    assert not Path("noise.mercer").exists()


def test_multi_class_has_one_spelling(run, fruit):
    assert "crammer-singer" in run("train fruit.csv --multi-class crammer_singer", status=2).err


@pytest.mark.parametrize("targets", ["-t y", "-t a", "-t y -t z"])
def test_the_report_gives_the_rows_that_there_was_time_for(run, clock, monkeypatch, targets):
    def train(fit, *arguments):
        clock.now += 0.5 * (fit.layout.rows.size / 1000) ** 2
        sizes.append(fit.layout.rows.size)
        return untimed(fit, *arguments)

    X, untimed, sizes = np.random.default_rng(0).normal(size=(5000, 2)), Fit.train, []
    pd.DataFrame(X, columns=["a", "b"]).assign(y=X[:, 0] > 0, z=X[:, 1] > 0).to_parquet("t.parquet")
    monkeypatch.setattr(Fit, "train", train)
    line = f"train t.parquet {targets} --holdout 0 --max-time 1"
    fitted = run(f"{line} --json").json["fitted_rows"]
    assert fitted == sizes[0] < 1100
    assert f"fitted on {fitted:,} of the 5,000 rows" in run(line).out


def test_a_stopped_fit_on_components_does_not_claim_all_rows(run, fruit, clock):
    clock.step = 0.1
    report = run("train fruit.csv -t kind --holdout 0 --components 8 --max-time 1").out
    assert "stopped by --max-time before it had fitted the 90 rows" in report
