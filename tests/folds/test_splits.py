import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import KFold, StratifiedKFold

from mercer._folds.splits import folds_for, folds_of, hold_out
from mercer._folds.units import Units, check_unseen, copies_in, each_row

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_draws_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(1).bit_generator.state


def labels_of(size):
    return (RANDOM.random(size) < 0.4).astype(int)


def words(size):
    return [" ".join(RANDOM.choice([*"abcdefgh"], 9)) for _ in range(size)]


FINE = {
    "normal": RANDOM.normal(size=(300, 4)),
    "two columns": RANDOM.normal(size=(300, 2)).round(3),
    "one fine column": np.c_[RANDOM.normal(size=300), RANDOM.integers(0, 2, (300, 6))],
    "fingerprints": (RANDOM.random((300, 600)) < 0.05).astype(float),
    "sparse": sparse.random_array((300, 5000), density=0.004, rng=0).tocsr(),
    "empty cells": np.where(RANDOM.random((300, 4)) < 0.2, np.nan, RANDOM.normal(size=(300, 4))),
    "texts": np.array(words(300)),
    "frame": pd.DataFrame({"text": words(300), "size": RANDOM.normal(size=300)}),
}
COARSE = {
    "flags": RANDOM.integers(0, 2, (1000, 8)),
    "ratings": RANDOM.integers(1, 6, (2000, 4)),
    "one-hot": np.hstack([np.eye(6)[RANDOM.integers(0, 6, 1000)] for _ in range(3)]),
    "ages": RANDOM.integers(18, 80, (2000, 1)),
    "pixels": (RANDOM.normal(size=(20_000, 1)) * 20 + RANDOM.normal(size=(20_000, 3)) * 3).round(),
}


@pytest.mark.parametrize("name", FINE)
def test_copies_are_found(name):
    rows, y = RANDOM.permutation(np.repeat(np.arange(300), 3)), labels_of(300)
    X = FINE[name].iloc[rows] if name == "frame" else FINE[name][rows]
    codes = copies_in(X, y[rows], True)
    assert len({*zip(codes, rows, strict=True)}) == len({*codes}) == pytest.approx(300, abs=1)
    assert copies_in(FINE[name], y, True) is None


@pytest.mark.parametrize("name", COARSE)
def test_rows_that_are_equal_by_chance_are_no_copies(name):
    assert copies_in(COARSE[name], labels_of(len(COARSE[name])), True) is None


def test_an_oversampled_class_is_found_among_many_other_rows():
    X, y = RANDOM.normal(size=(20_000, 3)), np.arange(20_000) < 20
    rows = np.r_[np.arange(20_000), np.arange(20)]
    assert copies_in(X[rows], y[rows].astype(int), True).max() == 19_999


@pytest.mark.parametrize("name", ["normal", "fingerprints", "sparse", "texts"])
@pytest.mark.parametrize("seen", [10, 100])
def test_calibration_rows_that_were_fitted_are_refused(name, seen):
    X = FINE[name] if name != "texts" else FINE[name].tolist()
    check_unseen(X[:150], X[150:])
    with pytest.raises(ValueError, match=f"At least {seen} of the .* fitted on"):
        check_unseen(X[:150], X[150 - seen :])


@pytest.mark.parametrize("name", COARSE)
def test_calibration_rows_may_equal_points_by_chance(name):
    check_unseen(COARSE[name][:400], COARSE[name][400:])


@pytest.mark.parametrize("groups", [3, 5, 40])
def test_folds_keep_groups_whole_and_hold_each_row_out_once(groups):
    codes, y = RANDOM.permutation(np.arange(400) % groups), labels_of(400)
    splits = folds_for(None, Units("group", codes), y, y, y)
    assert len(splits) == min(groups, 5)
    assert sorted(np.concatenate([test for _, test in splits])) == [*range(400)]
    assert not any(np.intersect1d(codes[train], codes[test]).size for train, test in splits)


def test_folds_in_time_fit_on_the_past():
    times = RANDOM.permutation(np.arange(600) // 3)
    for train, test in [
        *folds_of(Units("time", times), 5, None, 0),
        hold_out(Units("time", times), 0.2, None),
    ]:
        assert times[train].max() + 1 == times[test].min()


def test_independent_rows_get_the_folds_of_scikit_learn():
    y = labels_of(50)
    for labels, splitter in (y, StratifiedKFold(4)), (None, KFold(4)):
        ours = folds_for(4, None, y, y, labels, seed=None)
        assert [test.tolist() for _, test in ours] == [t.tolist() for _, t in splitter.split(y, y)]


def test_every_row_has_the_same_chance_of_being_held_out():
    y = np.repeat(np.arange(23), [30] * 3 + [2] * 15 + [1] * 5)
    held = np.concatenate([hold_out(each_row(y.size), 0.2, y, seed).test for seed in range(2000)])
    np.testing.assert_allclose(np.bincount(held) / 2000, 0.2, atol=0.035)


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="with 1 group, no fold has rows to fit on"):
        folds_of(Units("group", np.zeros(9, int)), 5, None, 0)
