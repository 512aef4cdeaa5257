"""From --kernel and its parameters to a kernel."""

import ast
import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from mercer import kernels
from mercer._cli.options import KernelOptions
from mercer._tables.preprocess.columns import Column, TextColumn, feature_names, width_of
from mercer._utils.messages import parameter
from mercer.kernels import Columns, Kernel, Normalized
from mercer.kernels._base import CompiledKernel, built_in_kernels

_ON_STRINGS = {"spectrum": ("length", "fold_case"), "subsequence": ("length", "decay", "fold_case")}
_NOT_EXPRESSIBLE = ("Precomputed", "BlockFunction", "PairFunction", "FeatureFunction")
_CLASSES = {name: kind for name, kind in built_in_kernels().items() if name not in _NOT_EXPRESSIBLE}
_ON_NUMBERS = {
    "poly" if name == "Polynomial" else name.lower(): kind
    for name, kind in _CLASSES.items()
    if issubclass(kind, CompiledKernel)
}
_PARAMETERS = {
    name: tuple(option.name for option in fields(KernelOptions) if hasattr(kind(), option.name))
    for name, kind in _ON_NUMBERS.items()
} | _ON_STRINGS
_WIDTHS = {"gamma", "sigma", "length_scale"}
_OPERATORS: dict[type, Any] = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}


class KernelChoice:
    """Some defaults depend on the features, so the kernel is made once those are known."""

    def __init__(self, options: KernelOptions, has_text: bool) -> None:
        self.given = {k: v for k, v in asdict(options).items() if v is not None and v is not False}
        self.given.pop("kernel", None)
        self.is_default = options.kernel is None
        text = self._text = (options.kernel or "rbf").strip()
        self.name = text.lower()
        self._expression = None if self.name in _PARAMETERS else parse_kernel(text)
        self.is_expression = self._expression is not None
        # With the default kernel, the data may yet turn out to be text alone.
        self._check_options(has_text or self.is_default)
        self._object(1)  # so that a value out of range is refused before any data is read

    def _check_options(self, has_text: bool) -> None:
        allowed = _PARAMETERS.get(self.name, ())
        if has_text and self._expression is None:
            allowed += _ON_STRINGS["spectrum"]
        if idle := [name for name in self.given if name not in allowed]:
            takes = " and ".join(map(parameter, _PARAMETERS.get(self.name, ()))) or "no options"
            raise ValueError(
                f"{parameter(idle[0])} has no effect with --kernel {self._text}, which takes {takes}."
            )

    @property
    def on_text(self) -> Kernel:
        length, fold_case = self.given.get("length", 3), "fold_case" in self.given
        if self.name == "subsequence":
            return Normalized(kernels.Subsequence(length, self.given.get("decay", 0.5), fold_case))
        return Normalized(kernels.Spectrum(length, fold_case))

    def input_kind(self, texts: int, others: int) -> str:
        """Return what the kernel will take, given how many columns are text and how many not."""
        if self._expression is not None or not texts:
            return self._object(1).input_kind
        if texts > 1 or (others and self.name not in _ON_STRINGS):
            return "objects"
        if not (self.is_default or self.name in _ON_STRINGS):
            raise ValueError(f"--kernel {self.name} takes numbers, and there is only text.")
        return "strings"

    def parameters(self, columns: Sequence[Column]) -> dict[str, Any]:
        """Return the estimator's kernel parameters, in scikit-learn's spelling where it has one."""
        texts = [column.name for column in columns if isinstance(column, TextColumn)]
        self._check_options(bool(texts))
        has_name = self.name in ("rbf", "linear", "poly", "sigmoid") and "sigma" not in self.given
        if has_name and not texts:
            constant = {"coef0": 1.0} if self.name == "poly" else {}
            return {"kernel": self.name, **constant, **self.given}
        return {"kernel": self.kernel(columns)}

    def kernel(self, columns: Sequence[Column]) -> Kernel:
        texts = [column.name for column in columns if isinstance(column, TextColumn)]
        if self._expression is not None or not texts:
            return self._object(sum(map(width_of, columns)))
        if len(columns) == 1:
            return self.on_text
        parts: list[Kernel] = [Columns(self.on_text, name) for name in texts]
        others = [column for column in columns if not isinstance(column, TextColumn)]
        if others and self.name not in _ON_STRINGS:
            names = [name for column in others for name in feature_names(column)]
            parts.insert(0, Columns(self._object(len(others)), names))
        return sum(parts[1:], parts[0])

    def grid(self, kernel: object) -> dict[str, list[Any]]:
        """Return values to try for a kernel object's width or length, where no option set it."""
        if not isinstance(kernel, Kernel) or self._expression is not None:
            return {}
        grid: dict[str, list[Any]] = {}
        for path, value in kernel.get_params().items():
            name = path.rpartition("__")[2]
            if name in _WIDTHS and value and not self.given.keys() & _WIDTHS:
                step = 4.0 if name == "gamma" else 2.0
                grid[f"kernel__{path}"] = [value * step**power for power in range(-2, 3)]
            elif name in ("k", "length") and "length" not in self.given:
                grid[f"kernel__{path}"] = [2, 3, 4, 5]
        return grid

    def _object(self, width: int) -> Kernel:
        if self._expression is not None:
            return self._expression
        if self.name in _ON_STRINGS:
            return self.on_text
        defaults = {"gamma": 1 / width, "sigma": math.sqrt(width), "length_scale": math.sqrt(width)}
        values = {k: v for k, v in self.given.items() if k in _PARAMETERS[self.name]}
        scales = [name for name in _PARAMETERS[self.name] if name in defaults]
        if scales and not values.keys() & defaults:
            values[scales[0]] = defaults[scales[0]]
        return _ON_NUMBERS[self.name](**values)


def parse_kernel(text: str) -> Kernel:
    """Build a kernel from the expression that it prints as. Nothing in the text is executed."""
    advice = f"Name one of {', '.join(_PARAMETERS)}, or write one like 'RBF(0.5) + Linear()'."
    try:
        kernel = _evaluate(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        kernel = None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"--kernel {text}: {error}") from error
    if not isinstance(kernel, Kernel):
        raise ValueError(f"--kernel {text} is not a kernel. {advice}")
    return kernel


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name), arguments, keywords) if name in _CLASSES:
            named = {str(keyword.arg): _evaluate(keyword.value) for keyword in keywords}
            return _CLASSES[name](*map(_evaluate, arguments), **named)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            operands = _evaluate(left), _evaluate(right)
            if any(isinstance(operand, Kernel) for operand in operands):
                return _OPERATORS[type(sign)](*operands)
        case ast.Constant() | ast.List() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise SyntaxError
