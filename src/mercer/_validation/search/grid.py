"""The axes of a search: of C, gamma, nu and epsilon, and of a kernel object's widths and weights."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import ParameterGrid

from mercer import kernels as k
from mercer._estimators.fitting import formulation_of
from mercer._estimators.kernel_choice import learns_kernel, moments_of, scale_gamma
from mercer._training.formulations.classification import NuSVCFormulation
from mercer._utils.arrays import Floats, Samples
from mercer._utils.samples import take
from mercer._utils.threads import OutOfTimeError
from mercer._validation.results import NEGLIGIBLE, Trial, best_of
from mercer._validation.steps import Params
from mercer._validation.task import Task
from mercer.kernels import Precomputed
from mercer.kernels._base import CompiledKernel, built_in_kernels, same_value
from mercer.kernels._strings import inputs_of

AUTOMATIC = ("gamma", "C", "nu", "epsilon")  # that have an axis; C's depends on the kernel
SAMPLE = 400  # rows, for distances and for the size of kernel values
USUAL_WEIGHTS = 0.05, 20
Point = tuple[int, ...]
REACH = 12  # powers of two, beyond the given value and the one that suits the data
_FALLING = (k.RBF, k.Matern, k.Laplacian, k.Chi2)
# With each step of an axis, gamma doubles.
_BASES = {"gamma": 2.0, "sigma": math.sqrt(0.5), "length_scale": math.sqrt(0.5)}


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
    if learns_kernel(estimator := task.estimator(params)):  # which comes at the size for C=1
        return _around(name, 0, [-1, 0, 1], 9, 9)
    kernel = task.kernel(estimator, 0)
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


def with_weights(kernel: Any) -> Any:
    """Return an equal kernel in which each term of a sum but the first has a factor to tune."""
    if type(kernel) not in built_in_kernels().values():
        return kernel
    parts = {name: with_weights(part) for name, part in kernel.get_params(deep=False).items()}
    if type(kernel) is k.Sum:
        name = "k1" if type(kernel.k2) is k.Constant else "k2"
        if type(parts[name]) not in (k.Scaled, k.Constant):
            parts[name] = k.Scaled(parts[name], 1.0)
    return type(kernel)(**parts)


def tunable(kernel: Any, path: str = "kernel__") -> Iterator[str]:
    """Name the widths, and the weights of sums' terms, as an estimator's parameters."""
    if type(kernel) not in built_in_kernels().values():
        return
    if name := _width_of(kernel):
        yield path + name
    for name, part in kernel.get_params(deep=False).items():
        if type(kernel) is k.Sum and type(part) is k.Scaled:
            yield f"{path}{name}__factor"
        yield from tunable(part, f"{path}{name}__")


def default_widths(kernel: Any) -> list[str]:
    """Name the widths that nobody chose: those that are at their class's default."""
    if not isinstance(kernel, k.Kernel):
        return []
    parts, found = {"": kernel} | kernel.get_params(), []
    for name in tunable(kernel):
        path, _, own = name.removeprefix("kernel__").rpartition("__")
        default = inspect.signature(type(parts[path])).parameters[own].default
        if same_value(getattr(parts[path], own), default):
            found.append(name)
    return found


def _width_of(kernel: k.Kernel) -> str | None:
    if not isinstance(kernel, CompiledKernel):
        return None
    if isinstance(kernel, k.RBF):
        return "gamma" if kernel.sigma is None else "sigma"
    return next((name for name in _BASES if hasattr(kernel, name)), None)


def kernel_axis(name: str, kernel: k.Kernel, sample: Samples) -> GridAxis:
    """Return an axis whose start has the given value, and one that suits the sample."""
    path, _, own = name.removeprefix("kernel__").rpartition("__")
    part, X = next(
        (p, X) for at, p, X in inputs_of(kernel, sample) if at.removesuffix("__") == path
    )
    given = 1.0 if (value := getattr(part, own)) is None else value
    unit = np.array(given, float) if np.ndim(given) else float(given) or 1.0
    if isinstance(part, k.Scaled):  # the term's size becomes 1
        size = np.abs(_at_suitable_widths(part, X).diag(X)).mean()
        base, suitable = 2.0, -exponent_of(size)
    else:
        base, suitable = _BASES[own], _suitable_exponent(part, own, unit, X)
    limits = min(suitable, 0) - REACH, max(suitable, 0) + REACH
    return GridAxis(name, [0, suitable], *limits, unit, base, of_kernel=True)


def _at_suitable_widths(kernel: k.Kernel, X: Samples) -> k.Kernel:
    axes = [kernel_axis(n, kernel, X) for n in tunable(kernel) if not n.endswith("factor")]
    widths = {axis.name.removeprefix("kernel__"): axis.value(axis.start[1]) for axis in axes}
    return type(kernel)(**kernel.get_params(deep=False)).set_params(**widths)


def _suitable_exponent(kernel: Any, name: str, unit: Any, X: Samples) -> int:
    """Return where a falling kernel's median value is about 1 / e, or gamma |x|^2 is about 1."""
    if not isinstance(kernel, _FALLING):
        gamma = unit if name == "gamma" else unit**-2
        return -exponent_of(gamma * k.Linear().diag(X).mean())
    low, high = -64, 64
    while high - low > 1:
        middle = (low + high) // 2
        params = kernel.get_params() | {name: unit * _BASES[name] ** middle}
        values = type(kernel)(**params)(X)
        apart = values[values < 1 - 1e-9]  # rows that repeat say nothing
        low, high = (
            (low, middle) if apart.size and np.median(apart) < 1 / math.e else (middle, high)
        )
    return low if high < 64 else 0
