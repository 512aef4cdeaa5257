"""From an estimator to a formulation, and from a model back to the estimator."""

import inspect
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Floats, Indices, Samples
from mercer._estimators.diagnosis import explain_stop
from mercer._estimators.inputs import checked_data
from mercer._estimators.kernel_choice import given_kernel, named_kernel
from mercer._estimators.progress import progress_bar
from mercer._evaluators.device import pinned
from mercer._formulations.base import Formulation, InitialCoef
from mercer._formulations.layout import Layout
from mercer._loops.compile_clock import clock
from mercer._messages import warn
from mercer._model.attributes import fitted_attributes
from mercer._model.model import Model
from mercer._model.output import Classification, DecisionRule
from mercer._solver.options import Checkpointer, SolverOptions
from mercer._threads import threads_for
from mercer._training.calibration import Calibrator
from mercer._training.checkpoint import FileCheckpointer, fingerprint
from mercer._training.executor import Executor
from mercer._training.subsamples import train_in_time
from mercer._training.trainer import Fit, PreparedData
from mercer._training.warm_start import looked_up, rescale_for_C, terms_of, zeros
from mercer.kernels import Kernel, Precomputed

if TYPE_CHECKING:
    from mercer._estimators.base import BaseSVM

Estimator = TypeVar("Estimator", bound="BaseSVM")
FilePath = str | os.PathLike[str]
Place = Callable[[Executor], Executor]  # moves the work elsewhere, such as to a cluster

GRACE = 0.4  # seconds, with a tenth of max_time, for a first round and a certificate after it
ASSEMBLY = 3e-7  # seconds that each function takes once it is solved, which matter for millions
# With the kernel, all other parameters say what the optimum is, and so identify a checkpoint.
_NOT_DEFINING = {
    *("kernel", "gamma", "degree", "coef0", "tol", "max_iter", "max_time", "shrinking"),
    *("cache_size", "n_jobs", "device", "verbose", "warm_start"),
    *("probability", "random_state", "break_ties", "decision_function_shape"),
}


def formulation_of(estimator: "BaseSVM") -> Formulation:
    """Check the estimator's parameters, and return the formulation that they define."""
    estimator._check_parameters()  # noqa: SLF001 - a hook that subclasses define
    return estimator._formulation()  # noqa: SLF001 - the other hook


def model_of(estimator: "BaseSVM") -> Model:
    """Return the fitted model, under the parameters of prediction as they are now."""
    if (model := vars(estimator).get("_model")) is None:
        check_is_fitted(estimator)
    assert isinstance(model, Model)
    output = output_under(estimator, model.output)
    return model if output is model.output else replace(model, output=output)


def output_under(estimator: "BaseSVM", output: DecisionRule) -> DecisionRule:
    """scikit-learn lets these two parameters change after a fit."""
    if isinstance(output, Classification):
        ties, shape = estimator.break_ties, estimator.decision_function_shape
        if (ties, shape) != (output.break_ties, output.decision_function_shape):
            return replace(output, break_ties=ties, decision_function_shape=shape)
    return output


def with_model(estimator: Estimator, model: Model) -> Estimator:
    """Make the estimator a fitted one, in one step, so that other threads see it whole."""
    attributes = fitted_attributes(model) | {"_model": model}
    estimator.__dict__ = unfitted_state(estimator) | attributes | {"_published": tuple(attributes)}
    return estimator


def unfitted_state(estimator: "BaseSVM") -> dict[str, Any]:
    state = dict(vars(estimator))
    published = state.pop("_published", ())
    return {name: value for name, value in state.items() if name not in published}


class Problem(NamedTuple):
    """What a fit was given, checked."""

    kernel: Kernel
    X: Samples
    layout: Layout
    columns: dict[str, Any]  # the fields of a `Model` that describe X
    began: float


def checked_problem(
    estimator: "BaseSVM", X: Samples, y: Any, sample_weight: Any, groups: Any = None
) -> Problem:
    began, formulation = clock(), formulation_of(estimator)
    kernel = given_kernel(estimator.kernel)
    X, targets, columns = checked_data(estimator, kernel, X, y, sample_weight, groups)
    layout = formulation.layout(targets)
    return Problem(kernel or named_kernel(estimator, X, targets.weights), X, layout, columns, began)


def fit(
    estimator: "BaseSVM",
    X: Samples,
    y: Any,
    sample_weight: Any,
    checkpoint: FilePath | None,
    place: Place = lambda here: here,
    groups: Any = None,
) -> None:
    problem = checked_problem(estimator, X, y, sample_weight, groups)
    model = trained(estimator, problem, checkpoint, place)
    publish(estimator, model, with_columns(problem.kernel, problem.X))


def trained(
    estimator: "BaseSVM",
    problem: Problem,
    checkpoint: FilePath | None = None,
    place: Place = lambda here: here,
) -> Model:
    """Return the model, with no warning and no change to the estimator."""
    model = estimator._train(problem, checkpoint, place)  # noqa: SLF001 - a hook
    return replace(model, **problem.columns)


def train_exactly(
    estimator: "BaseSVM", problem: Problem, checkpoint: FilePath | None, place: Place
) -> Model:
    (kernel, X, layout, _, began), formulation = problem, formulation_of(estimator)
    data = X, layout.targets.y, layout.targets.weights
    checkpointer = open_checkpoint(estimator, checkpoint, kernel, data)
    initial: InitialCoef = zeros
    if (earlier := earlier_terms(estimator, checkpointer)) is not None:
        old_C = formulation.C if checkpointer.found else model_of(estimator).training.C  # type: ignore[union-attr]
        initial = rescale_for_C(looked_up(*earlier), layout.weights, old_C, formulation.C)
    calibrator = partial(calibrator_of, estimator)
    options = solver_options(estimator, began - ASSEMBLY * layout.sizes.size, checkpointer)
    with running(estimator, options) as executor:
        executor.threads.seconds_left = options.seconds_to_cutoff
        job = Fit(PreparedData(kernel, X), formulation, layout, initial, calibrator(layout))
        model = train_in_time(job, calibrator, place(executor))
        executor.options.progress.gap(model.reports.gap.max())
    return model


def with_columns(kernel: Kernel, X: Samples) -> Samples | None:
    """Return X, if it has columns whose scale a warning could blame."""
    return X if kernel.input_kind == "numbers" and not isinstance(kernel, Precomputed) else None


def publish(estimator: "BaseSVM", model: Model, X: Samples | None) -> None:
    """Warn first, so that a warning turned into an error leaves the estimator as it was."""
    if model.reports.outcome.any():
        warn(explain_stop(estimator, model, X), ConvergenceWarning)
    with_model(estimator, model.on(estimator.device))


def solver_options(
    estimator: "BaseSVM", began: float, checkpointer: Checkpointer | None = None
) -> SolverOptions:
    max_time = estimator.max_time or math.inf
    return SolverOptions(
        **stopping_rule_of(estimator),
        deadline=began + max_time,
        grace=GRACE + max_time / 10,
        checkpointer=checkpointer or Checkpointer(),
    )


def stopping_rule_of(estimator: "BaseSVM") -> dict[str, Any]:
    """Return the solver's options that may differ between the grid points of a search."""
    steps = math.inf if estimator.max_iter == -1 else float(estimator.max_iter)
    shrinking = bool(getattr(estimator, "shrinking", True))  # Nystroem estimators always shrink
    return {"tol": float(estimator.tol), "max_steps": steps, "shrinking": shrinking}


@contextmanager
def running(estimator: "BaseSVM", options: SolverOptions, search: Any = None) -> Iterator[Executor]:
    """Open the threads and the progress bar of a fit or a search, and write its checkpoint."""
    owner, unit = (estimator, "subproblems") if search is None else (search, "fits")
    with (
        threads_for(estimator.n_jobs) as threads,
        progress_bar(type(owner).__name__, bool(owner.verbose), unit, options.deadline) as progress,
    ):
        memory, device = int(estimator.cache_size * 2**20), pinned(estimator.device)
        try:
            yield Executor(replace(options, progress=progress), threads, memory, device)
        except KeyboardInterrupt:
            options.checkpointer.write()
            raise
    options.checkpointer.write()


def open_checkpoint(
    estimator: "BaseSVM", path: FilePath | None, kernel: Kernel, data: Any
) -> Checkpointer:
    if path is None:
        return Checkpointer()
    ours = next(
        kind for kind in type(estimator).__mro__ if kind.__module__.split(".")[0] == "mercer"
    )
    names = inspect.signature(ours).parameters.keys() - _NOT_DEFINING
    defining = {name: getattr(estimator, name) for name in names}
    return FileCheckpointer(path, fingerprint(type(estimator).__name__, defining, kernel, data))


def earlier_terms(
    estimator: "BaseSVM", checkpointer: Checkpointer
) -> tuple[Indices, Indices, Floats] | None:
    """Return the samples, functions and coefficients of the checkpoint, or of a warm start."""
    if checkpointer.found or not (estimator.warm_start and estimator.__sklearn_is_fitted__()):
        return checkpointer.found
    model = model_of(estimator)
    return None if model.training is None else terms_of(model)


def calibrator_of(estimator: "BaseSVM", layout: Layout) -> Calibrator | None:
    wanted = hasattr(estimator, "predict_proba")
    return Calibrator(layout, estimator.random_state) if wanted else None
