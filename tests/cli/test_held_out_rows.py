"""By default, what `mercer train` and `TableModel` report holds on rows that they have not seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import mercer
from mercer.io import TableModel

SEEDS = range(4)
pytestmark = pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")


def noisy(random, size, cut=0.0):
    table = pd.DataFrame(random.normal(size=(size, 8))).add_prefix("x")
    return table.assign(y=(table.x0 + random.normal(size=size) > cut).astype(int))


def patients(random, size=80):
    """Eight similar visits of each."""
    table = noisy(random, size).take(np.arange(size).repeat(8))
    table.iloc[:, :8] += 0.05 * random.normal(size=(8 * size, 8))
    return table.assign(patient_id=1000 + table.index).sample(frac=1, random_state=random)


def copied(random):
    return pd.concat([noisy(random, 300)] * 3).sample(frac=1, random_state=random)


def oversampled(random):
    table = noisy(random, 500, cut=1.8)
    return pd.concat([table, *[table[table.y == 1]] * 7]).sample(frac=1, random_state=random)


def walk(random, clock="date"):
    """Return 1,000 days, and the 200 after them. The features drift too, and so tell the day."""
    table = pd.DataFrame(random.normal(size=(1200, 4)).cumsum(axis=0), columns=[*"abcy"])
    seconds = 1_600_000_000 + 86_400 * np.arange(1200)
    clocks = {"date": pd.to_datetime(seconds, unit="s"), "s": seconds, "ms": 1000 * seconds}
    table["when"] = clocks[clock]
    return table[:1000], table[1000:]


@pytest.fixture
def both(run):
    """Return the report of training, and the saved model's scores on new rows."""

    def both(table, new, options=""):
        table.to_csv("old.csv", index=False)
        new.to_csv("new.csv", index=False)
        report = run(f"train old.csv -t y --json {options}").json
        return report, run("evaluate old.mercer new.csv --json").json

    return both


def means(pairs, score):
    reported = [(report["holdout"] or report["cv"])[score] for report, _ in pairs]
    return np.mean(reported), np.mean([later[score] for _, later in pairs])


def randoms(seeds=SEEDS):
    return map(np.random.default_rng, seeds)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--cv 4", "--ignore patient_id", "--tune --gamma 0.2"])
def test_a_repeating_identifier_groups_the_rows(both, options):
    pairs = [both(patients(r), patients(r, 200), options) for r in randoms()]
    reported, later = means(pairs, "accuracy")
    assert reported == pytest.approx(later, abs=0.1)
    assert {(each["split"], each["split_column"]) for each, _ in pairs} == {("group", "patient_id")}


@pytest.mark.slow
def test_the_score_holds_for_patients_with_later_numbers(both):
    def later(random):
        table = patients(random, 200)
        return table.assign(patient_id=table.patient_id + 80)

    pairs = [both(patients(r), later(r), "--cv 5") for r in map(np.random.default_rng, range(10))]
    reported, found = means(pairs, "accuracy")
    assert reported == pytest.approx(found, abs=0.03)
    assert all(list(report["ignored"]) == ["patient_id"] for report, _ in pairs)


def test_the_number_of_a_group_is_a_feature_only_on_request():
    X = patients(np.random.default_rng(0))
    y, renumbered = X.pop("y"), X.assign(patient_id=X.patient_id + 80)
    with pytest.warns(mercer.io.DataWarning, match="Ignored 'patient_id'.*category"):
        model = TableModel(mercer.SVC()).fit(X, y)
    np.testing.assert_array_equal(model.decision_function(renumbered), model.decision_function(X))
    asked = TableModel(mercer.SVC(), kinds={"patient_id": "number"}).fit(X, y)
    assert "patient_id" in asked.get_feature_names_out()
    alone = TableModel(mercer.SVC()).fit(X[["patient_id"]], y)
    assert "patient_id=1000" in alone.get_feature_names_out()


def test_a_store_is_a_category_when_the_rows_are_shuffled(both):
    random = np.random.default_rng(0)
    store = random.integers(0, 20, 600)
    table = noisy(random, 600).assign(store_id=store, y=store % 2)
    report, later = both(table[:400], table[400:], "--shuffle -k linear")
    assert report["holdout"]["accuracy"] == later["accuracy"] == 1
    assert mercer.load("old.mercer").kinds == {"store_id": "category"}


def test_the_report_says_how_it_split_and_options_override_that(run):
    table = patients(np.random.default_rng(0))
    table.assign(ward=table.patient_id % 5, t=np.arange(640)).to_csv("p.csv", index=False)
    said = run("train p.csv -t y").out
    assert "in whole groups, since 'patient_id' looks like an identifier of 80 groups" in said
    shuffled = run("train p.csv -t y --shuffle --json").json
    assert (shuffled["split"], shuffled["holdout"]["accuracy"] > 0.9) == ("shuffled", True)
    assert "patient_id" in [column["name"] for column in shuffled["columns"]]
    assert "in whole groups, as --group ward asks" in run("train p.csv -t y --group ward").out
    assert "forward in time, as --time t asks" in run("train p.csv -t y --time t").out


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"visit_id": lambda n: n // 2, "patient_id": lambda n: n // 8}, "patient_id"),
        ({"item_id": lambda n: n % 23, "user_id": lambda n: n // 8}, "user_id"),
        (
            {"userId": lambda n: np.where(n % 9, "u" + (n // 8).astype(str).astype(object), "")},
            "userId",
        ),
        ({"site_id": lambda n: n % 9}, None),
        ({"age": lambda n: n // 8}, None),
        ({"id": lambda n: n}, None),
        ({"index": lambda n: n // 8 / 10}, None),
        ({"customer_id": lambda n: np.maximum(n // 8, 40)}, None),
    ],
)
@pytest.mark.parametrize("ignored", [False, True])
def test_which_identifier_groups_the_rows(run, columns, found, ignored):
    table = noisy(np.random.default_rng(0), 400)
    table = table.assign(**{name: make(np.arange(400)) for name, make in columns.items()})
    table.to_csv("t.csv", index=False)
    options = [f"--ignore={name}" for name in columns if ignored]
    assert run("train t.csv -t y --json", *options).json["split_column"] == found


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-C 30", "--tune --gamma 0.5", "-C 30 --coverage 0.9"])
def test_copies_stay_together(both, options):
    seeds = range(12)  # each holds out only 60 distinct rows
    pairs = [both(copied(r), noisy(r, 1000), options) for r in randoms(seeds)]
    reported, later = means(pairs, "accuracy")
    assert reported == pytest.approx(later, abs=0.06)
    assert {report["split"] for report, _ in pairs} == {"copies"}
    if "coverage" in options:
        assert means(pairs, "coverage")[1] > 0.87


def test_the_recall_of_an_oversampled_class(both):
    pairs = [both(oversampled(r), noisy(r, 2000, 1.8), "-C 10 --cv 5") for r in randoms()]
    reported, later = means(pairs, "recall")
    assert reported == pytest.approx(later, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("clock", "step"), [("date", 1), ("date", -1), ("s", -1), ("ms", 1)])
def test_rows_in_time_are_scored_on_later_ones(both, clock, step):
    walks = [walk(random, clock) for random in randoms()]
    pairs = [both(past[::step], future, "-k rbf --coverage 0.9") for past, future in walks]
    assert {(report["split"], report["forward"]) for report, _ in pairs} == {("time", None)}
    assert max(means(pairs, "r2")) < 0.3
    reported, later = means(pairs, "coverage")
    assert min(reported, later) > 0.8


@pytest.mark.parametrize("clock", ["date", "s"])
def test_a_time_that_is_ignored_still_orders_the_rows(run, clock):
    past, _ = walk(np.random.default_rng(0), clock)
    past.assign(when=past.when.astype(object).where(past.index != 7)).to_csv("w.csv", index=False)
    assert run("train w.csv -t y --ignore when --json").json["split"] == "time"


def test_time_wins_over_an_identifier_unless_the_classes_are_in_turn(run):
    table = patients(np.random.default_rng(0))
    days = pd.date_range("2020-01-01", periods=640)
    table.assign(day=days).to_csv("mixed.csv", index=False)
    table.sort_values("y").assign(day=days).to_csv("sorted.csv", index=False)
    found = [run(f"train {name}.csv -t y --json").json["split"] for name in ("mixed", "sorted")]
    assert found == ["time", "group"]


def test_dates_in_no_order_add_the_forward_score(run):
    past, _ = walk(np.random.default_rng(0))
    past.sample(frac=1, random_state=0).to_csv("w.csv", index=False)
    found, asked = (run(f"train w.csv -t y --json {flag}").json for flag in ("", "--time when"))
    assert found["forward"] == {"column": "when", **asked["holdout"]}
    assert found["forward"]["r2"] < found["holdout"]["r2"] - 0.5
    assert "on 200 later rows, as with --time when" in run("train w.csv -t y").out
    assert run("train w.csv -t y --shuffle --json").json["forward"] is None


def test_tiny_classes_are_held_out_as_often_as_the_others(both):
    def table(random):
        y = np.r_[np.arange(3).repeat(100), np.arange(3, 103).repeat(2)]
        x = np.where(y < 3, 5 * y, -5) + random.normal(size=500)
        return pd.DataFrame({"x": x, "y": [f"c{label}" for label in y]})

    reported, later = means([both(table(r), table(r)) for r in randoms()], "accuracy")
    assert reported == pytest.approx(later, abs=0.03)


def test_the_curve_of_components_keeps_groups_whole(run):
    for random in randoms():
        table = patients(random, 150).rename(columns={"patient_id": "g"})
        table.assign(y=random.integers(0, 2, 2000)[table.g]).to_csv("g.csv", index=False)
        result = run("train g.csv -t y --components 200 -C 100 --group g --json")
        assert result.json["validation_curve"]["score"][-1] < 0.75


@pytest.mark.slow
def test_a_recall_holds_on_a_few_coarse_columns(both):
    def table(random, size):
        shift, line, resin = (random.integers(0, levels, size) for levels in (2, 2, 3))
        columns = {"shift": shift, "line": line, "resin": resin}
        found = pd.DataFrame(columns).map("level{}".format)
        return found.assign(
            y=(random.random(size) < 0.04 + 0.04 * shift + 0.03 * resin).astype(int)
        )

    pairs = [both(table(r, 1000), table(r, 4000), "--threshold recall=0.8") for r in randoms()]
    assert min(later["recall"] for _, later in pairs) > 0.7
    reported, later = means(pairs, "recall")
    assert reported == pytest.approx(later, abs=0.12)


@pytest.mark.parametrize(
    "options", ["--cv 20", "--tune", "--threshold f1", "--probability", "--components 10"]
)
def test_a_few_groups_that_were_found_stop_no_command(run, options):
    patients(np.random.default_rng(0), 10).to_csv("p.csv", index=False)
    assert run(f"train p.csv -t y --json {options}").json["split"] == "group"


def test_a_few_groups_that_were_found_stop_no_default_alarm(run):
    patients(np.random.default_rng(0), 12).drop(columns="y").to_csv("p.csv", index=False)
    result = run("train p.csv -e one-class --json")
    assert (result.json["split"], result.json["conformal"]["rows"]) == ("group", 96)
    assert "calibrated on its rows" in result.err
    assert "--shuffle" in run("train p.csv -e one-class --coverage 0.95", status=1).err


def test_too_few_groups_for_a_coverage_name_the_way_out(run):
    patients(np.random.default_rng(0), 12).to_csv("p.csv", index=False)
    assert "--shuffle" in run("train p.csv -t x0 --coverage 0.95", status=1).err
    run("train p.csv -t x0 --coverage 0.95 --shuffle")


@pytest.mark.parametrize("make", [patients, copied])
def test_a_table_model_searches_on_whole_units(make):
    def fitted(table, cv=None, **given):
        search = mercer.SVCCV(Cs=[1, 30], gammas=[0.1, 0.5], cv=cv)
        return TableModel(search).fit(table.drop(columns="y"), table.y, **given)

    reported, later = [], []
    for random in randoms():
        model, new = fitted(table := make(random)), patients(random, 200)
        reported.append(model.estimator_.best_score_)
        later.append(model.score(new, new.y))
    assert np.mean(reported) == pytest.approx(np.mean(later), abs=0.07)
    assert fitted(table, KFold(5)).estimator_.best_score_ > 0.9
    assert fitted(table, groups=np.arange(len(table))).estimator_.best_score_ > 0.9


@pytest.mark.parametrize(("clock", "step"), [("date", 1), ("s", -1)])
def test_a_table_model_covers_later_days(clock, step):
    covered = []
    for past, future in (walk(random, clock) for random in randoms()):
        past = past[::step]
        model = TableModel(mercer.Conformal(mercer.SVR())).fit(past.drop(columns="y"), past.y)
        low, high = model.predict_interval(future).T
        covered.append(np.mean((low <= future.y) & (future.y <= high)))
    assert np.mean(covered) > 0.8
