"""Choose the columns that a model reads, and say why the others are set aside."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mercer._messages import DataError, kind_option, listed, notice
from mercer._tables.cells.kinds import TypedTable, is_prose, numbers_identify, texts_identify

ASKED, EMPTY, CONSTANT = "left out on request", "it is empty", "it has one value"
IDENTIFIER, PROSE = "its values look like identifiers", "it is free text"
NOT_TEXT, TARGET = "the kernel reads only text", "it is the target"
STRAY = "it is almost empty or constant"

# The share of the rows that may differ from the rest in a column of stray cells.
_STRAY_AMONG_EMPTY, _STRAY_AMONG_EQUAL = 0.1, 0.01


@dataclass(frozen=True)
class Selection:
    """Each column of a table is either used or ignored."""

    used: Mapping[str, str]  # the kind, by name
    ignored: Mapping[str, str]  # the reason, by name

    def ignored_as(self, reason: str) -> list[str]:
        return [name for name, why in self.ignored.items() if why == reason]

    def used_as(self, kind: str) -> list[str]:
        return [name for name, each in self.used.items() if each == kind]

    def using(self, names: list[str], kind: str) -> "Selection":
        added = dict.fromkeys(names, kind)
        ignored = {name: why for name, why in self.ignored.items() if name not in added}
        return Selection({**self.used, **added}, ignored)

    def ignoring(self, names: list[str], reason: str) -> "Selection":
        added = dict.fromkeys(names, reason)
        used = {name: kind for name, kind in self.used.items() if name not in added}
        return Selection(used, {**self.ignored, **added})


def select_columns(table: TypedTable) -> Selection:
    """Judge each column by its own cells, whatever the kernel."""
    used, ignored = {}, {}
    for name, kind in table.kinds.items():
        if reason := _reason_to_ignore(table, name):
            ignored[name] = reason
        elif kind == "number" and name not in table.given and _has_one_value(table, name):
            used[name] = "category"  # a mark or nothing is a yes or a no
        else:
            used[name] = kind
    return Selection(used, ignored)


def _has_one_value(table: TypedTable, name: str) -> bool:
    values = table.numbers[name]
    return bool(np.fmin.reduce(values) == np.fmax.reduce(values))


def _reason_to_ignore(table: TypedTable, name: str) -> str | None:
    kind = table.kinds[name]
    if kind == "ignore":
        return ASKED
    if not (present := table.present(name)).size:
        return EMPTY
    if name in table.given:
        return None
    full = present.size == len(table)
    if name in table.numbers:
        if _has_one_value(table, name):
            return CONSTANT if full or kind == "date" else None
        return IDENTIFIER if kind == "number" and numbers_identify(name, present) else None
    if full and len(set(present)) == 1:
        return CONSTANT
    if texts_identify(present):
        return PROSE if is_prose(present) else IDENTIFIER
    return None


def _is_stray(table: TypedTable, name: str) -> bool:
    """Whether all but a few cells are empty or equal, as where a delimiter has split some texts."""
    size, filled = len(table), table.present(name)
    unusual = size - np.bincount(pd.factorize(filled)[0], minlength=1).max()
    few = min(2, size // 4)
    almost_empty = filled.size <= max(few, _STRAY_AMONG_EMPTY * size)
    return bool(almost_empty or unusual <= max(few, _STRAY_AMONG_EQUAL * size))


def with_lone_text(table: TypedTable, selection: Selection) -> Selection:
    """Use the free text, if the table has nothing else to learn from but stray cells."""
    prose = selection.ignored_as(PROSE)
    texts = [name for name in prose if not _is_stray(table, name)]
    texts = texts or ([] if selection.used else prose)
    if not texts or any(n in table.given or not _is_stray(table, n) for n in selection.used):
        return selection
    notice(f"There is only free text, {listed(texts)}, so a string kernel reads it.")
    pieces = [name for name in selection.ignored_as(IDENTIFIER) if _is_stray(table, name)]
    return selection.ignoring([*selection.used, *prose, *pieces], STRAY).using(texts, "text")


def for_kernel(table: TypedTable, selection: Selection, input_kind: str) -> Selection:
    """Return the final choice, in the table's order, for a kernel that takes `input_kind`."""
    if input_kind == "strings":
        text = _one_text(table, selection)
        others = [n for n in table.kinds if selection.ignored.get(n) not in (ASKED, TARGET, STRAY)]
        selection = selection.ignoring(others, NOT_TEXT).using([text], "text")
    elif input_kind == "objects":
        selection = selection.using(selection.ignored_as(PROSE), "text")
    elif texts := selection.used_as("text"):
        raise DataError(f"Column {texts[0]!r} is text, which needs a string kernel.")
    if not selection.used:
        # With nothing else to go by, 1, 2, 3, ... is the x of a curve and not a row number.
        counters = [name for name in selection.ignored_as(IDENTIFIER) if name in table.numbers]
        selection = selection.using(counters, "number")
    used = {name: selection.used[name] for name in table.kinds if name in selection.used}
    ignored = {name: selection.ignored[name] for name in table.kinds if name not in used}
    if not used:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(ignored.items())[:8])
        raise DataError("No column is left to learn from" + (f" ({reasons})." if reasons else "."))
    return Selection(used, ignored)


def _one_text(table: TypedTable, selection: Selection) -> str:
    unasked = table.texts.keys() - table.given
    kinds = (*map(selection.ignored_as, (PROSE, IDENTIFIER)), selection.used_as("category"))
    ranked = [[name for name in names if name in unasked] for names in kinds]
    solid = [[name for name in names if not _is_stray(table, name)] for names in ranked]
    choices = next(filter(None, [selection.used_as("text"), *solid, *ranked]), [])
    if len(choices) != 1:
        found = f"there are {listed(choices)}" if choices else "there is none"
        advice = f" Choose one: {kind_option(choices[0], 'text')}." if choices else ""
        raise DataError(f"A string kernel reads one column of text, and {found}.{advice}")
    return choices[0]


def report_ignored(table: TypedTable, selection: Selection) -> None:
    for reason in dict.fromkeys(selection.ignored.values()):
        names = selection.ignored_as(reason)
        kind = "text" if reason == PROSE else table.kinds[names[0]]
        is_a_guess = reason in (IDENTIFIER, PROSE, STRAY)
        advice = f" {kind_option(names[0], kind)} keeps it." if is_a_guess else ""
        if reason != ASKED:
            each = f"Set aside {listed(names)}{',' if len(names) == 1 else ', each'}"
            notice(f"{each} because {reason}.{advice}")
