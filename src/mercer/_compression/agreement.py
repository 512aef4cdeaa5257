"""How well the solution of each size repeats the original's predictions on held-out rows."""

import numpy as np

from mercer._arrays import EPSILON, Array, Floats, Indices
from mercer._compression.original import Original, RowsAt
from mercer._compression.selection import Path
from mercer._model.output import Regression

GROWTH = 1.02  # from one size that is scored to the next


def agreement_curve(
    original: Original, path: Path, rows_at: RowsAt, rows: Indices
) -> dict[str, Array]:
    """The agreement is the share of equal predictions, or for a regressor R^2."""
    output, intercepts = original.model.output, original.model.expansion.intercepts[:, None]
    sizes, is_regressor = _sizes(path.points.size), isinstance(output, Regression)

    def compare(part: slice) -> tuple[Array, Floats]:
        query = original.query(rows_at(rows[part]))
        expected = output.decide(original.sums(query) + intercepts)
        features = path.features(original.block(query, path.points))
        values = np.repeat(intercepts + path.sum_means[:, None], query.size, axis=1)
        losses = np.empty(sizes.size)
        for at, added in enumerate(map(slice, [0, *sizes], sizes)):
            original.threads.check()
            values += path.weights[added].T @ features[added]
            errors = output.decide(values) - expected
            losses[at] = errors @ errors if is_regressor else np.count_nonzero(errors)
        return expected, losses

    expected, losses = zip(*original.threads.map(compare, original.chunks(rows.size)), strict=True)
    spread = 1.0
    if is_regressor:  # the floor makes R^2 1 where both are the same constant
        targets = np.concatenate(expected)
        spread = max(targets.var(), EPSILON * np.mean(targets**2), np.finfo(float).tiny)
    with np.errstate(over="ignore"):
        return {"n_components": sizes, "agreement": 1 - sum(losses) / rows.size / spread}


def _sizes(most: int) -> Indices:
    sizes = [min(most, 1)]
    while sizes[-1] < most:
        sizes.append(min(max(sizes[-1] + 1, int(sizes[-1] * GROWTH)), most))
    return np.array(sizes)
