"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from mercer import __version__
from mercer._cli import libsvm
from mercer._cli.options import (
    Command,
    Data,
    EstimatorOptions,
    Json,
    KernelOptions,
    Model,
    Names,
    Preparing,
    ReadOptions,
    grouped,
    plain,
)

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Target = Annotated[
    str | None, plain("--target -t", "COLUMN", "The column to predict: its name, or its number.")
]
Seed = Annotated[int, plain("--seed", "N", "For every random choice. Default 0.", min=0)]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mercer {__version__}")
        raise typer.Exit


@app.callback()
def mercer(
    version: Annotated[
        bool, plain("--version", None, "Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Exact, fast kernel support vector machines.

    Start with: mercer train data.csv --target COLUMN
    """


@app.command(cls=Command)
@grouped
def train(
    *,
    data: Data,
    target: Target = None,
    output: Annotated[
        str | None, plain("--output -o", "MODEL", "Default: DATA's name with .mercer, here.")
    ] = None,
    tune: Annotated[bool, plain("--tune", None, "Search for C, gamma and epsilon.")] = False,
    holdout: Annotated[
        float, plain("--holdout", "SHARE", "Of the rows, to score on; 0 for none. Default 0.2.")
    ] = 0.2,
    checkpoint: Annotated[
        str | None, plain("--checkpoint", "FILE", "Keep the fit's state here, and go on from it.")
    ] = None,
    scheduler: Annotated[
        str | None, plain("--scheduler", "ADDRESS", "Fit on the Dask cluster at this address.")
    ] = None,
    seed: Seed = 0,
    json: Json = False,
    machine: EstimatorOptions,
    kernel: KernelOptions,
    preparing: Preparing,
    reading: ReadOptions,
) -> None:
    """Score a model on held-out rows, refit on all, and save it."""
    from mercer._cli.commands.train import TrainOptions, run

    recipe = TrainOptions(machine, kernel, preparing, tune, seed, checkpoint, scheduler)
    run(data, target, output, holdout, json, reading, recipe)


@app.command(cls=Command)
@grouped
def predict(
    *,
    model: Model,
    data: Data,
    output: Annotated[str, plain("--output -o", "FILE", "Default: standard output.")] = "-",
    probabilities: Annotated[
        bool, plain("--probabilities", None, "Add each class's probability.")
    ] = False,
    scores: Annotated[bool, plain("--scores", None, "Add the decision values.")] = False,
    keep: Annotated[Names, plain("--keep", "COLUMN", "Copy it from DATA. Repeatable.")] = None,
    no_escape: Annotated[
        bool, plain("--no-escape", None, "Write text such as =A1 without a leading '.")
    ] = False,
    json: Annotated[bool, plain("--json", None, "Write a JSON object a line, not CSV.")] = False,
    reading: ReadOptions,
) -> None:
    """Write a prediction for each row, as CSV."""
    from mercer._cli.commands.predict import OutputOptions, run

    run(
        model,
        data,
        output,
        OutputOptions(probabilities, scores, keep or [], not no_escape, json),
        reading,
    )


@app.command(cls=Command)
@grouped
def evaluate(
    *, model: Model, data: Data, target: Target = None, json: Json = False, reading: ReadOptions
) -> None:
    """Score a model on rows whose answers are known."""
    from mercer._cli.commands.evaluate import run

    run(model, data, target, json, reading)


@app.command(cls=Command)
def inspect(model: Model, json: Json = False) -> None:
    """Show a model's columns, kernel, parameters and certificate."""
    from mercer import load
    from mercer._cli.report import show
    from mercer._cli.summary import describe

    show(describe(load(model)), json)


@app.command(cls=Command)
@grouped
def plot(
    *,
    model: Model,
    data: Annotated[
        str | None, typer.Argument(metavar="DATA", help="The rows to draw; a search needs none.")
    ] = None,
    output: Annotated[
        str | None,
        plain("--output -o", "FILE", "PNG, SVG or PDF. Default: MODEL's name with .png."),
    ] = None,
    kind: Annotated[
        Literal["boundary", "regions", "claims", "tube", "search", "gram"] | None,
        plain(
            "--kind",
            "NAME",
            "boundary, regions, claims, tube, search or gram. By default the model decides.",
        ),
    ] = None,
    column: Annotated[
        Names, plain("--column", "COLUMN", "Slice along it: twice for a map, once for a tube.")
    ] = None,
    target: Target = None,
    reading: ReadOptions,
) -> None:
    """Draw a model, its search or its Gram matrix."""
    from mercer._cli.commands.plot import run

    run(model, data, output, kind, column or [], target, reading)


@app.command(cls=Command)
def export(
    model: Model,
    output: Annotated[
        str | None, plain("--output -o", "FILE", "Default: MODEL's name with .onnx or .model.")
    ] = None,
    form: Annotated[
        Literal["onnx", "libsvm"], plain("--format", "NAME", "onnx (the default) or libsvm.")
    ] = "onnx",
) -> None:
    """Write a model as an ONNX graph, or for LIBSVM."""
    from mercer._cli.commands.export import run

    run(model, output, form)


@app.command("check-kernel", cls=Command)
@grouped
def check_kernel(
    *,
    data: Data,
    gram: Annotated[bool, plain("--gram", None, "DATA is a Gram matrix, not rows.")] = False,
    target: Annotated[str | None, plain("--target -t", "COLUMN", "A column to leave out.")] = None,
    rows: Annotated[
        int, plain("--rows", "N", "Sample at most so many. Default 1000.", min=1)
    ] = 1000,
    seed: Seed = 0,
    json: Json = False,
    kernel: KernelOptions,
    preparing: Preparing,
    reading: ReadOptions,
) -> int:
    """Test Mercer's condition; the exit status is 3 if it fails."""
    from mercer._cli.commands.check_kernel import run

    return run(data, gram, target, rows, seed, json, kernel, preparing, reading)


def _as_in_libsvm(name: str, command: Callable[[list[str]], int], summary: str) -> None:
    """These have LIBSVM's flags, so they get their arguments unparsed."""
    raw = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(name, help=summary, context_settings=raw, add_help_option=False)
    def run(context: typer.Context) -> int:
        return command(context.args)


_as_in_libsvm("svm-train", libsvm.svm_train, "Train on LIBSVM text, and write a LIBSVM model.")
_as_in_libsvm("svm-predict", libsvm.svm_predict, "Predict with a LIBSVM model.")
_as_in_libsvm("svm-scale", libsvm.svm_scale, "Scale LIBSVM text.")
