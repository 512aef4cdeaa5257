"""`mercer predict`: one row out for each row in, in constant memory."""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import combinations
from typing import IO, Any

import numpy as np
from sklearn.base import is_classifier

import mercer
from mercer._arrays import Array, Floats, Samples, spans
from mercer._atomic import atomic_write
from mercer._cli.batches import BatchReader
from mercer._cli.files import column_called
from mercer._cli.options import OutputOptions, ReadOptions
from mercer._cli.output import check_output
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.inputs import checked_samples
from mercer._messages import counted, notice, quoted, visible
from mercer._samples import count, take
from mercer._tables.cells.numbers import read_number
from mercer._tables.cells.reader import text_of
from mercer._tables.read.source import is_pipe
from mercer._tables.read.tables import TableFile

_CELLS_OUT = 400_000  # at a time


def run(model_path: str, path: str, options: OutputOptions, reading: ReadOptions) -> None:
    output = options.output
    if output.lower().endswith((".xlsx", ".parquet", ".gz", ".bz2", ".xz", ".zip")):
        raise ValueError(f"The output is plain CSV or JSON, which the name {output} would hide.")
    if output != "-":
        check_output(output, model_path, path)
    reader = BatchReader(mercer.load(model_path), reading)
    made = _names(reader.estimator, options)
    with reader.open(path) as file:
        kept = []
        if isinstance(file, TableFile):
            kept = list(dict.fromkeys(column_called(name, file) for name in options.keep or ()))
        elif options.keep:
            raise ValueError(f"{file.name} is LIBSVM text, which has no columns to --keep.")
        if clash := set(kept) & set(made):
            raise ValueError(f"--keep {min(clash)} would clash with a column of the output.")
        # On a terminal, or through a pipe that ends there, a bar would run into the rows.
        shown = output != "-" or not (sys.stdout.isatty() or is_pipe(sys.stdout))
        batches = reader.batches(file, "Predicting" if shown else "")
        with _destination(output) as stream, closing(batches):
            names, escape = kept + made, not options.no_escape
            writer = _JsonLines(stream, names) if options.json else _Csv(stream, names, escape)
            for batch in batches:
                for part in spans(count(batch.features), _CELLS_OUT // len(made) + 1):
                    copies = [_copied(batch.chunk[name].iloc[part]) for name in kept]
                    writer.write(copies + _columns(reader, take(batch.features, part), options))
            writer.finish()


def _names(estimator: BaseSVM, options: OutputOptions) -> list[str]:
    names = ["prediction"]
    classes = estimator.classes_.tolist() if is_classifier(estimator) else []
    if options.probabilities:
        if not (hasattr(estimator, "predict_proba") and _calibration(estimator)):
            advice = "Train it with --probability." if classes else "Only classifiers have them."
            raise ValueError(f"The model has no probabilities. {advice}")
        names += [f"probability_{label}" for label in classes]
    if options.scores:
        if not hasattr(estimator, "decision_function"):
            raise ValueError("A regression model has no --scores besides its prediction.")
        if len(classes) > 2 and estimator.decision_function_shape == "ovo":
            classes = [f"{first}_vs_{second}" for first, second in combinations(classes, 2)]
        names += [f"score_{label}" for label in classes] if len(classes) > 2 else ["score"]
    return names


def _calibration(estimator: BaseSVM) -> Any:
    return getattr(model_of(estimator).output, "calibration", None)


def _columns(reader: BatchReader, features: Samples, options: OutputOptions) -> list[list[Any]]:
    """Return the columns that `_names` names, from one evaluation of the kernel."""
    estimator, model = reader.estimator, model_of(reader.estimator)
    rules: list[Callable[[Floats], Array]] = [model.output.decide]
    if options.probabilities:
        rules.append(_calibration(estimator).probabilities)
    if options.scores:
        rules.append(model.output.decision_values)
    if len(rules) == 1 or model.output.labels is None:
        return [reader.predict(features).tolist()]
    X = checked_samples(estimator, model.expansion.kernel, features, fitting=False)
    positions, *others = model.expansion.values(
        X, estimator.n_jobs, lambda values: np.column_stack([rule(values) for rule in rules])
    ).T
    return [column.tolist() for column in (model.output.labels[positions.astype(np.intp)], *others)]


def _copied(column: Any) -> list[str]:
    cells = column.astype(object).where(column.notna(), "").tolist()
    return [cell if isinstance(cell, str) else text_of(cell) for cell in cells]


@contextmanager
def _destination(output: str) -> Iterator[IO[str]]:
    if output != "-":
        with atomic_write(output, "w") as file:
            yield file
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as in a file
    yield sys.stdout


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run this cell. It runs neither a number nor a lone sign."""
    if len(text) < 2 or text.lstrip(" ")[:1] not in ("=", "+", "-", "@", "\t", "\r"):
        return False
    point, comma, unit = read_number(text.strip(" "))
    return not (math.isfinite(point) or math.isfinite(comma)) or unit not in ("", "%")


class _Csv:
    """The header waits for the first rows, so that a file that cannot be read gives no output."""

    def __init__(self, stream: IO[str], names: list[str], escape: bool) -> None:
        self._stream, self._escape, self._escaped, self._example = stream, escape, 0, ""
        self._on_terminal = stream.isatty()
        self._header: list[list[str]] = [self._safe(names)]

    def write(self, columns: list[list[Any]]) -> None:
        columns = [self._safe(c) if isinstance(c[0], str) else c for c in columns]
        text, rows = io.StringIO(), [*self._header, *zip(*columns, strict=True)]
        csv.writer(text, lineterminator="\n").writerows(rows)
        if "\r" in text.getvalue():  # which the csv module quotes only if it ends lines
            text = io.StringIO()
            csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
        self._header = []
        self._stream.write(text.getvalue())
        self._stream.flush()

    def finish(self) -> None:
        self.write([])
        if self._escaped:
            notice(
                f"Put a ' before {counted(self._escaped, 'cell')} that a spreadsheet would run as a "
                f"formula, such as {quoted(self._example)}. --no-escape turns that off."
            )

    def _safe(self, texts: list[str]) -> list[str]:
        if self._escape and (risky := set(filter(is_formula, set(texts)))):
            self._escaped += sum(text in risky for text in texts)
            self._example = self._example or min(risky)
            texts = [f"'{text}" if text in risky else text for text in texts]
        return list(map(visible, texts)) if self._on_terminal else texts


class _JsonLines:
    def __init__(self, stream: IO[str], names: list[str]) -> None:
        self._stream, self._names = stream, names

    def write(self, columns: list[list[Any]]) -> None:
        rows = (dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True))
        self._stream.write("".join(json.dumps(row) + "\n" for row in rows))

    def finish(self) -> None:
        self._stream.flush()
