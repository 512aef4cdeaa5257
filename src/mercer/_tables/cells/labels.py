"""Match categories and labels that are spelled a little differently."""

import unicodedata
from collections import Counter

from mercer._messages import kind_option, notice, quoted
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import TRUTH, Distinct

_RARE = 0.2  # of the usual spelling's rows


def loose_key(text: str) -> str | float:
    """What 'Yes.' shares with 'yes', '007' with '7.0', and 'TRUE' with '1'."""
    value, _, unit = read_number(text)
    if abs(value) < 2**53 and not unit:
        return value
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
    return TRUTH.get(key, key or text)


def merge_spellings(name: str, cells: Distinct) -> list[str]:
    """Return the texts, with each typo, such as one 'Male' among many 'male', corrected."""
    counts, groups = Counter[str](), dict[str | float, list[str]]()
    for text, count in zip(cells.texts, cells.counts.tolist(), strict=True):
        counts[text] += count
    for text, _ in counts.most_common():
        groups.setdefault(loose_key(text), []).append(text)
    typos, similar = dict[str, str](), list[str]()
    for key, (usual, *others) in groups.items():
        # In short codes, such as AA and Aa or mg and Mg, the case tends to carry meaning.
        word = key in ("yes", "no") or (len(usual) > 3 and any(map(str.isalpha, usual)))
        if others and word and counts[others[0]] <= _RARE * counts[usual]:
            typos |= dict.fromkeys(others, usual)
        elif others and len(usual) > 1:
            similar.append(f"{quoted(usual)} and {quoted(others[0])}")
    if similar:
        notice(f"Column {name!r} has both {similar[0]}, which count as different.")
    if typos:
        typo, usual = next(iter(typos.items()))
        more = f", and likewise {len(typos) - 1:,} more" if len(typos) > 1 else ""
        notice(
            f"Column {name!r}: took {quoted(typo)} for {quoted(usual)}{more}. "
            f"{kind_option(name, 'category')} keeps every spelling."
        )
    return [typos.get(text, text) for text in cells.texts]
