"""What all the estimators share. An estimator holds parameters, and after `fit` a `Model`."""

import copy
import inspect
import math
from collections.abc import Callable
from dataclasses import make_dataclass
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.utils import Tags

from mercer import _pickles
from mercer._estimators import fitting
from mercer._estimators.fitting import (
    FilePath,
    Trainable,
    calibrator_of,
    model_of,
    unfitted_state,
    with_model,
)
from mercer._estimators.inputs import checked_samples, plain_queries
from mercer._estimators.kernel_choice import check_kernel_parameters, learns_kernel
from mercer._evaluators.device import DEVICE_NAME
from mercer._model.model import Model, function_matrix
from mercer._model.record import format_of, model_from, model_from_old_pickle, record_of
from mercer._training.exact.subsamples import train_in_time
from mercer._training.exact.trainer import Fit, PreparedData
from mercer._training.exact.warm_start import looked_up, rescale_for_C, terms_of, zeros
from mercer._training.executor import Executor, Problem
from mercer._training.formulations.base import InitialCoef
from mercer._utils.arrays import Samples
from mercer._utils.checks import check_choice, check_flag, check_integer, check_number, refuse
from mercer._utils.docstrings import documented
from mercer._utils.samples import take
from mercer.kernels import Kernel, Learned, Linear, Precomputed, RKHSFunction
from mercer.kernels._rkhs import named_function

Class = TypeVar("Class", bound=type)
KernelLike = str | Kernel | Callable[[Any, Any], Any]


def train_exactly(estimator: Trainable, problem: Problem, on: Executor) -> Model:
    """Start from the checkpoint if there is one, or else from the last fit under `warm_start`."""
    formulation, layout = problem.formulation, problem.layout
    earlier, earlier_C = on.options.checkpointer.found, formulation.C
    if earlier is None and estimator.warm_start and estimator.__sklearn_is_fitted__():
        last = model_of(estimator)
        if last.training is not None:
            earlier, earlier_C = terms_of(last), last.training.C
    calibrator = calibrator_of(estimator, layout)
    if (model := on.train_by_rows(problem, earlier, calibrator)) is None:
        initial: InitialCoef = zeros
        if earlier is not None:
            initial = rescale_for_C(looked_up(*earlier), layout.weights, earlier_C, formulation.C)
        job = Fit(PreparedData(problem.kernel, problem.X), formulation, layout, initial, calibrator)
        model = train_in_time(job, partial(calibrator_of, estimator), on)
    on.options.progress.gap(model.reports.gap.max())
    return model


@dataclass_transform(kw_only_default=True, eq_default=False)
def init_from_fields(cls: Class) -> Class:
    """Turn the class's own fields into an `__init__` that stores them, by keyword and in order.

    The class itself must not be a dataclass. Dask, for one, hashes and copies a dataclass by its
    fields, and so would take two fitted models with equal parameters for the same.
    """
    fields = [(name, kind, vars(cls)[name]) for name, kind in inspect.get_annotations(cls).items()]
    plain: Any = make_dataclass(cls.__name__, fields, kw_only=True)
    plain.__init__.__module__ = cls.__module__
    cls.__init__ = plain.__init__  # type: ignore[misc]
    for name, _, _ in fields:
        # An earlier release's pickle lacks a parameter that came later, and finds its default here.
        if name not in _pickles.ADDED_PARAMETERS.get(cls.__name__, ()):
            delattr(cls, name)
    return cls


class _OfSupportVectors:
    """Says why a model on components lacks an attribute. Where one is published, it hides this."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        if (model := vars(estimator).get("_model")) is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        raise AttributeError(
            f"{self._name} is not available: {model.why_no_support}. See components_ and functions_."
        )


class BaseSVM(_pickles.PickledByName, Trainable):
    _is_exact: ClassVar[bool] = True
    # Groups are usually meant for a splitter alone.
    __metadata_request__fit: ClassVar = {"groups": False}
    dual_coef_, support_ = _OfSupportVectors(), _OfSupportVectors()
    support_vectors_, n_support_ = _OfSupportVectors(), _OfSupportVectors()

    @documented
    def fit(
        self,
        X: Samples,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: FilePath | None = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Returns
        -------
        self
            The fitted estimator.
        """
        fitting.fit(self, fitting.checked_problem(self, X, y, sample_weight, groups), checkpoint)
        return self

    @documented
    def set_params(self, **params: Any) -> Self:
        """Set parameters for the next fit. A new `device` also moves a fitted model's predictions.

        Parameters
        ----------
        **params : dict
            New values by name. A kernel object's are named as in `kernel__gamma`.

        Returns
        -------
        self
            The same estimator.
        """
        super().set_params(**params)
        if "device" in params and self.__sklearn_is_fitted__():
            self._check_device()
            self._model: Model = self._model.on(self.device)
        return self

    @property
    def coef_(self) -> Any:
        """The weight of each feature in each function. Only a linear kernel has them."""
        model = model_of(self)
        if not isinstance(model.expansion.kernel, Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        coef = function_matrix(model) @ model.expansion.points
        if sparse.issparse(coef):
            coef = type(model.expansion.points)(coef)
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    @property
    def functions_(self) -> list[RKHSFunction]:
        """The fitted functions without their intercepts: one for each entry of `intercept_`."""
        model = model_of(self)
        kernel, points = model.expansion.kernel, model.expansion.points
        names = None if model.feature_names is None else model.feature_names.tolist()
        matrix = function_matrix(model).tocsr()
        columns = matrix.indices.astype(np.intp)
        return [
            named_function(kernel, take(points, columns[start:end]), matrix.data[start:end], names)
            for start, end in pairwise(matrix.indptr)
        ]

    def _train(self, problem: Problem, on: Executor) -> Model:
        return train_exactly(self, problem, on)

    def _check_parameters(self) -> None:
        check_kernel_parameters(self)
        check_number(self, "tol", above=0)
        if self.cache_size is not None:
            check_number(self, "cache_size", above=0)
        if hasattr(self, "shrinking"):
            check_flag(self, "shrinking")
        check_flag(self, "warm_start")
        if not isinstance(getattr(self, "random_state", None), np.random.RandomState | None):
            check_integer(self, "random_state", at_least=0)
        self._check_device()
        check_integer(self, "max_iter", at_least=-1)
        if not isinstance(self.verbose, bool | np.bool_):
            check_integer(self, "verbose", at_least=0)
        if self.max_time is not None:
            check_number(self, "max_time", above=0, at_most=math.inf)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise refuse(self, "n_jobs", "None or an integer other than 0", self.n_jobs)

    def _is_squared(self, plain: str) -> bool:
        """Check C and the loss, which is this one or its square. They agree on a hard margin."""
        check_number(self, "C", above=0, at_most=math.inf)
        check_choice(self, "loss", (plain, f"squared_{plain}"))
        if self.loss == plain or math.isinf(self.C):
            return False
        check_number(self, "C", above=0, at_most=1e100)
        return True

    def _check_device(self) -> None:
        if not (isinstance(self.device, str) and DEVICE_NAME.fullmatch(self.device)):
            raise refuse(self, "device", "'cpu', 'cuda', 'cuda:N' or 'torch:cpu'", self.device)

    def _query(self, X: Samples) -> tuple[Model, Samples]:
        """Return the model and the checked samples, whatever a refit on another thread does."""
        if (plain := plain_queries(model := model_of(self), X)) is not None:
            return model, plain
        model = model_of(fitted := copy.copy(self))
        return model, checked_samples(fitted, model.expansion.kernel, X, fitting=False)

    def __getstate__(self) -> dict[str, Any]:
        state = unfitted_state(fitted := copy.copy(self))
        if not fitted.__sklearn_is_fitted__():
            return state
        record = record_of(model_of(fitted))
        return _pickles.with_record(state, record, format_of(record))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state = dict(state)
        if (record := _pickles.pop_record(state, newest=3)) is not None:
            with_model(self, model_from(record, is_regressor(self)))
        elif "_expansion" in state:
            self._published = ("_expansion", "_method", "_calibration", "_fitted_C")
            with_model(self, model_from_old_pickle(state, is_regressor(self)))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        stored = self.kernel == "precomputed" or isinstance(self.kernel, Precomputed)
        tags.input_tags.pairwise, tags.input_tags.sparse = stored, not stored
        tags.input_tags.allow_nan = learns_kernel(self) or isinstance(self.kernel, Learned)
        return tags
