"""Calibrate a compressed Conformal model again, since its errors are not the original's."""

from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector
from sklearn.pipeline import Pipeline

from mercer._arrays import Samples
from mercer._estimators.wrappers import is_conformal, layers_of
from mercer._messages import for_reader, warn
from mercer._meta.conformal import Conformal, calibration_of, set_calibrated
from mercer._meta.held_out import features_of
from mercer._meta.table_model import TableModel, encoded_target
from mercer._samples import count


def check_calibration(model: Any, is_given: bool) -> None:
    name = for_reader("calibration=(X, y)", "--calibration FILE")
    is_needed = any(map(is_conformal, layers_of(model)))
    if is_given and not is_needed:
        kind = for_reader("a Conformal model", "a model that was trained with --coverage")
        raise ValueError(f"{name} is only for {kind}.")
    if is_needed and not is_given:
        raise ValueError(
            "Compression would void this model's coverage. To calibrate the smaller model, give "
            f"{name}, with rows that the model was not fitted on."
        )


def recalibrate(small: Any, X: Samples, y: Any, points: Samples) -> None:
    """Change the Conformal inside `small` in place. `points` are the original model's."""
    for layer in layers_of(small):
        if isinstance(layer, TableModel):
            X = layer.preprocess(X)
            y = y if is_outlier_detector(layer) else encoded_target(layer, y, count(X))
        elif isinstance(layer, Pipeline) and len(layer) > 1:
            X = layer[:-1].transform(X)
        elif isinstance(layer, Conformal):
            _warn_of_training_rows(features_of(layer.estimator_, X)[1], points)
            again = Conformal(layer.estimator_, calibration_of(layer).coverage, "prefit").fit(X, y)
            set_calibrated(layer, again.estimator_, calibration_of(again))
            return


def _warn_of_training_rows(rows: Samples, points: Samples) -> None:
    if not all(isinstance(each, np.ndarray) and each.ndim == 2 for each in (rows, points)):
        return
    given = {row.tobytes() for row in rows.astype(np.float32)}
    share = np.mean([point.tobytes() in given for point in points.astype(np.float32)])
    if share > 0.5:
        warn(
            f"The calibration rows include {share:.0%} of the model's own points. If it was fitted "
            "on these rows, the coverage will not hold for new ones."
        )
