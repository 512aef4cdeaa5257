"""`mercer predict`: one row out for each row in, in constant memory."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import combinations, compress
from typing import Any

import pandas as pd
from sklearn.base import is_classifier, is_regressor

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.files import column_called
from mercer._cli.notices import mention_less_probable
from mercer._cli.options import OutputOptions, ReadOptions
from mercer._cli.output import (
    RESULTS,
    CsvWriter,
    JsonLinesWriter,
    check_output,
    check_plain_name,
    destination,
)
from mercer._estimators.predictor import Output, Predicted, Predictor
from mercer._tables.cells.reader import text_of
from mercer._tables.read.source import is_pipe
from mercer._tables.read.tables import TableFile
from mercer._utils.arrays import Mask, spans
from mercer._utils.samples import count, take
from mercer._validation.scores import less_probable

_RESULTS = "prediction", "interval", "set", "p_value", "probabilities", "scores", "domain_p_value"
_CELLS_OUT = 400_000  # at a time


def run(model_path: str, path: str, options: OutputOptions, reading: ReadOptions) -> None:
    output = options.output
    check_plain_name(output)
    check_output(output, RESULTS, model_path, path)
    reader = BatchReader(mercer.load(model_path), reading)
    made, outputs = _names(reader.predictor, options), reader.predictor.outputs
    wanted = [name for name in _RESULTS if getattr(options, name, True)]
    on_features = reader.predictor.covering(options.coverage).replaced(steps=())
    predictions = disagreeing = 0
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
        with destination(output) as stream, closing(batches):
            names, escape = kept + made, not options.no_escape
            writer = (
                JsonLinesWriter(stream, names) if options.json else CsvWriter(stream, names, escape)
            )
            for batch in batches:
                for part in spans(count(batch.features), _CELLS_OUT // len(made) + 1):
                    columns: list[list[Any]] = [
                        _copied(batch.chunk[name].iloc[part]) for name in kept
                    ]
                    results = on_features.evaluate(take(batch.features, part), wanted)
                    for one, found in zip(outputs, results, strict=True):
                        columns += _columns(one, found, options.json)
                        predictions += len(found["prediction"])
                        disagreeing += _less_probable(one, found) if options.probabilities else 0
                    writer.write(columns)
            writer.finish()
    mention_less_probable(disagreeing, predictions)


def _names(predictor: Predictor, options: OutputOptions) -> list[str]:
    """With several targets, each name has its target's after the first word."""
    names = []
    for one in predictor.outputs:
        target = f"_{one.target.name}" if predictor.is_multi_output else ""
        names += [f"{word}{target}{rest}" for word, rest in _name_parts(one, options)]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ValueError(f"Two columns of the output would both be called {repeated[0]!r}.")
    return names


def _name_parts(one: Output, options: OutputOptions) -> Iterator[tuple[str, str]]:
    estimator = one.estimator
    classes = estimator.classes_.tolist() if is_classifier(estimator) else []
    yield "prediction", ""
    if one.conformal is not None:
        words = (
            ["set"] if classes else ["lower", "upper"] if is_regressor(estimator) else ["p_value"]
        )
        yield from ((word, "") for word in words)
    if options.probabilities:
        if one.probabilities is None:
            advice = "Train it with --probability." if classes else "Only classifiers have them."
            raise ValueError(f"The model has no probabilities. {advice}")
        yield from (("probability", f"_{label}") for label in classes)
    if options.scores:
        if is_regressor(estimator):
            raise ValueError("A regression model has no --scores besides its prediction.")
        if len(classes) > 2 and estimator.decision_function_shape == "ovo":
            classes = [f"{first}_vs_{second}" for first, second in combinations(classes, 2)]
        yield from [("score", f"_{label}") for label in classes] if classes[2:] else [("score", "")]
    if one.conformal and one.conformal.domain:
        yield "domain_p_value", ""


def _columns(one: Output, found: Predicted, as_json: bool) -> Iterator[list[Any]]:
    """Yield the columns that `_name_parts` names."""
    for name in _RESULTS:
        if name == "set" and name in found:
            yield _sets(one.estimator.classes_.tolist(), found[name], as_json)
        elif name in found:
            yield from found[name].reshape(len(found[name]), -1).T.tolist()


def _sets(classes: list[Any], members: Mask, as_json: bool) -> list[Any]:
    sets = [list(compress(classes, row)) for row in members.tolist()]
    if as_json:
        return sets
    if any("|" in str(label) for label in classes):
        return [json.dumps(each, ensure_ascii=False) for each in sets]
    return ["|".join(map(str, each)) for each in sets]


def _less_probable(one: Output, found: Predicted) -> int:
    called = pd.Index(one.estimator.classes_).get_indexer(found["prediction"])
    return int(less_probable(found["probabilities"], called).sum())


def _copied(column: Any) -> list[str]:
    cells = column.astype(object).where(column.notna(), "").tolist()
    return [cell if isinstance(cell, str) else text_of(cell) for cell in cells]
