"""One estimator for each of several targets, on solvers that keep their kernel rows between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier, is_regressor
from sklearn.metrics import r2_score
from sklearn.utils import Tags, check_consistent_length, get_tags, indexable

from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import check_fitted, formulation_of
from mercer._estimators.inputs import checked_targets, checked_weights, with_units
from mercer._estimators.kernel_choice import learns_kernel
from mercer._estimators.predictor import (
    Output,
    Predictor,
    copy_around,
    innermost,
    predictor_of,
    with_outputs,
)
from mercer._estimators.wrapper import Wrapper
from mercer._solver.solve import Solver
from mercer._tables.preprocess.targets import labelled, output_columns
from mercer._training.assembly import Part
from mercer._training.exact.schedule import SHARES
from mercer._training.exact.trainer import Fit, PreparedData, Trainer
from mercer._training.exact.warm_start import zeros
from mercer._training.executor import Executor
from mercer._training.formulations.layout import InRowOrder, Layout, OneVsOne, Targets
from mercer._utils.arrays import Array, Indices, Samples
from mercer._utils.checks import ParameterError, refuse
from mercer._utils.docstrings import documented
from mercer._utils.samples import count
from mercer._validation.rows import Rows

ONLY = np.zeros(1, np.intp)  # the id of a fit's one problem
# The name of each method's result, where the outputs can share their kernel's values.
_FROM_SHARED_VALUES = {
    "predict": "prediction",
    "decision_function": "scores",
    "predict_proba": "probabilities",
}


def can_share(estimator: Any, targets: Sequence[Targets]) -> bool:
    """Whether each output is one exact problem on all rows, with no time limit of its own."""
    exact = isinstance(estimator, BaseSVM) and fitting.is_exact(estimator)
    if learns_kernel(estimator):  # for each output
        return False
    return exact and estimator.max_time is None and all(t.classes.size <= 2 for t in targets)


class SharedFit(NamedTuple):
    """Fits on the same prepared data, as a job whose items are their positions."""

    fits: list[Fit]
    common: Layout  # whose rows have equal targets only if they do in every fit

    def run(
        self, items: Sequence[int], on: Executor, emit: Callable[[tuple[int, Part]], None]
    ) -> None:
        def solve(some: Indices, solver: Solver) -> None:
            for at in some:
                with solver.part(1 / len(self.fits)) as own:
                    emit((at, self.fits[at].solve(ONLY, own)[0]))

        data = self.fits[0].data
        # One solver keeps costly kernel rows for all outputs. Cheap ones let several work at once.
        caches_rows = Trainer(data, self.common, on).schedule.caches_rows
        solvers = 1 if caches_rows else min(len(items), SHARES)
        trainer = Trainer(data, self.common, on, solvers)
        trainer.schedule.run(solve, np.array_split(np.array(items), solvers), trainer.options)


def fit_together(
    estimator: BaseSVM, X: Samples, y: Any, targets: Sequence[Targets]
) -> list[BaseSVM]:
    """`y` is any one of the targets, as it was given."""
    problem = fitting.checked_problem(estimator, X, y, targets[0].weights)
    data, formulation, fits = PreparedData(problem.kernel, problem.X), problem.formulation, []
    for layout in map(formulation.layout, targets):
        if isinstance(layout, OneVsOne):
            layout = InRowOrder(layout.targets, layout.class_weights)
        fits.append(Fit(data, formulation, layout, zeros, fitting.calibrator_of(estimator, layout)))
    alike = np.unique(np.column_stack([t.y for t in targets]), axis=0, return_inverse=True)[1]
    common = Layout(Targets.of(alike.ravel(), targets[0].weights, np.zeros(0)))
    parts = dict[int, Part]()

    def keep(solved: tuple[int, Part]) -> None:
        parts[solved[0]] = solved[1]
        on.options.progress.finished(1)

    options = fitting.solver_options(estimator, problem.began)
    with fitting.running(estimator, common.y.size, options) as on:
        on.options.progress.expect(len(fits))
        data.get(common, on)  # which finds out whether the problems are convex, as a model records
        on.run(SharedFit(fits, common), range(len(fits)), keep)
        models = on.threads.map(lambda at: fits[at].model([parts[at]]), range(len(fits)))
    fitted = [clone(estimator) for _ in fits]
    for each, model in zip(fitted, models, strict=True):
        fitting.publish(each, problem, replace(model, **problem.columns))
    return fitted


@documented
class MultiOutput(MetaEstimatorMixin, Wrapper):  # type: ignore[misc]
    """Fit an estimator to each column of a matrix of numbers or of labels.

    The results are those of separate fits, but outputs with the same kernel share its values.

    Parameters
    ----------
    estimator : estimator
        One of mercer's classifiers or regressors, or a search, a `Pipeline` or a `Conformal` around
        one. A search chooses parameters for each output.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted one of each output.
    classes_ : array of shape (n_outputs, 2), or list of arrays
        A classifier's labels, for each output. It is a list if any output has over two classes.
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from mercer import SVC, MultiOutput
    >>> X, tags = [[0.0], [1.0], [2.0]], [[1, 0], [1, 1], [0, 1]]
    >>> MultiOutput(SVC(C=10)).fit(X, tags).predict([[0.0], [1.0]])
    array([[1, 0],
           [1, 1]])
    """

    _fitted_name = "estimators_"
    _shared_attributes = ("n_features_in_", "feature_names_in_")
    _kept: Predictor | None = None  # since merging the outputs' expansions takes time

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @documented
    def fit(self, X: Samples, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit a copy of the estimator to each output.

        Parameters
        ----------
        y : array, sparse matrix or DataFrame of shape (n_samples, n_outputs)
            The labels or targets, with a column for each output. NaN, None or a mask marks a missing
            one, and each output is fitted on the rows that have its label.
        groups : array of shape (n_samples,) or None
            Each row's group, for the folds of a search, a `Conformal` or `probability=True`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        (X,), columns, template = indexable(X), output_columns(y), innermost(self)[0]
        weights, targets, known = checked_weights(sample_weight, count(X)), [], []
        for name, column in columns:
            with naming_output(name):
                rows, whole = _filled(column, weights.size)
                own = checked_targets(
                    template, whole, weights * np.bincount(rows, None, len(whole))
                )
                formulation_of(template).layout(own)
                targets.append(own)
                known.append((rows, whole))
        if all(rows.size == weights.size for rows, _ in known) and can_share(
            self.estimator, targets
        ):
            targets = [with_units(template, X, each, groups) for each in targets]
            fitted = fit_together(self.estimator, X, columns[0][1], targets)
        else:
            fitted = []
            for (name, _), (rows, whole) in zip(columns, known, strict=True):
                with naming_output(name):
                    given = Rows(X, whole, sample_weight, groups)
                    fitted.append(given.numbered(given.fit(self.estimator, rows), rows))
        self.estimators_ = fitted
        self._predictor()
        return self

    @property
    def classes_(self) -> Array | list[Array]:
        """A classifier's labels, for each output."""
        classes = [each.classes_ for each in self.estimators_]
        # scikit-learn expects an array beside a matrix of decision values, and a list beside a list.
        return stacked_columns(classes).T if all(own.size == 2 for own in classes) else classes

    @property
    def _inner(self) -> Any:
        return self.estimators_[0]

    def _check_parameters(self) -> None:
        allowed = "one of mercer's classifiers or regressors, or a search or a Pipeline round one"
        svm, _ = innermost(self.estimator)
        if not (isinstance(svm, BaseSVM) and (is_classifier(svm) or is_regressor(svm))):
            raise refuse(self, "estimator", allowed, self.estimator)
        tags = get_tags(self.estimator)
        reads_tables = isinstance(self.estimator, Wrapper) and tags.input_tags.categorical
        if reads_tables or not tags.target_tags.single_output:
            allowed += f". Put the {type(self.estimator).__name__} outside"
            raise refuse(self, "estimator", allowed, self.estimator)
        super()._check_parameters()

    def _apply(self, method: str, X: Samples) -> Any:
        check_fitted(self)
        if method not in _FROM_SHARED_VALUES:
            return [getattr(each, method)(X) for each in self.estimators_]
        name = _FROM_SHARED_VALUES[method]
        found = [each[name] for each in self._predictor().evaluate(X, [name]) if name in each]
        if len(found) < len(self.estimators_):
            raise ValueError("predict_proba is not available when fitted with probability=False")
        return found if any(each.ndim > 1 for each in found) else stacked_columns(found)

    def _score(self, X: Samples, y: Any, sample_weight: Any) -> Any:
        truth = [column for _, column in output_columns(y)]
        return score_of(self, truth, self.predict(X), sample_weight)

    def _predictor(self) -> Predictor:
        outputs = []
        for at, each in enumerate(self.estimators_):
            (one,) = predictor_of(each).after((), "estimator__").outputs
            outputs.append(one._replace(target=replace(one.target, name=str(at))))
        predictor, kept = Predictor(outputs, is_multi_output=True), self._kept
        if kept is None or kept.origin != predictor.origin:
            kept = self._kept = predictor
        return kept

    def _with_outputs(self, outputs: Sequence[Output]) -> Self:
        pairs = zip(self.estimators_, outputs, strict=True)
        return copy_around(self, self.estimators_, [with_outputs(e, [one]) for e, one in pairs])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = dict(state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        if tags.classifier_tags is not None:
            tags.classifier_tags.multi_label = True
        return tags


def stacked_columns(columns: Sequence[Array]) -> Array:
    """NumPy alone would turn numbers beside texts into texts."""
    mixed = len({column.dtype.kind in "biuf" for column in columns}) > 1
    return np.column_stack([column.astype(object) if mixed else column for column in columns])


def _filled(column: Any, size: int) -> tuple[Indices, Any]:
    """Return the rows that have a label, and the column with one of those in its gaps."""
    check_consistent_length(range(size), column)
    rows, labels = labelled(column)
    if rows.size == size:
        return rows, column
    if not rows.size:
        raise ValueError("The target is empty in every row.")
    return rows, labels[np.minimum(rows.searchsorted(np.arange(size)), rows.size - 1)]


def score_of(model: Any, truth: Sequence[Any], predicted: Array, sample_weight: Any) -> float:
    """Each output counts on the rows that have its label."""
    if (shape := (len(truth[0]), len(truth))) != predicted.shape:
        raise ValueError(f"y has the shape {shape}, and the predictions {predicted.shape}.")
    weights, scores = checked_weights(sample_weight, len(predicted)), []
    has_label, is_wrong = np.zeros((2, len(predicted)), bool)
    for (rows, y), own in zip(map(labelled, truth), predicted.T, strict=True):
        has_label[rows] = True
        if not is_regressor(model):
            is_wrong[rows] |= y.astype(object) != own[rows]
        elif weights[rows].any():
            scores.append(r2_score(y, own[rows], sample_weight=weights[rows]))
    if not weights[has_label].any():
        raise ValueError("No row has a label to be scored by.")
    return float(np.mean(scores) if scores else np.average(~is_wrong, weights=weights * has_label))


@contextmanager
def naming_output(output: Any) -> Iterator[None]:
    try:
        yield
    except ParameterError:
        raise
    except ValueError as error:
        raise ValueError(f"Output {output!r}: {error}") from error
