"""From the options to an estimator and the table model round it, refusing any that have no effect."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector

from mercer._cli.files import Dataset
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import EstimatorOptions
from mercer._estimators.base import BaseSVM
from mercer._messages import parameter
from mercer._meta.conformal import Conformal
from mercer._meta.multi_output import MultiOutput
from mercer._meta.table_model import TableModel, TrainingTable
from mercer._names import ESTIMATORS, resolve
from mercer._tables.cells.kinds import read_columns
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.columns import Preprocessing
from mercer._tables.preprocess.learning import choose_columns
from mercer._tables.preprocess.selection import ASKED, PROSE, STRAY, select_columns, with_free_text


def named_estimator(name: str) -> BaseSVM:
    return resolve(ESTIMATORS[name])()  # type: ignore[no-any-return]


def is_nystroem(estimator: BaseSVM) -> bool:
    return "n_components" in estimator.get_params()


def default_name(options: EstimatorOptions, classes: bool) -> str:
    if options.quantile is not None and not classes:
        return "quantile-svr"
    plain = "svc" if classes else "svr"
    return plain if options.nu is None else f"nu-{plain}"


def on_components(name: str, options: EstimatorOptions) -> str:
    """Return the estimator that takes this one's place under --components."""
    if options.n_components is None or name.startswith("nystroem-"):
        return name
    if f"nystroem-{name}" not in ESTIMATORS:
        raise ValueError(f"--components is for svc and svr. There is no {name} on components.")
    return f"nystroem-{name}"


def make_estimator(name: str, options: EstimatorOptions, seed: int) -> BaseSVM:
    if options.n_jobs == 0:
        raise ValueError("--jobs must be an integer other than 0. Got 0.")
    estimator = named_estimator(name)
    given = {k: v for k, v in asdict(options).items() if v is not None and v is not False}
    given.pop("estimator", None)
    if given.pop("balanced", False):
        given["class_weight"] = "balanced"
    if options.multi_class == "ovo" and is_classifier(estimator):
        del given["multi_class"]  # which every classifier does, even one that has no other way
    elif options.multi_class:
        given["multi_class"] = options.multi_class.replace("-", "_")
    for key in given:
        if key not in estimator.get_params():
            takers = " or ".join(n for n in ESTIMATORS if key in named_estimator(n).get_params())
            raise ValueError(f"{parameter(key)} has no effect with {name}. It is for -e {takers}.")
    if is_nystroem(estimator) and given.get("multi_class") == "crammer_singer":
        raise ValueError(f"--multi-class must be ovo or ovr with --components, or with {name}.")
    if options.probability or is_nystroem(estimator):
        given["random_state"] = seed % 2**32
    return estimator.set_params(**given)


def table_model(
    data: Dataset,
    ys: list[Any],
    reader: CellReader,
    estimator: BaseSVM,
    kernel: KernelChoice,
    scale: bool,
    one_class: bool = False,
) -> tuple[TableModel, TrainingTable]:
    """Return the unfitted model, and the rows that all its fits share."""
    missing = None if reader.missing is None else sorted(reader.missing)
    # These wrappers only tell the table how to read its targets. Each fit gets its own.
    wrapped, y = estimator, ys[0] if ys else None
    if len(ys) > 1:
        wrapped, y = MultiOutput(estimator), pd.concat(ys, axis="columns")
    elif ys and is_outlier_detector(estimator):
        wrapped = Conformal(estimator)
    model, X = TableModel(wrapped, scale=scale, missing=missing), data.X
    given = {name: kind for name, kind in data.given.items() if name in X}
    if sparse.issparse(X):
        chosen = Preprocessing.of_matrix(X.shape[1], data.first_index)
    else:
        X = read_columns(X, reader, given)
        selection = select_columns(X, data.ys if one_class else ys)
        unread = selection.ignored_as(PROSE) if "text" in given.values() else []
        selection = selection.ignoring(unread, ASKED)
        if not kernel.is_expression:
            selection = with_free_text(X, selection)
        texts = selection.used_as("text")
        # With these, a clone of the model chooses the same columns in Python.
        ignored = dict.fromkeys(unread + selection.ignored_as(STRAY), "ignore")
        model.kinds = (given | ignored | dict.fromkeys(texts, "text")) or None
        input_kind = kernel.input_kind(len(texts), len(selection.used) - len(texts))
        chosen, X = choose_columns(X, np.arange(len(X)), selection, reader, input_kind, one_class)
    estimator.set_params(**kernel.parameters(chosen.columns))
    return model, TrainingTable(model, chosen, X, y, reader)
