"""`mercer evaluate`: score a model on rows whose answers are known."""

from sklearn.base import is_classifier

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.notices import after_evaluating
from mercer._cli.options import EvaluateOptions, ReadOptions
from mercer._cli.predictor import joined
from mercer._cli.report import show
from mercer._cli.scores import Sample, overall, score
from mercer._cli.summary import has_target
from mercer._search.threshold import not_two_classes
from mercer._tables.preprocess.answers import named_class


def run(model_path: str, path: str, options: EvaluateOptions, reading: ReadOptions) -> None:
    reader = BatchReader(model := mercer.load(model_path), reading)
    outputs, asked = reader.predictor.outputs, options.positive
    for labels in (one.model.output.labels for one in outputs if asked is not None):
        if labels is None or labels.size != 2:
            raise not_two_classes("pos_label", 0 if labels is None else labels.size)
    positives = [
        named_class(asked, one.estimator.classes_)
        if asked is not None and is_classifier(model)
        else None
        for one in outputs
    ]
    labelled = has_target(model) or bool(options.target) or asked is not None
    found, _, truths, weights = reader.read_all(
        path,
        lambda batches: [reader.predictor.for_scoring(batch.features) for batch in batches],
        "needed" if labelled else "no",
        options.target,
        asked,
        options.weight,
    )
    predicted = [joined([*each]) for each in zip(*found, strict=True)]
    sample = Sample.of(len(predicted[0]["prediction"]), weights)
    each = {
        one.target.name: score(
            one, truths[at] if truths else None, predicted[at], sample, None, positives[at]
        )
        for at, one in enumerate(outputs)
    }
    several = reader.predictor.is_multi_output
    after_evaluating(
        scores := overall(each, truths, predicted, sample) if several else each.popitem()[1]
    )
    show(scores, options.json)
