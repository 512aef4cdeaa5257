"""`mercer evaluate`: score a model on rows whose answers are known."""

from sklearn.base import is_classifier

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.notices import after_evaluating
from mercer._cli.options import EvaluateOptions, ReadOptions
from mercer._cli.report import show
from mercer._cli.summary import has_target
from mercer._tables.preprocess.targets import named_class
from mercer._validation.scores import ScoredRows, for_scoring, scores_of
from mercer._validation.threshold import not_two_classes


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
    predictor = reader.predictor.covering(options.coverage)
    labelled = has_target(model) or bool(options.target) or asked is not None
    found, _, truths, weights = reader.read_all(
        path,
        lambda batches: [for_scoring(predictor, batch.features) for batch in batches],
        "needed" if labelled else "no",
        options.target,
        asked,
        options.weight,
    )
    sample = ScoredRows.of(sum(len(part[0]["prediction"]) for part in found), weights)
    scores = scores_of(predictor, truths, found, sample, positives)
    after_evaluating(scores)
    show(scores, options.json)
