"""`mercer compress`, `mercer train --components`, and the advice that goes with them."""

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._cli import notices
from mercer._cli.batches import sample_of
from mercer.io import TableModel, write_libsvm


@pytest.fixture
def waves(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1100, 2)).round(4), columns=["a", "b"])
    table["site"] = random.choice(["north", "south"], len(table))
    height = np.sin(3 * table.a) + table.b + 0.2 * random.normal(size=len(table))
    table.assign(height=(100 * height).round(3)).to_csv(tmp_path / "height.csv", index=False)
    table.assign(tide=np.where(height > 0, "high", "low")).to_csv(
        tmp_path / "tide.csv", index=False
    )
    return table


@pytest.mark.parametrize("target", ["height", "tide"])
def test_compress_does_what_the_function_does(run, waves, target):
    run(f"train {target}.csv -t {target} --holdout 0")
    result = run(
        f"compress {target}.mercer {target}.csv -o small.mercer --components 16 --json"
    ).json
    expected = mercer.compress(mercer.load(f"{target}.mercer"), 16, X=waves)
    np.testing.assert_array_equal(
        mercer.load("small.mercer").predict(waves), expected.predict(waves)
    )
    found = result["compression"]
    assert (result["components"], result["support_vectors"]) == (16, None)
    assert found["agreement"] == expected.compression_.agreement
    assert found["error_bound"] == expected.compression_.error_bound.tolist()
    assert found["curve"]["n_components"] == [1, 2, 4, 8, 16]
    shown = run("inspect small.mercer").out
    assert "with 16 components" in shown
    assert "is an approximation" in shown
    assert "compressed to 16" in run("export small.mercer --format libsvm", status=1).err
    assert len(run(f"predict small.mercer {target}.csv").table) == len(waves)


def test_compress_shows_agreement_against_size(run, waves):
    run("train tide.csv -t tide --holdout 0")
    shown = run("compress tide.mercer tide.csv -o small.mercer --agreement 0.97").out
    found = mercer.load("small.mercer").compression_
    rows = [line.split() for line in shown.splitlines()]
    assert [str(found.n_components), f"{found.agreement:.4f}", "saved"] in rows
    assert "on 366 held-out rows" in shown
    assert "original's points" in run("compress tide.mercer -o small.mercer --components 5").out


def test_compress_takes_a_bare_estimator_and_libsvm_text(run, waves):
    X, y = waves[["a", "b"]].to_numpy(), (waves.a * waves.b > 0).to_numpy(int)
    write_libsvm(X, y, "rows.txt")
    mercer.save(mercer.SVC().fit(X, y), "bare.mercer")
    run("compress bare.mercer rows.txt -o small.mercer --components 10")
    assert run("evaluate small.mercer rows.txt --json").json["accuracy"] > 0.9
    assert "compressed to 10" in run("export small.mercer --format libsvm", status=1).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o tide.mercer", "replace an input"),
        ("tide.csv -o tide.csv", "replace an input"),
        ("-o small.mercer --agreement 99", "--agreement is a share"),
        ("-o small.mercer --no-header", "no effect without DATA"),
        ("-o small.mercer --components 1 --agreement 0.98", "reaches --agreement 0.98"),
    ],
)
def test_compress_refuses(run, waves, options, cause, tmp_path):
    run("train tide.csv -t tide --holdout 0")
    assert cause in run(f"compress tide.mercer {options}", status=1).err
    assert not (tmp_path / "small.mercer").exists()


def test_a_long_file_is_sampled_evenly():
    rows = sample_of(np.split(np.arange(50_000)[:, None], 100), 1000).ravel()
    assert np.unique(rows).size == 1000
    assert np.bincount(rows // 10_000).min() > 160


@pytest.mark.parametrize(
    ("target", "options", "kind"),
    [
        ("tide", "-k rbf", "NystroemSVC"),
        ("height", "-k rbf", "NystroemSVR"),
        ("height", "-e svr", "NystroemSVR"),
    ],
)
def test_components_choose_a_nystroem_estimator(run, waves, target, options, kind):
    shown = run(f"train {target}.csv -t {target} --components 40 --seed 3 {options}").out
    y = pd.read_csv(f"{target}.csv")[target]
    expected = TableModel(getattr(mercer, kind)(n_components=40, random_state=3)).fit(waves, y)
    np.testing.assert_array_equal(mercer.load(f"{target}.mercer").components_, expected.components_)
    curve = expected.estimator_.validation_curve_
    for text in shown, run(f"inspect {target}.mercer").out:
        assert f"{curve['score'][-1]:.4f} at {curve['n_components'][-1]}" in text
        assert "with 40 components" in text
        assert "of the problem on these components" in text


def test_components_can_be_tuned(run, waves):
    result = run("train tide.csv -t tide --components 10 --tune --gamma 0.5 --json").json
    assert (result["estimator"], result["components"]) == ("NystroemSVC", 10)
    assert result["search"]["candidates"] > 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--nu 0.3", "no nu-svc on components"),
        ("-e one-class --nu 0.1", "no one-class on components"),
        ("--multi-class crammer-singer", "--multi-class must be one of 'ovo', 'ovr'"),
        ("--checkpoint state", "--checkpoint is for one long fit"),
    ],
)
def test_what_does_not_go_with_components(run, waves, options, cause):
    assert cause in run(f"train tide.csv -t tide --components 10 {options}", status=1).err


def test_a_basis_that_is_too_small_is_mentioned(run, waves):
    line = "train height.csv -t height --holdout 0 --components"
    assert "try --components 64" in run(f"{line} 32 --gamma 10").err
    assert "--components" not in run(f"{line} 200 --gamma 0.1").err


@pytest.fixture
def trials(monkeypatch):
    """Time each trial by a formula, and take a thousand rows for many."""
    sizes = []

    def timed(_, X, y):
        sizes.append(len(y))
        return 3600 * (len(X) / 1100) ** 2

    monkeypatch.setattr(notices, "FIRST_ROWS", 20)
    monkeypatch.setattr(notices, "_timed", timed)
    return sizes


@pytest.mark.parametrize("options", ["-k rbf", "-k rbf --holdout 0", "-e svc -k learned"])
def test_a_long_fit_is_announced_once(run, waves, trials, options, monkeypatch):
    monkeypatch.setattr(notices, "MOST_EXACT", 1000)
    notes = run(f"train tide.csv -t tide {options}").err.splitlines()
    (note,) = (line for line in notes if "looks like" in line)
    for words in "1,100 rows", "about 60 minutes", "--components", "--max-time":
        assert words in note
    assert max(trials) <= len(waves) / 16


@pytest.mark.parametrize("options", ["--max-time 1000", "--components 10"])
def test_a_bounded_fit_is_not_forecast(run, waves, trials, options):
    assert "looks like" not in run(f"train tide.csv -t tide {options}").err
    assert not trials


@pytest.mark.parametrize(("rows", "power"), [(10**6, 1.5), (10**6, 2), (10**5, 2)])
def test_the_forecast_follows_the_trials(monkeypatch, rows, power):
    monkeypatch.setattr(notices, "_timed", lambda _, X, y: 1000 * (len(X) / rows) ** power)
    assert notices.forecast(mercer.OneClassSVM(), np.zeros((rows, 1)), None) == pytest.approx(1000)


def test_a_trial_that_fails_is_left_to_the_fit():
    assert notices.forecast(mercer.SVC(C=-1), np.zeros((40_000, 1)), np.arange(40_000) % 2) == 0
