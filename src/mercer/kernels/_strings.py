"""Kernels on strings. A letter is a Unicode code point, and case counts."""

from mercer._arrays import Samples
from mercer._checks import check_integer, check_number
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import within_limit
from mercer._evaluators.converted import ConvertedEvaluator
from mercer._evaluators.strings import SubsequenceEvaluator, count_kmers, in_vocabulary
from mercer._samples import as_strings
from mercer.kernels._base import Kernel
from mercer.kernels._dot_product import linear_evaluator


class Spectrum(Kernel):
    """K(s, t) = sum_u count(u in s) count(u in t), over the strings u of k letters.

    >>> Spectrum(2)(["banana"], ["bandana", "b"])
    array([[7., 0.]])
    """

    input_kind = "strings"
    is_psd = True

    def __init__(self, k: int = 3) -> None:
        self.k = k
        check_integer(self, "k", at_least=1)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        k = int(self.k)
        vocabulary, counts = count_kmers(as_strings(X, self), k)

        def convert(texts: Samples) -> Samples:
            return in_vocabulary(*count_kmers(as_strings(texts, self), k), vocabulary)

        counts.resize((counts.shape[0], vocabulary.size + 1))
        return ConvertedEvaluator(linear_evaluator(counts, self), convert)


class Subsequence(Kernel):
    """K(s, t) = sum of decay^(span in s + span in t), over common subsequences of `length` letters.

    A subsequence may have gaps; its span runs from its first letter to its last.

    >>> Subsequence(2, decay=0.5)(["cat"], ["car", "cat"])  # 0.5^4, and 2 * 0.5^4 + 0.5^6
    array([[0.0625  , 0.140625]])
    """

    input_kind = "strings"
    is_psd = True

    def __init__(self, length: int = 3, decay: float = 0.5) -> None:
        self.length, self.decay = length, decay
        check_integer(self, "length", at_least=1)
        check_number(self, "decay", above=0, at_most=1)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        evaluator = SubsequenceEvaluator(self, int(self.length), float(self.decay), X)
        return within_limit(evaluator, self)
