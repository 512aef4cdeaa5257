"""A model's functions as weights on the features of a finite map."""

from typing import Any

import numpy as np
import pandas as pd

from mercer._arrays import Floats, Samples, spans
from mercer._explanation.subject import ExplainedModel
from mercer._samples import count, take
from mercer.kernels import Kernel, _maps
from mercer.kernels._vocabulary import features_of, with_vocabulary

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
    for at, (one, functions) in enumerate(zip(subject.outputs, subject.functions, strict=True)):
        points, labels = functions.expansion.points, subject.feature_names(at).__getitem__
        kernel = with_vocabulary(functions.expansion.kernel, points)
        names = _maps.names_of(features_of(kernel, take(points, slice(0, 1)), labels), kernel)
        weights = weights_in(kernel, points, functions.coef, len(names))
        parts.append(pd.DataFrame(weights.T, names, subject.function_names(one, functions)))
    table = pd.concat(parts, axis="columns").fillna(0.0)
    return table if table.shape[1] > 1 or subject.is_multi_output else table.iloc[:, 0]


def weights_in(kernel: Kernel, points: Samples, coef: Any, width: int) -> Floats:
    """Return the (functions, features) weights, without holding every point's features."""
    _maps.check_rows(width, coef.shape[0], kernel)
    weights, coef = np.zeros((coef.shape[0], width)), coef.tocsc()
    for part in spans(count(points), VALUES_AT_ONCE // max(width, 1) + 1):
        weights += coef[:, part] @ kernel.feature_map(take(points, part))
    return weights
