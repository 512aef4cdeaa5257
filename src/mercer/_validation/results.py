"""What the folds have found: held-out values, trials, and a table in the manner of GridSearchCV."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from mercer._utils.arrays import Array, Floats, Indices
from mercer._validation.steps import Params

REFERENCE_ROWS, REFERENCE_VALUES = 1000, 10_000  # for one fold, and for all
NO_ROWS = np.zeros(0, np.intp)
NEGLIGIBLE = 1e-4  # a relative gain in the score that is not worth another round


class FoldValues(NamedTuple):
    """A fold's values at its held-out rows, and after them at the reference rows that it has seen."""

    test: Indices
    seen: Indices  # positions among the reference rows
    values: Floats


def reference_rows(weights: Floats, folds: int) -> Indices:
    size = min(REFERENCE_ROWS, max(REFERENCE_VALUES // folds, 50))
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights))[:size])


def rows_to_score(train: Indices, test: Indices, reference: Indices) -> tuple[Indices, Indices]:
    """Return the rows whose values make a `FoldValues`, and its `seen`."""
    seen = np.flatnonzero(np.isin(reference, train))
    return np.concatenate([test, reference[seen]]), seen


def gathered(size: int, folds: Sequence[FoldValues], final: Floats | None = None) -> Floats:
    """Return each row's values from the last fold that held it out, or NaN if none did.

    `final` has the final model's values at the reference rows. A function's level and scale can
    change much from fit to fit, most of all where it is nearly flat, but ranks carry over. So a
    held-out value is ranked among its fold's values at the rows that both models were fitted on, and
    becomes the final model's value of that rank.
    """
    found = np.full((size, *folds[0].values.shape[1:]), np.nan)
    for test, seen, values in folds:
        held, own = np.split(values, [test.size])
        if final is not None and seen.size > 1:
            columns = (each.reshape(len(each), -1).T for each in (held, own, final[seen]))
            held = np.column_stack([*map(_by_rank, *columns)]).reshape(held.shape)
        found[test] = held
    return found


def _by_rank(held: Floats, own: Floats, final: Floats) -> Floats:
    if not np.isfinite(own).all():  # the fold lacked this class
        return held
    own, firsts, counts = np.unique(np.sort(own), return_index=True, return_counts=True)
    final = np.sort(final)[firsts + counts // 2]  # equal values have their middle rank
    if own[0] > 0 and final[0] > 0:  # such as a one-class model's sums, which fall to zero far away
        own, final = np.append(0, own), np.append(0, final)
    beyond = held - held.clip(own[0], own[-1])
    return np.asarray(
        np.interp(held, own, final) + beyond * (np.ptp(final) / (np.ptp(own) or np.inf) or 1)
    )


@dataclass
class Trial:
    """One grid point, over all folds."""

    index: int  # among the search's trials
    params: Params
    samples: int
    folds: int
    must_finish: bool = False  # whatever the deadline, so that the search has an answer
    # A mean that another trial has, as far as is known when this one begins.
    to_beat: float = -np.inf
    error: Exception | None = None
    timed_out: bool = False  # whether the deadline cut it short
    unconverged: int = 0
    scores: Floats = field(init=False)
    fit_times: Floats = field(init=False)
    score_times: Floats = field(init=False)
    held_out: dict[int, FoldValues] = field(init=False)  # by fold, or all under fold 0

    def __post_init__(self) -> None:
        self.scores, self.held_out = np.full(self.folds, np.nan), {}
        self.fit_times, self.score_times = np.zeros((2, self.folds))

    def take(self, other: "Trial", folds: range) -> None:
        """Take in what a copy of this trial has found on some folds."""
        for name in ("scores", "fit_times", "score_times"):
            getattr(self, name)[folds] = getattr(other, name)[folds]
        self.error, self.timed_out = self.error or other.error, self.timed_out or other.timed_out
        self.unconverged += other.unconverged
        self.held_out |= other.held_out

    def out_of_fold(self, final: Floats | None = None) -> Floats | None:
        folds = [self.held_out[fold] for fold in sorted(self.held_out)]
        return gathered(self.samples, folds, final) if folds else None

    def is_dropped(self, seconds_left: float) -> bool:
        """Note whether the deadline has passed, and return whether that ends this trial."""
        self.timed_out |= seconds_left < 0 and not self.must_finish
        return self.timed_out and not self.must_finish

    @property
    def mean(self) -> float:
        return float(self.scores.mean())


def best_of(trials: Sequence[Trial]) -> int:
    """Return the position of the first of the best."""
    return int(ranks(trials).argmin())


def is_clearly_better(trial: Trial, other: Trial) -> bool:
    """Whether the mean gain over the same folds exceeds its standard error."""
    gains = trial.scores - other.scores
    error = gains.std(ddof=1) / np.sqrt(gains.size) if gains.size > 1 else 0
    return bool(gains.mean() > max(error, NEGLIGIBLE * abs(other.mean)))


def ranks(trials: Sequence[Trial]) -> Array:
    """Rank by mean score. Trials on a subsample come after those on all rows, and failed ones last."""
    means = np.array([trial.mean for trial in trials])
    tiers = np.where(np.isnan(means), 0, [trial.samples for trial in trials])
    within = rankdata(-np.nan_to_num(means, nan=0), "dense")
    return np.asarray(rankdata(-tiers * (len(trials) + 1) + within, "min"), np.int32)


def table_of(trials: Sequence[Trial], params: list[Params]) -> dict[str, Any]:
    """`params` has each trial's, by their public names."""
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        times = np.array([getattr(trial, f"{name}s") for trial in trials])
        table[f"mean_{name}"], table[f"std_{name}"] = times.mean(axis=1), times.std(axis=1)
    for name in params[0]:
        values = [each[name] for each in params]
        numeric = all(isinstance(value, Real) for value in values)
        column = np.array(values) if numeric else np.fromiter(values, object, len(values))
        table[f"param_{name}"] = np.ma.MaskedArray(column, mask=False)
    scores = np.array([trial.scores for trial in trials])
    table["params"] = params
    table |= {f"split{fold}_test_score": column for fold, column in enumerate(scores.T)}
    table["mean_test_score"] = np.array([trial.mean for trial in trials])
    table["std_test_score"], table["rank_test_score"] = scores.std(axis=1), ranks(trials)
    table["n_samples"] = np.array([trial.samples for trial in trials])
    return table
