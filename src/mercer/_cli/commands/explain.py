"""`mercer explain`: which columns matter, and why one row gets its value."""

import json
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pandas as pd

import mercer
from mercer._cli.explaining import ROWS, Explaining, explanation_lines, row_summary
from mercer._cli.options import ExplainOptions, ReadOptions
from mercer._cli.output import RESULTS, CsvWriter, check_output, check_plain_name, destination
from mercer._cli.report import print_json, print_lines
from mercer._cli.summary import one_output
from mercer._cli.terminal import on_terminal
from mercer._estimators.predictor import predictor_of
from mercer._explanation.result import Explanation
from mercer._utils.arrays import Indices
from mercer._utils.progress import rich_bar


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
        result |= row_summary(options.row, found)
        result["threshold"] = getattr(predictor_of(model).outputs[0].estimator, "threshold_", None)
    if options.json:
        print_json(result)
    else:
        print_lines(
            [
                *explanation_lines(result, found, explaining.size),
                *([("Wrote", output)] if output else []),
            ]
        )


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
