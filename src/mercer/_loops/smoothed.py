"""The primal loss of each row, and its smoothing by an augmented Lagrangian."""

from typing import NamedTuple

from mercer._loops.jit import entry_no_alloc, inlined
from mercer._utils.arrays import Floats


class Losses(NamedTuple):
    """A row's loss is the most that coef * (y - value), less its penalty, can be within its box.

    The Lagrangian has -(coef - centre)^2 * width / (2 cost) inside that maximum, which rounds the
    kinks over the width. The cost is the larger bound, and the slope is minus the best coef.
    """

    y: Floats
    lower: Floats
    upper: Floats
    epsilon: float
    smoothing: float
    centre: Floats
    width: float


@inlined
def _best_coef(losses: Losses, i: int, value: float) -> float:
    share = 1 / (losses.width + losses.smoothing)
    curvature = max(losses.upper[i], -losses.lower[i]) * share
    coef = losses.centre[i] * (losses.width * share) + curvature * (losses.y[i] - value)
    reach = curvature * losses.epsilon
    coef -= min(max(coef, -reach), reach)
    return float(min(max(coef, losses.lower[i]), losses.upper[i]))


@entry_no_alloc
def best_coef(losses: Losses, values: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = _best_coef(losses, i, values[i])


@entry_no_alloc
def slope_gain(losses: Losses, values: Floats, coef: Floats, change: Floats, step: float) -> float:
    """Return how much the smoothed losses' slope along `change` has grown after this step."""
    gain = 0.0
    for i in range(coef.size):
        gain += (coef[i] - _best_coef(losses, i, values[i] + step * change[i])) * change[i]
    return gain


@entry_no_alloc
def loss_and_slackness(losses: Losses, values: Floats, coef: Floats) -> tuple[float, float]:
    """Return the true loss, and the part of the duality gap that is complementary slackness."""
    total = slackness = 0.0
    for i in range(coef.size):
        residual = losses.y[i] - values[i]
        bound = losses.upper[i] if residual > 0 else -losses.lower[i]
        beyond, cost = (
            max(abs(residual) - losses.epsilon, 0.0),
            max(losses.upper[i], -losses.lower[i]),
        )
        loss, penalty = bound * beyond, losses.epsilon * abs(coef[i])
        if losses.smoothing > 0 and cost > 0:
            loss = bound / losses.smoothing * beyond**2 / 2
            penalty += losses.smoothing / cost * coef[i] ** 2 / 2
        total += loss
        slackness += loss - coef[i] * residual + penalty
    return total, slackness
