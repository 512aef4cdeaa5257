import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_predict, cross_val_score

import mercer
from mercer._folds.splits import folds_of
from mercer._folds.units import each_row
from mercer._validation.scores import r2_interval, share_interval
from mercer.io import TableModel


@pytest.fixture
def series(run):
    """A random walk, in no order, with two rows a day."""
    random, days = np.random.default_rng(0), np.arange(600) // 2
    table = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    table["x"] = random.normal(size=600)
    table["y"] = table.x + random.normal(size=300).cumsum()[days]
    table.sample(frac=1, random_state=0).to_csv("s.csv", index=False)
    return table


def test_time_scores_the_future(run, series):
    shuffled, forward = (run(f"train s.csv -t y --json {flag}") for flag in ("", "--time day"))
    in_file = series.sample(frac=1, random_state=0)  # since the order changes the rounding
    past, future = in_file[in_file.index < 480], series[480:]
    model = TableModel().fit(past[["day", "x"]], past.y)
    assert forward.json["holdout"]["r2"] == pytest.approx(model.score(future, future.y), abs=0.01)
    assert shuffled.json["holdout"]["r2"] > forward.json["holdout"]["r2"] + 0.3


def test_tuning_and_calibration_follow_the_time(run, series):
    options = "-t y --tune -C 1 --epsilon 0.1 --json"
    shuffled, forward = (
        run(f"train s.csv {options} {f}").json for f in ("", "--time 1 --coverage 0.9")
    )
    assert forward["search"]["best_score"] < 0.5 < shuffled["search"]["best_score"]
    assert forward["conformal"]["rows"] == 500


@pytest.mark.parametrize("options", ["", "--cv 3", "--tune", "--threshold f1"])
def test_groups_are_never_on_both_sides(run, options):
    random, person = np.random.default_rng(0), np.arange(400) // 4
    table = pd.DataFrame(random.normal(size=(100, 6))[person]).add_prefix("x")
    table["y"] = random.integers(0, 2, 100)[person]
    table.assign(person=[f"p{n}" for n in person]).to_csv("g.csv", index=False)
    line = f"train g.csv -t y --gamma 1 --json {options}"
    leaky, honest = (
        run(line, "--ignore", "person", "--shuffle").json,
        run(line, "--group", "person").json,
    )
    key = "cv" if "cv" in options else "holdout"
    assert honest[key]["accuracy"] < 0.75 < 0.9 < leaky[key]["accuracy"]
    assert "person" in honest["ignored"]
    if "tune" in options:
        assert honest["search"]["best_score"] < 0.75


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
def test_a_weight_counts_a_row_so_many_times(run, series, kernel):
    table = series.drop(columns="day").assign(n=np.arange(600) % 3)
    table.to_csv("w.csv", index=False)
    table.loc[table.index.repeat(table.n), ["x", "y"]].to_csv("r.csv", index=False)
    run(f"train w.csv -t y --weight n --tol 1e-8 -k {kernel}")
    run(f"train r.csv -t y --tol 1e-8 -k {kernel}")
    np.testing.assert_allclose(*(run(f"predict {m}.mercer w.csv").table for m in "wr"), atol=1e-5)


@pytest.mark.parametrize(
    "options", ["-k rbf", "-e nu-svr", "-k rbf --components 20", "--tune --gamma 1"]
)
def test_weights_far_from_one_count_by_their_ratios(run, series, options):
    costs, predictions = [], []
    for size in 1, 2**-13, 2**10:
        series[["x", "y"]].assign(n=[0.5 * size, 1.5 * size] * 300).to_csv("w.csv", index=False)
        found = run(f"train w.csv -t y --weight n --holdout 0 --tol 1e-8 --json {options}").json
        costs.append(found["parameters"]["C"] * size)
        assert costs[-1] == pytest.approx(costs[0])
        predictions.append(run("predict w.mercer w.csv").table)
        np.testing.assert_allclose(predictions[-1], predictions[0], atol=1e-4)


def test_cv_is_scikit_learns_cross_validation_of_the_whole_fit(run, series):
    series[["x", "y"]][:40].to_csv("few.csv", index=False)
    found = run("train few.csv -t y -k rbf --cv 4 --seed 3 --tol 1e-8 --json").json
    given = TableModel(mercer.SVR(tol=1e-8)), series[["x"]][:40], series.y[:40]
    folds = folds_of(each_row(40), 4, None, 3)
    expected = cross_val_score(*given, cv=folds)
    assert found["holdout"] is None
    np.testing.assert_allclose(found["cv"]["by_fold"]["r2"], expected, atol=1e-5)
    assert found["cv"]["std"]["r2"] == pytest.approx(expected.std(ddof=1), abs=1e-5)
    assert found["cv"]["r2"] == pytest.approx(
        r2_score(given[2], cross_val_predict(*given, cv=folds)), abs=1e-5
    )
    assert "40 rows in 40 folds" in run("train few.csv -t y --cv 40").out


def test_cv_makes_the_search_again_in_each_fold(run):
    X, y = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4))).add_prefix("x"),
        np.arange(30) % 2,
    )
    X.assign(y=y).to_csv("noise.csv", index=False)
    found = run("train noise.csv -t y -k rbf --tune --cv 3 --json").json["cv"]
    expected, groups = [], each_row(20).as_groups(0)
    for train, test in folds_of(each_row(30), 3, y, 0):
        model = TableModel(mercer.SVCCV()).fit(X.iloc[train], y[train], groups=groups)
        expected.append(model.score(X.iloc[test], y[test]))
    assert found["by_fold"]["accuracy"] == expected


def test_a_class_that_a_fold_never_sees_counts_as_wrong(run, fruit):
    fruit.loc[0, "kind"] = "apple"
    fruit.to_csv("fruit.csv", index=False)
    found = run("train fruit.csv -t kind --cv 3 --probability --json").json["cv"]
    assert found["confusion_matrix"]["counts"][0][0] == 0
    assert found["accuracy"] > 0.9


@pytest.mark.parametrize(("hits", "size"), [(0, 10), (7, 10), (200, 200), (860, 1000)])
def test_a_share_gets_wilsons_interval(hits, size):
    expected = stats.binomtest(hits, size).proportion_ci(method="wilson")
    found = share_interval(np.arange(size) < hits, np.ones(size), np.arange(size))
    np.testing.assert_allclose(found, expected, atol=1e-7)
    units = np.arange(size).repeat(5)  # copies of a row say nothing more
    np.testing.assert_allclose(
        share_interval(units < hits, np.ones(5 * size), units), expected, atol=1e-7
    )


@pytest.mark.parametrize("copies", [1, 5])
def test_the_interval_of_r2_covers(copies):
    units, hits = np.arange(100).repeat(copies), []
    for seed in range(150):
        signal, noise = np.random.default_rng(seed).normal(size=(2, 100))[:, units]
        low, high = r2_interval(2 * signal + noise, 2 * signal, np.ones(units.size), units)
        hits.append(low < 0.8 < high)
    assert 0.9 < np.mean(hits) < 0.99


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--time farm", "--time needs dates or numbers, and 'farm' holds"),
        ("--time sugar", "line 5, column 'sugar': the time is empty"),
        ("--group sugar", "line 5, column 'sugar': the group is empty"),
        ("--weight sugar", "line 5, column 'sugar': a weight must be a number of 0 or more"),
        ("--weight farm", "is not a number"),
        ("--group kind", "cannot also be given to --group"),
        ("--group farm --time picked", "by --group, by --time or by --shuffle"),
        ("--group farm --shuffle", "Give one of them"),
        ("--group farm --cv 3", "--cv 3 is too many: these groups allow 2 folds"),
        ("--group farm --tune", "cannot be cross-validated: with 1 group"),
        ("--cv 91", "these rows allow 90 folds"),
        ("--cv 3 --holdout 0.3", "--holdout would have no effect"),
        ("--cv 3 --checkpoint c", "--checkpoint is for one long fit"),
        ("--time mass --holdout 0.9", "leaves only the class 'melon'"),
    ],
)
def test_mistakes_are_named(run, fruit, options, message):
    assert message in run(f"train fruit.csv -t kind {options}", status=1).err


def test_probabilities_are_calibrated_on_whole_groups(run):
    random, person = np.random.default_rng(0), np.arange(400) // 4
    table = pd.DataFrame(random.normal(size=(100, 6))[person]).add_prefix("x")
    table.assign(y=random.integers(0, 2, 100)[person], g=person).to_csv("g.csv", index=False)
    for split in "--group g", "--time g --ignore g":
        found = run(f"train g.csv -t y -C 100 --probability --cv 3 --json {split}").json["cv"]
        assert found["log_loss"] < 0.9
        assert found["roc_auc"] == pytest.approx(np.mean(found["by_fold"]["roc_auc"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        "--threshold f1",
        "--tune --scoring roc_auc",
        "--coverage 0.8",
        "-e one-class --coverage 0.9 --tune",
    ],
)
def test_a_rare_class_may_start_late(run, options):
    x, t = np.random.default_rng(0).normal(size=500), np.arange(500)
    pd.DataFrame({"t": t, "x": x, "y": (x > 1) & (t > 150)}).to_csv("late.csv", index=False)
    assert run(f"train late.csv -t y --time t --json {options}").json["holdout"]["roc_auc"] > 0.8


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d"])
def test_a_few_rows_out_of_place_leave_the_split_forward(run, series, spelling):
    table = series.assign(day=series.day.dt.strftime(spelling))
    table.iloc[np.r_[:100, 103, 101, 102, 100, 104:600]].to_csv("near.csv", index=False)
    assert run("train near.csv -t y --json").json["split"] == "time"


def test_a_frames_index_of_dates_orders_its_rows(series):
    search = mercer.SVRCV(Cs=[1], gammas=[1], epsilons=[0.1])
    model = TableModel(search).fit(series.set_index("day")[["x"]], series.y.to_numpy())
    assert np.isnan(model.estimator_.out_of_fold_values_).sum() == 100  # the first period


def test_a_log_of_visits_is_scored_on_new_patients_too(run, series):
    random = np.random.default_rng(0)
    patient = random.integers(0, 80, 600)
    table = pd.DataFrame(random.normal(size=(80, 6))[patient]).add_prefix("x")
    table = table.assign(day=series.day, patient_id=patient, y=random.integers(0, 2, 80)[patient])
    table.to_csv("log.csv", index=False)
    found = run("train log.csv -t y -C 10 --json").json
    assert found["new_groups"]["accuracy"] < 0.75 < 0.9 < found["holdout"]["accuracy"]
    assert "as with --group patient_id" in " ".join(run("train log.csv -t y").out.split())
