"""Choose a grid from the data, and move it until its best point has no untried neighbour."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import ParameterGrid

from mercer._arrays import Floats
from mercer._estimators.fitting import formulation_of
from mercer._estimators.kernel_choice import moments_of, scale_gamma
from mercer._formulations.classification import NuSVCFormulation
from mercer._samples import take
from mercer._search.results import NEGLIGIBLE, Trial, best_of
from mercer._search.steps import Params
from mercer._search.task import Task
from mercer._threads import OutOfTimeError
from mercer.kernels import Precomputed

AUTOMATIC = ("gamma", "C", "nu", "epsilon")  # that have an axis; C's depends on the kernel
SAMPLE = 400  # rows, for distances and for the size of kernel values
USUAL_WEIGHTS = 0.05, 20
Point = tuple[int, ...]


@dataclass(frozen=True)
class GridAxis:
    """A parameter's values are unit * base^e, for whole e within the limits."""

    name: str
    start: Sequence[int]
    lowest: int
    highest: int
    unit: Any = 1.0  # a number, or one for each column
    base: float = 2.0
    alone: bool = False  # whether it moves by itself; the others trade off along a diagonal ridge
    of_kernel: bool = False  # a kernel object's: these start together, and move one at a time

    def value(self, exponent: float) -> Any:
        value = self.unit * self.base**exponent
        return value if np.ndim(value) else float(value)

    def exponent(self, value: Any) -> int:
        """Return the nearest one on the axis."""
        found = round(math.log(np.sum(value) / (np.sum(self.unit) or 1) or 1, self.base))
        return min(max(found, self.lowest), self.highest)

    def spread(self, count: int) -> list[float]:
        """Return values evenly spaced in the exponent, a step beyond each end of the start."""
        ends = self.start[0] - 2, min(self.start[-1] + 2, self.highest)
        exponents = np.linspace(*ends, count).tolist() if count > 1 else [sum(ends) / 2]
        return [*map(self.value, exponents)]


def default_cost(weights: Floats) -> float:
    """Weights multiply C, so undo a mean far from 1, such as that of shares or a survey's weights."""
    mean = float(weights[weights > 0].mean())
    return 1.0 if USUAL_WEIGHTS[0] <= mean <= USUAL_WEIGHTS[1] else 1 / mean


def exponent_of(value: float) -> int:
    return round(math.log2(value)) if 1e-280 < value < 1e280 else 0


def _around(name: str, centre: int, start: Iterable[int], below: int, above: int) -> GridAxis:
    return GridAxis(name, [centre + e for e in start], centre - below, centre + above)


def automatic_axis(name: str, task: Task, params: Params) -> GridAxis:
    """Return the axis of one of AUTOMATIC. `params` has a value for each kernel parameter so far."""
    rows = np.flatnonzero(task.targets.weights)
    rows = rows[:: rows.size // SAMPLE + 1]
    if name == "gamma":
        return _gamma_axis(task, take(task.X, rows))
    if name == "epsilon":
        return replace(_around(name, exponent_of(task.spread), [-3], 9, 0), alone=True)
    if name == "nu":
        return _nu_axis(task)
    kernel = task.kernel(task.estimator(params), 0)
    stored, sizes = isinstance(kernel, Precomputed), np.ones(1)
    cost = task.spread * default_cost(task.targets.weights)
    with suppress(OutOfTimeError):
        sizes = task.X.diagonal() if stored else kernel.diag(take(task.X, rows))
    centre = exponent_of(cost / (np.abs(sizes).mean() or 1))
    return _around(name, centre, [-1, 1, 3, 5], 9, 31)


def _nu_axis(task: Task) -> GridAxis:
    if not isinstance(formulation := formulation_of(task.template), NuSVCFormulation):
        return GridAxis("nu", [-2], -12, 0, base=math.sqrt(2), alone="C" in formulation.path)
    largest = 0.9 * formulation.largest_nu(task.targets)  # a fold's classes may be less even
    return GridAxis("nu", [-4, -2, 0], -18, 0, largest, math.sqrt(2))


def _gamma_axis(task: Task, sample: Any) -> GridAxis:
    if task.template.kernel != "rbf":
        gamma = scale_gamma(sample.shape[1], [moments_of(task.X, task.targets.weights)])
        return _around("gamma", exponent_of(gamma), [-2, 0], 8, 4)
    if isinstance(sample, np.ndarray):
        sample = sample - sample.mean(axis=0)
    distances = euclidean_distances(sample, squared=True)
    distances = distances[distances > 1e-12 * distances.max()]
    near, far = np.quantile(distances, [0.1, 0.9]) if distances.size else (1.0, 1.0)
    # From where even far points look alike, to where only near ones do.
    first = exponent_of(0.25 / far)
    last = min(max(exponent_of(2 / near), first + 2), first + 10)
    return GridAxis("gamma", range(first, last + 1, 2), first - 20, last + 8)


def local_search(
    axes: Sequence[GridAxis],
    given: dict[str, Sequence[Any]],
    evaluate: Callable[[list[Params]], list[Trial]],
    origin: Point | None,
    steps: Sequence[int],
) -> Point | None:
    """Try the neighbours of the best point, at each step in turn, until none is new; return it.

    The first round is round the origin, or else the axes' starts. Each point is tried with all the
    given values. An evaluation that returns nothing ends the search.
    """
    tried: list[tuple[Point, Trial]] = []
    best, score = origin, -math.inf
    for step in steps:
        while True:
            wanted = _starts(axes) if best is None else _neighbours(axes, best, step)
            points = sorted(set(wanted) - {point for point, _ in tried})
            new = [(p, each) for p in points for each in ParameterGrid(given | _grid_at(axes, p))]
            if not new or not (trials := evaluate([params for _, params in new])):
                break
            tried += [(point, trial) for (point, _), trial in zip(new, trials, strict=True)]
            tried.sort(key=lambda pair: pair[0])
            best, trial = tried[best_of([trial for _, trial in tried])]
            if math.isnan(trial.mean):
                return None
            gain, score = trial.mean - score, trial.mean
            if 0 < gain < NEGLIGIBLE * abs(score):
                break
    return best


def _grid_at(axes: Sequence[GridAxis], point: Point) -> dict[str, Sequence[Any]]:
    return {axis.name: [axis.value(exponent)] for axis, exponent in zip(axes, point, strict=True)}


def _starts(axes: Sequence[GridAxis]) -> list[Point]:
    """A kernel's axes are all at their first value, or all at their last."""
    each_way = ([[a.start[end]] if a.of_kernel else a.start for a in axes] for end in (0, -1))
    return [point for starts in each_way for point in itertools.product(*starts)]


def _neighbours(axes: Sequence[GridAxis], centre: Point, step: int) -> list[Point]:
    # Beside a width the score is flat in C and epsilon, and a step finer than 4 would only follow noise.
    with_width, points = any(axis.name == "gamma" or axis.of_kernel for axis in axes), []
    strides = [2 if with_width and axis.name in ("C", "epsilon") else step for axis in axes]
    for free in [axis for axis in axes if axis.of_kernel] or axes[:1]:
        pairs = zip(axes, strides, strict=True)
        ways = ((0,) if a.of_kernel and a is not free else (-s, 0, s) for a, s in pairs)
        for moves in itertools.product(*ways):
            point = tuple(exponent + move for exponent, move in zip(centre, moves, strict=True))
            moved = [axis for axis, move in zip(axes, moves, strict=True) if move]
            inside = all(a.lowest <= e <= a.highest for a, e in zip(axes, point, strict=True))
            if inside and (len(moved) == 1 or not any(axis.alone for axis in moved)):
                points.append(point)
    return points
