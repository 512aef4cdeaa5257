"""From the options to an estimator, and the search, calibration and table model round it."""

from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from mercer._cli.files import Dataset
from mercer._cli.kernel_choice import KernelChoice
from mercer._cli.options import EstimatorOptions, TrainOptions
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, is_exact
from mercer._estimators.wrapper import check_parameters
from mercer._tables.cells.kinds import TypedTable, texts_identify
from mercer._tables.cells.reader import CellReader
from mercer._tables.preprocess.answers import named_class
from mercer._tables.preprocess.columns import Preprocessing, TextColumn
from mercer._tables.preprocess.learning import read_features
from mercer._tables.preprocess.selection import (
    ASKED,
    GROUPS,
    PROSE,
    STRAY,
    Selection,
    with_free_text,
)
from mercer._utils.arrays import Samples
from mercer._utils.messages import parameter
from mercer._utils.names import ESTIMATORS, resolve
from mercer._validation.scoring import OF_A_CLASS
from mercer._validation.search.estimators import SearchCV, search_over
from mercer._validation.search.grid import default_widths
from mercer._validation.threshold import usual_positive
from mercer._wrappers.conformal import Conformal
from mercer._wrappers.multi_output import MultiOutput
from mercer._wrappers.table_model import TableModel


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


def make_estimator(name: str, options: EstimatorOptions, seed: int) -> BaseSVM:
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
    for key in given:
        if key not in estimator.get_params():
            takers = " or ".join(n for n in ESTIMATORS if key in named_estimator(n).get_params())
            raise ValueError(f"{parameter(key)} has no effect with {name}. It is for -e {takers}.")
    if options.probability or not is_exact(estimator):
        given["random_state"] = seed % 2**32
    check_parameters(estimator.set_params(**given))
    return estimator


def features_for(
    data: Dataset,
    ys: list[Any],
    reader: CellReader,
    kernel: KernelChoice,
    one_class: bool = False,
    shuffled: bool = False,
) -> tuple[Preprocessing, Samples]:
    """Read the columns, with any free text for a string kernel."""
    if sparse.issparse(data.X):
        return Preprocessing.of_matrix(data.X.shape[1], data.first_index), data.X

    def adapt(table: TypedTable, selection: Selection) -> tuple[Selection, str]:
        if "text" in data.kinds.values():  # which names all the text that is to be read
            selection = selection.ignoring(selection.ignored_as(PROSE), ASKED)
        if not kernel.is_expression:
            selection = with_free_text(table, selection)
        if shuffled:  # new rows are then of the same groups, such as stores.
            names = [
                n for n in selection.ignored_as(GROUPS) if not texts_identify(table.present(n))
            ]
            data.given |= dict.fromkeys(names, "category")
            selection = selection.using(names, "category")
        texts = len(selection.used_as("text"))
        return selection, kernel.input_kind(texts, len(selection.used) - texts)

    return read_features(data.X, ys, np.arange(len(data.X)), reader, data.kinds, adapt, one_class)


def table_model(
    estimator: Any, chosen: Preprocessing, data: Dataset, reader: CellReader, scale: bool
) -> TableModel:
    """Return the unfitted model, whose clone would choose the same columns in Python."""
    ignored = {name: "ignore" for name, why in chosen.ignored.items() if why in (ASKED, STRAY)}
    texts = {each.name: "text" for each in chosen.columns if isinstance(each, TextColumn)}
    missing = None if reader.missing is None else sorted(reader.missing)
    kinds = data.kinds | ignored | texts
    return TableModel(estimator, kinds=kinds or None, scale=scale, missing=missing)


def positive_classes(options: TrainOptions, labels: list[Any], outputs: int) -> list[Any]:
    """Return each output's positive class, or None unless it has two. A classifier has `labels`."""
    positives: list[Any] = [None] * outputs
    for at, y in enumerate(labels):
        classes, counts = np.unique(np.array(y.tolist()), return_counts=True)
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
    if isinstance(estimator.kernel, str):
        given["gamma"] = kernel.given.get("gamma")
    fixed = {name: [value] for name, value in given.items() if value is not None}
    if options.search.per_column:
        how["per_column"] = True
    if options.search.tune_kernel:
        return search_over(estimator, fixed, tune_kernel=True, **how)
    if not kernel.is_expression:  # an option fixes a width, even at the class's default
        fixed |= {name: [estimator.get_params()[name]] for name in default_widths(estimator.kernel)}
    return search_over(estimator, fixed | kernel.grid(estimator.kernel), **how)
