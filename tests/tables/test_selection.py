"""Identifiers and copies of the target are no features, and every measurement is one."""

import numpy as np
import pandas as pd
import pytest

from mercer import SVC, SVR, MultiOutput
from mercer.io import DataWarning, TableModel

RANDOM = np.random.default_rng(0)
NOISE = pd.DataFrame({"a": RANDOM.normal(size=100)})
SORTED = np.repeat(["ill", "well"], 50)
MIXED = RANDOM.permutation(SORTED)
STEPS = RANDOM.integers(1, 1000, 100)
EIGHT_DIGITS = RANDOM.integers(10**7, 10**8, 100)


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("v", np.arange(100), MIXED),
        ("v", np.arange(100)[::-1], MIXED),
        ("v", np.cumsum(STEPS % 7 + 1), MIXED),
        ("v", np.cumsum(STEPS), SORTED),
        ("v", np.cumsum(STEPS)[::-1], SORTED),
        ("v", np.arange(100) * 10, SORTED),
        ("v", [f"C-{at:04}" for at in range(100)], MIXED),
        ("ref", EIGHT_DIGITS, MIXED),
        ("Account number", EIGHT_DIGITS, MIXED),
        ("userid", RANDOM.permutation(100), MIXED),
    ],
)
def test_a_name_or_the_row_order_marks_an_identifier(name, values, labels):
    table = NOISE.assign(**{name: values})
    with pytest.warns(DataWarning, match=f"'{name}', because its values look like identifiers"):
        assert list(TableModel(SVC()).fit(table, labels).ignored_) == [name]
    assert not TableModel(SVC(), kinds={name.upper(): "category"}).fit(table, labels).ignored_


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("revenue", EIGHT_DIGITS),
        ("revenue", np.sort(EIGHT_DIGITS)),
        ("dose", RANDOM.permutation(100) + 1),
        ("dose", np.arange(100) * 5),
        ("moment", 16 * 10**8 + np.cumsum(STEPS)),
        ("price index", RANDOM.permutation(150)[:100]),
        ("Reynolds number", EIGHT_DIGITS),
        ("team_id", RANDOM.integers(0, 5, 100)),
    ],
)
def test_measurements_that_never_repeat_are_features(name, values):
    table, y = NOISE.assign(**{name: values}), values / values.std() + RANDOM.normal(0, 0.1, 100)
    assert TableModel(SVR()).fit(table, y).score(table, y) > 0.9


def test_a_lone_counter_is_the_x_of_a_curve():
    assert not TableModel(SVR()).fit(pd.DataFrame({"x": range(100)}), NOISE.a).ignored_


@pytest.mark.parametrize(
    ("estimator", "y", "copy"),
    [
        (SVC(), MIXED, MIXED),
        (SVC(), pd.Series(MIXED, name="state"), np.char.upper(MIXED)),
        (SVC(), MIXED, np.where(STEPS < 100, "", MIXED)),
        (SVC(), MIXED == "ill", np.where(MIXED == "ill", "TRUE", "FALSE")),
        (SVR(), STEPS / 8, (STEPS / 8).astype(str)),
        (MultiOutput(SVR()), np.column_stack([EIGHT_DIGITS, STEPS]), STEPS),
    ],
)
def test_a_copy_of_the_target_is_no_feature(estimator, y, copy):
    with pytest.warns(DataWarning, match="'again', because it is the target"):
        assert list(TableModel(estimator).fit(NOISE.assign(again=copy), y).ignored_) == ["again"]


def test_a_column_that_only_predicts_well_or_is_asked_for_stays():
    table = NOISE.assign(again=MIXED, ward=np.where(MIXED == "ill", "east", "west"))
    assert not TableModel(SVC(), kinds={"again": "category"}).fit(table, MIXED).ignored_
