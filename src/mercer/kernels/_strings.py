"""Kernels on strings. A letter is a Unicode code point, and case counts unless it is folded."""

from collections.abc import Iterator
from typing import Any

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import within_limit
from mercer._evaluators.composite import ConvertedEvaluator
from mercer._evaluators.strings import SubsequenceEvaluator, count_kmers, in_vocabulary
from mercer._utils.arrays import Array, Samples
from mercer._utils.checks import check_flag, check_integer, check_number
from mercer._utils.samples import as_strings
from mercer.kernels._algebra import Columns
from mercer.kernels._base import Kernel, parts_of, snapshot
from mercer.kernels._docstrings import PSD_KERNEL
from mercer.kernels._maps import Features, Labels, Monomial
from mercer.kernels._numbers import linear_evaluator


class _OnStrings(Kernel):
    input_kind = "strings"
    is_psd = True
    fold_case = False  # for the pickles of release 0.1.0

    def _texts(self, X: Samples) -> list[str]:
        texts = as_strings(X, self)
        return [text.casefold() for text in texts] if self.fold_case else texts


@PSD_KERNEL.documented
class Spectrum(_OnStrings):
    """K(s, t) = sum_u count(u in s) count(u in t), over the strings u of k letters.

    The samples are strings. The values grow with their lengths, so it is usually put in `Normalized`.

    Parameters
    ----------
    k : int
        The length of the n-grams, at least 1.

    Examples
    --------
    >>> Spectrum(2)(["banana"], ["bandana", "b"])
    array([[7., 0.]])
    >>> Spectrum(2, fold_case=True)(["banana"], ["BANDANA"])
    array([[7.]])

    Its feature map counts each n-gram that occurs in the texts given, so map in one call the texts
    that are to be compared, or fit a `FeatureMap`.

    >>> Spectrum(2).feature_names(["banana", "nab"])
    ['ab', 'an', 'ba', 'na']
    >>> Spectrum(2).feature_map(["banana", "nab"])
    array([[0., 2., 1., 2.],
           [1., 0., 0., 1.]])
    """

    _vocabulary: Array | None = None  # the n-grams of the map, if they are not those of its input

    def __init__(self, k: int = 3, fold_case: bool = False) -> None:
        self.k, self.fold_case = k, fold_case
        check_flag(self, "fold_case")
        check_integer(self, "k", at_least=1)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        vocabulary, counts = self._count(X)

        def convert(texts: Samples) -> Samples:
            return in_vocabulary(*self._count(texts), vocabulary)

        counts.resize((counts.shape[0], vocabulary.size + 1))
        return ConvertedEvaluator(linear_evaluator(counts, self), convert)

    def _count(self, X: Samples) -> tuple[Array, Any]:
        return count_kmers(self._texts(X), int(self.k))

    def _spelled(self, kmers: Array) -> list[str]:
        whole = (each.ljust(4 * self.k, b"\0") for each in kmers)  # NumPy drops final zero bytes
        return [each.decode("utf-32-be", "surrogatepass") for each in whole]

    def _features(self, X: Samples, labels: Labels) -> Features:
        kmers, counts = self._count(X)
        if self._vocabulary is not None:
            kmers, counts = self._vocabulary, in_vocabulary(kmers, counts, self._vocabulary)[:, :-1]
        return Features(
            kmers.size,
            counts.toarray,
            lambda: [Monomial(1.0, (each,)) for each in self._spelled(kmers)],
        )


@PSD_KERNEL.documented
class Subsequence(_OnStrings):
    """K(s, t) = sum of decay^(span in s + span in t), over common subsequences of `length` letters.

    The samples are strings. A subsequence may have gaps; its span runs from its first letter to its
    last. One value takes about `length` len(s) len(t) steps.

    Parameters
    ----------
    length : int
        The number of letters in a subsequence, at least 1.
    decay : float
        Above 0 and at most 1. The smaller it is, the less a subsequence with gaps counts.

    Examples
    --------
    >>> Subsequence(2, decay=0.5)(["cat"], ["car", "cat"])  # 0.5^4, and 2 * 0.5^4 + 0.5^6
    array([[0.0625  , 0.140625]])
    """

    def __init__(self, length: int = 3, decay: float = 0.5, fold_case: bool = False) -> None:
        self.length, self.decay, self.fold_case = length, decay, fold_case
        check_flag(self, "fold_case")
        check_integer(self, "length", at_least=1)
        check_number(self, "decay", above=0, at_most=1)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        evaluator = SubsequenceEvaluator(self._texts, int(self.length), float(self.decay), X)
        return within_limit(evaluator, self)


def inputs_of(kernel: Kernel, X: Samples, path: str = "") -> Iterator[tuple[str, Kernel, Samples]]:
    """Yield each part of an expression, with its name as `set_params` takes it and its own samples."""
    yield path, kernel, X
    X = kernel._convert(X) if isinstance(kernel, Columns) else X
    for name, part in kernel.get_params(deep=False).items():
        if isinstance(part, Kernel):
            yield from inputs_of(part, X, f"{path}{name}__")


def with_vocabulary(kernel: Kernel, X: Samples) -> Kernel:
    """Return a copy whose map of any texts has a column for each n-gram of these."""
    for _, part, own in inputs_of(kernel := snapshot(kernel), X):
        if isinstance(part, Spectrum):
            part._vocabulary = part._count(own)[0]
    return kernel


def vocabulary_of(kernel: Kernel) -> list[str]:
    """Return the n-grams of the one spectrum kernel in a copy from `with_vocabulary`."""
    (spectrum,) = (part for part in parts_of(kernel) if isinstance(part, Spectrum))
    assert spectrum._vocabulary is not None
    return spectrum._spelled(spectrum._vocabulary)
