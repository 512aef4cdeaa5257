"""Fit a table model on some of a file's rows, with or without a search."""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import KFold, StratifiedKFold

import mercer
from mercer._arrays import Indices, Samples
from mercer._cli.files import Dataset
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import EstimatorOptions
from mercer._cli.terminal import on_terminal
from mercer._extras import require
from mercer._messages import DataError
from mercer._search.estimators import search_over
from mercer._tables.cells.kinds import read_columns
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.model import TableModel
from mercer._tables.preprocess.selection import ASKED, PROSE, STRAY, select_columns, with_lone_text

FOLDS = 5


class Plan(NamedTuple):
    """What all fits of one command share: the columns, their categories and the kernel."""

    model: TableModel  # with no statistics and no `estimator_`
    X: Any  # a TypedTable or a sparse matrix
    y: Any

    def learn(self, rows: Indices) -> tuple[TableModel, Samples, Any]:
        """Return the model with these rows' statistics, and the input and target of all rows."""
        model = copy.copy(self.model)
        return model, *model._learn(self.X, self.y, rows, np.ones(rows.size))


def make_plan(
    data: Dataset,
    X: Any,
    y: Any,
    reader: CellReader,
    machine: Any,
    kernel: KernelChoice,
    scale: bool,
) -> Plan:
    """Decide the columns and the kernel from `X` and `y`, the rows of `data` that are to be used."""
    missing = None if reader.missing is None else sorted(reader.missing)
    model, size = TableModel(clone(machine), scale=scale, missing=missing), X.shape[0]
    if sparse.issparse(X):
        model._choose_matrix(X, data.first_index)
    else:
        X = read_columns(X, reader, data.given)
        selection = select_columns(X, data.given)
        unread = selection.ignored_as(PROSE) if "text" in data.given.values() else []
        selection = selection.ignoring(unread, ASKED)
        if kernel.is_default:
            selection = with_lone_text(X, selection, data.given)
        texts = selection.used_as("text")
        # With these, a clone of the model chooses the same columns in Python.
        ignored = dict.fromkeys(unread + selection.ignored_as(STRAY), "ignore")
        model.kinds = data.given | ignored | dict.fromkeys(texts, "text") or None
        model.estimator.set_params(kernel=kernel.outline(texts, len(selection.used) > len(texts)))
        X = model._choose_columns(X, np.arange(size), selection, data.given, reader)
    model.estimator = clone(machine).set_params(**kernel.parameters(model.columns_))
    return Plan(model, X, model._choose_target(y, size, reader))


class Fitter:
    """With `tune`, the first fit searches, and a second one takes over the values that it found."""

    def __init__(
        self,
        machine: Any,
        kernel: KernelChoice,
        options: EstimatorOptions,
        tune: bool,
        seed: int,
        scheduler: str | None,
    ) -> None:
        if tune and not (is_classifier(machine) or is_regressor(machine)):
            raise ValueError("--tune needs a target to score by, and one-class has none.")
        self._kernel, self._options = kernel, options
        self._tune, self._seed, self._scheduler = tune, seed % 2**32, scheduler
        self._search: Any = None

    def fit(self, model: TableModel, features: Samples, y: Any, checkpoint: str | None) -> None:
        """Give the model its `estimator_`."""
        machine = model.estimator
        if not self._tune:
            model.estimator_ = self._fitted(machine, features, y, checkpoint=checkpoint)
            return
        if self._search is None:
            self._search = self._fitted(self._new_search(machine, y), features, y)
        else:
            best = clone(machine).set_params(**self._search.best_params_)
            self._search = copy.copy(self._search)
            self._search.best_estimator_ = self._fitted(best, features, y)
        model.estimator, model.estimator_ = clone(self._search), self._search

    def _new_search(self, machine: Any, target: Any) -> Any:
        """Search for whatever the options have left open."""
        classes, options = is_classifier(machine), self._options
        given = {"C": options.C, "nu": options.nu, "epsilon": options.epsilon}
        if isinstance(machine.kernel, str) and machine.gamma != "scale":
            given["gamma"] = machine.gamma
        fixed = {name: [value] for name, value in given.items() if value is not None}
        # Each fold needs two rows for R^2, or rows of two classes to fit on.
        room = (
            np.sort(np.unique(target, return_counts=True)[1])[-2] if classes else len(target) // 2
        )
        if room < 2:
            raise DataError(f"{len(target)} rows are too few for --tune to cross-validate on.")
        splitter = StratifiedKFold if classes else KFold
        return search_over(
            machine,
            fixed | self._kernel.grid(machine.kernel),
            cv=splitter(int(min(FOLDS, room)), shuffle=True, random_state=self._seed),
            scoring="balanced_accuracy" if options.balanced else None,
        )

    def _fitted(self, estimator: Any, X: Samples, y: Any, **options: Any) -> Any:
        estimator = clone(estimator).set_params(verbose=on_terminal())
        if self._scheduler is None:
            estimator.fit(X, y, **options)
        else:
            with require("distributed", "dask", "--scheduler").Client(self._scheduler) as client:
                mercer.distributed.fit(estimator, X, y, client=client, **options)
        return estimator.set_params(verbose=False)
