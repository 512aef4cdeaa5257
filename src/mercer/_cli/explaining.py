"""Explain some rows of a file against one background, and report on it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.table import Table

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.options import ReadOptions
from mercer._cli.score_report import Line, number_text, table_of
from mercer._explanation.explain import BACKGROUND, is_by_ngram
from mercer._explanation.result import Explanation, cell_text
from mercer._explanation.subject import ExplainedModel
from mercer._utils.arrays import Indices, spans
from mercer._utils.messages import counted
from mercer._utils.samples import count, take

ROWS = 200  # of a file, that give the overall importance
VALUES_AT_ONCE = 2**22
SHOWN, SHOWN_NGRAMS, EXAMPLES = 20, 6, 5


class Explaining:
    def __init__(
        self,
        model: Any,
        path: str,
        reading: ReadOptions,
        background: str | None = None,
        seed: int = 0,
    ) -> None:
        self._model, self._seed, self._X = model, seed, BatchReader(model, reading).rows(path)[0]
        self.size, subject, self._background = count(self._X), ExplainedModel(model), None
        if background is not None or not is_by_ngram(subject):
            others = (
                self._X if background is None else BatchReader(model, reading).rows(background)[0]
            )
            if background is None and self.size == 1:
                raise ValueError("One row has nothing to be compared with. Give --background DATA.")
            self._background = take(others, self._sample(count(others), BACKGROUND))
        self.background_rows = 0 if self._background is None else count(self._background)
        width = len(subject.groups()[1]) * len(subject.functions[0].names)
        self._step = min(VALUES_AT_ONCE // width + 1, 64)

    def chosen(self, row: int | None, most: int | None) -> Indices:
        """Return the one row with this number from 1, or else a sample of at most so many."""
        if row is None:
            return self._sample(self.size, most or self.size)
        if row > self.size:
            raise ValueError(
                f"The data has {counted(self.size, 'row')}, so there is no --row {row}."
            )
        return np.array([row - 1])

    def of(self, rows: Indices) -> Explanation:
        found = mercer.explain(self._model, take(self._X, rows), background=self._background)
        return found.select()

    def in_parts(self, rows: Indices) -> Iterator[tuple[Indices, Explanation]]:
        return ((rows[part], self.of(rows[part])) for part in spans(rows.size, self._step))

    def _sample(self, size: int, most: int) -> Indices:
        return np.sort(np.random.default_rng(self._seed).permutation(size)[:most])


def row_summary(number: int, found: Explanation) -> dict[str, Any]:
    def listing(table: Any) -> list[dict[str, Any]]:
        return [{k: _plain(v) for k, v in row.items()} for row in table.to_dict("records")]

    examples = found.examples(0, EXAMPLES)
    own = examples.shape[1] - (1 if found.is_by_ngram else len(found.feature_names))
    key = examples.index.name.replace(" ", "_")
    heads = listing(examples.iloc[:, :own].assign(**{key: examples.index + 1}))
    return {
        "row": number,
        "function": found.output_names[0],
        "value": found.base_values[0] + found.values[0].sum(),
        "base_value": found.base_values[0],
        "reasons": listing(found.reasons(0).reset_index()),
        "ngrams": found.ngrams and listing(found.ngrams.reasons(0).reset_index()),
        "examples": [
            h | {"features": f} for h, f in zip(heads, listing(examples.iloc[:, own:]), strict=True)
        ],
    }


def _plain(cell: Any) -> Any:
    return cell if isinstance(cell, int | float | str) else cell_text(cell)


def explanation_lines(result: dict[str, Any], found: Explanation, size: int) -> Iterator[Line]:
    def name(text: str) -> str:
        return repr(text) if found.is_by_ngram else text

    if "importance" in result:
        sampled = f" of {size:,}, at random" if result["rows"] < size else ""
        yield "Rows", f"{result['rows']:,}{sampled}"
        total, items = sum(result["importance"].values()) or 1, [*result["importance"].items()]
        cells = [(name(k), number_text(v), f"{v / total:.1%}") for k, v in items]
        yield "Importance", _table(("feature", "mean |value|", "share"), cells, SHOWN, 1)
    else:
        value, base = number_text(result["value"]), number_text(result["base_value"])
        yield (
            f"Row {result['row']:,}",
            f"{result['function']}: {value}, from a base value of {base}",
        )
        if (threshold := result["threshold"]) is not None:
            side = "above" if result["value"] > threshold else "below"
            yield "Threshold", f"{number_text(threshold)}, and this row is {side} it"
        yield "Reasons", _reasons(result["reasons"], found.is_by_ngram, result["exact"])
        if result["ngrams"]:
            yield "N-grams", _reasons(result["ngrams"], True, True)
        yield "Examples", _examples(result["examples"])
    others = (
        counted(result["background_rows"], "background row")
        if result["background_rows"]
        else "no text"
    )
    yield "Method", f"{'exact' if result['exact'] else 'sampled'} Shapley values, against {others}"


def _reasons(reasons: list[dict[str, Any]], by_ngram: bool, exact: bool) -> Table:
    most = SHOWN
    if by_ngram:  # the strongest of each side come first
        sides = [[each for each in reasons if sign * each["contribution"] > 0] for sign in (1, -1)]
        first = sides[0][:SHOWN_NGRAMS] + sides[1][:SHOWN_NGRAMS]
        reasons, most = first + sides[0][SHOWN_NGRAMS:] + sides[1][SHOWN_NGRAMS:], len(first)
    cells = [
        (
            repr(each["feature"]) if by_ngram else each["feature"],
            _cut(cell_text(each["value"]), 40),
            _signed(each["contribution"]) + ("" if exact else f" ± {each['standard_error']:.2g}"),
        )
        for each in reasons
    ]
    titles = ("n-gram", "count") if by_ngram else ("feature", "value")
    return _table((*titles, "contribution"), cells, most, 2)


def _examples(examples: list[dict[str, Any]]) -> Table:
    keys = {"component", "support_vector"}.intersection(*examples) if examples else ()
    key = next(iter(keys), "training_row")
    cells = [
        (
            f"{each[key]:,}",
            str(each.get("class", "")),
            _cut(", ".join(map(cell_text, each["features"].values())), 40),
            _signed(each["contribution"]),
        )
        for each in examples
    ]
    title = "class" if any("class" in each for each in examples) else ""
    names = _cut(", ".join(map(str, examples[0]["features"])), 40) if examples else "values"
    return _table((key.replace("_", " "), title, names, "contribution"), cells, EXAMPLES, 3)


def _table(titles: tuple[str, ...], cells: list[Any], most: int, left: int) -> Table:
    more = [[f"and {len(cells) - most:,} more"]] if len(cells) > most else []
    return table_of(titles, cells[:most] + more, left)


def _signed(value: float) -> str:
    return f"+{number_text(value)}" if value > 0 else number_text(value)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
