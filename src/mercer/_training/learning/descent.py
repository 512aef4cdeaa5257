"""Maximise the posterior of the kernel's parameters by Adam, on batches of the rows.

The constants were chosen on 52 tables; docs/performance.md has what each choice gains.
"""

import math

import numpy as np

from mercer._evaluators.learned import panels_of
from mercer._folds.units import copies_in
from mercer._loops.compile_clock import clock
from mercer._loops.learned import fill_learned
from mercer._training.formulations.layout import Targets
from mercer._training.learning.likelihood import GaussianNoise, Likelihood, Probit, evidence_of
from mercer._training.learning.parameters import Parameters
from mercer._training.learning.start import first_column
from mercer._utils.arrays import Array, Floats, Indices, Samples, padded, sums_by
from mercer._utils.samples import column_names, take, weighted_order
from mercer._utils.threads import Threads
from mercer.kernels import Learned
from mercer.kernels._cells import columns_in, looked_up

STEPS, BATCH, RATE = 50, 700, 0.17
BATCH_WORK, LEAST_BATCH = 3e8, 200  # pairs times coordinates, past which a batch has fewer rows
MOMENTUM, MEMORY = 0.8, 0.95  # of Adam's two means
MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 30_000, 2**22, 4 * BATCH  # that the batches are drawn from
WORTH = 0.75  # a batch counts against the prior as this power of the number of batches
STALE = 5  # steps, for which the last coordinates still tell which rows are neighbours
WORST_CONDITION = 3e7  # of the fit on all rows, which without noise would take long for no gain
LIGHTEST = 1e-6  # of the typical weight


def learned_kernel(
    X: Samples, targets: Targets, random: np.random.Generator, threads: Threads, deadline: float
) -> Learned:
    """Return the kernel, at the size at which a squared loss with C=1 matches the learnt noise."""
    rows, classes = np.flatnonzero(targets.weights), targets.classes.size
    most = int(np.clip(MOST_CELLS // len(columns_in(take(X, rows[:1]))), FEWEST_ROWS, MOST_ROWS))
    if rows.size > most:
        chances = _chances(targets.y[rows], classes, targets.weights[rows])
        rows = rows[np.sort(weighted_order(chances, random)[:most])]
    (parameters, places), y, weights = _start(X, rows), targets.y[rows], targets.weights[rows]
    # Copies agree perfectly, and so would pass for a table without noise.
    if places.size and (copies := copies_in(places, y, bool(classes))) is not None:
        _, firsts, owners = np.unique(np.c_[copies, y], True, True, axis=0)
        kept, totals = np.sort(firsts), sums_by(firsts[owners.ravel()], weights, y.size)
        (parameters, places), y, weights = _start(X, rows[kept]), y[kept], totals[kept]
    typical = np.average(weights, weights=weights / weights.max())
    precisions, chances = np.clip(weights / typical, LIGHTEST, 1), _chances(y, classes, weights)
    likelihood = (
        Probit(y, precisions, chances) if classes == 2 else GaussianNoise(y, classes, precisions)
    )
    if places.size and np.ptp(y):
        _descend(parameters, likelihood, Batches(places, chances, random), threads, deadline)
    sample = looked_up(parameters.table, places[weighted_order(weights, random)[:FEWEST_ROWS]])
    *_, smooth, rate = parameters.form
    least = np.count_nonzero(targets.weights) * (1 + smooth) / WORST_CONDITION
    size = float(1 / (2 * max(likelihood.looseness * parameters.noise, least) * typical))
    return Learned(parameters.columns(sample), size, size * smooth, rate)


def _start(X: Samples, rows: Indices) -> tuple[Parameters, Floats]:
    """Return the first parameters for these rows, and the rows' places along their curves."""
    cells, names = columns_in(take(X, rows)), column_names(X) or []
    is_named = len({name for name in names if isinstance(name, str)}) == len(cells)
    parameters = Parameters(
        [
            first_column(own, str(names[at]) if is_named else None, at)
            for at, own in enumerate(cells)
        ]
    )
    return parameters, parameters.curves.places(cells)


def _chances(y: Array, classes: int, weights: Floats) -> Floats:
    """A rare class is drawn more often, since its rows say the most."""
    weights = weights / weights.max()
    return np.asarray(weights / np.sqrt(sums_by(y, weights, classes)[y])) if classes else weights


class Batches:
    """A step has a batch from anywhere, and a neighbourhood, which shows the fine structure."""

    def __init__(self, places: Floats, chances: Floats, random: np.random.Generator) -> None:
        self.places, self._chances, self._random = places, chances, random
        affordable = int(math.sqrt(BATCH_WORK / places.shape[1]))
        self.size = min(max(affordable, LEAST_BATCH), BATCH, len(places))

    def at(self, step: int, parameters: Parameters) -> list[Indices]:
        total = len(self.places)
        if total <= self.size:
            return [np.arange(total)]
        first, second = self._least(self._random.exponential(size=(2, total)) / self._chances)
        if total <= 2 * self.size:
            return [first, second]
        if step % STALE == 0:
            self._points = looked_up(parameters.table, self.places).astype(np.float32)
            self._panels = panels_of(self._points)
        form = parameters.form._replace(rough=1.0, smooth=0.0)
        likeness = np.empty((1, padded(total)), np.float32)
        fill_learned(form, self._panels, self._points, self._random.choice(second, 1), likeness, 0)
        return [first, *self._least(-likeness[:, :total])]

    def _least(self, keys: Array) -> list[Indices]:
        """They are sorted, since a partition's order depends on the processor."""
        return list(np.sort(np.argpartition(keys, self.size, axis=1)[:, : self.size]))


def _descend(
    parameters: Parameters,
    likelihood: Likelihood,
    batches: Batches,
    threads: Threads,
    deadline: float,
) -> None:
    """Short of time, it takes fewer steps, and its rate still falls to zero."""
    mean, square = np.zeros((2, parameters.values.size))
    worth = (len(batches.places) / batches.size) ** WORTH * math.sqrt(
        max(likelihood.outputs - 1, 1)
    )
    began = clock()
    for step in range(STEPS):
        if (now := clock()) >= deadline:
            return
        threads.check()
        found = threads.map(
            lambda rows: evidence_of(parameters, likelihood, rows, batches.places[rows]),
            batches.at(step, parameters),
        )
        if not (sound := [each for each in found if each and np.isfinite(each.gradient).all()]):
            parameters.values[-1] += 0.5  # more noise
            parameters.move_to(parameters.values)
            continue
        for each in sound:
            likelihood.update(each, parameters.noise)
        gradient = parameters.gradient(worth * np.mean([each.gradient for each in sound], axis=0))
        mean += (1 - MOMENTUM) * (gradient - mean)
        square += (1 - MEMORY) * (gradient**2 - square)
        spread = np.sqrt(square / (1 - MEMORY ** (step + 1))) + 1e-3
        done = max((step + 1) / (STEPS + 1), (now - began) / (deadline - began))
        rate = RATE * min(1, 2 * (1 - done)) / (1 - MOMENTUM ** (step + 1))
        parameters.move_to(parameters.values - rate * mean / spread)
