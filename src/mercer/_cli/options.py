"""Groups of options that several commands share."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand, TyperOption

from mercer._names import ESTIMATORS

_NO_VALUE = " "  # as a metavar, it keeps Typer from printing <bool> after a flag


class Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        if (option := super().get_help_option(ctx)) is not None:
            option.metavar = _NO_VALUE
        return option

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, list(args))
        self._refuse_conflicts(ctx, args)
        return rest

    def _refuse_conflicts(self, ctx: Any, args: list[str]) -> None:
        """Typer keeps an option's last value, so parse again with every option repeatable."""
        single = [p for p in self.params if isinstance(p, TyperOption) and not p.multiple]
        parser = self.make_parser(ctx)
        for option in single:
            repeatable = copy.copy(option)
            repeatable.multiple = True
            repeatable.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        for option in single:
            texts = given.get(str(option.name), [])
            values = {option.process_value(ctx, text): text for text in texts}
            if len(values) < 2:
                continue
            if option.secondary_opts:
                ctx.fail(f"{option.opts[0]} and {option.secondary_opts[0]} contradict each other.")
            listing = " and ".join(map(repr, values.values()))
            ctx.fail(f"{option.opts[0]} takes one value, but got {listing}.")


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer each field of a dataclass parameter as an option of its own."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for p in own for each in (fields[p.name].values() if p.name in groups else [p])]

    @functools.wraps(command)
    def gathered(**values: Any) -> Any:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        return command(**values)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    gathered.__signature__ = signature  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered


def _in_panel(panel: str) -> Callable[..., Any]:
    def option(flags: str, metavar: str | None, text: str, **settings: Any) -> Any:
        settings |= {"rich_help_panel": panel, "show_default": False}
        return Option(*flags.split(), metavar=metavar or _NO_VALUE, help=text, **settings)

    return option


plain = _in_panel("Options")
_file, _column = _in_panel("Reading the file"), _in_panel("Columns")
_kernel, _estimator = _in_panel("Kernel"), _in_panel("Machine")

Data = Annotated[
    str,
    Argument(metavar="DATA", help="CSV, TSV, xlsx, Parquet, ARFF or LIBSVM text; - reads stdin."),
]
ModelFile = Annotated[
    str, Argument(metavar="MODEL", help="A file from mercer train or mercer.save.")
]
Json = Annotated[bool, plain("--json", None, "Print the result as JSON.")]
Names = list[str] | None
Target = Annotated[
    str | None, plain("--target -t", "COLUMN", "The column to predict: its name, or its number.")
]
Seed = Annotated[int, plain("--seed", "N", "For every random choice. Default 0.", min=0)]


@dataclass(frozen=True)
class TrainOptions:
    target: Target = None
    output: Annotated[
        str | None, plain("--output -o", "MODEL", "Default: DATA's name with .mercer, here.")
    ] = None
    tune: Annotated[bool, plain("--tune", None, "Search for C, nu, gamma and epsilon.")] = False
    holdout: Annotated[
        float, plain("--holdout", "SHARE", "Of the rows, to score on; 0 for none. Default 0.2.")
    ] = 0.2
    checkpoint: Annotated[
        str | None, plain("--checkpoint", "FILE", "Keep the fit's state here, and go on from it.")
    ] = None
    scheduler: Annotated[
        str | None, plain("--scheduler", "ADDRESS", "Fit on the Dask cluster at this address.")
    ] = None
    seed: Seed = 0
    json: Json = False


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[str, plain("--output -o", "FILE", "Default: standard output.")] = "-"
    probabilities: Annotated[
        bool, plain("--probabilities", None, "Add each class's probability.")
    ] = False
    scores: Annotated[bool, plain("--scores", None, "Add the decision values.")] = False
    keep: Annotated[Names, plain("--keep", "COLUMN", "Copy it from DATA. Repeatable.")] = None
    no_escape: Annotated[
        bool, plain("--no-escape", None, "Write text such as =A1 without a leading '.")
    ] = False
    json: Annotated[bool, plain("--json", None, "Write a JSON object a line, not CSV.")] = False


@dataclass(frozen=True)
class CheckOptions:
    gram: Annotated[bool, plain("--gram", None, "DATA is a Gram matrix, not rows.")] = False
    target: Annotated[str | None, plain("--target -t", "COLUMN", "A column to leave out.")] = None
    rows: Annotated[int, plain("--rows", "N", "Sample at most so many. Default 1000.", min=1)] = (
        1000
    )
    seed: Seed = 0
    json: Json = False


@dataclass(frozen=True)
class ReadOptions:
    delimiter: Annotated[
        str | None, _file("--delimiter", "CHAR", "Also tab, space, or none for one column.")
    ] = None
    encoding: Annotated[str | None, _file("--encoding", "NAME", "Such as cp1250.")] = None
    header: Annotated[
        bool | None, _file("--header/--no-header", None, "Whether the columns have names.")
    ] = None
    skip_lines: Annotated[
        int | None, _file("--skip-lines", "N", "Lines above the table.", min=0)
    ] = None
    sheet: Annotated[str | None, _file("--sheet", "NAME", "The sheet of an xlsx file.")] = None
    no_quotes: Annotated[bool, _file("--no-quotes", None, "Quotation marks are text.")] = False
    all_rows: Annotated[
        bool, _file("--all-rows", None, "Take no row for units, a total or a note.")
    ] = False
    decimal: Annotated[
        Literal[".", ","] | None, _file("--decimal", ".|,", "The decimal mark in numbers.")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, _file("--date-order", "dmy|mdy", "How to read 01/02/2024.")
    ] = None
    missing: Annotated[
        Names, _file("--missing", "TEXT", "Means no value, in place of ? and NA. Repeatable.")
    ] = None
    zero_based: Annotated[
        bool | None, _file("--zero-based/--one-based", None, "The indices of LIBSVM text.")
    ] = None

    @property
    def quotes(self) -> bool:
        return not self.no_quotes


@dataclass(frozen=True)
class ColumnOptions:
    ignore: Annotated[Names, _column("--ignore", "COLUMN", "Leave it out. Repeatable.")] = None
    number: Annotated[Names, _column("--number", "COLUMN", "Read it as numbers.")] = None
    category: Annotated[Names, _column("--category", "COLUMN", "Read it as categories.")] = None
    date: Annotated[Names, _column("--date", "COLUMN", "Read it as dates.")] = None
    text: Annotated[Names, _column("--text", "COLUMN", "Give it to a string kernel.")] = None
    no_scale: Annotated[bool, _column("--no-scale", None, "Leave numbers as they are.")] = False

    @property
    def named(self) -> list[tuple[str, str]]:
        """Each column that was named, and its kind."""
        kinds = ("ignore", "number", "category", "date", "text")
        return [(name, kind) for kind in kinds for name in getattr(self, kind) or ()]


@dataclass(frozen=True)
class KernelOptions:
    kernel: Annotated[
        str | None,
        _kernel(
            "--kernel -k",
            "KERNEL",
            "rbf (the default), linear, poly, sigmoid, laplacian, exponential, chi2, intersection, "
            "tanimoto, spectrum, subsequence, or an expression: 'RBF(0.5) + 0.1 * Polynomial(2)'.",
        ),
    ] = None
    gamma: Annotated[
        float | None, _kernel("--gamma", "X", "For rbf, poly, sigmoid, laplacian and chi2.")
    ] = None
    sigma: Annotated[float | None, _kernel("--sigma", "X", "For rbf and exponential.")] = None
    degree: Annotated[int | None, _kernel("--degree", "N", "For poly. Default 3.")] = None
    coef0: Annotated[float | None, _kernel("--coef0", "X", "For poly and sigmoid.")] = None
    length: Annotated[
        int | None, _kernel("--length", "N", "Characters that a string kernel matches. Default 3.")
    ] = None
    decay: Annotated[float | None, _kernel("--decay", "X", "For subsequence. Default 0.5.")] = None


@dataclass(frozen=True)
class EstimatorOptions:
    estimator: Annotated[
        Literal[*ESTIMATORS] | None,  # type: ignore[valid-type]
        _estimator(
            "--estimator -e",
            "NAME",
            f"{', '.join(ESTIMATORS)}. By default svc for classes and svr for numbers.",
        ),
    ] = None
    C: Annotated[float | None, _estimator("--cost -C", "X", "The price of errors. Default 1.")] = (
        None
    )
    nu: Annotated[
        float | None, _estimator("--nu", "X", "Bounds the share of errors. Default 0.5.")
    ] = None
    epsilon: Annotated[
        float | None,
        _estimator("--epsilon", "X", "The tube, in the target's standard deviations. Default 0.1."),
    ] = None
    quantile: Annotated[
        float | None, _estimator("--quantile", "X", "The share of targets below the prediction.")
    ] = None
    multi_class: Annotated[
        Literal["ovo", "ovr", "crammer-singer", "crammer_singer"] | None,
        _estimator("--multi-class", "NAME", "ovo (the default), ovr or crammer-singer."),
    ] = None
    balanced: Annotated[
        bool, _estimator("--balanced", None, "Give every class the same total weight.")
    ] = False
    probability: Annotated[
        bool, _estimator("--probability", None, "Calibrate, for predict --probabilities.")
    ] = False
    tol: Annotated[float | None, _estimator("--tol", "X", "The KKT gap. Default 0.001.")] = None
    max_time: Annotated[
        float | None, _estimator("--max-time", "SECONDS", "The limit for each fit or search.")
    ] = None
    cache_size: Annotated[
        float | None, _estimator("--cache-size", "MB", "For kernel values. Default 200.")
    ] = None
    n_jobs: Annotated[int | None, _estimator("--jobs -j", "N", "Threads. Default: all.")] = None
    device: Annotated[
        str | None, _estimator("--device", "NAME", "cpu (the default), cuda or cuda:N.")
    ] = None
