"""Python values as JSON beside a table of arrays. An object with the key "$" names a fixed kind."""

import datetime
import math
import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from mercer._model.checks import bounds, indices, require
from mercer._utils.arrays import Array

Node = dict[str, Any]

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_PANDAS_KINDS = ("table", "series", "index", "categories", "nullable", "missing")
_MASKED_DTYPE = re.compile(r"str|string|boolean|U?Int(8|16|32|64)|Float(32|64)")
_TIME_DTYPE = re.compile(r"(datetime64|timedelta64)\[(Y|M|W|D|h|m|s|ms|us|ns)\]")


class UnstorableError(TypeError):
    """A value is of a kind that a model file cannot hold."""


class Writer:
    """Turns values into JSON's own, and gathers their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            value = value.item()
        if type(value) is float and not math.isfinite(value):
            return {"$": "float", "text": repr(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return [self.value(item) for item in value]
        if type(value) is Counter:
            return self.tagged("counter", counts=dict(value))
        if isinstance(value, dict):
            if all(type(key) is str and key != "$" for key in value):
                return {key: self.value(item) for key, item in value.items()}
            return {"$": "dict", "items": self.value([list(pair) for pair in value.items()])}
        if type(value) in _COLLECTIONS.values():
            return {"$": type(value).__name__, "items": self.value(list(value))}
        if isinstance(value, np.ndarray):
            return self._array(value)
        return self._matrix(value) if sparse.issparse(value) else self._other(value)

    def tagged(self, kind: str, /, **fields: Any) -> Node:
        return {"$": kind} | {name: self.value(field) for name, field in fields.items()}

    def _other(self, value: Any) -> Any:
        if type(value) is range:
            return self.value(list(value))
        if type(value) is bytes:
            return {"$": "bytes", "hex": value.hex()}
        if type(value) is datetime.date:
            return {"$": "date", "text": value.isoformat()}
        if type(value) is datetime.datetime:
            return {"$": "datetime", "text": value.isoformat(), "fold": value.fold}
        if type(value) is np.random.RandomState:
            state: Any = value.get_state(legacy=False)
            if state["bit_generator"] == "MT19937":
                key, position = state["state"]["key"], state["state"]["pos"]
                return self.tagged("random_state", key=key, position=position)
        if pd := sys.modules.get("pandas"):
            if value is pd.NA or value is pd.NaT:
                return {"$": "missing", "time": value is pd.NaT}
            if isinstance(value, pd.Timestamp):
                return self._other(value.to_pydatetime(warn=False))
            if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
                return self._table(value)
        raise UnstorableError(
            f"A model file cannot hold {value!r:.60}, of type {type(value).__name__}. "
            "Pickle and joblib can."
        )

    def _array(self, array: Array) -> Node:
        if isinstance(array, np.ma.MaskedArray):
            hidden = np.ma.getmaskarray(array)
            # What lies under the mask was never set.
            shown = np.where(hidden, np.zeros((), array.dtype), array.data)
            return self.tagged("masked", values=shown, mask=hidden)
        kind = array.dtype.kind
        if kind in "OTS":
            return self.tagged("objects", shape=list(array.shape), items=array.ravel().tolist())
        if kind not in "biufUMm" or (kind == "f" and array.itemsize > 8):
            raise UnstorableError(f"A model file cannot hold an array of {array.dtype}.")
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        node = {"$": "array", "tensor": str(len(self.arrays))}
        if kind == "U":
            node["as"], array = "text", array[..., None].view(np.uint32)
        elif kind in "Mm":
            node["as"], array = array.dtype.name, array.view(np.int64)
        self.arrays[node["tensor"]] = array
        return node

    def _matrix(self, matrix: Any) -> Node:
        kind, csr = "csr_matrix" if sparse.isspmatrix(matrix) else "csr_array", matrix.tocsr()
        parts = {"starts": csr.indptr, "columns": csr.indices, "values": csr.data}
        return self.tagged(kind, shape=list(csr.shape), **parts)

    def _table(self, table: Any) -> Node:
        if not hasattr(table, "iloc"):
            return {"$": "index", "values": self._column(table)}
        node = self.tagged("table" if table.ndim == 2 else "series", index=table.index)
        if table.ndim == 1:
            return node | {"name": self.value(table.name), "values": self._column(table)}
        columns = [self._column(table.iloc[:, at]) for at in range(table.shape[1])]
        return node | {"names": self.value(table.columns), "columns": columns}

    def _column(self, column: Any) -> Any:
        if isinstance(column.dtype, np.dtype):
            return self.value(column.to_numpy())
        if column.dtype.name == "category":
            array = column.array
            return self.tagged(
                "categories", codes=array.codes, categories=array.categories, ordered=array.ordered
            )
        if _MASKED_DTYPE.fullmatch(column.dtype.name):
            return self.tagged("nullable", dtype=column.dtype.name, items=column.tolist())
        return self.value(column.to_numpy(object))


class Reader:
    """The way back. `node` is given each JSON object once its fields are values."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self.kinds: dict[str, Callable[[Node], Any]] = {
            "float": lambda node: float(node["text"]),
            "bytes": lambda node: bytes.fromhex(node["hex"]),
            "counter": lambda node: Counter(dict(node["counts"])),
            "dict": lambda node: dict(node["items"]),
            **dict.fromkeys(_COLLECTIONS, lambda node: _COLLECTIONS[node["$"]](node["items"])),
            "date": lambda node: datetime.date.fromisoformat(node["text"]),
            "datetime": _datetime,
            "array": self._array,
            "objects": lambda node: np.fromiter(node["items"], object).reshape(node["shape"]),
            "masked": _masked,
            "csr_array": _matrix,
            "csr_matrix": _matrix,
            "random_state": _random_state,
            **dict.fromkeys(_PANDAS_KINDS, _from_pandas),
        }

    def node(self, node: Node) -> Any:
        if "$" not in node:
            return node
        require(node["$"] in self.kinds, f"it has a value of the unknown kind {node['$']!r:.40}")
        return self.kinds[node["$"]](node)

    def _array(self, node: Node) -> Array:
        array = np.require(self._arrays[node["tensor"]], requirements=["ALIGNED", "WRITEABLE"])
        if "as" not in node:
            return array
        if node["as"] == "text":
            letters = array.dtype == np.uint32 and array.max(initial=0) <= sys.maxunicode
            require(letters, "its text must be Unicode code points")
            return array.view(f"U{array.shape[-1]}")[..., 0]
        require(array.dtype == np.int64 and _TIME_DTYPE.fullmatch(node["as"]), "a dtype is unknown")
        return array.view(node["as"])


def _datetime(node: Node) -> datetime.datetime:
    return datetime.datetime.fromisoformat(node["text"]).replace(fold=node["fold"])


def _masked(node: Node) -> Any:
    require(node["values"].shape == node["mask"].shape, "a mask must have its array's shape")
    return np.ma.MaskedArray(node["values"], node["mask"])


def _matrix(node: Node) -> Any:
    (height, width), values = node["shape"], node["values"]
    require(values.ndim == 1 and values.dtype.kind in "biuf", "a sparse matrix must hold numbers")
    bounds(node["starts"], "a sparse matrix's starts", height, values.size)
    indices(node["columns"], "a sparse matrix's columns", values.size, width)
    kind = sparse.csr_array if node["$"] == "csr_array" else sparse.csr_matrix
    return kind((values, node["columns"], node["starts"]), (height, width))


def _random_state(node: Node) -> np.random.RandomState:
    key = indices(node["key"], "a random state's key", 624, 2**32).astype(np.uint32)
    require(node["position"] in range(625), "a random state's position must lie in 0 to 624")
    random = np.random.RandomState(0)
    random.set_state(("MT19937", key, node["position"], 0, 0.0))
    return random


def _from_pandas(node: Node) -> Any:
    import pandas as pd  # noqa: PLC0415 - most models have no table

    def series(values: Any, **more: Any) -> Any:
        return pd.Series(values, dtype=values.dtype, **more)  # or pandas would guess at objects

    match node["$"]:
        case "missing":
            return pd.NaT if node["time"] else pd.NA
        case "nullable":
            require(_MASKED_DTYPE.fullmatch(node["dtype"]), "a dtype is unknown")
            # Before pandas 3, "str" was no dtype of its own.
            plain = node["dtype"] == "str" and pd.__version__.startswith("2.")
            return pd.array(node["items"], object if plain else node["dtype"])
        case "categories":
            return pd.Categorical.from_codes(node["codes"], node["categories"], node["ordered"])
        case "index":
            return pd.Index(node["values"], dtype=node["values"].dtype)
        case "series":
            return series(node["values"], index=node["index"], name=node["name"])
    columns = {at: series(values) for at, values in enumerate(node["columns"])}
    return pd.DataFrame(columns).set_axis(node["index"]).set_axis(node["names"], axis="columns")
