"""Fit a table model on some of a file's rows, with or without a search."""

import copy
import dataclasses
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, StratifiedKFold

import mercer
from mercer._arrays import Samples
from mercer._cli.files import Dataset
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import MachineOptions
from mercer._cli.terminal import on_terminal
from mercer._extras import require
from mercer._tabular.cells import CellReader
from mercer._tabular.columns import SparseColumns
from mercer._tabular.learning import PROSE, USED, verdict_on
from mercer._tabular.messages import DataError, listed, notice
from mercer._tabular.model import TableModel

FOLDS = 5


class Preparer:
    """Learns the preprocessing from some of a file's rows, and finds the kernel for the result."""

    def __init__(
        self, data: Dataset, reader: CellReader, kernel: KernelChoice, scale: bool
    ) -> None:
        self._data, self._reader, self.kernel, self._scale = data, reader, kernel, scale

    def prepare(self, machine: Any, X: Any, y: Any) -> tuple[TableModel, Samples, Any]:
        """Return a model that lacks only `estimator_`, and the input and target to fit that on."""
        kinds, others = dict(self._data.given), True
        if not sparse.issparse(X) and (self.kernel.is_default or "text" in kinds.values()):
            verdicts = {name: verdict_on(X[name], self._reader, kinds.get(name)) for name in X}
            others = any(verdict in USED and verdict != "text" for verdict in verdicts.values())
            prose = [name for name in X if verdicts[name] == PROSE]
            if "text" in kinds.values():
                kinds |= dict.fromkeys(prose, "ignore")
            elif prose and not others:
                notice(f"There is only free text, {listed(prose)}, so a string kernel reads it.")
                kinds |= dict.fromkeys(prose, "text")
        outline = self.kernel.outline([name for name in kinds if kinds[name] == "text"], others)
        missing = self._reader.missing
        model = TableModel(
            clone(machine).set_params(kernel=outline),
            kinds=kinds or None,
            scale=self._scale,
            missing=None if missing is None else sorted(missing),
        )
        features, target = model._prepare(X, y, None, self._reader)
        if isinstance(column := model.columns_[0], SparseColumns):
            model.columns_ = (dataclasses.replace(column, first_index=self._data.first_index),)
        model.estimator = clone(machine).set_params(**self.kernel.parameters(model.columns_))
        return model, features, target


class Fitter:
    """With `tune`, the first fit searches, and a second one takes over the values that it found."""

    def __init__(
        self,
        preparer: Preparer,
        machine: Any,
        options: MachineOptions,
        tune: bool,
        seed: int,
        scheduler: str | None,
    ) -> None:
        if tune and type(machine) not in (mercer.SVC, mercer.SVR):
            raise ValueError(
                "--tune searches for svc and svr only. Leave out --nu and --estimator."
            )
        self._preparer, self._machine, self._options = preparer, machine, options
        self._tune, self._seed, self._scheduler = tune, seed % 2**32, scheduler
        self._search: Any = None

    def fit(self, X: Any, y: Any, checkpoint: str | None) -> TableModel:
        model, features, target = self._preparer.prepare(self._machine, X, y)
        machine = model.estimator
        if not self._tune:
            model.estimator_ = self._fitted(machine, features, target, checkpoint=checkpoint)
            return model
        if self._search is None:
            self._search = self._fitted(self._new_search(machine, target), features, target)
        else:
            best = clone(machine).set_params(**self._search.best_params_)
            self._search = copy.copy(self._search).set_params(kernel=machine.kernel)
            self._search.best_estimator_ = self._fitted(best, features, target)
        model.estimator, model.estimator_ = clone(self._search), self._search
        return model

    def _new_search(self, machine: Any, target: Any) -> Any:
        """Search for whatever the options have left open."""
        classes, options = is_classifier(machine), self._options
        search = mercer.SVCCV() if classes else mercer.SVRCV()
        shared = search.get_params().keys() & machine.get_params(deep=False).keys()
        search.set_params(**{name: getattr(machine, name) for name in shared})
        fixed = {"Cs": options.C, "epsilons": options.epsilon}
        if isinstance(machine.kernel, str) and machine.gamma != "scale":
            fixed["gammas"] = machine.gamma
        search.set_params(**{name: [value] for name, value in fixed.items() if value is not None})
        # Each fold needs two rows for R^2, or rows of two classes to fit on.
        room = (
            np.sort(np.unique(target, return_counts=True)[1])[-2] if classes else len(target) // 2
        )
        if room < 2:
            raise DataError(f"{len(target)} rows are too few for --tune to cross-validate on.")
        splitter = StratifiedKFold if classes else KFold
        return search.set_params(
            cv=splitter(int(min(FOLDS, room)), shuffle=True, random_state=self._seed),
            kernel_grid=self._preparer.kernel.grid(machine.kernel) or None,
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
