"""Tell totals and notes from rows of data, such as that of a company called Total."""

import re
from bisect import bisect_left
from collections import Counter

import numpy as np

from mercer._tables.read.header import is_word, numbers_of, valued_columns

_TOTAL = re.compile(r"(?i)(((grand|sub)[- ]?)?totals?|(zwischen)?summe|sum|gesamt|average):?")
_SUBTOTAL = re.compile(r"(?i)\s*(sub[- ]?totals?|zwischensumme):?\s*")
_LABELS = 3  # the first cells of a row, among which a total has its label


class Totals:
    def __init__(self, head: list[list[str]], places: list[int]) -> None:
        """`head` is the table's first rows, and `places` their numbers in the file."""
        self._places, self._valued = places, valued_columns(head)
        self._sums = np.nancumsum(numbers_of(head, self._valued), axis=0)
        self._counts = Counter(cell for cells in head for cell in cells[:_LABELS])

    def is_footer(self, number: int, cells: list[str], needs_proof: bool) -> bool:
        """Whether a last row is no data. Without proof, it is enough that its only word is a total's."""
        if " " in cells[0] and not any(cells[1:]):  # a note, unless it could be a row's first cell
            return len(cells) == 1 or (0 in self._valued and is_word(cells[0].strip()))
        if not _TOTAL.search("".join(cells[:_LABELS])[:80]):
            return False
        words = {at: cell.strip() for at, cell in enumerate(cells) if is_word(cell.strip())}
        at, word = next(iter(words.items()), (0, ""))
        is_likely = len(words) == 1 and self._counts[word] <= 1 and len(self._places) >= 3
        is_no_data = at in self._valued or (is_likely and not needs_proof)
        return bool(is_no_data and _TOTAL.fullmatch(word)) or self.is_subtotal(number, cells)

    def is_subtotal(self, number: int, cells: list[str]) -> bool:
        """Whether it says so, or most of its numbers are the sums of the rows above."""
        if any(map(_SUBTOTAL.fullmatch, cells[:_LABELS])):
            return True
        above = bisect_left(self._places, number)
        own, sums = numbers_of([cells], self._valued)[0], self._sums[above - 1]
        agree = np.isclose(own, sums, rtol=0.002, atol=0) & (own != 0)
        if above == len(self._places):  # then rows beyond the head have been added too
            agree |= (own > sums) & (sums > 0)
        return above > 2 and bool(agree.sum() > np.isfinite(own).sum() / 2)
