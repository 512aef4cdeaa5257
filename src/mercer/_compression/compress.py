"""`mercer.compress`: check the arguments, and put the smaller model inside a copy of the wrappers."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from sklearn.base import clone, is_outlier_detector, is_regressor

from mercer._compression.reduction import MOST_ROWS, reduced
from mercer._estimators.fitting import with_model
from mercer._estimators.predictor import Output, Predictor, predictor_of, transformed, with_outputs
from mercer._model.model import Model
from mercer._model.output import Novelty
from mercer._tables.preprocess.targets import (
    as_column,
    labelled,
    output_columns,
    read_partly,
    read_target,
)
from mercer._utils.arrays import Samples
from mercer._utils.checks import is_integer, is_number, refuse
from mercer._utils.docstrings import documented
from mercer._utils.messages import counted, for_reader
from mercer._utils.samples import count, sample_rows, take
from mercer._utils.threads import threads_for
from mercer._wrappers.calibration import check_new_rows
from mercer._wrappers.conformal import Conformal
from mercer._wrappers.multi_output import naming_output
from mercer.kernels import Precomputed

Fitted = TypeVar("Fitted")

FEWEST_ROWS = 10
_REFUSAL = (
    "cannot be compressed. Pass a mercer estimator, or a refitted search, Pipeline or other "
    "wrapper around one."
)


@documented
def compress(
    model: Fitted,
    n_components: int | None = None,
    *,
    X: Samples | None = None,
    agreement: float | None = None,
    calibration: tuple[Samples, Any] | None = None,
) -> Fitted:
    """Return a copy of a fitted model that predicts nearly the same from fewer points.

    The points are chosen among the model's own, and for a Gaussian kernel then moved. All classes
    share them. No labels are needed.

    Parameters
    ----------
    model : estimator
        A fitted one of mercer's, or a search, `Pipeline`, `Conformal`, `MultiOutput` or `TableModel`
        around one. Each output of a `MultiOutput` is compressed alone, and reports in `estimators_`.
    n_components : int or None
        The number of points, or with `agreement` the most. There are fewer if more add nothing.
    X : samples as `predict` takes them, or None
        A sample of the data that the model will see, of which some is held out. Without it
        the model's own points are the sample. A precomputed kernel needs it.
    agreement : float or None
        Find the smallest model that predicts as the original does on this share of the rows of
        each predicted class, or for a regressor with this R^2. It is 0.995 if `n_components` is not
        given either, and a model that cannot reach that keeps all its points, with a warning.
    calibration : pair (X, y) or None
        Rows that the model was not fitted on, and their true values. A `Conformal` model needs
        them, because its coverage must be calibrated again. A one-class model's y may be None.

    Returns
    -------
    estimator
        Of the same class as `model`. Its `components_` take the place of the support vectors, and
        its `certificate_` claims nothing. Its `compression_` has these fields:

        - `original_size`, `n_components`: the number of points before and after.
        - `agreement`: that share in the class where it is least, or the R^2 of the held-out rows.
        - `held_out_rows`, `sample`: their number, and whether they came from "X" or the "points".
        - `curve`: a dict with the "agreement" at several values of "n_components".
        - `error_bound`: for each entry of `intercept_`, a bound on the change in that function at
          any x with K(x, x) <= 1.

    Raises
    ------
    ValueError
        If no smaller model reaches a given `agreement`, or there are too few rows to show it.

    Examples
    --------
    >>> import numpy as np
    >>> from mercer import SVR, compress
    >>> X = np.linspace(0, 6, 500)[:, None]
    >>> small = compress(SVR(epsilon=0).fit(X, np.sin(X[:, 0])), 10, X=X)
    >>> small.components_.shape, small.compression_.agreement > 0.999
    ((10, 1), True)
    """
    if n_components is not None and not (is_integer(n_components) and n_components >= 1):
        raise refuse("compress", "n_components", "an integer >= 1, or None", n_components)
    if agreement is not None and not (is_number(agreement) and 0 < agreement <= 1):
        raise refuse("compress", "agreement", "a number > 0 and <= 1, or None", agreement)
    predictor = predictor_of(model, _REFUSAL)
    check_calibration(model, calibration is not None)
    held_out = None if calibration is None else _calibration_rows(predictor, calibration)
    most, wanted = n_components and int(n_components), agreement and float(agreement)
    samples = None if X is None else predictor.features(_sample(predictor.outputs[0].model, X))
    outputs = []
    for at, one in enumerate(predictor.outputs):
        with naming_output(one.target.name) if predictor.is_multi_output else nullcontext():
            small = _compressed(one, samples and samples[at], most, wanted)
            outputs.append(small if held_out is None else _recalibrated(small, *held_out[at]))
    return with_outputs(model, outputs)


def _compressed(one: Output, X: Samples, most: int | None, agreement: float | None) -> Output:
    model = one.model
    if X is None:
        _check_own_points(model, is_sought=most is None or agreement is not None)
    elif count(X) < FEWEST_ROWS:
        raise ValueError(
            f"{for_reader('X', 'DATA')} has {counted(count(X), 'row')}. Compression needs at least "
            f"{FEWEST_ROWS}, to fit to some and measure on the others."
        )
    with threads_for(one.estimator.n_jobs) as threads:
        small = reduced(model, X, most, agreement, threads).on(model.expansion.device)
    return one._replace(estimator=with_model(clone(one.estimator), small))


def _check_own_points(model: Model, is_sought: bool) -> None:
    if isinstance(model.expansion.kernel, Precomputed):
        raise ValueError(
            "A model with a precomputed kernel holds no kernel values, so compress needs X: "
            "preferably the square training matrix."
        )
    if isinstance(model.output, Novelty) and is_sought:
        raise ValueError(
            "A one-class model's support vectors all lie on or outside its boundary, so agreement "
            f"on them says nothing. Give {for_reader('X, or n_components', 'DATA, or --components')} alone."
        )


def _sample(model: Model, X: Samples) -> Samples:
    """Return as many of the rows as compression uses."""
    kernel = model.expansion.kernel
    shape = getattr(X, "shape", None)
    size = count(X) if shape or (shape is None and hasattr(X, "__len__")) else 0
    is_square = isinstance(kernel, Precomputed) and size == model.n_features
    if size > MOST_ROWS and not is_square and not isinstance(X, str | bytes):
        X = take(X, sample_rows(size, MOST_ROWS))
    return X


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


def _calibration_rows(predictor: Predictor, given: Any) -> list[tuple[Samples, Any]]:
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
        if predictor.is_multi_output:
            known, target = labelled(_as_fitted(one, target, count(rows), read_partly))
            rows = take(rows, known)
        else:
            target = _as_fitted(one, target, count(rows), read_target)
        check_new_rows(one._replace(steps=()), rows)
        found.append((rows, target))
    return found


def _as_fitted(one: Output, y: Any, size: int, read: Callable[..., Any]) -> Any:
    if one.table is None or is_outlier_detector(one.estimator):
        return y
    is_numeric = is_regressor(one.estimator)
    values = read(as_column(y, size), one.table.reader(), is_numeric)
    return one.target.scaled(values) if is_numeric else values


def _recalibrated(small: Output, X: Samples, y: Any) -> Output:
    assert small.conformal is not None
    model = Conformal(small.estimator, small.conformal.coverage, "prefit").fit(X, y)
    (again,) = predictor_of(model).outputs
    return small._replace(estimator=again.estimator, conformal=again.conformal)
