"""The part of a function that is a weighted count of a text's n-grams."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Floats, Samples
from mercer._explanation.functions import Functions
from mercer._explanation.terms import Factor, NotSeparableError, Term, expanded
from mercer._explanation.weights import weights_in
from mercer._samples import count, joined
from mercer.kernels import Normalized, Spectrum
from mercer.kernels._vocabulary import vocabulary_of, with_vocabulary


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
        weights = weights_in(kernel, functions.expansion.points, functions.coef, len(ngrams))
        features = kernel.feature_map(both)
        usual = 0 if background is None else features[count(X) :].mean(axis=0)
        values.append(term.weight * (features[: count(X)] - usual)[:, :, None] * weights.T)
        has_several_texts = len({each.factors[0].columns[0] for each in terms}) > 1
        prefix = f"{names[factor.columns[0]]}: " if has_several_texts else ""
        found = with_vocabulary(factor.wrap(plain), both).feature_map(X).astype(np.int32)
        counts.append(pd.DataFrame(found, columns=[prefix + ngram for ngram in ngrams]))
    return np.concatenate(values, axis=1), pd.concat(counts, axis="columns")
