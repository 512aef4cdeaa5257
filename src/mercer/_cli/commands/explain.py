"""`mercer explain`: which columns matter, and why one row gets its value."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd
from rich.table import Table

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.options import ExplainOptions, ReadOptions
from mercer._cli.output import RESULTS, CsvWriter, check_output, check_plain_name, destination
from mercer._cli.report import Line, number_text, print_json, print_lines, table_of
from mercer._cli.summary import one_output
from mercer._cli.terminal import on_terminal
from mercer._estimators.predictor import predictor_of
from mercer._explanation.explain import BACKGROUND, is_by_ngram
from mercer._explanation.result import Explanation, cell_text
from mercer._explanation.subject import ExplainedModel
from mercer._utils.arrays import Indices, spans
from mercer._utils.messages import counted
from mercer._utils.progress import rich_bar
from mercer._utils.samples import count, take

ROWS = 200  # of a file, that give the overall importance
VALUES_AT_ONCE = 2**22
SHOWN, SHOWN_NGRAMS, EXAMPLES = 20, 6, 5


def run(model_path: str, path: str, options: ExplainOptions, reading: ReadOptions) -> None:
    if options.row is not None and options.rows is not None:
        raise ValueError("--row explains one row, so --rows would have no effect.")
    if (output := options.output) is not None:
        check_plain_name(output)
        check_output(output, RESULTS, model_path, path, options.background)
    model = one_output(mercer.load(model_path), options.target, "An explanation")
    explaining = Explaining(model, path, reading, options.background, options.seed)
    rows = explaining.chosen(options.row, options.rows or (None if output else ROWS))
    totals, done, exact = pd.Series(dtype=float), 0, True
    with ExitStack() as stack:
        writer = None
        if output is not None:
            as_json = options.json or output.lower().endswith(".json")
            writer = _Writer(stack.enter_context(destination(output)), as_json)
        shown = on_terminal() and output != "-"
        update = stack.enter_context(rich_bar("Explaining", "", transient=True)) if shown else None
        for own, found in explaining.in_parts(rows):
            totals = totals.add(found.importance().groupby(level=0).sum() * own.size, fill_value=0)
            done, exact = done + own.size, exact and found.exact
            if writer:
                writer.write(own, found)
            if update:
                update(total=rows.size, completed=done)
        if writer:
            writer.finish()
    if output == "-":
        return
    result: dict[str, Any] = {
        "rows": done,
        "background_rows": explaining.background_rows,
        "exact": exact,
    }
    if options.row is None:
        result["importance"] = (totals / done).sort_values(ascending=False, kind="stable").to_dict()
    else:
        result |= _row_summary(options.row, found)
        result["threshold"] = getattr(predictor_of(model).outputs[0].estimator, "threshold_", None)
    if options.json:
        print_json(result)
    else:
        lines = list(_explanation_lines(result, found, explaining.size))
        print_lines([*lines, ("Wrote", output)] if output else lines)


class _Writer:
    """Writes every row's values: as a JSON list, or as CSV with a line for each row or n-gram."""

    def __init__(self, stream: IO[str], as_json: bool) -> None:
        self._stream, self._as_json, self._opening = stream, as_json, "[\n"
        self._csv: CsvWriter | None = None

    def write(self, rows: Indices, found: Explanation) -> None:
        names = np.resize(found.output_names, rows.size)
        heads = {"row": rows + 1, "function": names, "base_value": found.base_values}
        if self._as_json:
            for at in range(rows.size):
                reasons, record = found.reasons(at), {k: v[at].item() for k, v in heads.items()}
                record["values"] = (
                    reasons["contribution"].groupby(level=0, sort=False).sum().to_dict()
                )
                if not found.exact:
                    record["standard_errors"] = reasons["standard_error"].to_dict()
                self._stream.write(self._opening + json.dumps(record))
                self._opening = ",\n"
            return
        if found.is_by_ngram:
            owners, ngrams = found.values.nonzero()
            titles = [*heads, "ngram", "contribution"]
            spelled = np.array(found.feature_names, object)[ngrams]
            columns = [
                *(own[owners] for own in heads.values()),
                spelled,
                found.values[owners, ngrams],
            ]
        else:
            titles = [f"{name}_" if name in found.feature_names else name for name in heads]
            titles += found.feature_names
            columns = [*heads.values(), *found.values.T]
        self._csv = self._csv or CsvWriter(self._stream, titles, escape=True, has_flag=False)
        self._csv.write([column.tolist() for column in columns if column.size])

    def finish(self) -> None:
        if self._csv:
            self._csv.finish()
        else:
            self._stream.write("\n]\n")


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


def _row_summary(number: int, found: Explanation) -> dict[str, Any]:
    def listing(table: Any) -> list[dict[str, Any]]:
        return [{k: _plain(v) for k, v in row.items()} for row in table.to_dict("records")]

    examples = found.examples(0, EXAMPLES)
    own = examples.shape[1] - (1 if found.is_by_ngram else len(found.feature_names))
    key = examples.index.name.replace(" ", "_")
    numbers = examples.index if key in ("line", "row") else examples.index + 1
    heads = listing(examples.iloc[:, :own].assign(**{key: numbers}))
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


def _explanation_lines(result: dict[str, Any], found: Explanation, size: int) -> Iterator[Line]:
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
        for side in "for", "against":
            if examples := [each for each in result["examples"] if each["side"] == side]:
                yield f"Rows {side}", _examples(examples)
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
    (key,) = examples[0].keys() - {"contribution", "side", "class", "features"}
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
    names = _cut(", ".join(map(str, examples[0]["features"])), 40)
    where = f"training {key}" if key in ("line", "row") else key.replace("_", " ")
    return _table((where, title, names, "contribution"), cells, EXAMPLES, 3)


def _table(titles: tuple[str, ...], cells: list[Any], most: int, left: int) -> Table:
    more = [[f"and {len(cells) - most:,} more"]] if len(cells) > most else []
    return table_of(titles, cells[:most] + more, left)


def _signed(value: float) -> str:
    return f"+{number_text(value)}" if value > 0 else number_text(value)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
