"""Choose the columns that a model reads, and say why the others are ignored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mercer._tables.cells.kinds import FEW, TypedTable, is_prose, numbers_identify, texts_identify
from mercer._tables.cells.names import loose_key
from mercer._tables.cells.reader import text_of
from mercer._tables.preprocess.structure import numbers_name_groups
from mercer._utils.messages import DataError, how_to_ignore, kind_option, listed, notice

ASKED, EMPTY, CONSTANT = "left out on request", "it is empty", "it has one value"
IDENTIFIER, PROSE = "its values look like identifiers", "it is free text"
NOT_TEXT, TARGET = "the kernel reads only text", "it is the target"
STRAY, GROUPS = "it is almost empty", "its numbers look like the names of groups"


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


def select_columns(table: TypedTable, targets: Sequence[Any] = ()) -> Selection:
    """Judge each column by its own cells and the targets, which are Series, whatever the kernel."""
    used, ignored, sorted_by_class = {}, {}, any(map(_is_sorted_by_class, targets))
    answers = [(text_of(y.name), _keys(y.to_numpy()), y.notna().to_numpy()) for y in targets]
    copies = {name for name in table.kinds if any(_is_copy(table, name, *y) for y in answers)}
    for name, kind in table.kinds.items():
        if name in copies and len(copies) < len(table.kinds):  # alone, it is the curve y = x
            ignored[name] = TARGET
        elif reason := _reason_to_ignore(table, name, sorted_by_class):
            ignored[name] = reason
        elif kind == "number" and name not in table.given and _has_one_value(table, name):
            used[name] = "category"  # a mark or nothing is a yes or a no
        else:
            used[name] = kind
    return Selection(used, ignored)


def _is_sorted_by_class(y: Any) -> bool:
    codes, classes = pd.factorize(y)
    return bool(1 < len(classes) <= len(y) / 4 and (np.diff(codes) >= 0).all())


def _keys(values: Any) -> Any:
    """Return what numbers and texts are compared by."""
    if values.dtype == object and pd.api.types.infer_dtype(values) == "integer":  # with gaps
        return np.where(pd.isna(values), np.nan, values).astype(float)
    if values.dtype.kind in "biuf":
        return values
    codes, cells = pd.factorize(values, use_na_sentinel=False)
    return pd.Series([loose_key(text_of(cell)) for cell in cells]).to_numpy()[codes]


def _is_copy(table: TypedTable, name: str, target: str, keys: Any, known: Any) -> bool:
    """Whether the column equals the target wherever both are filled, and not by chance."""
    if name in table.given:
        return False
    values = table.numbers[name] if name in table.numbers else table.strings(name)
    filled = np.flatnonzero(known & (~np.isnan(values) if name in table.numbers else values != ""))
    if filled.size < FEW and not name.startswith(target):
        return False
    equal = all(np.all(_keys(values[rows]) == keys[rows]) for rows in (filled[:FEW], filled))
    return equal and len(set(keys[filled])) > 1


def _has_one_value(table: TypedTable, name: str) -> bool:
    values = table.numbers[name]
    return bool(np.fmin.reduce(values) == np.fmax.reduce(values))


def _reason_to_ignore(table: TypedTable, name: str, sorted_by_class: bool) -> str | None:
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
        if kind == "number" and numbers_identify(name, present, sorted_by_class):
            return IDENTIFIER
        # New groups have numbers beyond these, where no held-out group would test the model.
        return GROUPS if kind == "number" and numbers_name_groups(name, present) else None
    if full and len(set(present)) == 1:
        return CONSTANT
    if texts_identify(present):
        return PROSE if is_prose(present) else IDENTIFIER
    return None


def _is_stray(table: TypedTable, name: str) -> bool:
    """Whether all but a few cells are empty, as where a delimiter has split some texts."""
    few = max(min(2, len(table) // 4), len(table) / 10)
    return name not in table.given and table.present(name).size <= few


def with_free_text(table: TypedTable, selection: Selection) -> Selection:
    """Use the free text. If only stray cells stand beside it, they are pieces of it."""
    prose = selection.ignored_as(PROSE)
    texts = [name for name in prose if not _is_stray(table, name)]
    if not (texts := texts or ([] if selection.used else prose)):
        return selection
    notice(f"A string kernel reads the free text in {listed(texts)}.{how_to_ignore(texts[0])}")
    pieces = selection.used if all(_is_stray(table, name) for name in selection.used) else ()
    return selection.ignoring([*prose, *pieces], STRAY).using(texts, "text")


def with_constants(table: TypedTable, selection: Selection) -> Selection:
    """Use the constant columns, in which a new row may differ: by an anomaly, or by a new bit."""
    for name in selection.ignored_as(CONSTANT):
        if (kind := table.kinds[name]) != "date":
            selection = selection.using([name], kind)
    return selection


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
        selection = selection.using(selection.ignored_as(GROUPS), "category")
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
        advice = " Only a string kernel reads that." if reason == PROSE else ""
        if reason in (IDENTIFIER, STRAY, GROUPS):
            kind = "category" if reason == GROUPS else table.kinds[names[0]]
            advice = f" {kind_option(names[0], kind)} keeps it."
        if reason != ASKED:
            each = f"Ignored {listed(names)}{',' if len(names) == 1 else ', each'}"
            notice(f"{each} because {reason}.{advice}")
