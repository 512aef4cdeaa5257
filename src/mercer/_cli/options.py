"""The commands' options, in groups that several share."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from typer import Argument

from mercer._cli.parsing import grouped_option, plain
from mercer._utils.names import ESTIMATORS

_PICTURES = (
    *("boundary", "regions", "claims", "tube", "search", "gram"),
    *("roc", "precision-recall", "calibration", "importance", "waterfall", "shapes"),
)

_main, _file = partial(grouped_option, "Options"), partial(grouped_option, "Reading the file")
_column, _kernel = partial(grouped_option, "Columns"), partial(grouped_option, "Kernel")
_estimator = partial(grouped_option, "Estimator")
_decision = partial(grouped_option, "Decisions and uncertainty")
_validation, _long = partial(grouped_option, "Validation"), partial(grouped_option, "Long fits")

Data = Annotated[
    str,
    Argument(metavar="DATA", help="CSV, TSV, xlsx, Parquet, ARFF or LIBSVM text; - reads stdin."),
]
RowsToDraw = Annotated[
    str | None, Argument(metavar="DATA", help="The rows to draw; a search needs none.")
]
SampleRows = Annotated[
    str | None, Argument(metavar="DATA", help="Rows like those that the model will see.")
]
ModelFile = Annotated[
    str, Argument(metavar="MODEL", help="A file from mercer train or mercer.save.")
]
Json = Annotated[bool, plain("--json", None, "Print the result as JSON.")]
Names = list[str] | None
Target = Annotated[
    str | None, plain("--target -t", "COLUMN", "The column to predict: its name, or its number.")
]
Targets = Annotated[
    Names, plain("--target -t", "COLUMN", "The column to predict, by name or number. Repeatable.")
]
Coverage = Annotated[
    float | None, plain("--coverage", "SHARE", "Of the intervals or sets, in place of the model's.")
]
Seed = Annotated[int, plain("--seed", "N", "For every random choice. Default 0.", min=0)]


@dataclass(frozen=True)
class ReadOptions:
    delimiter: str | None = _file("--delimiter", "CHAR", "Also tab, space, or none for one column.")
    encoding: str | None = _file("--encoding", "NAME", "Such as cp1250.")
    header: bool | None = _file("--header/--no-header", None, "Whether the columns have names.")
    skip_lines: int | None = _file("--skip-lines", "N", "Lines above the table.", min=0)
    sheet: str | None = _file("--sheet", "NAME", "The sheet of an xlsx file.")
    no_quotes: bool = _file("--no-quotes", None, "Quotation marks are text.")
    all_rows: bool = _file("--all-rows", None, "Take no row for units, a total or a note.")
    decimal: Literal[".", ","] | None = _file("--decimal", ".|,", "The decimal mark in numbers.")
    date_order: Literal["dmy", "mdy"] | None = _file(
        "--date-order", "dmy|mdy", "How to read 01/02/2024."
    )
    missing: Names = _file("--missing", "TEXT", "Means no value, in place of ? and NA. Repeatable.")
    zero_based: bool | None = _file("--zero-based/--one-based", None, "The indices of LIBSVM text.")

    @property
    def quotes(self) -> bool:
        return not self.no_quotes


@dataclass(frozen=True)
class ColumnOptions:
    ignore: Names = _column("--ignore", "COLUMN", "Leave it out. Repeatable.")
    number: Names = _column("--number", "COLUMN", "Read it as numbers.")
    category: Names = _column("--category", "COLUMN", "Read it as categories.")
    date: Names = _column("--date", "COLUMN", "Read it as dates.")
    text: Names = _column("--text", "COLUMN", "Give it to a string kernel.")
    no_scale: bool = _column("--no-scale", None, "Leave numbers as they are.")

    @property
    def named(self) -> list[tuple[str, str]]:
        """Each column that was named, and its kind."""
        kinds = ("ignore", "number", "category", "date", "text")
        return [(name, kind) for kind in kinds for name in getattr(self, kind) or ()]


@dataclass(frozen=True)
class KernelOptions:
    kernel: str | None = _kernel(
        "--kernel -k",
        "KERNEL",
        "learned, rbf, linear, poly, sigmoid, matern, laplacian, exponential, chi2, intersection, "
        "tanimoto, minmax, spectrum, subsequence, or an expression: "
        "'RBF(0.5) + 0.1 * Polynomial(2)'. "
        "By default the table decides, or with -e it is rbf.",
    )
    gamma: float | None = _kernel("--gamma", "X", "For rbf, poly, sigmoid, laplacian and chi2.")
    sigma: float | None = _kernel("--sigma", "X", "For rbf and exponential.")
    length_scale: float | None = _kernel("--length-scale", "X", "For matern.")
    degree: int | None = _kernel("--degree", "N", "For poly. Default 3.")
    coef0: float | None = _kernel("--coef0", "X", "For poly and sigmoid.")
    length: int | None = _kernel(
        "--length", "N", "Characters that a string kernel matches. Default 3."
    )
    decay: float | None = _kernel("--decay", "X", "For subsequence. Default 0.5.")
    fold_case: bool = _kernel("--fold-case", None, "A string kernel ignores upper and lower case.")


@dataclass(frozen=True)
class EstimatorOptions:
    estimator: Literal[*ESTIMATORS] | None = _estimator(  # type: ignore[valid-type]
        "--estimator -e",
        "NAME",
        f"{', '.join(ESTIMATORS)}. By default svc for classes and svr for numbers.",
    )
    C: float | None = _estimator("--cost -C", "X", "The penalty on errors. Default 1.")
    nu: float | None = _estimator("--nu", "X", "Bounds the fraction of errors. Default 0.5.")
    epsilon: float | None = _estimator(
        "--epsilon",
        "X",
        "The tube's half-width, in the target's standard deviations. Default 0.1, or 0 with "
        "a learnt kernel.",
    )
    loss: Literal["plain", "squared"] | None = _estimator(
        "--loss", "NAME", "plain, or squared, which is the default with a learnt kernel."
    )
    quantile: float | None = _estimator(
        "--quantile", "X", "The share of targets below the prediction."
    )
    n_components: int | None = _estimator(
        "--components", "M", "Train on a basis of M rows, for large tables.", min=1
    )
    multi_class: Literal["ovo", "ovr", "crammer-singer"] | None = _estimator(
        "--multi-class", "NAME", "ovo (the default), ovr or crammer-singer."
    )
    balanced: bool = _decision("--balanced", None, "Give every class the same total weight.")
    probability: bool = _decision("--probability", None, "Calibrate, for predict --probabilities.")
    tol: float | None = _estimator("--tol", "X", "The tolerance on the KKT gap. Default 0.001.")
    max_time: float | None = _long("--max-time", "SECONDS", "The limit for each fit or search.")
    cache_size: float | None = _long(
        "--cache-size", "MB", "Memory for kernel values. Default: up to a third of what is free."
    )
    n_jobs: int | None = _long("--jobs -j", "N", "Threads. Default: all.")
    device: str | None = _long("--device", "NAME", "cpu (the default), cuda or cuda:N.")


@dataclass(frozen=True)
class ValidationOptions:
    holdout: float = _validation(
        "--holdout", "SHARE", "The rows held out for scoring; 0 for none. Default 0.2.", default=0.2
    )
    cv: int | None = _validation(
        "--cv", "K", "Score on K folds in turn, with their spread. For small tables.", min=2
    )
    group: str | None = _validation("--group", "COLUMN", "Keep each group's rows on one side.")
    time: str | None = _validation("--time", "COLUMN", "Fit on the past, and score on the future.")
    shuffle: bool = _validation(
        "--shuffle",
        None,
        "Split the rows at random, whatever identifiers, dates or copies they have.",
    )
    weight: str | None = _validation("--weight", "COLUMN", "How many times each row counts.")
    scoring: str | None = _validation(
        "--scoring", "NAME", "What --tune maximises, such as f1, roc_auc or average_precision."
    )
    seed: int = _validation("--seed", "N", "For every random choice. Default 0.", min=0, default=0)

    @property
    def splits_as_asked(self) -> bool:
        return self.shuffle or self.group is not None or self.time is not None

    @property
    def roles(self) -> dict[str, str]:
        """The columns that say how to split and count the rows."""
        given = {"group": self.group, "time": self.time, "weight": self.weight}
        return {role: name for role, name in given.items() if name is not None}


@dataclass(frozen=True)
class DecisionOptions:
    positive: str | None = _decision(
        "--positive", "LABEL", "The class to find. Default: 1, true or yes, or else the rarer."
    )
    threshold: str | None = _decision(
        "--threshold",
        "RULE",
        "Move the cut between two classes: f1, recall=0.8, precision=0.9, or cost=5 for a miss "
        "against a false alarm.",
    )
    coverage: float | None = _decision(
        "--coverage",
        "SHARE",
        "Add intervals or sets that are right this often, such as 0.9. For one-class, 0.99 means "
        "1% false alarms, and without --nu the default is 0.95.",
    )


@dataclass(frozen=True)
class LongFitOptions:
    checkpoint: str | None = _long(
        "--checkpoint", "FILE", "Save the fit's state here, and resume from it."
    )
    scheduler: str | None = _long(
        "--scheduler", "ADDRESS", "Fit on the Dask cluster at this address."
    )


@dataclass(frozen=True)
class EvaluateOptions:
    target: Targets = None
    positive: str | None = _main(
        "--positive", "LABEL", "The class to find, or the anomalies' label."
    )
    weight: str | None = _main("--weight", "COLUMN", "How many times each row counts.")
    coverage: Coverage = None
    json: Json = False


@dataclass(frozen=True)
class SearchOptions:
    per_column: bool = _kernel("--per-column", None, "Tune, and learn a gamma for each column.")
    tune_kernel: bool = _kernel(
        "--tune-kernel", None, "Tune, and search all widths and weights of the kernel too."
    )


@dataclass(frozen=True)
class TrainOptions:
    target: Targets = None
    output: str | None = _main("--output -o", "MODEL", "Default: DATA's name with .mercer, here.")
    tune: bool = _main("--tune", None, "Search for C, nu, gamma and epsilon.")
    json: Json = False
    validation: ValidationOptions = ValidationOptions()
    decision: DecisionOptions = DecisionOptions()
    settings: EstimatorOptions = EstimatorOptions()
    kernel: KernelOptions = KernelOptions()
    search: SearchOptions = SearchOptions()
    long_fit: LongFitOptions = LongFitOptions()
    columns: ColumnOptions = ColumnOptions()
    reading: ReadOptions = ReadOptions()

    @property
    def has_folds(self) -> bool:
        """Whether a search or a calibration wraps the estimator."""
        return self.tune or (self.decision.threshold, self.decision.coverage) != (None, None)


@dataclass(frozen=True)
class OutputOptions:
    output: str = _main("--output -o", "FILE", "Default: standard output.", default="-")
    probabilities: bool = _main("--probabilities", None, "Add each class's probability.")
    scores: bool = _main("--scores", None, "Add the decision values.")
    coverage: Coverage = None
    keep: Names = _main("--keep", "COLUMN", "Copy it from DATA. Repeatable.")
    no_escape: bool = _main("--no-escape", None, "Write text such as =A1 without a leading '.")
    json: bool = _main("--json", None, "Write a JSON object a line, not CSV.")


@dataclass(frozen=True)
class CompressOptions:
    n_components: int | None = _main(
        "--components", "M", "The number of points, or with --agreement the most.", min=1
    )
    agreement: float | None = _main(
        "--agreement",
        "SHARE",
        "Find the smallest model that agrees so often, or with this R^2. Default 0.995.",
    )
    calibration: str | None = _main(
        "--calibration",
        "FILE",
        "For a model with --coverage: rows that it was not trained on, with their targets.",
    )
    json: Json = False


@dataclass(frozen=True)
class ExplainOptions:
    row: int | None = _main("--row", "N", "Give the reasons for this row, counting from 1.", min=1)
    output: str | None = _main(
        "--output -o",
        "FILE",
        "Write each row's values, as CSV or to a .json. - is standard output.",
    )
    rows: int | None = _main(
        "--rows", "N", "Sample so many rows. Default 200, or with -o all.", min=1
    )
    background: str | None = _main(
        "--background", "DATA", "Compare with up to 100 of these rows, and not of DATA's own."
    )
    target: str | None = _main("--target -t", "COLUMN", "Of several targets, the one to explain.")
    seed: Seed = 0
    json: Json = False


@dataclass(frozen=True)
class PlotOptions:
    output: str | None = _main(
        "--output -o", "FILE", "PNG, SVG or PDF. Default: MODEL's name with .png."
    )
    kind: Literal[*_PICTURES] | None = _main(  # type: ignore[valid-type]
        "--kind", "NAME", f"{', '.join(_PICTURES)}. By default the model decides."
    )
    positive: str | None = _main("--positive", "LABEL", "The class that a curve is drawn for.")
    row: int | None = _main("--row", "N", "The row of a waterfall, from 1.", min=1)
    column: Names = _main(
        "--column", "COLUMN", "Slice along it: twice for a map, once for a tube. Or draw its shape."
    )
    target: Target = None


@dataclass(frozen=True)
class CheckOptions:
    gram: bool = _main("--gram", None, "DATA is a Gram matrix, not rows.")
    target: str | None = _main("--target -t", "COLUMN", "A column to leave out.")
    rows: int = _main("--rows", "N", "Sample at most so many. Default 1000.", min=1, default=1000)
    seed: Seed = 0
    json: Json = False
    kernel: KernelOptions = KernelOptions()
    columns: ColumnOptions = ColumnOptions()
    reading: ReadOptions = ReadOptions()
