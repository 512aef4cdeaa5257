"""What all the machines share."""

import copy
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mercer._arrays import Array, Floats, Indices, Mask, Samples
from mercer._checks import check_flag, check_integer, check_number, refuse
from mercer._embedding.device import DEVICE_NAME
from mercer._estimators.diagnosis import explain_stop
from mercer._estimators.inputs import checked_samples, checked_weights
from mercer._estimators.kernel_choice import check_kernel_parameters, given_kernel, named_kernel
from mercer._estimators.progress import progress_bar
from mercer._loops.notice import clock
from mercer._loops.optimality import STEPS
from mercer._model.expansion import Expansion, Rule
from mercer._samples import count, take
from mercer._solver.budget import Budget, Listener, Recorder
from mercer._threads import Threads, threads_for
from mercer._training.calibration import Calibrator
from mercer._training.certificate import certificate_of
from mercer._training.checkpoint import Checkpoint, fingerprint
from mercer._training.formulations.base import Formulation, Guess, cold
from mercer._training.trainer import Fit, Trainer
from mercer._training.warm_start import guess_at, stretched
from mercer.kernels import Kernel, Linear, Precomputed, RKHSFunction

KernelChoice = str | Kernel | Callable[[Any, Any], Any]
FilePath = str | os.PathLike[str]

# With the kernel, these say what the optimum is. The others may change between a checkpoint's fits.
_DEFINING = ("C", "nu", "epsilon", "class_weight", "multi_class")
ASSEMBLY = 3e-7  # seconds that each function takes once it is solved, which matter for millions
GRACE = 0.4  # seconds, with a tenth of max_time, for a first round and a certificate after it


class Machine(BaseEstimator, ABC):  # type: ignore[misc]
    kernel: KernelChoice
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool | int
    max_iter: int
    max_time: float | None
    n_jobs: int | None
    warm_start: bool
    device: str

    def fit(
        self, X: Samples, y: Any, sample_weight: Any = None, *, checkpoint: FilePath | None = None
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
            Or the Gram matrix for `kernel="precomputed"`, or whatever a kernel object takes.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts a row twice, and a weight of 0 leaves it out.
        checkpoint : path, optional
            A file that gets the coefficients at intervals and at the end. If it is there, the fit
            goes on from it; one of other data or parameters is refused.
        """
        with self._draft() as draft:
            draft._fit(X, y, sample_weight, checkpoint, Trainer)
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters for the next fit. A new `device` also moves a fitted model's predictions."""
        super().set_params(**params)
        if "device" in params and self.__sklearn_is_fitted__():
            self._check_device()
            self._expansion: Expansion = replace(self._expansion, device=self.device)
        return self

    @contextmanager
    def _draft(self) -> Iterator[Self]:
        """Yield a copy to be fitted, which takes this one's place only if all goes well."""
        draft = copy.copy(self)
        for name in ("n_features_in_", "feature_names_in_", "laplace_scale_", "density_marks_"):
            draft.__dict__.pop(name, None)
        yield draft
        self.__dict__ = draft.__dict__

    def _fit(
        self,
        X: Samples,
        y: Any,
        sample_weight: Any,
        checkpoint: FilePath | None,
        make_trainer: Callable[..., Trainer],
    ) -> None:
        began = clock()
        self._check_parameters()
        kernel = given_kernel(self.kernel)
        X, y, weights = self._checked_data(kernel, X, y, sample_weight)
        formulation = self._formulation(y, weights, weights > 0)
        kernel = kernel or named_kernel(self, X, weights)
        began -= ASSEMBLY * formulation.sizes.size
        with self._running(began, checkpoint, kernel, (X, y, weights)) as (budget, memory, threads):
            threads.seconds_left = budget.seconds_to_cutoff
            trainer = make_trainer(kernel, X, budget, memory, threads, self.device)
            guess = self._guess(formulation, budget)
            calibrator = self._calibrator(formulation, y, weights)
            fit = trainer.fit(formulation, guess, calibrator)
            self._publish(fit, X, y)
        has_columns = kernel.input_kind == "numbers" and not isinstance(kernel, Precomputed)
        self._warn_if_short(fit.reports, X if has_columns else None)

    def _checked_data(
        self, kernel: Kernel | None, X: Samples, y: Any, sample_weight: Any
    ) -> tuple[Samples, Array, Floats]:
        X = checked_samples(self, kernel, X, fitting=True)
        weights = checked_weights(sample_weight, count(X))
        return X, self._checked_targets(y, weights), weights

    @contextmanager
    def _running(
        self, began: float, checkpoint: FilePath | None, kernel: Kernel, data: Any
    ) -> Iterator[tuple[Budget, int, Threads]]:
        """Open the threads, the progress bar and the checkpoint of a fit."""
        recorder = Recorder()
        if checkpoint is not None:
            defining = {name: getattr(self, name) for name in _DEFINING if hasattr(self, name)}
            recorder = Checkpoint(
                checkpoint, fingerprint(type(self).__name__, defining, kernel, data)
            )
        with (
            threads_for(self.n_jobs) as threads,
            progress_bar(type(self).__name__, bool(self.verbose)) as listener,
        ):
            try:
                yield (
                    replace(self._budget(began, listener), recorder=recorder),
                    int(self.cache_size * 2**20),
                    threads,
                )
            except KeyboardInterrupt:
                recorder.write()
                raise
            listener.gap(self.certificate_.kkt_gap)
        recorder.write()

    def _warn_if_short(self, reports: Floats, X: Samples | None) -> None:
        if not self.certificate_.converged:
            warnings.warn(explain_stop(self, reports, X), ConvergenceWarning, stacklevel=4)

    def _check_parameters(self) -> None:
        check_kernel_parameters(self)
        check_number(self, "tol", above=0)
        check_number(self, "cache_size", above=0)
        check_flag(self, "shrinking")
        check_flag(self, "warm_start")
        self._check_device()
        check_integer(self, "max_iter", at_least=-1)
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer(self, "verbose", at_least=0)
        if self.max_time is not None:
            check_number(self, "max_time", above=0, at_most=math.inf)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise refuse(self, "n_jobs", "None or an integer other than 0", self.n_jobs)

    def _check_device(self) -> None:
        if not (isinstance(self.device, str) and DEVICE_NAME.fullmatch(self.device)):
            raise refuse(self, "device", "'cpu', 'cuda', 'cuda:N' or 'torch:cpu'", self.device)

    def _budget(self, began: float, listener: Listener) -> Budget:
        max_steps = math.inf if self.max_iter == -1 else float(self.max_iter)
        deadline = began + (self.max_time or math.inf)
        grace = GRACE + (self.max_time or math.inf) / 10
        return Budget(
            float(self.tol), max_steps, deadline, bool(self.shrinking), grace, listener=listener
        )

    @abstractmethod
    def _checked_targets(self, y: Any, weights: Floats) -> Array: ...

    @abstractmethod
    def _formulation(self, y: Array, weights: Floats, included: Mask) -> Formulation:
        """State the dual problem, with a variable for each included row."""

    def _calibrator(self, formulation: Formulation, y: Array, weights: Floats) -> Calibrator | None:
        return None

    def _guess(self, formulation: Formulation, budget: Budget) -> Guess:
        if budget.recorder.found is not None:
            return guess_at(*budget.recorder.found)
        if (terms := self._warm_terms()) is None:
            return cold
        return stretched(guess_at(*terms), formulation.weights, self._fitted_C, self._C)

    def _warm_terms(self) -> tuple[Indices, Indices, Floats] | None:
        """Return the last fit's samples, functions and coefficients, if this one is to start there."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        starts, functions, values, _ = self._expansion.weights
        return np.repeat(self.support_.astype(np.intp), np.diff(starts)), functions, values

    @property
    def _C(self) -> float:
        return float(getattr(self, "C", 1))

    def _publish(self, fit: Fit, X: Samples, y: Array) -> None:
        """Set the fitted attributes, in scikit-learn's layout."""
        expansion = self._expansion = fit.expansion
        self.kernel_, self._fitted_C = expansion.kernel, self._C
        self.certificate_ = certificate_of(fit.reports, fit.convex)
        self.fit_status_ = int(not self.certificate_.converged)
        self.shape_fit_ = X.shape if hasattr(X, "shape") else (count(X),)
        self.support_ = fit.support.astype(np.int32)
        stored = isinstance(self.kernel_, Precomputed)
        self.support_vectors_ = np.empty((0, 0)) if stored else expansion.points
        if isinstance(expansion.points, np.ndarray):  # they are the model's own
            expansion.points.flags.writeable = False
        self._publish_functions(fit, y)
        if sparse.issparse(X) and self.kernel_.input_kind == "numbers":
            self.dual_coef_: Any = type(X)(self.dual_coef_)

    def _publish_functions(self, fit: Fit, y: Array) -> None:
        self.dual_coef_ = fit.expansion.weights.values[None].copy()
        self.intercept_ = fit.expansion.offsets.copy()
        self.n_support_ = np.array([fit.support.size], np.int32)
        self.n_iter_: Any = int(fit.reports[:, STEPS].sum())

    @property
    def coef_(self) -> Any:
        """The weight of each feature in each function. Only a linear kernel has them."""
        fitted = self._fitted()
        if not isinstance(fitted.kernel_, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = fitted._function_matrix() @ fitted.support_vectors_
        if sparse.issparse(coef):
            coef = type(fitted.support_vectors_)(coef)
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    @property
    def functions_(self) -> list[RKHSFunction]:
        """The fitted functions without their intercepts: one for each entry of `intercept_`."""
        fitted = self._fitted()
        matrix, points = fitted._function_matrix().tocsr(), fitted._expansion.points
        parts = (slice(*ends) for ends in pairwise(matrix.indptr))
        names = fitted.feature_names_in_.tolist() if hasattr(fitted, "feature_names_in_") else None
        return [
            RKHSFunction._named(
                fitted.kernel_,
                take(points, matrix.indices[p].astype(np.intp)),
                matrix.data[p],
                names,
            )
            for p in parts
        ]

    def _function_matrix(self) -> Any:
        """Return the sparse (functions, support vectors) coefficients, with the published signs."""
        starts, functions, values, total = self._expansion.weights
        return sparse.csc_array((values, functions, starts), (total, starts.size - 1))

    def _fitted(self) -> Self:
        """Return the fitted state as it is now, which a refit on another thread leaves alone."""
        fitted = object.__new__(type(self))
        fitted.__dict__ = self.__dict__
        if not fitted.__sklearn_is_fitted__():  # the quick test first
            check_is_fitted(self)
        return fitted

    def _query(self, X: Samples) -> Samples:
        return checked_samples(self, self.kernel_, X, fitting=False)

    def _values(self, X: Samples, finish: Callable[[Floats], Array]) -> Array:
        X = self._query(X)
        return self._expansion.values(X, self.n_jobs, finish)

    def _decide(self, X: Samples, rule: Rule) -> Indices:
        X = self._query(X)
        return self._expansion.decide(X, self.n_jobs, rule)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_expansion")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        stored = self.kernel == "precomputed" or isinstance(self.kernel, Precomputed)
        tags.input_tags.pairwise, tags.input_tags.sparse = stored, not stored
        return tags
