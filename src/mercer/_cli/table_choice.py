"""From a file and the options to a table model, with its columns and its kernel decided."""

from typing import Any

import numpy as np
from scipy import sparse

from mercer._cli.files import Dataset
from mercer._cli.kernel_choice import KernelChoice
from mercer._estimators.base import BaseSVM
from mercer._tables.cells.kinds import read_columns
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.model import TableModel, TrainingTable
from mercer._tables.preprocess.preprocessing import Preprocessing, choose_columns
from mercer._tables.preprocess.selection import ASKED, PROSE, STRAY, select_columns, with_lone_text


def table_model(
    data: Dataset, y: Any, reader: CellReader, estimator: BaseSVM, kernel: KernelChoice, scale: bool
) -> tuple[TableModel, TrainingTable]:
    """Return the unfitted model, and the rows that all its fits share."""
    missing = None if reader.missing is None else sorted(reader.missing)
    model, X, given = TableModel(estimator, scale=scale, missing=missing), data.X, data.given
    if sparse.issparse(X):
        chosen = Preprocessing.of_matrix(X.shape[1], data.first_index)
    else:
        X = read_columns(X, reader, given)
        selection = select_columns(X, given)
        unread = selection.ignored_as(PROSE) if "text" in given.values() else []
        selection = selection.ignoring(unread, ASKED)
        if kernel.is_default:
            selection = with_lone_text(X, selection, given)
        texts = selection.used_as("text")
        # With these, a clone of the model chooses the same columns in Python.
        ignored = dict.fromkeys(unread + selection.ignored_as(STRAY), "ignore")
        model.kinds = (given | ignored | dict.fromkeys(texts, "text")) or None
        input_kind = kernel.input_kind(len(texts), len(selection.used) - len(texts))
        chosen, X = choose_columns(X, np.arange(len(X)), selection, given, reader, input_kind)
    estimator.set_params(**kernel.parameters(chosen.columns))
    return model, TrainingTable(model, chosen, X, y, reader)
