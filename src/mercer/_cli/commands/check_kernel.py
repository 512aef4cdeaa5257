"""`mercer check-kernel`: Mercer's condition on the rows of a file, or on a Gram matrix."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mercer import OneClassSVM
from mercer._cli.files import Dataset
from mercer._cli.model_choice import KernelChoice, features_for, table_model
from mercer._cli.options import CheckOptions, KernelOptions
from mercer._cli.report import print_json
from mercer._estimators.kernel_choice import chosen_kernel
from mercer._tables.cells.kinds import kind_of, typed
from mercer._training.formulations.layout import Targets
from mercer._utils.messages import DataError, visible
from mercer._wrappers.table_training import TrainingTable
from mercer.kernels import check_mercer

REFUTED = 3


def run(path: str, options: CheckOptions) -> int:
    columns = options.columns
    if options.gram and options.kernel != KernelOptions():
        raise ValueError(
            "With --gram the file is the kernel, so --kernel and its options do not apply."
        )
    choice = KernelChoice(options.kernel, bool(columns.text))
    if choice.name == "learned":
        raise ValueError("A learnt kernel is always positive semidefinite, and needs no check.")
    targets = [] if options.target is None else [options.target]
    data = Dataset(path, targets, columns, options.reading)
    check = partial(check_mercer, max_samples=options.rows, random_state=options.seed)
    if options.gram:
        kernel, report = None, check(_matrix(data))
    else:
        chosen, cells = features_for(data, [], choice, one_class=False, shuffled=False)
        estimator, size = OneClassSVM(**choice.parameters(chosen.columns)), data.X.shape[0]
        model = table_model(estimator, chosen, data, not columns.no_scale)
        _, X, _ = TrainingTable(model, chosen, cells, None, data.reader).learn(np.arange(size))
        kernel = chosen_kernel(estimator, X, Targets.of(np.ones(size), np.ones(size), np.zeros(0)))
        report = check(kernel, X)
    lines = np.asarray((data.ys[0] if data.ys else data.X).index)
    witness = None
    if report.witness is not None:
        witness = {"lines": lines[report.rows], "coefficients": report.witness[report.rows]}
    result = {
        "kernel": None if kernel is None else repr(kernel),
        "rows": report.n_samples,
        "rows_checked": report.rows.size,
        "is_psd": report.is_psd,
        "is_symmetric": report.is_symmetric,
        "min_eigenvalue": report.min_eigenvalue,
        "tolerance": report.tolerance,
        "violations": len(report.violations),
        "worst_violation": lines[report.violations[0]] if len(report.violations) else None,
        "witness": witness,
    }
    if options.json:
        print_json(result)
    else:
        print(_in_words(result))
    return 0 if report.is_psd else REFUTED


def _in_words(result: dict[str, Any]) -> str:
    verdict = "is" if result["is_psd"] else "is NOT"
    pairs = f"{result['violations']:,}"
    if result["violations"]:
        pairs += ", the worst on lines {} and {}".format(*result["worst_violation"])
    lines = [
        f"{visible(result['kernel'] or 'The matrix')} {verdict} positive semidefinite on "
        f"{result['rows_checked']:,} of {result['rows']:,} rows.",
        f"  symmetric: {'yes' if result['is_symmetric'] else 'no'}",
        f"  smallest eigenvalue: {result['min_eigenvalue']:.3g} (tolerance {result['tolerance']:.2g})",
        f"  pairs with K(u,v)^2 > K(u,u) K(v,v): {pairs}",
    ]
    if result["witness"]:
        lines.append("  --json gives a witness c with c'Kc < 0")
    if result["is_psd"] and result["kernel"]:
        lines.append("A sample can refute Mercer's condition, but never prove it.")
    return "\n".join(lines)


def _matrix(data: Dataset) -> Any:
    if sparse.issparse(data.X):
        return data.X.toarray() if data.X.shape[0] == data.X.shape[1] else data.X
    table = data.X.drop(columns=[name for name, kind in data.given.items() if kind == "ignore"])
    first, reader = table.columns[:1], data.reader
    if table.shape[1] == len(table) + 1 and (
        kind_of(table[first[0]], reader) != "number" or (data.has_header and first[0] == "column1")
    ):
        table = table.drop(columns=first)  # the names of the rows
    if table.shape[0] != table.shape[1]:
        advice = " If its first row was misread, use --header or --no-header."
        raise DataError(
            f"A Gram matrix is square, but {data.name} has {len(table)} rows and {table.shape[1]} "
            f"columns of data.{advice if data.takes_header else ''}"
        )
    table = typed(table, reader, dict.fromkeys(table, "number"))
    if (empty := table.isna().any()).any():
        column = table[empty.idxmax()]
        raise DataError(f"{reader.place(column, int(column.isna().argmax()))} is empty.")
    return table.to_numpy()
