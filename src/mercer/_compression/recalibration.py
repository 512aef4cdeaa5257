"""Calibrate a compressed Conformal model again, since its errors are not the original's."""

from typing import Any

from sklearn.base import is_outlier_detector, is_regressor

from mercer._arrays import Samples
from mercer._checks import refuse
from mercer._estimators.predictor import Output, Predictor, predictor_of, transformed
from mercer._messages import for_reader
from mercer._meta.calibration import check_new_rows
from mercer._meta.conformal import Conformal
from mercer._samples import count
from mercer._tables.preprocess.targets import as_column, output_columns, read_target


def check_calibration(model: Any, is_given: bool) -> None:
    name = for_reader("calibration=(X, y)", "--calibration FILE")
    is_needed = predictor_of(model).outputs[0].conformal is not None
    if is_given and not is_needed:
        kind = for_reader("a Conformal model", "a model that was trained with --coverage")
        raise ValueError(f"{name} is only for {kind}.")
    if is_needed and not is_given:
        raise ValueError(
            "Compression would void this model's coverage. To calibrate the smaller model, give "
            f"{name}, with rows that the model was not fitted on."
        )


def calibration_rows(predictor: Predictor, given: Any) -> list[tuple[Samples, Any]]:
    """Return the rows and the target as each output's estimator takes them."""
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise refuse("compress", "calibration", "a pair (X, y)", type(given))
    X, y = given
    targets = [column for _, column in output_columns(y)] if predictor.is_multi_output else [y]
    if len(targets) != len(predictor.outputs):
        raise ValueError(
            f"The calibration's y has {len(targets)} columns, and the model has "
            f"{len(predictor.outputs)} outputs."
        )
    found = []
    for one, target in zip(predictor.outputs, targets, strict=True):
        rows = transformed(one.steps, X)
        check_new_rows(one._replace(steps=()), rows)
        found.append((rows, _as_fitted(one, target, count(rows))))
    return found


def _as_fitted(one: Output, y: Any, size: int) -> Any:
    if one.table is None or is_outlier_detector(one.estimator):
        return y
    is_number = is_regressor(one.estimator)
    values = read_target(as_column(y, size), one.table.reader(), is_number)
    return one.target.scaled(values) if is_number else values


def recalibrated(small: Output, X: Samples, y: Any) -> Output:
    assert small.conformal is not None
    model = Conformal(small.estimator, small.conformal.coverage, "prefit").fit(X, y)
    (again,) = predictor_of(model).outputs
    return small._replace(estimator=again.estimator, conformal=again.conformal)
