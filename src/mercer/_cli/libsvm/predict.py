"""`mercer svm-predict`: a LIBSVM model on rows with their indices as written."""

import numpy as np

from mercer._cli.libsvm.flags import Arguments
from mercer._cli.output import LIBSVM_RESULTS, check_output, destination
from mercer._tables.read.libsvm import parse_chunks
from mercer._tables.read.source import open_source
from mercer._utils.arrays import Floats
from mercer._utils.messages import DataError, counted, notice
from mercer.io._libsvm.format import read_model
from mercer.io._libsvm.programs import LibsvmPredictor

# Scripts read these lines, so they keep LIBSVM's words.
LAPLACE_LINES = (
    "Prob. model for test data: target value = predicted value + z,\n"
    "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma="
)


class Tally:
    """Sums over the rows that have a label, from which LIBSVM's measures follow."""

    def __init__(self) -> None:
        self.rows = self.correct = self.unlabelled = 0
        self._squared_error, self._moments = 0.0, np.zeros((3, 3))
        self._origin: Floats | None = None

    def add(self, predicted: Floats, truth: Floats) -> None:
        known = ~np.isnan(truth)
        self.unlabelled += int((~known).sum())
        if not (both := np.column_stack([predicted, truth])[known]).size:
            return
        self.rows += len(both)
        self.correct += int((both[:, 0] == both[:, 1]).sum())
        # Measured from the first row, so that a large mean does not cancel.
        self._origin = both[0] if self._origin is None else self._origin
        with np.errstate(all="ignore"):
            self._squared_error += float(((both[:, 0] - both[:, 1]) ** 2).sum())
            terms = np.column_stack([both - self._origin, np.ones(len(both))])
            self._moments += terms.T @ terms

    @property
    def percent_correct(self) -> float:
        return 100 * self.correct / self.rows

    @property
    def mean_squared_error(self) -> float:
        return self._squared_error / self.rows

    @property
    def squared_correlation(self) -> float:
        sums = self._moments[2, :2]
        with np.errstate(all="ignore"):
            spread = self._moments[:2, :2] - np.outer(sums, sums) / self.rows
            return float(spread[0, 1] ** 2 / spread[0, 0] / spread[1, 1])


def run(arguments: Arguments) -> None:
    (data, model_path, output), with_probabilities = arguments.files, bool(arguments["b"])
    if output == "/dev/stdout":  # if that is redirected, it is a file that must not be replaced
        output = "-"
    check_output(output, LIBSVM_RESULTS, data, model_path)
    model, tally, results = read_model(model_path), Tally(), []
    if with_probabilities and not model.has_probabilities:
        raise DataError(
            f"{model_path} has no probabilities. Train it with -b 1, or predict with -b 0."
        )
    if model.has_probabilities and not with_probabilities:
        results.append("Model supports probability estimates, but disabled in prediction.")
    elif model.laplace_scale is not None:
        results.append(f"{LAPLACE_LINES}{model.laplace_scale:g}")
    predictor = LibsvmPredictor(model)
    with open_source(data) as opened, destination(output) as file:
        if with_probabilities and model.pairs.labels is not None:
            print("labels", *model.pairs.labels.tolist(), file=file)
        elif with_probabilities and model.density_marks is not None:
            print("label normal outlier", file=file)
        for rows in parse_chunks(opened.lines(), opened.name):
            predicted, probabilities = predictor.predict(rows.features, with_probabilities)
            tally.add(predicted, rows.labels)
            columns = [predicted] if probabilities is None else [predicted, probabilities]
            table = np.column_stack(columns)
            layout = "%.17g" + " %g" * (table.shape[1] - 1) + "\n"
            file.writelines(layout % tuple(row) for row in table.tolist())
    if not tally.rows + tally.unlabelled:
        notice(f"{opened.name} has no rows of data, so there are no predictions.")
    if tally.unlabelled:
        unlabelled = counted(tally.unlabelled, "row")
        notice(f"{opened.name}: {unlabelled} with no label, predicted but not scored.")
    if tally.rows and model.svm_type.endswith("svr"):
        error, correlation = tally.mean_squared_error, tally.squared_correlation
        results.append(f"Mean squared error = {error:g} (regression)")
        results.append(f"Squared correlation coefficient = {correlation:g} (regression)")
    elif tally.rows:
        share = f"{tally.percent_correct:g}% ({tally.correct}/{tally.rows})"
        results.append(f"Accuracy = {share} (classification)")
    if results and not arguments["q"]:
        print(*results, sep="\n")
