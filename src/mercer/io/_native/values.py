"""Python values as JSON beside a table of arrays. An object with the key "$" names a fixed kind.

A kernel or a splitter is a name from a fixed table, and parameters. Code is never stored: a kernel's
own functions and classes are numbered, for `load` to be given again.
"""

import contextlib
import copy
import datetime
import inspect
import itertools
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import model_selection

from mercer import kernels
from mercer._model.checks import bounds, indices, require
from mercer._model.record import format_of
from mercer._pickles import stored_parameters
from mercer._utils.arrays import Array
from mercer._utils.messages import for_reader
from mercer.kernels._base import built_in_kernels, same_value

Node = dict[str, Any]

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_PANDAS_KINDS = ("table", "series", "index", "categories", "nullable", "missing")
_MASKED_DTYPE = re.compile(r"str|string|boolean|U?Int(8|16|32|64)|Float(32|64)")
_TIME_DTYPE = re.compile(r"(datetime64|timedelta64)\[(Y|M|W|D|h|m|s|ms|us|ns)\]")
KERNELS = built_in_kernels()
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold", "TimeSeriesSplit"),
        *("ShuffleSplit", "StratifiedShuffleSplit", "GroupShuffleSplit", "PredefinedSplit"),
        *("RepeatedKFold", "RepeatedStratifiedKFold"),
        *("LeaveOneOut", "LeavePOut", "LeaveOneGroupOut", "LeavePGroupsOut"),
    )
}


class UnstorableError(TypeError):
    """A value is of a kind that a model file cannot hold."""


class KernelNeededError(Exception):
    """The file's kernel has code in it, which was not given or is not the same."""


class NotStored:
    """Stands for a scorer or a splitter that was code. Only fitting again needs one."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return f"<not stored: {self.text}>"

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise ValueError(f"A model file could not hold {self.text}. Give it again with set_params.")

    split = get_n_splits = __call__


def code_in(kernel: Any) -> list[Any]:
    """Return the functions and the user's own kernels in an expression, from left to right."""
    if type(kernel) in KERNELS.values():
        return [code for part in kernel.get_params(deep=False).values() for code in code_in(part)]
    return [kernel] if callable(kernel) else []


def name_of(code: Any) -> str:
    return str(getattr(code, "__name__", type(code).__name__))


def _is_same_code(first: Any, second: Any) -> bool:
    """Objects are compared by their class alone, since a search copies them."""
    if isinstance(first, FunctionType | partial):
        return same_value(first, second)
    return name_of(first) == name_of(second)


class Writer:
    """Turns values into JSON's own, and gathers their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.left_out: dict[int, Any] = {}  # the code that `load` must be given, by its number
        self.format = 1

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

    def note_format(self, part: Any) -> None:
        self.format = max(self.format, format_of(part))

    def kernel(self, kernel: Any, numbers: Iterator[int] | None = None) -> Any:
        """Write a kernel, a function or the name of one."""
        numbers = numbers or itertools.count()
        if type(kernel) in KERNELS.values():
            self.note_format(kernel)
            parts = stored_parameters(kernel).items()
            parameters = {name: self.kernel(part, numbers) for name, part in parts}
            return {"$": "kernel", "name": type(kernel).__name__, "parameters": parameters}
        if not callable(kernel):
            return self.value(kernel)
        # A search may have changed the parameters of the user's own kernel.
        own = kernel.get_params(deep=False) if isinstance(kernel, kernels.Kernel) else {}
        parameters = {}
        for name, part in own.items():
            with contextlib.suppress(UnstorableError):
                if not code_in(part):
                    parameters[name] = self.value(part)
        number = next(numbers)
        self.left_out[number] = kernel
        node = self.tagged("code", number=number, name=name_of(kernel))
        return node | {"parameters": parameters}

    def optional(self, value: Any) -> Any:
        """Write a parameter that predictions do not depend on, or failing that a note of it."""
        try:
            return self.value(value)
        except UnstorableError:
            text = value.text if isinstance(value, NotStored) else name_of(value)
            return {"$": "not_stored", "text": text}

    def _other(self, value: Any) -> Any:
        if isinstance(value, kernels.Kernel):  # one of a search's grid
            if not all(map(_is_same_code, self.left_out.values(), code_in(value))):
                raise UnstorableError(
                    "A model file cannot hold a search among kernels with different Python code, "
                    "since load is given only one. Save its best_estimator_, or use pickle."
                )
            return self.kernel(value)
        if type(value) in _SPLITTERS.values():
            return self._splitter(value)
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

    def _splitter(self, splitter: Any) -> Node:
        held, kind = dict(vars(splitter)), type(splitter)
        if "n_repeats" in held:  # these have no attribute for the folds of one repeat
            held["n_splits"] = splitter.get_n_splits() // splitter.n_repeats
        parameters = {name: held[name] for name in inspect.signature(kind).parameters}
        return self.tagged("splitter", name=kind.__name__, parameters=parameters)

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

    def __init__(self, arrays: dict[str, Array], code: list[Any]) -> None:
        self._arrays, self._code, self.used_code = arrays, code, False
        self._kinds: dict[str, Callable[[Node], Any]] = {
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
            "kernel": partial(_built, KERNELS),
            "splitter": partial(_built, _SPLITTERS),
            "not_stored": lambda node: NotStored(str(node["text"])),
            "code": self._given,
        }

    def node(self, node: Node) -> Any:
        if "$" not in node:
            return node
        require(node["$"] in self._kinds, f"it has a value of the unknown kind {node['$']!r:.40}")
        return self._kinds[node["$"]](node)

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

    def _given(self, node: Node) -> Any:
        if node["number"] not in range(len(self._code)):
            raise KernelNeededError(
                f"its kernel uses the Python code {node['name']!r:.60}, which a file cannot hold. "
                + for_reader(
                    "Pass the kernel that it was trained with, as in mercer.load(path, kernel=...).",
                    "So the command cannot use this model.",
                )
            )
        self.used_code, code = True, self._code[node["number"]]
        if not node["parameters"]:
            return code
        is_kernel = isinstance(code, kernels.Kernel)
        if not (is_kernel and node["parameters"].keys() <= vars(code).keys()):
            raise KernelNeededError(
                f"it was trained with a kernel of the class {node['name']!r:.60}, not {code!r:.60}."
            )
        return copy.copy(code).set_params(**node["parameters"])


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


def _built(table: dict[str, Any], node: Node) -> Any:
    require(node["name"] in table, f"it has the unknown {node['$']} {node['name']!r:.40}")
    fits = all(abs(v) < 2**63 for v in node["parameters"].values() if isinstance(v, int))
    require(fits, f"a parameter of {node['name']} is too large")
    return table[node["name"]](**node["parameters"])
