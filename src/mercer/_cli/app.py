"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from typing import Annotated, Literal

import typer

from mercer import __version__
from mercer._cli import libsvm
from mercer._cli.libsvm.flags import PREDICT, SCALE, TRAIN, LibsvmCommand
from mercer._cli.options import (
    CheckOptions,
    CompressOptions,
    Data,
    EvaluateOptions,
    ExplainOptions,
    Json,
    ModelFile,
    OutputOptions,
    PlotOptions,
    ReadOptions,
    RowsToDraw,
    SampleRows,
    TrainOptions,
)
from mercer._cli.parsing import Command, grouped, plain

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,  # loading Rich would double the time of `mercer --help`
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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
def train(data: Data, options: TrainOptions) -> None:
    """Score a model on held-out rows, refit on all, and save it."""
    from mercer._cli.commands.train import run

    run(data, options)


@app.command(cls=Command)
@grouped
def predict(model: ModelFile, data: Data, options: OutputOptions, reading: ReadOptions) -> None:
    """Write a prediction for each row, as CSV."""
    from mercer._cli.commands.predict import run

    run(model, data, options, reading)


@app.command(cls=Command)
@grouped
def evaluate(model: ModelFile, data: Data, options: EvaluateOptions, reading: ReadOptions) -> None:
    """Score a model on rows whose answers are known."""
    from mercer._cli.commands.evaluate import run

    run(model, data, options, reading)


@app.command(cls=Command)
@grouped
def explain(model: ModelFile, data: Data, options: ExplainOptions, reading: ReadOptions) -> None:
    """Show which columns matter, or why one row gets its value."""
    from mercer._cli.commands.explain import run

    run(model, data, options, reading)


@app.command(cls=Command)
def inspect(model: ModelFile, json: Json = False) -> None:
    """Show a model's columns, kernel, parameters and certificate."""
    from mercer import load
    from mercer._cli.report import show
    from mercer._cli.summary import describe

    show(describe(load(model)), json)


@app.command(cls=Command)
@grouped
def plot(
    *, model: ModelFile, data: RowsToDraw = None, options: PlotOptions, reading: ReadOptions
) -> None:
    """Draw a model, its search or its Gram matrix."""
    from mercer._cli.commands.plot import run

    run(model, data, options, reading)


@app.command(cls=Command)
@grouped
def compress(
    *,
    model: ModelFile,
    data: SampleRows = None,
    output: Annotated[str, plain("--output -o", "SMALL", "The file for the smaller model.")],
    options: CompressOptions,
    reading: ReadOptions,
) -> None:
    """Make a model that predicts nearly the same from fewer points."""
    from mercer._cli.commands.compress import run

    run(model, data, output, options, reading)


@app.command(cls=Command)
@grouped
def export(
    model: ModelFile,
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
def check_kernel(data: Data, options: CheckOptions) -> int:
    """Test Mercer's condition; the exit status is 3 if it fails."""
    from mercer._cli.commands.check_kernel import run

    return run(data, options)


@app.command("compile", cls=Command)
def compile_loops(
    portable: Annotated[
        bool, plain("--portable", None, "Also for the other processors of this family.")
    ] = False,
) -> None:
    """Compile every loop now, so that no later run has to."""
    from mercer._cli.commands.compile import run

    run(portable)


def _as_in_libsvm(command: LibsvmCommand, summary: str) -> None:
    """These have LIBSVM's flags, so they get their arguments unparsed."""
    raw = {"allow_extra_args": True, "ignore_unknown_options": True}

    @app.command(command.name, help=summary, context_settings=raw, add_help_option=False)
    def run(context: typer.Context) -> int:
        return libsvm.run(command, context.args)


_as_in_libsvm(TRAIN, "Train on LIBSVM text, and write a LIBSVM model.")
_as_in_libsvm(PREDICT, "Predict with a LIBSVM model.")
_as_in_libsvm(SCALE, "Scale LIBSVM text.")
