"""Any model that a file can hold, as a list of its outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._estimators.wrappers import is_conformal, is_multi_output, layers_of, unwrap
from mercer._meta.conformal import Calibration, calibration_of
from mercer._model.model import Model
from mercer._search.base import BaseSearch
from mercer._tables.preprocess.columns import Target
from mercer._tables.preprocess.model import TableModel, preprocessing_of


class OneOutput(NamedTuple):
    target: Target
    estimator: BaseSVM
    search: BaseSearch | None
    calibration: Calibration | None  # of a Conformal

    @property
    def model(self) -> Model:
        return model_of(self.estimator)

    @property
    def probabilities(self) -> Any:
        """The calibration behind `predict_proba`, or None."""
        wanted = hasattr(self.estimator, "predict_proba")
        return getattr(self.model.output, "calibration", None) if wanted else None


class Parts(NamedTuple):
    table: TableModel | None
    outputs: list[OneOutput]
    is_multi_output: bool


def parts_of(model: Any, refusal: str = "is not mercer's.") -> Parts:
    *outer, last = layers_of(model)
    if not is_multi_output(last):
        table = unwrap(model, refusal).table
        return Parts(table, [_output(model, table.target_ if table else Target(""))], False)
    if any(hasattr(layer, "steps") for layer in outer):
        unwrap(model, refusal)
    table = next((layer for layer in outer if isinstance(layer, TableModel)), None)
    targets: Sequence[Target] = [Target(str(at)) for at in range(len(last.estimators_))]
    targets = preprocessing_of(table).targets if table else targets
    return Parts(table, list(map(_output, last.estimators_, targets)), True)


def _output(model: Any, target: Target) -> OneOutput:
    layers = list(layers_of(model))
    search = next((layer for layer in layers if isinstance(layer, BaseSearch)), None)
    calibration = next(map(calibration_of, filter(is_conformal, layers)), None)
    return OneOutput(target, layers[-1], search, calibration)
