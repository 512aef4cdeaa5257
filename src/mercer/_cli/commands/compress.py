"""`mercer compress`: a model on fewer points, and its agreement against size."""

import mercer
from mercer._cli.batches import BatchReader
from mercer._cli.options import CompressOptions, ReadOptions
from mercer._cli.output import check_model_output
from mercer._cli.report import show_compression
from mercer._cli.summary import describe, has_target
from mercer._cli.terminal import on_terminal, tell
from mercer._compression.compress import check_calibration
from mercer._compression.reduction import MOST_ROWS


def run(
    model_path: str, path: str | None, output: str, options: CompressOptions, reading: ReadOptions
) -> None:
    if options.agreement is not None and not 0 < options.agreement <= 1:
        raise ValueError(f"--agreement is a share, such as 0.995. Got {options.agreement:g}.")
    if path is None and options.calibration is None and reading != ReadOptions():
        raise ValueError("The options for reading a file have no effect without DATA.")
    check_model_output(output, model_path, path, options.calibration)
    model = mercer.load(model_path)
    check_calibration(model, bool(options.calibration))
    X = None if path is None else BatchReader(model, reading).rows(path, MOST_ROWS)[0]
    rows = None
    if options.calibration:
        reader = BatchReader(model, reading)
        optional = "if any" if reader.predictor.outputs[0].target.name else "no"
        rows = reader.rows(options.calibration, answers="needed" if has_target(model) else optional)
    if on_terminal():
        tell("Compressing", "step")
    small = mercer.compress(
        model, options.n_components, X=X, agreement=options.agreement, calibration=rows
    )
    mercer.save(small, output)
    show_compression({"model": output, **describe(small)}, options.json)
