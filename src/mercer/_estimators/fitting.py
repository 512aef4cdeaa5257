"""The one sequence of a fit: check the problem, open an executor, train, and publish the model."""

import copy
import inspect
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mercer._estimators.inputs import checked_data
from mercer._estimators.kernel_choice import chosen_kernel, given_kernel, learns_kernel
from mercer._estimators.progress import progress_bar
from mercer._evaluators.device import pinned
from mercer._folds.splits import FOLDS
from mercer._loops.compile_clock import clock
from mercer._model.model import Model, fitted_attributes
from mercer._model.output import Classification, DecisionRule
from mercer._pickles import stored_parameters
from mercer._solver.options import Checkpointer, ProgressCallback, SolverOptions
from mercer._solver.problem import Outcome
from mercer._training.calibration import Calibrator
from mercer._training.checkpoint import FileCheckpointer, fingerprint
from mercer._training.executor import Executor, Problem, current_site
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.layout import Layout
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.memory import USUAL, claimed_memory
from mercer._utils.messages import for_reader, how_to_scale, option, parameter, warn
from mercer._utils.samples import take
from mercer._utils.threads import OutOfTimeError, Threads, threads_for
from mercer.kernels import Precomputed

UNEVEN = 1000  # ratio of two columns' ranges
Estimator = TypeVar("Estimator", bound="Trainable")
FilePath = str | os.PathLike[str]

GRACE = 0.4  # seconds, with a tenth of max_time, for a first round and a certificate after it
LEARNING = 0.4  # of max_time, which a kernel may take to be learnt
ASSEMBLY = 3e-7  # seconds that each function takes once it is solved, which matter for millions
# With the kernel, all other parameters say what the optimum is, and so identify a checkpoint.
_NOT_DEFINING = {
    *("kernel", "gamma", "degree", "coef0", "tol", "max_iter", "max_time", "shrinking"),
    *("cache_size", "n_jobs", "device", "verbose", "warm_start"),
    *("probability", "random_state", "break_ties", "decision_function_shape"),
}


def explain_stop(estimator: BaseEstimator, model: Model, X: Samples | None) -> str:
    """Return the text of the ConvergenceWarning. X is given where its columns are features."""
    reports = model.reports
    short = reports.outcome != Outcome.CONVERGED
    worst = np.where(short, reports.gap, -np.inf).argmax()
    gap, outcome = reports.gap[worst], Outcome(reports.outcome[worst])
    tol, nu, max_time = map(parameter, ("tol", "nu", "max_time"))
    limit = option("max_time", estimator.max_time)
    cause, advice = {
        Outcome.MAX_ITER: (f"it reached max_iter={estimator.max_iter}", "Raise max_iter or tol."),
        Outcome.MAX_TIME: (f"it reached {limit}", f"Raise {max_time} or {tol}."),
        Outcome.STALLED: (
            "float64 precision ran out",
            f"Raise {tol}, or choose smaller parameters.",
        ),
        Outcome.NO_MARGIN: (
            "the margin has collapsed to almost zero",
            f"Its predictions may rest on rounding errors: raise {nu}, or use a more flexible kernel.",
        ),
    }[outcome]
    where = f" in {short.sum()} of {short.size} subproblems" if short.size > 1 else ""
    if gap == np.inf and outcome == Outcome.MAX_TIME:
        return (
            f"{type(estimator).__name__} stopped{where} because {cause}, and has no certificate: "
            "kkt_gap is infinite, and the model may be a subsample's, or far from the optimum. "
            f"Raise {max_time}, or fit on fewer rows."
        )
    says = "says how close the model is."
    hint = for_reader(f" certificate_ {says}", f" mercer inspect {says}", "")
    figure = f"a KKT gap of {gap:.3g}"
    if model.training is None:  # a fixed basis, on which tol may bound this instead
        excess = reports.duality_gap[worst]
        figure += f" and a relative duality gap of {excess / (reports.dual[worst] + excess):.3g}"
    return (
        f"{type(estimator).__name__} stopped{where} with {figure}, short of "
        f"{option('tol', float(estimator.tol))}, because {cause}.{hint} "
        f"{advice} {_scaling_advice(model.feature_names, X)}"
    ).strip()


def _scaling_advice(names: Array | None, X: Samples | None) -> str:
    if X is None:
        return ""
    ranges = X.max(axis=0) - X.min(axis=0)
    ranges = ranges.toarray().ravel() if sparse.issparse(ranges) else ranges
    varying = np.flatnonzero(ranges)
    if not varying.size or ranges.max() < UNEVEN * ranges[varying].min():
        return f"Scaled data{how_to_scale()} converges faster."
    shown = range(ranges.size) if names is None else names
    wide, narrow = ranges.argmax(), varying[ranges[varying].argmin()]
    # The estimator's columns are not those of the command's file.
    one = for_reader(f"Column {shown[wide]!r}", "One feature")
    another = for_reader(f"column {shown[narrow]!r}", "another")
    return (
        f"{one} spans {ranges[wide]:.3g} and {another} only {ranges[narrow]:.3g}: "
        f"scale the columns{how_to_scale()}."
    )


class Trainable(BaseEstimator, ABC):  # type: ignore[misc]
    """What a fit needs of an estimator. Only this module calls the hooks."""

    kernel: Any
    tol: float
    cache_size: float | None
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool
    device: str
    _is_exact: ClassVar[bool]

    @abstractmethod
    def _check_parameters(self) -> None:
        """Check the parameters that are not the formulation's."""

    @abstractmethod
    def _formulation(self) -> Formulation:
        """Check this class's own parameters, and return the dual problem that they define."""

    @abstractmethod
    def _train(self, problem: Problem, on: Executor) -> Model:
        """Return the model, with no warning and no change to the estimator."""


def is_exact(estimator: Trainable) -> bool:
    """Whether a fit is one coefficient for each row, which a checkpoint or another fit can take over."""
    return estimator._is_exact  # noqa: SLF001 - a hook


def formulation_of(estimator: Trainable) -> Formulation:
    """Check the estimator's parameters, and return the formulation that they define."""
    estimator._check_parameters()  # noqa: SLF001 - a hook that subclasses define
    return estimator._formulation()  # noqa: SLF001 - the other hook


def check_fitted(estimator: Any) -> None:
    """As scikit-learn's check, which builds the tags first and so takes as long as a prediction."""
    if not getattr(estimator, "__sklearn_is_fitted__", bool)():
        check_is_fitted(estimator)


def model_of(estimator: Trainable) -> Model:
    """Return the fitted model, under the parameters of prediction as they are now."""
    if (model := vars(estimator).get("_model")) is None:
        check_is_fitted(estimator)
    assert isinstance(model, Model)
    output = output_under(estimator, model.output)
    return model if output is model.output else replace(model, output=output)


def output_under(estimator: Trainable, output: DecisionRule) -> DecisionRule:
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


def with_row_labels(estimator: Trainable, labels: Any) -> None:
    """Name the rows that it was fitted on, if there are so many."""
    model = model_of(estimator)
    if labels is not None and model.training and model.training.shape[0] == len(labels):
        estimator.__dict__["_model"] = replace(model, row_labels=labels)


def unfitted_state(estimator: Trainable) -> dict[str, Any]:
    state = dict(vars(estimator))
    published = state.pop("_published", ())
    return {name: value for name, value in state.items() if name not in published}


def checked_problem(
    estimator: Trainable, X: Samples, y: Any, sample_weight: Any, groups: Any = None
) -> Problem:
    began, formulation = clock(), formulation_of(estimator)
    kernel = given_kernel(estimator.kernel)
    X, targets, columns = checked_data(estimator, kernel, X, y, sample_weight, groups)
    layout = formulation.layout(targets)
    share = LEARNING / (2 if hasattr(estimator, "predict_proba") else 1)
    kernel = chosen_kernel(estimator, X, targets, began + share * (estimator.max_time or math.inf))
    return Problem(kernel, X, formulation, layout, columns, began)


def fit(estimator: Trainable, problem: Problem, checkpoint: FilePath | None) -> None:
    publish(estimator, problem, trained(estimator, problem, checkpoint))


def trained(estimator: Trainable, problem: Problem, checkpoint: FilePath | None = None) -> Model:
    """Return the model, from an executor that is opened for it alone."""
    began = problem.began - ASSEMBLY * problem.layout.sizes.size
    options = solver_options(estimator, began, _checkpointer(estimator, problem, checkpoint))
    with running(estimator, problem.layout.y.size, options) as on:
        return trained_on(estimator, problem, on)


def trained_on(estimator: Trainable, problem: Problem, on: Executor) -> Model:
    if learns_kernel(estimator) and (calibrator := calibrator_of(estimator, problem.layout)):
        return _calibrated_by_refits(estimator, problem, calibrator, on)
    return replace(estimator._train(problem, on), **problem.columns)  # noqa: SLF001 - a hook


def _calibrated_by_refits(
    estimator: Trainable, problem: Problem, calibrator: Calibrator, on: Executor
) -> Model:
    """A learnt kernel has seen the labels, so each fold learns its own."""
    plain, X = copy.copy(estimator), problem.X
    plain.probability = False
    on.options.progress.expect(problem.layout.sizes.size)
    with on.part(1 / (FOLDS + 1)) as own:
        model = trained_on(plain, problem, own)
    plain.warm_start = False

    def refit(fold: Layout, rows: Indices, share: float) -> Floats:
        if (seconds := share * on.options.seconds_left()) < 0:
            raise OutOfTimeError
        weights = problem.layout.targets.weights * (fold.weights > 0)
        targets = problem.layout.targets.reweighted(weights)._replace(included=None)
        kernel = chosen_kernel(plain, X, targets, clock() + LEARNING * seconds)
        smaller = problem._replace(kernel=kernel, layout=problem.formulation.layout(targets))
        quiet = {"checkpointer": Checkpointer(), "progress": ProgressCallback(), "exact": False}
        with on.part(1 / (FOLDS + 1)) as own:
            fitted = trained_on(plain, smaller, own.with_options(**quiet))
        return fitted.values(take(X, rows), plain.n_jobs)

    values = partial(model.values, n_jobs=plain.n_jobs)
    calibration = calibrator.by_refits(lambda rows: values(take(X, rows)), refit)
    on.options.progress.finished(problem.layout.sizes.size)
    return model.with_output(calibration=calibration)


def publish(estimator: Trainable, problem: Problem, model: Model) -> None:
    """Warn first, so that a warning turned into an error leaves the estimator as it was."""
    if model.reports.outcome.any():
        kernel = problem.kernel
        has_features = kernel.input_kind == "numbers" and not isinstance(kernel, Precomputed)
        features = problem.X if has_features and problem.digests is None else None
        warn(explain_stop(estimator, model, features), ConvergenceWarning)
    with_model(estimator, model.on(estimator.device))


def solver_options(
    estimator: Trainable, began: float, checkpointer: Checkpointer | None = None
) -> SolverOptions:
    max_time = estimator.max_time or math.inf
    return SolverOptions(
        **stopping_rule_of(estimator),
        deadline=began + max_time,
        grace=GRACE + max_time / 10,
        checkpointer=checkpointer or Checkpointer(),
    )


def stopping_rule_of(estimator: Trainable) -> dict[str, Any]:
    """Return the solver's options that may differ between the grid points of a search."""
    steps = math.inf if estimator.max_iter == -1 else float(estimator.max_iter)
    shrinking = bool(getattr(estimator, "shrinking", True))  # Nystroem estimators always shrink
    return {"tol": float(estimator.tol), "max_steps": steps, "shrinking": shrinking}


@contextmanager
def running(
    estimator: Trainable, rows: int, options: SolverOptions, search: Any = None
) -> Iterator[Executor]:
    """Open the executor of a fit or a search, at the current site, and write its checkpoint."""
    owner, unit = (estimator, "subproblems") if search is None else (search, "fits")
    with (
        threads_for(estimator.n_jobs) as threads,
        progress_bar(type(owner).__name__, bool(owner.verbose), unit, options.deadline) as progress,
        _memory(estimator, rows, threads) as memory,
    ):
        threads.seconds_left = options.seconds_to_cutoff
        site = current_site.get()
        here = Executor(
            replace(options, progress=progress), threads, memory, pinned(estimator.device)
        )
        opened = site(here, estimator.device, estimator.max_time) if site else nullcontext(here)
        try:
            with opened as on:
                yield on
        except KeyboardInterrupt:
            options.checkpointer.write()
            raise
    options.checkpointer.write()


def _memory(estimator: Trainable, rows: int, threads: Threads) -> AbstractContextManager[int]:
    if estimator.cache_size is not None:
        return nullcontext(int(estimator.cache_size * 2**20))
    if current_site.get() is not None:  # what is free here says nothing of a cluster's workers
        return nullcontext(USUAL)
    useful = 16 * rows**2
    wanted = useful if is_exact(estimator) else min(useful, USUAL / 2)
    return claimed_memory(wanted, threads.share_of_machine)


def _checkpointer(estimator: Trainable, problem: Problem, path: FilePath | None) -> Checkpointer:
    if path is None:
        return Checkpointer()
    name, targets = type(estimator).__name__, problem.layout.targets
    if not is_exact(estimator):
        raise ValueError(f"{name} takes no checkpoint. Use max_time, and then warm_start.")
    ours = next(
        kind for kind in type(estimator).__mro__ if kind.__module__.split(".")[0] == "mercer"
    )
    plain = ours(**{each: getattr(estimator, each) for each in inspect.signature(ours).parameters})
    defining = {k: v for k, v in stored_parameters(plain).items() if k not in _NOT_DEFINING}
    data = problem.digests or (problem.X, targets.y, targets.weights)
    return FileCheckpointer(path, fingerprint(name, defining, problem.kernel, data))


def calibrator_of(estimator: Trainable, layout: Layout) -> Calibrator | None:
    wanted = hasattr(estimator, "predict_proba")
    sharpens = not vars(estimator).get("_calibrates_as_libsvm")
    return Calibrator(layout, estimator.random_state, sharpens) if wanted else None


def calibrating_as_libsvm(estimator: Estimator) -> Estimator:
    """Make its fits leave each pair's sigmoid as Platt's method gives it."""
    estimator.__dict__["_calibrates_as_libsvm"] = True
    return estimator
