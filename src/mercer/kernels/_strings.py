"""Kernels on strings. A letter is a Unicode code point, and case counts unless it is folded."""

from mercer._arrays import Samples
from mercer._checks import check_flag, check_integer, check_number
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import within_limit
from mercer._evaluators.converted import ConvertedEvaluator
from mercer._evaluators.strings import SubsequenceEvaluator, count_kmers, in_vocabulary
from mercer._samples import as_strings
from mercer.kernels._base import Kernel
from mercer.kernels._dot_product import linear_evaluator


class _OnStrings(Kernel):
    input_kind = "strings"
    is_psd = True
    fold_case = False  # for the pickles of release 0.1.0

    def _texts(self, X: Samples) -> list[str]:
        texts = as_strings(X, self)
        return [text.casefold() for text in texts] if self.fold_case else texts


class Spectrum(_OnStrings):
    """K(s, t) = sum_u count(u in s) count(u in t), over the strings u of k letters.

    >>> Spectrum(2)(["banana"], ["bandana", "b"])
    array([[7., 0.]])
    >>> Spectrum(2, fold_case=True)(["banana"], ["BANDANA"])
    array([[7.]])
    """

    def __init__(self, k: int = 3, fold_case: bool = False) -> None:
        self.k, self.fold_case = k, fold_case
        check_flag(self, "fold_case")
        check_integer(self, "k", at_least=1)

    def _make_evaluator(self, X: Samples) -> KernelEvaluator:
        k = int(self.k)
        vocabulary, counts = count_kmers(self._texts(X), k)

        def convert(texts: Samples) -> Samples:
            return in_vocabulary(*count_kmers(self._texts(texts), k), vocabulary)

        counts.resize((counts.shape[0], vocabulary.size + 1))
        return ConvertedEvaluator(linear_evaluator(counts, self), convert)


class Subsequence(_OnStrings):
    """K(s, t) = sum of decay^(span in s + span in t), over common subsequences of `length` letters.

    A subsequence may have gaps; its span runs from its first letter to its last. With
    `fold_case`, here and in `Spectrum`, upper and lower case are the same letter.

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
