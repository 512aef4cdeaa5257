"""Strings as counts of k-mers, and under the subsequence kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import LONGEST_TASK
from mercer._loops.strings import Strings, subsequences
from mercer._utils.arrays import PADDING, Array, Floats, Indices, Samples, readonly, spans
from mercer._utils.threads import current_threads

LONG_TEXT = 2**19  # letters, whose k-mers take about a tenth of a second to sort


def encode(texts: list[str]) -> Strings:
    starts = np.cumsum([0, *map(len, texts)], dtype=np.intp)
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    return Strings(starts, readonly(codes.astype(np.uint32, copy=False)))


def count_kmers(texts: list[str], k: int) -> tuple[Array, Any]:
    """Return the distinct k-mers as sorted bytes, and the CSR matrix of how often each text has each."""
    if sum(map(len, texts)) > LONG_TEXT:
        return current_threads().interruptibly(partial(_count_kmers, texts, k))
    return _count_kmers(texts, k)


def _count_kmers(texts: list[str], k: int) -> tuple[Array, Any]:
    starts, codes = encode(texts)
    numbers = np.maximum(np.diff(starts) - (k - 1), 0)
    if not numbers.any():
        return np.zeros(0, "S1"), sparse.csr_array((len(texts), 0))
    bounds = np.concatenate([[0], np.cumsum(numbers)])
    places = np.arange(bounds[-1]) + np.repeat(starts[:-1] - bounds[:-1], numbers)
    # Integers sort many times faster than bytes, so each k-mer is read as a number.
    keys, base = np.zeros(places.size, np.int64), int(codes.max()) + 1
    for letter in range(k):
        current_threads().check()
        if (int(keys.max()) + 1) * base >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]  # ranks keep the order
        keys = keys * base + codes[places + letter]
    distinct, columns = np.unique(keys, return_inverse=True)
    examples = np.empty(distinct.size, np.intp)
    examples[columns] = places
    letters = np.lib.stride_tricks.sliding_window_view(codes, k)[examples]
    counts = sparse.csr_array((np.ones(places.size), columns, bounds), (len(texts), distinct.size))
    counts.sum_duplicates()
    return letters.astype(">u4", order="C").view(f"S{4 * k}")[:, 0], counts


def in_vocabulary(kmers: Array, counts: Any, vocabulary: Array) -> Any:
    """Renumber the counts' columns as in the vocabulary, with one more for all unknown k-mers.

    That column holds their norm. It meets only zeros, so it counts in K(x, x) and nowhere else.
    """
    places = np.searchsorted(vocabulary, kmers)
    known = places < vocabulary.size
    known[known] = vocabulary[places[known]] == kmers[known]
    shared = counts[:, known]
    shape = (counts.shape[0], vocabulary.size)
    shared = sparse.csr_array((shared.data, places[known][shared.indices], shared.indptr), shape)
    rest = np.sqrt(counts.power(2) @ (~known).astype(np.float64))
    return sparse.hstack([shared, sparse.csr_array(rest[:, None])], "csr")


class SubsequenceEvaluator(KernelEvaluator):
    def __init__(
        self,
        read: Callable[[Samples], list[str]],
        length: int,
        decay: float,
        X: Samples,
        against: float = 0,
    ):
        """`against` is the mean length of the columns' strings, if those are other strings."""
        self.read, self.length, self.decay = read, length, decay
        self.strings = encode(read(X))
        self.lengths = np.diff(self.strings.starts)
        self.size = self.lengths.size
        self.width = self.strings.codes.size // max(self.size, 1) + 1
        self.cost = self._work(self.width, against or self.width)

    def for_queries(self, X: Samples) -> "SubsequenceEvaluator":
        return SubsequenceEvaluator(self.read, self.length, self.decay, X, self.width)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        for places in self._bands(rows):
            work = PADDING * self._work(self.lengths[rows[places[-1]]], other.width)
            for part in spans(cols.size, int(LONGEST_TASK / work) + 1):
                out[part, at + places] = self._tile(rows[places], other, cols[part])

    def _diagonal(self) -> Floats:
        diagonal = np.empty(self.size)
        for rows in self._bands(np.arange(self.size)):
            diagonal[rows] = self._tile(rows, self, rows[:0])[0]
        return diagonal

    def _bands(self, rows: Indices) -> list[Indices]:
        """Every lane waits for the longest string, so like lengths go together."""
        order = np.argsort(self.lengths[rows], kind="stable")
        return [order[band] for band in spans(rows.size, PADDING)]

    def _tile(self, rows: Indices, other: "SubsequenceEvaluator", cols: Indices) -> Floats:
        """Return K[cols, rows], or with no columns the rows' diagonal."""
        tile, threads = np.zeros((max(cols.size, 1), PADDING)), current_threads()
        compute = partial(
            subsequences, self.length, self.decay, self.strings, rows, other.strings, cols, tile
        )
        longest = self.lengths[rows[-1]]
        work = PADDING * self._work(longest, other.lengths[cols].sum() if cols.size else longest)
        threads.check()
        if work > 4 * LONGEST_TASK:
            threads.interruptibly(compute)
        else:
            compute()
        return tile[:, : rows.size]

    def _work(self, letters: float, others: float) -> float:
        """Estimate the nanoseconds for one value between strings of these lengths."""
        return 5 + 0.2 * min(self.length, letters) * letters * others
