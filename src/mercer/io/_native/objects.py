"""Kernels and cross-validation splitters in a model file: a name from a fixed table, and parameters.

Code is never stored. A kernel's own functions and classes are numbered, for `load` to be given again.
"""

import contextlib
import copy
import inspect
import itertools
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any, NoReturn

from sklearn import model_selection

from mercer import kernels
from mercer._model.checks import require
from mercer._model.record import format_of
from mercer._pickles import stored_parameters
from mercer._utils.arrays import Array
from mercer._utils.messages import for_reader
from mercer.io._native.values import Node, Reader, UnstorableError, Writer
from mercer.kernels._base import built_in_kernels, same_value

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


class ObjectWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.left_out: dict[int, Any] = {}  # the code that `load` must be given, by its number
        self.format = 1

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
        if type(value) not in _SPLITTERS.values():
            return super()._other(value)
        held = dict(vars(value))
        if "n_repeats" in held:  # these have no attribute for the folds of one repeat
            held["n_splits"] = value.get_n_splits() // value.n_repeats
        parameters = {name: held[name] for name in inspect.signature(type(value)).parameters}
        return self.tagged("splitter", name=type(value).__name__, parameters=parameters)


class ObjectReader(Reader):
    def __init__(self, arrays: dict[str, Array], code: list[Any]) -> None:
        super().__init__(arrays)
        self._code = code
        self.used_code = False
        self.kinds |= {
            "kernel": lambda node: _built(KERNELS, node),
            "splitter": lambda node: _built(_SPLITTERS, node),
            "not_stored": lambda node: NotStored(str(node["text"])),
            "code": self._given,
        }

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


def _built(table: dict[str, Any], node: Node) -> Any:
    require(node["name"] in table, f"it has the unknown {node['$']} {node['name']!r:.40}")
    fits = all(abs(v) < 2**63 for v in node["parameters"].values() if isinstance(v, int))
    require(fits, f"a parameter of {node['name']} is too large")
    return table[node["name"]](**node["parameters"])
