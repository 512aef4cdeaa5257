"""Choose the next working set: the free variables, and some violators from among the rest."""

import numpy as np

from mercer._arrays import Floats, Indices, Mask
from mercer._solver.dual import Violations

FEWEST_NEW, MOST_NEW = 128, 1024


def count_new_variables(free: int, support: int, limit: int, active: int = 0) -> int:
    """A round moves every free variable and scans every active one, so it must bring in enough."""
    fewest, most = min(max(FEWEST_NEW, active // 200), 512), max(MOST_NEW, active // 40)
    return min(max(fewest, free // 2, support // 4), most, limit // 2)


def select(
    found: Violations,
    support: int,
    limit: int,
    previous: Mask,
    greedy_fraction: float = 0.5,
    cached: Mask | None = None,
) -> Indices:
    """Return at most `limit` positions in order. `previous` marks those of the last working set.

    `greedy_fraction` is the share of the new variables that are chosen as the worst violators.
    Variables whose kernel rows are `cached` are the first to be kept.
    """
    violation, free = found.amounts, found.free
    count = int(np.count_nonzero(free))
    new = count_new_variables(count, support, limit, free.size)
    if free.size <= min(count + 1.5 * new, limit):
        return np.arange(free.size)
    if count + new // 2 <= limit:
        chosen, new = free.copy(), min(new, limit - count)
    else:  # keep half of the last working set, or successive ones undo each other
        chosen, new, greedy_fraction = np.zeros_like(free), limit - limit // 2, 1.0
        kept = np.flatnonzero(free & previous)
        ranks = np.arange(kept.size) % (kept.size // (limit // 2) + 1)
        order = np.argsort(ranks if cached is None else ranks - limit * cached[kept], kind="stable")
        chosen[kept[order[: np.count_nonzero(ranks == 0)]]] = True
    for amounts in violation:
        eligible = true_violators(amounts, free) & ~chosen
        if not eligible.any():  # the other direction's violators need partners that can move far
            eligible = (amounts > 0) & ~chosen
        chosen[choose_violators(amounts, eligible, new // len(violation) - 1, greedy_fraction)] = (
            True
        )
        chosen[amounts.argmax()] = True
    return np.flatnonzero(chosen)


def typical_violation(violation: Floats, free: Mask) -> float:
    """Return that of the free variables, which stand at the intercept."""
    level = violation[free & (violation > -np.inf)]
    return float(max(np.partition(level, level.size // 2)[level.size // 2], 0)) if level.size else 0


def true_violators(violation: Floats, free: Mask) -> Mask:
    return violation > typical_violation(violation, free)


def choose_violators(
    violation: Floats, eligible: Mask, count: int, greedy_fraction: float = 0.5
) -> Indices:
    """Take the worst, and spread the rest evenly: in noisy data the worst are alike, and few move."""
    violators = np.flatnonzero(eligible)
    if violators.size <= count:
        return violators
    values, top = violation[violators], max(int(greedy_fraction * count), 1)
    worst = values > np.partition(values, -top)[-top]
    above, rest = violators[worst], violators[~worst]
    spread = np.arange(count - above.size) * rest.size // (count - above.size)
    return np.concatenate([above, rest[spread]])
