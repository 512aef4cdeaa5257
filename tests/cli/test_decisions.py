"""Metrics, thresholds, coverage and several targets, through the command."""

import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn import metrics

import mercer


def write(name, size=800, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(size, 2)), columns=["a", "b"])
    table["claim"] = np.where(table.a + random.normal(0, 0.6, size) > 1.8, "fraud", "ok")
    table["grade"] = np.array(["low", "mid", "top"])[
        np.digitize(table.b + random.normal(0, 0.5, size), [-0.5, 0.5])
    ]
    table["wet"] = (table.b + random.normal(0, 0.5, size) > 0).astype(int)
    table["cost"] = 1000 * table.a + random.normal(0, 100 + 300 * (table.b > 0))
    table["time"] = table.b / 10 + random.normal(0, 0.02, size)
    table["w"] = random.integers(0, 4, size)
    table.to_csv(name, index=False)
    return table


@pytest.fixture
def new(run):
    write("old.csv")
    return write("new.csv", 2000, 1)


@pytest.fixture
def train(run, new):
    def train(*targets, options="", status=0):
        unused = {"claim", "grade", "wet", "cost", "time", "w"} - {*targets}
        flags = [f"-t {name}" for name in targets] + [f"--ignore {name}" for name in unused]
        return run(f"train old.csv -o m {' '.join(flags)} {options}", status=status)

    return train


@pytest.mark.parametrize("positive", ["fraud", "ok"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_metrics_of_two_classes_are_scikit_learns(run, train, new, positive, weighted):
    train("claim", options="--probability" + " --positive OK" * (positive == "ok"))
    found, model = (
        run("evaluate m new.csv --json" + " --weight w" * weighted).json,
        mercer.load("m"),
    )
    y, called = new.claim == positive, model.predict(new) == positive
    values = model.decision_function(new) * (1 if positive == "ok" else -1)
    how = {"sample_weight": new.w if weighted else None}
    expected = {
        "accuracy": metrics.accuracy_score(y, called, **how),
        "precision": metrics.precision_score(y, called, **how),
        "recall": metrics.recall_score(y, called, **how),
        "f1": metrics.f1_score(y, called, **how),
        "roc_auc": metrics.roc_auc_score(y, values, **how),
        "average_precision": metrics.average_precision_score(y, values, **how),
        "log_loss": metrics.log_loss(new.claim, model.predict_proba(new), **how),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found["positive"] == positive
    assert run("evaluate m new.csv --json --positive ok").json["positive"] == "ok"


def test_more_classes_get_macro_averages(run, train, new):
    train("grade", options="--multi-class ovr")
    found, predicted = run("evaluate m new.csv --json").json, mercer.load("m").predict(new)
    expected = metrics.precision_recall_fscore_support(new.grade, predicted, average="macro")[:3]
    assert [found[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)
    assert 0.75 < found["roc_auc"] < 1


def test_a_rare_class_gets_a_notice_until_something_is_done_about_it(run, train):
    assert "'fraud' has only 5.9% of the rows" in train("claim").err
    assert "accuracy hides" in run("evaluate m new.csv").err
    assert "accuracy hides" not in train("claim", options="--threshold f1").err
    assert "accuracy hides" not in train("wet").err


@pytest.mark.parametrize(
    "more", ["", "--tune --gamma 0.1", "--components 30", "-e nu-svc --nu 0.08"]
)
def test_a_threshold_gives_the_recall_on_new_rows(run, train, new, more):
    report = train("claim", options=f"--threshold recall=0.8 {more}").out
    assert "fraud where the score is below" in report
    assert ("Search" in report) == ("tune" in more)
    assert 0.65 < run("evaluate m new.csv --json").json["recall"] < 0.92
    threshold, table = (
        run("inspect m --json").json["threshold"],
        run("predict m new.csv --scores").table,
    )
    assert threshold["rule"] == "recall=0.8"
    assert ((table.score < threshold["value"]) == (table.prediction == "fraud")).all()
    run("export m -o m.onnx")
    labels = onnxruntime.InferenceSession("m.onnx").run(
        ["predict"], {"a": new.a.to_numpy(), "b": new.b.to_numpy()}
    )
    assert labels[0].tolist() == table.prediction.tolist()


def test_labels_that_are_not_the_most_probable_get_a_notice(run, train):
    assert (
        "not the most probable" in train("claim", options="--threshold cost=20 --probability").err
    )
    result = run("predict m new.csv --probabilities")
    differ = (result.table.probability_fraud > 0.5) != (result.table.prediction == "fraud")
    assert f"In {differ.sum():,} of 2,000 predictions" in result.err
    assert "probable" not in run("predict m new.csv").err


def test_scoring_decides_what_tuning_picks(run, train):
    found = train("claim", options="--tune --scoring average_precision --json --holdout 0").json
    search = mercer.load("m").estimator_
    assert (search.scoring, search.pos_label_) == ("average_precision", "fraud")
    assert 0.4 < found["search"]["best_score"] < 0.9  # that of 'ok' would be near 1


def test_intervals(run, train, new):
    assert 0.82 < train("cost", options="--coverage 0.9 --json").json["holdout"]["coverage"] < 0.97
    table, found = run("predict m new.csv").table, run("evaluate m new.csv --json").json
    np.testing.assert_allclose(table[["lower", "upper"]], mercer.load("m").predict_interval(new))
    assert found["coverage"] == new.cost.between(table.lower, table.upper).mean()
    assert found["coverage"] == pytest.approx(0.9, abs=0.04)
    assert "90%, calibrated on 800 held-out rows" in run("inspect m").out


@pytest.mark.parametrize("target", ["cost", "grade"])
def test_a_compressed_model_is_calibrated_again(run, train, new, target):
    train(target, options="--coverage 0.9")
    assert "--calibration FILE" in run("compress m -o small", status=1).err
    new[:1000].to_csv("held.csv", index=False)
    new[1000:].to_csv("rest.csv", index=False)
    shown = run("compress m --components 8 --calibration held.csv -o small").out
    assert "calibrated on 1,000 held-out rows" in shown
    assert 0.86 < run("evaluate small rest.csv --json").json["coverage"] < 0.96
    same = mercer.compress(mercer.load("m"), 8, calibration=(new[:1000], new[target][:1000]))
    method = "predict_interval" if target == "cost" else "predict_set"
    np.testing.assert_allclose(
        getattr(mercer.load("small"), method)(new), getattr(same, method)(new)
    )


def test_sets(run, train, new):
    train("grade", options="--coverage 0.9")
    model = mercer.load("m")
    expected = [model.classes_[row].tolist() for row in model.predict_set(new)]
    assert run("predict m new.csv").table.set.str.split("|").tolist() == expected
    lines = run("predict m new.csv --json").out.splitlines()
    assert [json.loads(line)["set"] for line in lines] == expected
    assert run("evaluate m new.csv --json").json["coverage"] == pytest.approx(0.9, abs=0.04)


def test_labels_in_sets_stay_text(run):
    table = write("old.csv", 200)
    table.assign(y=table.wet.map({0: "a|b", 1: "=c"}))[["a", "b", "y"]].to_csv("t.csv", index=False)
    run("train t.csv -t y --coverage 0.99")
    assert '["=c", "a|b"]' in run("predict t.mercer t.csv").table.set.tolist()


def test_one_class_false_alarms(run, train):
    assert train(options="-e one-class --coverage 0.95") == train(options="-e one-class")
    table = run("predict m new.csv").table
    assert ((table.p_value <= 0.05) == (table.prediction == -1)).all()
    assert run("evaluate m new.csv --json").json["outlier_share"] == pytest.approx(0.05, abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("anomaly", "normal", "flag"), [("bad", "", "--positive bad"), ("1", "0", ""), ("-1", "1", "")]
)
def test_one_class_tuning_by_a_few_labels(run, anomaly, normal, flag):
    rows = np.random.default_rng(0).normal(size=(400, 2)) + np.tile([[4, 0], [-4, 0]], (200, 1))
    rows[:20] = np.random.default_rng(1).normal(0, 0.3, (20, 2))
    pd.DataFrame(rows, columns=["a", "b"]).assign(y=[anomaly] * 20 + [normal] * 380).to_csv(
        "t.csv", index=False
    )
    found = run(f"train t.csv -e one-class -t y --coverage 0.95 --tune --json {flag}").json
    assert found["search"]["best_score"] > 0.95
    assert found["holdout"]["recall"] == 1
    assert found["conformal"]["rows"] == found["fitted_rows"] == 380
    assert run(f"evaluate t.mercer t.csv -t y --json {flag}").json["recall"] > 0.9


@pytest.mark.slow
def test_several_numbers(run, train, new):
    found = train("cost", "time", options="--coverage 0.8 --json").json
    assert list(found["outputs"]) == list(found["holdout"]["outputs"]) == ["cost", "time"]
    table, scores = run("predict m new.csv").table, run("evaluate m new.csv --json").json
    assert scores == run("evaluate m new.csv -t time -t cost --json").json
    assert scores["r2"] == pytest.approx(mercer.load("m").score(new, new[["cost", "time"]]))
    assert "has 2 targets, and --target names 1" in run("evaluate m new.csv -t cost", status=1).err
    assert "Choose one with --target" in run("plot m new.csv", status=1).err
    assert "tube" in run("plot m new.csv -t time").err
    assert "a model of one target" in run("export m --format libsvm", status=1).err
    report = run("compress m new.csv -o small --components 30 --calibration new.csv").out
    assert report.count("Agreement") == 2
    for name, own in run("evaluate small new.csv --json").json["outputs"].items():
        assert own["coverage"] == pytest.approx(0.8, abs=0.02)
        assert own["r2"] == pytest.approx(scores["outputs"][name]["r2"], abs=0.05)
    for name in "cost", "time":
        train(name, options="--coverage 0.8")
        alone = run("predict m new.csv").table.add_suffix(f"_{name}")
        np.testing.assert_allclose(table[alone.columns], alone)


def test_several_labels(run, train, new):
    report = train("claim", "grade", "wet", options="--probability").out
    assert "classification of claim, grade, wet" in report
    table, scores = (
        run("predict m new.csv --probabilities --scores").table,
        run("evaluate m new.csv --json").json,
    )
    assert list(table)[:4] == [
        "prediction_claim",
        "probability_claim_fraud",
        "probability_claim_ok",
        "score_claim",
    ]
    right = [table[f"prediction_{name}"] == new[name] for name in ("claim", "grade", "wet")]
    assert scores["subset_accuracy"] == np.all(right, axis=0).mean()
    assert scores["outputs"]["wet"]["accuracy"] == right[2].mean() > 0.8


def test_only_rows_that_lack_all_the_targets_are_left_out(run):
    table = write("old.csv", 100)[["a", "b", "cost", "time"]]
    table.loc[:2, "cost"] = table.loc[2:5, "time"] = np.nan
    table.to_csv("t.csv", index=False, header=False)
    assert run("train t.csv -t 3 -t 4 --json").json["rows"] == 99
    scores = run("evaluate t.mercer t.csv --json").json
    assert [each["rows"] for each in (scores, *scores["outputs"].values())] == [99, 97, 96]
    assert pd.read_csv(io.StringIO(run("predict t.mercer t.csv").out)).shape == (100, 2)


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ("claim", "--threshold 0.3", "--threshold must be f1"),
        ("grade", "--threshold f1", "--threshold is for two classes, and there are 3"),
        ("cost", "--threshold f1", "this is no classifier"),
        ("grade", "--positive top", "--positive is for two classes"),
        ("claim", "--positive theft", "not one of the classes 'fraud', 'ok'"),
        ("claim", "--scoring f1", "needs --tune"),
        ("claim", "--tune --scoring auc_roc", "none of scikit-learn's scorers"),
        ("claim", "--tune --scoring r2", "does not suit the task"),
        ("cost", "--tune --scoring f1", "does not suit the task"),
        ("claim", "--tune --scoring neg_log_loss", "needs --probability"),
        ("grade", "--tune --scoring f1", "For 3, use f1_macro"),
        ("cost", "--tune --scoring neg_mean_poisson_deviance", "Use --no-scale"),
        ("cost", "--coverage 90", "--coverage must be a share"),
        ("cost", "--coverage 0.9999", "--coverage 0.9999 needs at least 9,999 held-out rows"),
        ("cost", "--coverage 0.9 --checkpoint c", "--checkpoint is for one long fit"),
        ("cost", "--threshold f1", "--threshold is for two classes"),
        ("claim cost", "", "'claim' looks like classes, and 'cost' like numbers"),
        ("claim", "-e one-class --nu 0.1 --tune", "give --coverage, and a --target"),
        ("", "-e one-class --checkpoint c", "Give --nu"),
        ("grade", "-e one-class --coverage 0.9", "Say with --positive which of"),
    ],
)
def test_mistakes_are_named(train, tmp_path, targets, options, message):
    assert message in train(*targets.split(), options=options, status=1).err
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("kind", ["roc", "precision-recall", "calibration"])
def test_the_curves(run, train, tmp_path, kind):
    train("claim", options="--probability")
    run(f"plot m new.csv --kind {kind} --positive ok -o p.svg")
    assert "<!-- ok" in (tmp_path / "p.svg").read_text()


def test_the_help_starts_with_the_few_options_that_most_people_need(run):
    first, *others = run("train --help").out.split("╭─ ")[2:]
    assert [word for word in first.split() if word.startswith("--")] == [
        *("--target", "--output", "--tune", "--json", "--help")
    ]
    assert [panel.split(" ─")[0] for panel in others[:2]] == [
        "Validation",
        "Decisions and uncertainty",
    ]


def test_the_recall_on_adult_with_few_positives(run, shared_data):
    table = pd.read_csv(shared_data / "adult-train.csv.gz")
    rich = table[table.income == ">50K"]
    dropped = rich.sample(len(rich) - (len(table) - len(rich)) * 5 // 95, random_state=0)
    table.drop(dropped.index).to_csv("thin.csv", index=False)
    run("train thin.csv -t income --threshold recall=0.8 --holdout 0")
    assert (
        0.75
        < run("evaluate thin.mercer --json", shared_data / "adult-test.csv.gz").json["recall"]
        < 0.86
    )


@pytest.mark.slow
def test_the_model_keeps_its_positive_class_and_its_label_of_anomalies(run, train, new):
    train("claim")
    new.assign(claim=new.claim.map({"ok": "fraud", "fraud": "ok"})).to_csv("flip.csv", index=False)
    assert run("evaluate m flip.csv --json").json["positive"] == "fraud"
    new[["a", "b"]].assign(y=np.where(new.a > 2.5, 1, -1)).to_csv("t.csv", index=False)
    line = "train t.csv -t y -e one-class --coverage 0.95"
    assert "Say with --positive" in run(line, status=1).err
    run(f"{line} --positive 1 --tune --scoring average_precision")
    assert run("evaluate t.mercer t.csv -t y --json").json["roc_auc"] > 0.9
    assert "must be roc_auc or" in run(f"{line} --positive 1 --tune --scoring f1", status=1).err
