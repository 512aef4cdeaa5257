"""A model's functions as weights on the features of a finite map, or on a text's n-grams."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mercer._explanation.subject import ExplainedModel, Functions
from mercer._explanation.terms import Factor, NotSeparableError, Term, expanded
from mercer._utils.arrays import Floats, Samples, spans
from mercer._utils.samples import count, joined, take
from mercer.kernels import Kernel, Normalized, Spectrum, _maps
from mercer.kernels._base import features_of
from mercer.kernels._strings import vocabulary_of, with_vocabulary

VALUES_AT_ONCE = 2**22


def feature_weights(model: Any) -> Any:
    """Return the weight of each feature of the kernel's finite map, by name.

    The function is `kernel_.feature_map(x) @ weights` plus its intercept. For a `TableModel`, x is
    the standardised row, and a regression is in the target's units.

    Parameters
    ----------
    model : estimator
        A fitted mercer estimator, or a search, Pipeline, TableModel, Conformal or MultiOutput around one.
        Its kernel must have a finite map, as `Linear`, `Polynomial`, `Spectrum` and expressions of
        those do.

    Returns
    -------
    Series or DataFrame
        Indexed by the features' names. Several functions, or a MultiOutput, give a column for each.

    Examples
    --------
    >>> from mercer import SVC
    >>> X, y = [[-1, -1], [1, 1], [-1, 1], [1, -1]], ["same", "same", "differ", "differ"]
    >>> model = SVC(kernel="poly", degree=2, gamma=1, coef0=1).fit(X, y)
    >>> feature_weights(model).abs().idxmax()
    'sqrt(2) x0 x1'
    """
    subject, parts = ExplainedModel(model), []
    for at, functions in enumerate(subject.functions):
        points, labels = functions.expansion.points, subject.feature_names(at).__getitem__
        kernel = with_vocabulary(functions.expansion.kernel, points)
        names = _maps.names_of(features_of(kernel, take(points, slice(0, 1)), labels), kernel)
        weights = _weights_in(kernel, points, functions.coef, len(names))
        parts.append(pd.DataFrame(weights.T, names, functions.names))
    table = pd.concat(parts, axis="columns").fillna(0.0)
    return table if table.shape[1] > 1 or subject.is_multi_output else table.iloc[:, 0]


def _weights_in(kernel: Kernel, points: Samples, coef: Any, width: int) -> Floats:
    """Return the (functions, features) weights, without holding every point's features."""
    _maps.check_rows(width, coef.shape[0], kernel)
    weights, coef = np.zeros((coef.shape[0], width)), coef.tocsc()
    for part in spans(count(points), VALUES_AT_ONCE // max(width, 1) + 1):
        weights += coef[:, part] @ kernel.feature_map(take(points, part))
    return weights


def spectrum_terms(kernel: Factor) -> tuple[list[Term], bool]:
    """Return the terms of a sum that are spectrum kernels, and whether those are all that vary."""
    with suppress(NotSeparableError):
        terms = [term for term in expanded(kernel, lambda _: True) if term.factors]
        found = [term for term in terms if _is_spectrum(term.factors[0].kernel)]
        return found, len(found) == len(terms) > 0
    return [], False


def _is_spectrum(kernel: Any) -> bool:
    return type(kernel.kernel if type(kernel) is Normalized else kernel) is Spectrum


def ngram_values(
    functions: Functions,
    terms: list[Term],
    X: Samples,
    background: Samples | None,
    names: list[str],
) -> tuple[Floats, Any]:
    """Return (rows, n-grams, functions) values, and a table of each n-gram's count in each row.

    An n-gram's value is its weight times its feature, less the background's mean of that.
    """
    values, counts = [], []
    for term in terms:
        (factor,), both = term.factors, X if background is None else joined(X, background)
        kernel = with_vocabulary(factor.wrap(factor.kernel), both)
        ngrams, plain = vocabulary_of(kernel), getattr(factor.kernel, "kernel", factor.kernel)
        weights = _weights_in(kernel, functions.expansion.points, functions.coef, len(ngrams))
        features = kernel.feature_map(both)
        usual = 0 if background is None else features[count(X) :].mean(axis=0)
        values.append(term.weight * (features[: count(X)] - usual)[:, :, None] * weights.T)
        has_several_texts = len({each.factors[0].columns[0] for each in terms}) > 1
        prefix = f"{names[factor.columns[0]]}: " if has_several_texts else ""
        found = with_vocabulary(factor.wrap(plain), both).feature_map(X).astype(np.int32)
        counts.append(pd.DataFrame(found, columns=[prefix + ngram for ngram in ngrams]))
    return np.concatenate(values, axis=1), pd.concat(counts, axis="columns")
