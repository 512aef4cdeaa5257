"""Count the votes of one-against-one functions."""

from mercer._loops.jit import entry_no_alloc
from mercer._loops.signatures import Matrix


@entry_no_alloc
def count_votes(
    values: Matrix, error_bound: Matrix, wins: Matrix, losses: Matrix, sums: Matrix
) -> None:
    """Add up each class's wins and losses by more than the error bound, and its margins.

    `values` and `error_bound` are (pairs, rows). A value is positive for the pair's first class, and an
    exact zero goes to the second.
    """
    pair = 0
    for first in range(wins.shape[0]):
        for second in range(first + 1, wins.shape[0]):
            value, limit = values[pair], error_bound[min(pair, error_bound.shape[0] - 1)]
            for row in range(value.size):
                wins[first, row] += value[row] > limit[row]
                losses[second, row] += value[row] > limit[row]
            for row in range(value.size):
                wins[second, row] += value[row] <= -limit[row]
                losses[first, row] += value[row] <= -limit[row]
            for row in range(value.size):
                sums[first, row] += value[row]
                sums[second, row] -= value[row]
            pair += 1
