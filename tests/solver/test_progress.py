"""The progress bar, on a clock that counts kernel values so that nothing here is timed."""

import math
from contextlib import nullcontext

import numpy as np
import pytest

from mercer import SVC, SVR, NuSVC
from mercer._estimators import fitting, progress
from mercer._solver.gram.cache import Gram

from samples import blobs


@pytest.fixture
def clock(clock, monkeypatch):
    """The usual one, moved only by the test, and with no compile time taken off."""
    clock.now, clock.step = 1.0, 0.0
    monkeypatch.setattr("mercer._loops.compile_clock._STOPWATCH.record", (0.0, None))
    return clock


def open_bar(deadline=math.inf):
    bar = progress.Bar(deadline)
    bar.update = lambda **_: None
    return bar


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "learned"])
def test_verbose_shows_the_gap_the_subproblems_and_the_time_left(capsys, kernel, probability):
    SVC(kernel=kernel, probability=probability, verbose=True).fit(*blobs(90, 3))
    shown = capsys.readouterr()
    assert "3/3 subproblems  gap " in shown.err
    assert "elapsed, 0:00:00 left" in shown.err
    assert shown.out == ""


def test_the_time_left_counts_down_and_covers_the_parts_not_yet_begun(clock):
    bar = open_bar()
    bar.expect(2)
    assert bar.time_left == "-:--:--"
    with bar.part(0.25) as part:
        clock.now += 10
        part.forecast(lambda: 20)
        assert bar.seconds_left() == pytest.approx(110)
        clock.now += 10
        assert bar.time_left == "0:01:40"
        clock.now += 30
        assert bar.seconds_left() > 150  # it is overdue, and not called done


def test_work_that_was_not_planned_has_its_own_forecast(clock):
    bar = open_bar()
    with bar.part(1):
        clock.now += 10
    with bar.part(1) as again:
        again.forecast(lambda: 70)
        assert bar.seconds_left() == pytest.approx(70)


def test_a_search_is_measured_by_its_count_and_ends_by_the_deadline(clock):
    free, limited = open_bar(), open_bar(clock.now + 15)
    clock.now += 10
    for bar in (free, limited):
        bar.expect(20)
        bar.finished(5)
    assert (free.seconds_left(), limited.seconds_left()) == (30, 5)


@pytest.mark.parametrize(
    ("estimator", "classes"), [(SVC(), 2), (SVC(), 3), (SVR(epsilon=0.3), 2), (NuSVC(nu=0.8), 2)]
)
def test_the_time_left_is_right_within_a_factor_of_two(estimator, classes, clock, monkeypatch):
    rng, y = np.random.default_rng(0), np.arange(20_000) % classes
    X = rng.normal(size=(y.size, 6)) + 0.6 * np.eye(6)[y]
    bar, shown, product = open_bar(), [], Gram.product

    def counted(gram, evaluator, rows, cols, coef):
        shown.append((clock.now, bar.seconds_left()))
        used = np.count_nonzero(coef)
        clock.now += 1e-9 * evaluator.cost * rows.size * used / (2 if used == rows.size else 1)
        return product(gram, evaluator, rows, cols, coef)

    monkeypatch.setattr(Gram, "product", counted)
    monkeypatch.setattr(fitting, "progress_bar", lambda *_: nullcontext(bar))
    estimator.set_params(n_jobs=1).fit(X, y)
    times, left = np.transpose(shown)
    middle = np.abs((times - 1) / (clock.now - 1) - 0.5) < 0.3
    ratios = left[middle] / (clock.now - times[middle])
    assert ratios.size > 5
    assert 0.5 < np.quantile(ratios, 0.1) < np.quantile(ratios, 0.9) < 2
