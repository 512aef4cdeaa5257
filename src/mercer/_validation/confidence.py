"""95% confidence intervals of held-out scores. Rows of one unit, such as a group, vary together."""

import numpy as np

from mercer._arrays import Floats, Indices, Mask

Z = 1.959964
RESAMPLES, MOST_UNITS = 1000, 1000


def share_interval(holds: Mask, weights: Floats, units: Indices) -> list[float] | None:
    """Return Wilson's interval, for as many independent rows as would give the same variance."""
    totals, hits = np.bincount(units, weights), np.bincount(units, weights * holds)
    if np.count_nonzero(totals) < 2:
        return None
    p, whole = hits.sum() / totals.sum(), totals.sum() ** 2
    variance = np.sum((hits - p * totals) ** 2) / whole
    n = p * (1 - p) / variance if variance > 1e-20 else whole / (totals @ totals)
    n = min(n, whole / (weights @ weights))
    centre, half = p + Z**2 / (2 * n), Z * np.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    return np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / n), 0, 1).tolist()  # type: ignore[no-any-return]


def r2_interval(
    truth: Floats, predicted: Floats, weights: Floats, units: Indices
) -> list[float] | None:
    """Return the percentile interval of a bootstrap over the units."""
    random, used = np.random.default_rng(0), weights > 0
    truth, errors, weights = truth[used], (truth - predicted)[used], weights[used]
    distinct, units = np.unique(units[used], return_inverse=True)
    if distinct.size < 3:
        return None
    # Sums over random sets of units are as independent as the units are.
    units, size = (
        random.permutation(distinct.size)[units] % MOST_UNITS,
        min(distinct.size, MOST_UNITS),
    )
    truth = truth - np.average(truth, weights=weights)
    sums = [np.bincount(units, weights * each, size) for each in (1, truth, truth**2, errors**2)]
    draws = random.multinomial(size, np.full(size, 1 / size), RESAMPLES)
    total, first, second, unexplained = np.array(sums) @ draws.T
    spread = second - first**2 / total
    varies = spread > 1e-12 * second
    return np.quantile(1 - unexplained[varies] / spread[varies], [0.025, 0.975]).tolist()  # type: ignore[no-any-return]
