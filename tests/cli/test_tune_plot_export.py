"""`mercer train --tune`, `mercer plot`, `mercer export`, and the way to LIBSVM's commands."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import mercer
from mercer import SVC, SVCCV
from mercer._folds.units import each_row
from mercer.io import TableModel, write_libsvm

from samples import held_out_split


def test_the_search_never_sees_the_held_out_rows_and_the_refit_sees_all(run, fruit):
    result = run("train fruit.csv -t kind -k rbf --tune --ignore price --json").json
    X, (kept, held) = (
        fruit.drop(columns=["id", "kind", "price"]),
        held_out_split(90, fruit.kind, 0.2, 0),
    )
    groups = each_row(kept.size).as_groups(0)  # which give the command's folds
    trial = TableModel(SVCCV()).fit(X.iloc[kept], fruit.kind[kept], groups=groups)
    assert result["search"]["best_params"] == trial.estimator_.best_params_
    assert result["search"]["best_score"] == trial.estimator_.best_score_
    assert result["holdout"]["accuracy"] == trial.score(X.iloc[held], fruit.kind[held])
    final = TableModel(SVC(**trial.estimator_.best_params_)).fit(X, fruit.kind)
    np.testing.assert_array_equal(
        mercer.load("fruit.mercer").decision_function(X), final.decision_function(X)
    )
    assert "cross-validated score" in run("inspect fruit.mercer").out


@pytest.mark.parametrize(
    ("options", "searched"),
    [
        ("price -k rbf -C 2 --epsilon 0.05", {"gamma"}),
        ("price", {"C"}),
        ("kind --gamma 0.1 --multi-class ovr --balanced --probability", {"C"}),
        ("kind -C 1 -k laplacian", {"kernel__gamma"}),
        ("kind -k laplacian --gamma 1", {"C"}),
        ("kind -k matern --length-scale 1", {"C"}),
        ("kind --sigma 1", {"C"}),
        ("kind -k RBF(0.5)", {"C"}),
        ("kind -C 1 --text farm", {"kernel__k1__kernel__gamma", "kernel__k2__kernel__kernel__k"}),
    ],
)
def test_the_search_covers_what_the_options_leave_open(run, fruit, options, searched):
    run(f"train fruit.csv --tune -t {options}")
    tried = mercer.load("fruit.mercer").estimator_.cv_results_["params"]
    assert {name for name in tried[0] if len({each[name] for each in tried}) > 1} == searched
    assert len(run("predict fruit.mercer fruit.csv").table) == 90


def test_one_class_has_nothing_to_tune_by(run, fruit):
    assert "needs a target" in run("train fruit.csv -e one-class --tune", status=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "estimator", "searched"),
    [
        ("-t kind -e nu-svc", "NuSVC", {"nu", "gamma"}),
        ("-t kind --nu 0.2", "NuSVC", {"nu", "gamma"}),
        ("-t mass -e nu-svr", "NuSVR", {"nu", "C", "gamma"}),
        ("-t mass -e quantile-svr -k linear", "QuantileSVR", {"C"}),
        ("-t mass --quantile 0.8 -k laplacian", "QuantileSVR", {"C", "kernel__gamma"}),
    ],
)
def test_every_estimator_with_a_target_is_tuned(run, fruit, options, estimator, searched):
    result = run(f"train fruit.csv {options} --tune --json").json
    assert (result["estimator"], set(result["search"]["best_params"])) == (estimator, searched)
    assert result["search"] == run("inspect fruit.mercer --json").json["search"]
    assert ("--nu" in options) == (result["parameters"].get("nu") == 0.2)


@pytest.mark.parametrize(
    ("training", "drawing", "kind", "words"),
    [
        ("-t kind", "fruit.csv --column MASS --column sugar", "regions", ["papaya", "sugar"]),
        ("-t kind --multi-class ovr", "fruit.csv", "claims", ["pumpkin"]),
        ("-t farm", "fruit.csv", "boundary", ["Süd"]),
        ("-e one-class", "fruit.csv", "boundary", ["OneClassSVM"]),
        ("-t price", "fruit.csv --column mass", "tube", ["price", "mass"]),
        ("-t price", "fruit.csv --kind gram", "gram", ["Spectrum"]),
        ("-t kind --tune -k linear", "", "search", ["C"]),
    ],
)
def test_each_model_gets_its_picture(run, fruit, training, drawing, kind, words):
    run(f"train fruit.csv --holdout 0 {training}")
    assert f"Wrote the {kind} picture" in run(f"plot fruit.mercer {drawing} -o a.svg").err
    assert all(word in Path("a.svg").read_text("utf-8") for word in words)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("fruit.csv --kind tube", "no tube picture. It has: regions, roc, precision-recall, gram"),
        ("--kind search", "needs --tune"),
        ("", "needs rows"),
        ("--kind shapes", "needs --kernel learned"),
        ("fruit.csv --column mass", "takes --column 2 times"),
        ("fruit.csv --column mass --column id", "The model has no column 'id'"),
        ("fruit.csv -o a.bmp", "must end in .png"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_explained(run, fruit, options, message):
    run("train fruit.csv --holdout 0 -t kind -k rbf")
    assert message in run(f"plot fruit.mercer {options}", status=1).err


def test_the_exported_graph_predicts_from_raw_columns(run, fruit):
    run("train fruit.csv -t kind --ignore picked --holdout 0")
    assert "takes 'mass', 'sugar', 'farm', 'price'" in run("export fruit.mercer").err
    session = onnxruntime.InferenceSession("fruit.onnx")
    inputs = {each.name: fruit[each.name].to_numpy() for each in session.get_inputs()}
    expected = run("predict fruit.mercer fruit.csv").table.prediction
    assert session.run(["predict"], inputs)[0].tolist() == expected.tolist()
    assert "scales 'mass'" in run("export fruit.mercer --format libsvm", status=1).err
    run("train fruit.csv -t kind -k spectrum --text farm --holdout 0")
    assert "Spectrum" in run("export fruit.mercer", status=1).err


def test_an_unscaled_model_goes_to_libsvm_whose_commands_get_their_own_flags(run, fruit):
    write_libsvm(fruit[["mass", "price"]] / 1000, np.arange(90) % 3 - 1, "data")
    run("train data --no-scale --gamma 0.5 -C 2 --holdout 0")
    run("export data.mercer --format libsvm -o exported")
    run("svm-train -q -g 0.5 -c 2 -h 0 -w-1 1 data")
    expected = run("predict data.mercer data").out.split()[1:]
    for model in ("exported", "data.model"):
        assert "Accuracy" in run(f"svm-predict data {model} out").out
        assert Path("out").read_text().split() == expected
    assert "-l" in run("svm-scale --help").out


def test_a_kernel_object_at_its_default_width_tunes_as_well_as_its_name(run):
    X = np.random.default_rng(0).normal(size=(200, 20))
    pd.DataFrame(X).add_prefix("x").assign(y=X[:, :5].sum(axis=1) > 0).to_csv("t.csv", index=False)
    named, built = (run(f"train t.csv -t y --tune -k {k} --json") for k in ("rbf", "RBF()"))
    assert built.json["holdout"]["accuracy"] >= named.json["holdout"]["accuracy"] - 0.05 > 0.8
    assert "--tune-kernel" not in built.err
