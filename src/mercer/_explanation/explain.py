"""`mercer.explain`: choose the method that suits the kernel, and name what it finds."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from mercer._estimators.predictor import predictor_of, with_outputs
from mercer._explanation.result import Explanation, Source
from mercer._explanation.shapley import Levels, exact_values, linear_values, sampled_values
from mercer._explanation.subject import REFUSAL, ExplainedModel, Functions
from mercer._explanation.terms import Factor, NotSeparableError, Term, separated
from mercer._explanation.weights import ngram_values, spectrum_terms
from mercer._model.shared import SharedModels
from mercer._utils.arrays import Floats, Indices, Samples
from mercer._utils.memory import free_memory
from mercer._utils.messages import counted, listed
from mercer._utils.samples import column_names, count, take
from mercer._utils.threads import threads_for
from mercer.kernels import Precomputed

BACKGROUND = 100  # rows


def explain(model: Any, X: Samples, *, background: Samples | None = None) -> Explanation:
    """Return the interventional Shapley values of a model's function at each row of X.

    A feature's value is how much knowing it moves the function from its mean over the background.
    The function is a regressor's prediction or else the decision value, of which more than two
    classes have one for each pair, or for each class.

    The features are the columns of X, or in a Pipeline those that reach its last step. A TableModel's
    category is one feature. If a model reads only a text, by `Spectrum`, they are its n-grams.

    The values are exact for `RBF`, `Laplacian`, `Chi2`, `Exponential`, `Linear`, `Intersection`,
    `Learned`, a precomputed kernel and any kernel that reads one feature, and for sums, multiples,
    products, powers and `Columns` of those, up to 2,048 terms. For other kernels they are sampled.

    Parameters
    ----------
    model : estimator
        A fitted mercer estimator, or a search, Pipeline, TableModel, Conformal or MultiOutput around one.
    X : samples
        The rows to explain, as `predict` takes them.
    background : samples like X, default=None
        The rows to compare with. The time is proportional to their number. None means up to 100 rows of
        X, drawn with a fixed seed, so a single row needs some. For n-grams, None means an empty
        text.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> from mercer import SVR
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> model = SVR(C=10).fit(X, 3 * X[:, 1] + X[:, 2])
    >>> found = explain(model, X)
    >>> found.importance().index.tolist(), found.exact
    (['x1', 'x2', 'x0'], True)
    >>> np.allclose(found.base_values + found.values.sum(axis=1), model.predict(X))
    True
    """
    subject = ExplainedModel(_snapshot(model))
    _check_same_order(subject, X, background)
    features = subject.features(X)
    given = None if background is None else subject.features(background)
    (groups, names), n_jobs = subject.groups(), subject.estimator.n_jobs
    sums = np.hstack([each.at(features, n_jobs) for each in subject.functions])
    output_names = [name for each in subject.functions for name in each.names]
    source = Source(subject, deepcopy(features), sums)

    def result(values: Floats, base: Floats, data: Any, errors: Floats | None) -> Explanation:
        if not np.isfinite(values).all():
            raise ValueError(f"{subject.estimator.kernel_} overflows on mixtures of these rows.")
        exact, errors = errors is None, np.zeros_like(values) if errors is None else errors
        if sums.shape[1] == 1 and not subject.is_multi_output:
            values, base, errors = values[..., 0], base[..., 0], errors[..., 0]
        names = [*data.columns]
        return Explanation(
            values, base, names, output_names, data, exact, errors, None, _source=source
        )

    ngrams, alone = None, is_by_ngram(subject)
    if terms := _spectra(subject)[0]:
        others, columns = given if alone else None, subject.feature_names()
        found = [ngram_values(each, terms, features, others, columns) for each in subject.functions]
        values = np.concatenate([own for own, _ in found], axis=2)
        ngrams = replace(
            result(values, sums - values.sum(axis=1), found[0][1], None), is_by_ngram=True
        )
        if alone:
            return ngrams
    _check_size(count(features), len(names), sums.shape[1])
    given = _sample_of(features, groups) if given is None else given
    values, errors = _by_group(subject, features, given, groups)
    base = np.hstack([each.at(given, n_jobs).mean(axis=0) for each in subject.functions])
    data = subject.shown(X, features, names).copy()
    return replace(result(values, np.tile(base, (len(sums), 1)), data, errors), ngrams=ngrams)


def _snapshot(model: Any) -> Any:
    """Return a copy that a refit leaves alone, without the results of any search."""
    outputs = predictor_of(model, REFUSAL).outputs
    copies = [one._replace(estimator=copy(one.estimator), search=None) for one in outputs]
    return with_outputs(model, copies)


def is_by_ngram(subject: ExplainedModel) -> bool:
    """Whether the model reads one text, and only by spectrum kernels."""
    return _spectra(subject)[1] and len(subject.groups()[1]) == 1


def _spectra(subject: ExplainedModel) -> tuple[list[Term], bool]:
    first, *others = (_whole(each, subject.groups()[0]) for each in subject.functions)
    return spectrum_terms(first) if all(o.kernel == first.kernel for o in others) else ([], False)


def _whole(functions: Functions, groups: Indices) -> Factor:
    kernel, points = functions.expansion.kernel, functions.expansion.points
    return Factor(kernel, np.arange(groups.size), column_names(points), lambda inner: inner)


def _sample_of(X: Samples, groups: Indices) -> Samples:
    sample = take(X, np.sort(np.random.default_rng(0).permutation(count(X))[:BACKGROUND]))
    if not Levels.of(sample, groups).varies.any():
        raise ValueError(
            "X is its own background, and has only one distinct row, so every value would be 0. "
            "Give other rows, such as the training rows, as background=."
        )
    return sample


def _check_same_order(subject: ExplainedModel, X: Samples, background: Samples) -> None:
    """A model that knows no names reads columns by position, so two tables must agree."""
    ours, theirs = column_names(X), column_names(background)
    if ours and theirs and ours != theirs and not subject.knows_names:
        raise ValueError(
            f"X has the columns {listed(ours)}, and the background {listed(theirs)}. The model was "
            "fitted without names, so give both the columns in the order of its training data."
        )


def _check_size(rows: int, features: int, functions: int) -> None:
    if (needed := 8 * rows * features * functions) > free_memory() / 4:
        raise ValueError(
            f"The values of {counted(rows, 'row')}, {counted(features, 'feature')} and "
            f"{counted(functions, 'function')} would take {needed / 1e9:.3g} GB. "
            "Explain fewer rows at a time."
        )


def _by_group(
    subject: ExplainedModel, X: Samples, background: Samples, groups: Indices
) -> tuple[Floats, Floats | None]:
    """Return the values of all outputs' functions, and their errors if any were sampled."""
    found, is_exact = dict[int, Floats](), True
    for members, expansion, *_ in SharedModels([one.model for one in subject.outputs]).groups:
        parts = [subject.functions[at] for at in members]
        values, errors = _values(
            Functions.on(expansion, parts), X, background, groups, subject.estimator.n_jobs
        )
        both = np.stack([values, np.zeros_like(values) if errors is None else errors])
        ends = np.cumsum([len(part.names) for part in parts[:-1]], dtype=np.intp)
        found |= zip(members, np.split(both, ends, axis=-1), strict=True)
        is_exact &= errors is None
    values, errors = np.concatenate([found[at] for at in sorted(found)], axis=-1)
    return values, None if is_exact else errors


def _values(
    functions: Functions, X: Samples, background: Samples, groups: Indices, n_jobs: int | None
) -> tuple[Floats, Floats | None]:
    if isinstance(functions.expansion.kernel, Precomputed):  # linear in the values that it is given
        weights = np.zeros((len(functions.names), groups.size))
        np.add.at(weights.T, functions.expansion.points, functions.coef.toarray().T)
        return linear_values(weights, X, background, groups), None
    if not groups.any():  # one feature gets all
        usual = functions.at(background, n_jobs).mean(axis=0)
        return (functions.at(X, n_jobs) - usual)[:, None], None
    try:
        terms = separated(_whole(functions, groups), groups)
    except NotSeparableError:
        return sampled_values(functions, X, background, groups, n_jobs)
    with threads_for(n_jobs) as threads:
        return exact_values(functions, terms, X, background, groups, threads), None
