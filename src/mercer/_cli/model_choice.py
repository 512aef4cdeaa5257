"""From the options to a kernel, an estimator, and the search, calibration and table model round it."""

import ast
import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from mercer import kernels
from mercer._cli.files import Dataset
from mercer._cli.options import EstimatorOptions, KernelOptions, TrainOptions
from mercer._cli.summary import has_target
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact
from mercer._estimators.kernel_choice import learns_kernel
from mercer._estimators.wrapper import check_parameters
from mercer._tables.cells.kinds import TypedTable, texts_identify
from mercer._tables.preprocess.columns import (
    Column,
    Preprocessing,
    TextColumn,
    width_of,
)
from mercer._tables.preprocess.learning import read_features
from mercer._tables.preprocess.selection import (
    ASKED,
    GROUPS,
    PROSE,
    STRAY,
    Selection,
    with_constants,
    with_free_text,
)
from mercer._tables.preprocess.targets import named_class
from mercer._utils.arrays import Samples
from mercer._utils.messages import parameter
from mercer._utils.names import ESTIMATORS, resolve
from mercer._validation.scoring import OF_A_CLASS
from mercer._validation.search.estimators import SearchCV, search_over
from mercer._validation.search.grid import default_widths
from mercer._validation.threshold import usual_positive
from mercer._wrappers.conformal import Conformal
from mercer._wrappers.multi_output import MultiOutput
from mercer._wrappers.table_default import for_learned_kernel, with_text
from mercer._wrappers.table_model import TableModel
from mercer.kernels import Kernel, Normalized
from mercer.kernels._base import CompiledKernel, built_in_kernels, compares_amounts

_ON_STRINGS = {"spectrum": ("length", "fold_case"), "subsequence": ("length", "decay", "fold_case")}
_NOT_EXPRESSIBLE = ("Precomputed", "BlockFunction", "PairFunction", "FeatureFunction", "Learned")
_CLASSES = {name: kind for name, kind in built_in_kernels().items() if name not in _NOT_EXPRESSIBLE}
_ON_NUMBERS = {
    "poly" if name == "Polynomial" else name.lower(): kind
    for name, kind in _CLASSES.items()
    if issubclass(kind, CompiledKernel)
}
_PARAMETERS: dict[str, tuple[str, ...]] = {"learned": ()}
_PARAMETERS |= {
    name: tuple(option.name for option in fields(KernelOptions) if hasattr(kind(), option.name))
    for name, kind in _ON_NUMBERS.items()
} | _ON_STRINGS
_BY_NAME = ("rbf", "linear", "poly", "sigmoid", "learned")  # as an estimator takes them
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
        self._expression = None if self.name in _PARAMETERS else _parse_kernel(text)
        self.is_expression = self._expression is not None
        # With the default kernel, the data may yet turn out to be text alone.
        self._check_options(has_text or self.is_default)
        # Making one now refuses a value out of range before any data is read.
        self.compares_amounts = self.name != "learned" and compares_amounts(self._object(1))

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
        if self.name == "learned":
            if texts:
                raise ValueError("--kernel learned reads no free text. Leave it out with --ignore.")
            return "cells"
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
        has_name = self.name in _BY_NAME and "sigma" not in self.given
        if has_name and not texts:
            constant = {"coef0": 1.0} if self.name == "poly" else {}
            return {"kernel": self.name, **constant, **self.given}
        return {"kernel": self._kernel(columns, texts)}

    def _kernel(self, columns: Sequence[Column], texts: list[str]) -> Kernel:
        if self._expression is not None or not texts:
            return self._object(sum(map(width_of, columns)))
        return with_text(columns, self.on_text, None if self.name in _ON_STRINGS else self._object)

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


def _parse_kernel(text: str) -> Kernel:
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


def named_estimator(name: str) -> BaseSVM:
    return resolve(ESTIMATORS[name])()  # type: ignore[no-any-return]


def default_name(options: EstimatorOptions, classes: bool) -> str:
    if options.quantile is not None and not classes:
        return "quantile-svr"
    plain = "svc" if classes else "svr"
    return plain if options.nu is None else f"nu-{plain}"


def on_components(name: str, options: EstimatorOptions) -> str:
    """Return the estimator that takes this one's place under --components."""
    if options.n_components is None or name.startswith("nystroem-"):
        return name
    if f"nystroem-{name}" not in ESTIMATORS:
        raise ValueError(f"--components is for svc and svr. There is no {name} on components.")
    return f"nystroem-{name}"


def leaves_choice(options: TrainOptions, kernel: KernelChoice) -> bool:
    """Whether no option names a kernel or an estimator, or has a meaning only for the RBF."""
    settings = options.settings
    named = settings.estimator, settings.nu, settings.quantile, options.long_fit.scheduler
    of_rbf = kernel.given or any(astuple(options.search)) or settings.device not in (None, "cpu")
    return kernel.is_default and not of_rbf and all(each is None for each in named)


def estimator_for(
    name: str, options: TrainOptions, kernel: dict[str, Any], default: BaseSVM | None
) -> BaseSVM:
    """Return the estimator with its kernel, or the table's default with the options applied."""
    settings = options.settings
    if default is not None:
        kernel = {"kernel": default.kernel, "C": default.C}
        needs_exact = options.long_fit.checkpoint or settings.multi_class == "crammer-singer"
        if not (
            is_exact(default) or needs_exact or settings.n_components or math.inf == settings.C
        ):
            settings = replace(settings, n_components=default.n_components)
    estimator = named_estimator(name := on_components(name, settings))
    defaults = dict(kernel)
    if kernel["kernel"] == "learned" and has_target(estimator):
        defaults["random_state"] = options.validation.seed % 2**32
        if hasattr(estimator, "loss") and settings.multi_class != "crammer-singer":
            defaults |= for_learned_kernel(is_classifier(estimator))
    return make_estimator(name, settings, options.validation.seed, **defaults)


def make_estimator(name: str, options: EstimatorOptions, seed: int, **defaults: Any) -> BaseSVM:
    if options.n_jobs == 0:  # the library would offer None
        raise ValueError("--jobs must be an integer other than 0. Got 0.")
    estimator = named_estimator(name)
    given = {k: v for k, v in asdict(options).items() if v is not None and v is not False}
    given.pop("estimator", None)
    if given.pop("balanced", False):
        given["class_weight"] = "balanced"
    if options.multi_class == "ovo" and is_classifier(estimator):
        del given["multi_class"]  # which every classifier does, even one that has no other way
    elif options.multi_class:
        given["multi_class"] = options.multi_class.replace("-", "_")
    if options.loss:
        plain = getattr(estimator, "loss", "")
        given["loss"] = f"squared_{plain}" if options.loss == "squared" else plain
    for key in given:
        if key not in estimator.get_params():
            takers = " or ".join(n for n in ESTIMATORS if key in named_estimator(n).get_params())
            raise ValueError(f"{parameter(key)} has no effect with {name}. It is for -e {takers}.")
    if options.probability or not is_exact(estimator):
        given["random_state"] = seed % 2**32
    check_parameters(estimator.set_params(**defaults | given))
    return estimator


def features_for(
    data: Dataset, ys: list[Any], kernel: KernelChoice, one_class: bool, shuffled: bool
) -> tuple[Preprocessing, Samples]:
    """Read the columns, with any free text for a string kernel."""
    if sparse.issparse(data.X):
        return Preprocessing.of_matrix(data.X.shape[1], data.first_index), data.X

    def adapt(table: TypedTable, selection: Selection) -> tuple[Selection, str]:
        if "text" in data.kinds.values():  # which names all the text that is to be read
            selection = selection.ignoring(selection.ignored_as(PROSE), ASKED)
        if not kernel.is_expression and kernel.name != "learned":
            selection = with_free_text(table, selection)
        if kernel.compares_amounts:
            selection = with_constants(table, selection)
        if shuffled:  # new rows are then of the same groups, such as stores
            groups = selection.ignored_as(GROUPS)
            names = [name for name in groups if not texts_identify(table.present(name))]
            data.given |= dict.fromkeys(names, "category")
            selection = selection.using(names, "category")
        texts = len(selection.used_as("text"))
        return selection, kernel.input_kind(texts, len(selection.used) - texts)

    rows = np.arange(len(data.X))
    return read_features(data.X, ys, rows, data.reader, data.kinds, adapt, one_class)


def table_model(estimator: Any, chosen: Preprocessing, data: Dataset, scale: bool) -> TableModel:
    """Return the unfitted model, whose clone would choose the same columns in Python."""
    ignored = {name: "ignore" for name, why in chosen.ignored.items() if why in (ASKED, STRAY)}
    texts = {each.name: "text" for each in chosen.columns if isinstance(each, TextColumn)}
    missing = None if data.reader.missing is None else sorted(data.reader.missing)
    kinds = data.kinds | ignored | texts
    return TableModel(estimator, kinds=kinds or None, scale=scale, missing=missing)


def positive_classes(options: TrainOptions, labels: list[Any], outputs: int) -> list[Any]:
    """Return each output's positive class, or None unless it has two. A classifier has `labels`."""
    positives: list[Any] = [None] * outputs
    for at, y in enumerate(labels):
        classes, counts = np.unique(np.array(y.dropna().tolist()), return_counts=True)
        if (asked := options.decision.positive) is not None:
            positives[at] = named_class(asked, classes)
        elif classes.size == 2:
            positives[at] = classes.tolist()[usual_positive(classes, counts)]
    return positives


def wrapped(
    estimator: Any, options: TrainOptions, kernel: KernelChoice, positives: list[Any]
) -> Any:
    """Their folds come from the groups that each fit is given."""
    if options.tune or options.decision.threshold:
        estimator = _search(estimator, options, kernel, positives)
    if options.decision.coverage is not None:
        estimator = Conformal(estimator, options.decision.coverage)
    return MultiOutput(estimator) if len(positives) > 1 else estimator


def _search(
    estimator: BaseSVM, options: TrainOptions, kernel: KernelChoice, positives: list[Any]
) -> Any:
    """Return a search for whatever the options have left open."""
    settings, threshold = options.settings, options.decision.threshold
    how: dict[str, Any] = {"scoring": (scoring := options.validation.scoring)}
    if threshold is not None:
        how["threshold"] = threshold
    elif settings.balanced:
        how["scoring"] = scoring or "balanced_accuracy"
    if (threshold or scoring in OF_A_CLASS) and len(set(positives)) == 1:
        how["pos_label"] = positives[0]
    if not options.tune:  # one point, for its out-of-fold values
        name = formulation_of(estimator).path[-1]
        how["scoring"] = "accuracy"  # which a fold of one class has too
        return SearchCV(estimator, {name: [getattr(estimator, name)]}, **how)
    given = {"C": settings.C, "nu": settings.nu, "epsilon": settings.epsilon}
    if learns_kernel(estimator):
        given["epsilon"] = getattr(estimator, "epsilon", None)
    elif isinstance(estimator.kernel, str):
        given["gamma"] = kernel.given.get("gamma")
    fixed = {name: [value] for name, value in given.items() if value is not None}
    if options.search.per_column:
        how["per_column"] = True
    if options.search.tune_kernel:
        return search_over(estimator, fixed, tune_kernel=True, **how)
    if not kernel.is_expression:  # an option fixes a width, even at the class's default
        fixed |= {name: [estimator.get_params()[name]] for name in default_widths(estimator.kernel)}
    return search_over(estimator, fixed | kernel.grid(estimator.kernel), **how)
