"""Choose the next block: the free variables, and some violators from among the rest."""

import numpy as np

from mercer._arrays import Floats, Indices, Mask
from mercer._solver.dual import Survey

FEWEST_ENTRANTS, MOST_ENTRANTS = 128, 1024


def entrants_for(free: int, support: int, limit: int) -> int:
    """Every free variable moves in every round, so a round should bring in enough to pay for that."""
    return min(max(FEWEST_ENTRANTS, free // 2, support // 4), MOST_ENTRANTS, limit // 2)


def select(survey: Survey, support: int, limit: int, previous: Mask, greed: float = 0.5) -> Indices:
    """Return at most `limit` positions in order. `previous` marks those of the last block.

    `greed` is the share of the entrants that are chosen as the worst violators.
    """
    urge, free = survey.urge, survey.free
    count = int(np.count_nonzero(free))
    entrants = entrants_for(count, support, limit)
    if free.size <= min(count + 1.5 * entrants, limit):
        return np.arange(free.size)
    if count + entrants // 2 <= limit:
        chosen, entrants = free.copy(), min(entrants, limit - count)
    else:  # keep half of the last block, or successive blocks undo each other
        chosen, entrants, greed = np.zeros_like(free), limit - limit // 2, 1.0
        kept = np.flatnonzero(free & previous)
        chosen[kept[:: kept.size // (limit // 2) + 1]] = True
    for way in urge:
        # The free variables stand at the offset: only those beyond it really violate.
        level = way[free & (way > -np.inf)]
        floor = max(np.partition(level, level.size // 2)[level.size // 2], 0) if level.size else 0
        eligible = (way > floor) & ~chosen
        if not eligible.any():  # the other way's violators need partners that can move far
            eligible = (way > 0) & ~chosen
        chosen[entrants_among(way, eligible, entrants // len(urge) - 1, greed)] = True
        chosen[way.argmax()] = True
    return np.flatnonzero(chosen)


def entrants_among(urge: Floats, eligible: Mask, count: int, greed: float = 0.5) -> Indices:
    """Take the worst, and spread the rest evenly: in noisy data the worst are alike, and few move."""
    violators = np.flatnonzero(eligible)
    if violators.size <= count:
        return violators
    values, top = urge[violators], max(int(greed * count), 1)
    worst = values > np.partition(values, -top)[-top]
    above, rest = violators[worst], violators[~worst]
    spread = np.arange(count - above.size) * rest.size // (count - above.size)
    return np.concatenate([above, rest[spread]])
