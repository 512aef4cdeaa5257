"""`mercer evaluate`: score a model on rows whose answers are known."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer._arrays import Array, Mask
from mercer._cli.feed import BatchReader, target_column
from mercer._cli.options import ReadOptions
from mercer._cli.report import show
from mercer._cli.scores import score
from mercer._cli.target import mention_unlabelled
from mercer._messages import DataError, listed, notice, quoted
from mercer._tables.cells.reader import text_of
from mercer._tables.preprocess.encoding import Lookup
from mercer._tables.preprocess.model import MAX_CLASSES


def run(
    model_path: str, path: str, target: str | None, as_json: bool, reading: ReadOptions
) -> None:
    feed = BatchReader(mercer.load(model_path), reading)
    supervised = is_classifier(feed.estimator) or is_regressor(feed.estimator)
    with feed.open(path) as file:
        name = target_column(feed, file, target, needed=supervised)
        answers = TrueLabels(feed) if supervised or target is not None else None
        batches = feed.batches(file, name, "Evaluating", answered=answers.add if answers else None)
        predictions = [feed.predict(batch.features) for batch in batches]
    if not predictions:
        raise DataError(f"{file.name} has no rows{' with a target' * (answers is not None)}.")
    truth = None if answers is None else answers.all()
    show(score(feed.estimator, truth, np.concatenate(predictions)), as_json)


class TrueLabels:
    """Gathers the true values, with labels spelled as the model spells them."""

    def __init__(self, feed: BatchReader) -> None:
        self._reader, self._parts = feed.reader, list[Array]()
        self._mark = feed.trained_mark
        self._classes = None
        if not is_regressor(feed.estimator):
            self._classes = getattr(feed.estimator, "classes_", np.array([-1, 1])).tolist()
        self._lookup = Lookup([text_of(label) for label in self._classes or ()])
        self._unknown: dict[str, None] = {}
        self._first_empty: Any = None
        self._empty = 0

    def add(self, column: Any) -> Mask:
        """Return which of these rows have an answer."""
        if self._classes is None:
            known = ~np.isnan(values := self._reader.numbers(column, trained_mark=self._mark))
        else:
            cells = self._reader.distinct(column)
            values = np.array([self._label(text) for text in cells.texts], object)[cells.codes]
            known = cells.present[cells.codes]
        if len(self._unknown) > MAX_CLASSES:
            raise DataError(f"Column {quoted(column.name)} does not hold the model's classes.")
        if not known.all() and self._first_empty is None:
            self._first_empty = column[~known].iloc[:1]
        self._empty += int((~known).sum())
        self._parts.append(values[known])
        return known

    def all(self) -> Array:
        values = np.concatenate(self._parts)
        if self._empty:
            mention_unlabelled(self._first_empty, 0, self._empty)
        if self._unknown and not pd.Index(values).isin(self._classes).any():
            raise DataError(
                f"The labels are {listed(self._unknown)}, but the model's are "
                f"{listed(self._classes or ())}."
            )
        if self._unknown:
            notice(
                f"The model never saw the labels {listed(self._unknown)}, so those rows are wrong."
            )
        return values

    def _label(self, text: str) -> Any:
        if (at := self._lookup.find(text)) >= 0 and self._classes is not None:
            return self._classes[at]
        if text:
            self._unknown[text] = None
        return text
