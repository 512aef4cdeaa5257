"""What `mercer.explain` returns."""

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mercer._explanation.subject import ExplainedModel
from mercer._model.model import Model
from mercer._model.output import Classification
from mercer._pickles import PickledByName, pop_record, with_record
from mercer._tables.cells.reader import text_of
from mercer._utils.arrays import Floats, Indices, Mask, Samples, class_pairs
from mercer._utils.messages import listed
from mercer._utils.samples import count, take
from mercer.kernels import Precomputed
from mercer.kernels._base import columns_read


class Source(NamedTuple):
    """What an explanation was made from. Pickles hold the fields after `subject` by these names."""

    subject: ExplainedModel
    features: Samples
    values: Floats  # (rows, functions), over all outputs
    output: int = 0  # that `mix` is of
    mix: Any = None  # sparse (rows, that output's functions): the function chosen for each row


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(PickledByName):
    """The Shapley values that `explain` returns.

    For each row, `base_values` plus the sum of `values` over the features is the function's value.
    Each parameter is also an attribute.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_functions)
        The Shapley values. They have the last axis if there are several functions, or a MultiOutput.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_functions)
        The function's mean over the background.
    feature_names : list of str
        The names of the columns or n-grams.
    output_names : list of str
        The name of each function, or after `select` that of each row's function.
    data : DataFrame of shape (n_samples, n_features)
        Each feature's value in each row.
    exact : bool
        False if the values were sampled.
    standard_errors : ndarray shaped as `values`
        The errors of that sampling, or 0 if the values are exact. The background is taken as given.
    ngrams : Explanation or None
        If spectrum kernels make only a part of the function, that part, by n-gram.
    is_by_ngram : bool
        Whether the features are n-grams, whose `data` are their counts.
    _source : private
        The model and the rows, which the methods read. Only `explain` can supply it.
    """

    values: Floats
    base_values: Floats
    feature_names: list[str]
    output_names: list[str]
    data: Any
    exact: bool
    standard_errors: Floats
    ngrams: "Explanation | None"
    is_by_ngram: bool = False
    _source: Source = field(kw_only=True)

    def select(self, output: str | int | None = None) -> "Explanation":
        """Return the explanation of one function for each row.

        Parameters
        ----------
        output : str or int, default=None
            One of `output_names` or its position, or the name of one target of a MultiOutput. Of several
            classes, None or a target's name takes each row's predicted class against the runner-up.

        Returns
        -------
        Explanation
            Its `values` have the shape (n_samples, n_features).
        """
        if self.values.ndim == 2:
            if output not in (None, 0, *self.output_names[:1]):
                raise ValueError(f"There is only the function {self.output_names[0]!r}.")
            return self
        source = self._source
        starts = np.cumsum([0, *(len(each.names) for each in source.subject.functions)])
        at, function = self._find(output, starts)
        own, rows = slice(*starts[at : at + 2]), len(self.values)
        if function is None:
            mix, names = _winners(source.subject.outputs[at].model.output, source.values[:, own])
        else:
            places = np.arange(rows), np.full(rows, function - own.start)
            mix = sparse.coo_array((np.ones(rows), places), (rows, own.stop - own.start))
            names = [self.output_names[function]] * rows

        def mixed(array: Floats, signs: Floats) -> Floats:
            found = np.zeros(array.shape[:-1])
            np.add.at(found, mix.row, (array[mix.row, ..., own.start + mix.col].T * signs).T)
            return found

        return replace(
            self,
            values=mixed(self.values, mix.data),
            base_values=mixed(self.base_values, mix.data),
            standard_errors=mixed(self.standard_errors, np.abs(mix.data)),  # at the most
            output_names=names,
            ngrams=self.ngrams and self.ngrams.select(output),
            _source=source._replace(output=at, mix=mix.tocsr()),
        )

    def importance(self) -> Any:
        """Return each feature's mean absolute value, largest first.

        With several classes it is that of `select()`. For a MultiOutput it is the mean over all functions.

        Returns
        -------
        Series
            Indexed by the features' names.
        """
        chosen = self if self._source.subject.is_multi_output else self.select()
        sizes = np.abs(np.atleast_3d(chosen.values)).mean(axis=(0, 2))
        return pd.Series(sizes, self.feature_names).sort_values(ascending=False, kind="stable")

    def reasons(self, row: int) -> Any:
        """Return a row's features, the largest contribution first, for the function of `select()`.

        Parameters
        ----------
        row : int
            The position of the row among those explained.

        Returns
        -------
        DataFrame
            Each feature's `value`, `contribution` and `standard_error`, indexed by its name. N-grams that
            add nothing are left out.
        """
        chosen, row = self.select(), self._position(row)
        columns = {
            "value": chosen.data.iloc[[row]].astype(object).to_numpy()[0],
            "contribution": chosen.values[row],
            "standard_error": chosen.standard_errors[row],
        }
        table = pd.DataFrame(columns, pd.Index(self.feature_names, object, name="feature"))
        table = table[table["contribution"] != 0] if self.is_by_ngram else table
        return table.sort_values("contribution", key=abs, ascending=False, kind="stable")

    def examples(self, row: int, n: int = 5) -> Any:
        """Return the training rows that weigh most for a row's prediction, and most against it.

        For a regressor, a row is for the prediction if it moves it the way that it lies from the base
        value. Each side is chosen among its tenth that is most like the row, or 20 n if that is more.

        Parameters
        ----------
        row : int
            The position of the row among those explained.
        n : int, default=5
            The most to return of each side.

        Returns
        -------
        DataFrame
            Indexed by their labels in the training frame's index, or their lines in the file that
            `mercer train` read. A saved model keeps no labels, and gives each one's position as
            "training row". A model without support vectors gives positions in `components_`. The columns
            are the `contribution`, which is the coefficient times the kernel value, the `side`, which is
            "for" or "against", any `class`, and the features as the model keeps them.
        """
        row = self._position(row)
        chosen = self.select()
        subject, features, _, at, mix = chosen._source  # noqa: SLF001 - its own class
        functions, model = subject.functions[at], subject.outputs[at].model
        points, kernel = model.expansion.points, model.expansion.kernel
        coef = (functions.coef if mix is None else mix[[row]] @ functions.coef).toarray()[0]
        sample, stored = take(features, np.array([row])), isinstance(kernel, Precomputed)
        values = sample[0, points] if stored else kernel(sample, points)[0]
        terms, lead = coef * values, chosen.values[row].sum()
        if model.output.labels is not None:
            lead += chosen.base_values[row] - (getattr(model.output, "threshold", None) or 0)
        signs = np.sign(terms) * (1 if lead >= 0 else -1)
        best = np.concatenate([_heaviest(terms, values, signs == sign, n) for sign in (1, -1)])
        sides = np.where(signs[best] > 0, "for", "against")
        table = pd.DataFrame({"contribution": terms[best], "side": sides})
        if model.training is not None and isinstance(model.output, Classification):
            table["class"] = np.repeat(model.output.labels, model.training.counts)[best]
        if not stored:
            groups, names = subject.groups()
            own = subject.decoded(take(points, best), names).reset_index(drop=True)
            if len(getattr(points, "shape", ())) == 2:  # the other columns are stored blank
                own = own.iloc[:, np.setdiff1d(groups, groups[~columns_read(kernel, points)])]
            table = pd.concat([table, own], axis="columns")
        return table.set_axis(_names_of_points(model)[best])

    def to_shap(self) -> Any:
        """Convert it for shap's plots. This needs the shap package.

        Returns
        -------
        shap.Explanation
        """
        return import_module("shap").Explanation(
            self.values,
            self.base_values,
            self.data.to_numpy(),
            feature_names=self.feature_names,
            output_names=self.output_names if self.values.ndim == 3 else None,
            error_std=None if self.exact else self.standard_errors,
        )

    def _position(self, row: int) -> int:
        if not -(size := len(self.values)) <= row < size:
            raise IndexError(f"There is no row {row}: the rows are numbered from 0 to {size - 1}.")
        return row % size

    def _find(self, output: str | int | None, starts: Any) -> tuple[int, int | None]:
        """Return the output's position, and its function's among all; None for its winner."""
        targets = [one.target.name for one in self._source.subject.outputs]
        if (output is None and len(targets) == 1) or (
            isinstance(output, str) and output in targets
        ):
            at = 0 if output is None else targets.index(str(output))
            return at, None if starts[at + 1] - starts[at] > 1 else int(starts[at])
        if output is None:
            raise ValueError(f"There are several outputs. First select() one of {listed(targets)}.")
        function = self.output_names.index(output) if output in self.output_names else output
        if not (isinstance(function, int | np.integer) and 0 <= function < starts[-1]):
            names = listed(self.output_names)
            raise ValueError(f"Choose one of the outputs {names}. Got {output!r}.")
        if str(output) in self.output_names and self.output_names[function] != str(output):
            raise ValueError(
                f"{output} is the position of {self.output_names[function]!r}, and also the name "
                f"of another function. Give the name as text, such as '{output}'."
            )
        return int(np.searchsorted(starts, function, "right")) - 1, int(function)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_source"}
        record = self._source._asdict()
        subject = record.pop("subject")
        return with_record(
            state, {"steps": subject.earlier_steps, "model": subject.model, **record}, 2
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        record = pop_record(vars(self), newest=2)
        assert record is not None
        subject = ExplainedModel(record["model"], record["steps"])
        vars(self)["_source"] = Source(subject, *(record[name] for name in Source._fields[1:]))

    def __repr__(self) -> str:
        return f"<Explanation of shape {self.values.shape}, {'exact' if self.exact else 'sampled'}>"


def cell_text(cell: Any) -> str:
    """Write a feature's value for people."""
    if isinstance(cell, float | np.floating) and not np.isnan(cell):
        return f"{cell:.6g}"
    if not pd.api.types.is_scalar(cell):
        return str(cell)
    return "empty" if pd.isna(cell) or cell == "" else text_of(cell)


def _heaviest(terms: Floats, values: Floats, among: Mask, n: int) -> Indices:
    """Under a flat kernel the largest coefficients would lead for every row, however unlike it."""
    rows, n = np.flatnonzero(among), max(n, 0)
    near = rows[np.argsort(-np.abs(values[rows]), kind="stable")[: max(rows.size // 10, 20 * n)]]
    return near[np.argsort(-np.abs(terms[near]), kind="stable")[:n]]


def _names_of_points(model: Model) -> Any:
    if (training := model.training) is None:
        return pd.RangeIndex(count(model.expansion.points), name="component")
    if training.lines is not None:
        return pd.Index(training.lines, name=training.line_unit)
    if (labels := model.row_labels) is not None:
        labels = labels[training.support]
        return labels.rename("label") if labels.names == [None] else labels
    is_listed = model.is_from_libsvm_file and not isinstance(model.expansion.kernel, Precomputed)
    return pd.Index(training.support, name="support vector" if is_listed else "training row")


def _winners(output: Any, values: Floats) -> tuple[Any, list[str]]:
    """Return the signs that make each row's winner less its runner-up, and what that is called."""
    values, rows, labels = np.ascontiguousarray(values.T), np.arange(len(values)), output.labels
    first = output.decide(values)
    scores = replace(output, decision_function_shape="ovr").decision_values(values).copy()
    scores[rows, first] = -np.inf
    second = scores.argmax(axis=1)
    names = [f"{a} against {b}" for a, b in zip(labels[first], labels[second], strict=True)]
    if output.in_pairs:
        numbers = np.zeros((labels.size, labels.size), np.intp)
        numbers[class_pairs(labels.size)] = np.arange(len(values))
        entries = np.where(first < second, 1.0, -1.0), (rows, (numbers + numbers.T)[first, second])
    else:
        entries = np.repeat([1.0, -1.0], rows.size), (np.tile(rows, 2), np.r_[first, second])
    return sparse.coo_array(entries, values.T.shape), names
