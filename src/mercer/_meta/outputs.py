"""Any model that a file can hold, as a list of its outputs."""

from typing import Any, NamedTuple

from mercer._estimators.predictor import Output, predictor_of
from mercer._estimators.wrappers import is_multi_output, layers_of, unwrap
from mercer._meta.table_model import TableModel


class Parts(NamedTuple):
    table: TableModel | None
    outputs: tuple[Output, ...]
    is_multi_output: bool


def parts_of(model: Any, refusal: str = "is not mercer's.") -> Parts:
    *outer, last = layers_of(model)
    if not is_multi_output(last) or any(hasattr(layer, "steps") for layer in outer):
        unwrap(model, refusal)
    table = next((layer for layer in outer if isinstance(layer, TableModel)), None)
    return Parts(table, predictor_of(model).outputs, is_multi_output(last))
