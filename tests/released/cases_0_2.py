"""The models, kernels and fits that release 0.2.0 stored, beside those of `cases`."""

import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, RepeatedKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import (
    SVC,
    SVCCV,
    SVR,
    SVRCV,
    Conformal,
    MultiOutput,
    NuSVC,
    NuSVR,
    NystroemSVC,
    NystroemSVR,
    OneClassSVM,
    QuantileSVR,
    SearchCV,
    compress,
    explain,
    feature_weights,
)
from mercer import kernels as k
from mercer.io import TableModel

from released import cases, user_code
from released.cases import QUERIES, ROWS

_many = np.random.RandomState(1).randn(120 + QUERIES, 2).round(2)
SAMPLES = cases.SAMPLES | {
    "many": _many,
    "many in a table": pd.DataFrame(_many, columns=["x", "y"]),
    "mixed": cases.SAMPLES["frame"].assign(message=[t.title() for t in cases.SAMPLES["texts"]]),
}
_number = cases.TARGETS["number"].round(2)  # a checkpoint depends on its last digit
TARGETS = cases.TARGETS | {
    "number": _number,
    "noisy": (_many[:, 0] * (1 + np.roll(_many[:, 1], 1)))[:-QUERIES].round(2),
    "side": np.where(_many[:-QUERIES].prod(axis=1) > 0, "yes", "no"),
    "labels": pd.DataFrame({"sign": cases.TARGETS["two"], "animal": cases.TARGETS["three"]}),
    "tags": np.column_stack([cases.TARGETS["three"] == name for name in ("ant", "bee")]),
    "numbers": pd.DataFrame({"price": _number, "rank": _number.argsort() * 100.0}),
}


class Case(cases.Case):
    @property
    def X(self):
        return SAMPLES[self.samples][:-QUERIES]

    @property
    def y(self):
        return TARGETS[self.target]


def _table(estimator, target, **options):
    return Case(TableModel(estimator, kinds={"site": "ignore"}, **options), "table", target)


def _conformal(estimator, cv=3):
    return Conformal(estimator, 0.7, cv)


_PROBABLE = {"probability": True, "random_state": 0}
_BASIS = {"n_components": 6, "random_state": 0}
_GRID = {"Cs": [1, 8], "gammas": [0.5], "cv": 3}
_NUMBER_GRID = _GRID | {"epsilons": [0.1]}
_REPEATED = RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
_ONE_SPLIT = ShuffleSplit(1, test_size=0.5, random_state=0)
_OPTIONS = {"scale": False, "missing": ["-"], "decimal": ",", "date_order": "dmy"}
_NUMBERS_AND_TEXT = k.Columns(k.RBF(0.3), ["x", "y", "z"]) + k.Columns(k.Spectrum(2), "message")
_FOLDED = k.Normalized(k.Spectrum(2, fold_case=True) + k.Subsequence(2, 0.7, fold_case=True))

FITTED = {
    "quantile": Case(QuantileSVR(quantile=0.8, C=3), target="number"),
    "matern": Case(SVC(kernel=k.Matern(2.0, 2.5) + k.Matern([1.0, 2.0, 3.0], 0.5))),
    "widths": Case(SVR(kernel=k.RBF([0.1, 0.5, 1.0]) * k.Laplacian(0.2)), "frame", "number"),
    "sigmoid": Case(SVC(kernel=k.Sigmoid(0.01, 0.2)), target="two"),
    "folded-strings": Case(SVC(kernel=k.Columns(_FOLDED, "message")), "text table"),
    "numbers-and-text": Case(SVC(kernel=_NUMBERS_AND_TEXT), "mixed"),
    "precomputed-object": Case(NuSVR(kernel=k.Precomputed()), "gram", "number"),
    "block-function": Case(SVC(kernel=k.BlockFunction(user_code.quadratic, is_psd=True) + k.RBF())),
    "pair-function": Case(SVC(kernel=k.PairFunction(user_code.shared_letters, is_psd=True)), "texts"),
    "feature-function": Case(SVR(kernel=k.FeatureFunction(user_code.squares)), target="number"),
    "own-kernel": Case(SVC(kernel=2 * user_code.Cauchy(3.0))),
    "nystroem-svc": Case(NystroemSVC(probability=True, **_BASIS)),
    "nystroem-ovr": Case(NystroemSVC(multi_class="ovr", kernel="linear", **_BASIS), "sparse"),
    "nystroem-svr": Case(NystroemSVR(**_BASIS), "many", "noisy"),
    "nystroem-precomputed": Case(NystroemSVC(kernel="precomputed", **_BASIS), "gram", "two"),
    "threshold": Case(SVCCV(threshold="recall=0.8", **_GRID, **_PROBABLE), "many", "side"),
    "threshold-first-class": Case(SVCCV(threshold="f1", pos_label=-2, **_GRID), target="two"),
    "positive-class": Case(SVCCV(scoring="f1", pos_label=7, **_GRID), target="two"),
    "per-column": Case(SVRCV(per_column=True, **_NUMBER_GRID), "frame", "number"),
    "per-column-classes": Case(SVCCV(per_column=True, **_GRID)),
    "kernel-grid": Case(SVCCV(kernel=k.RBF() + 1, Cs=[1], kernel_grid={"k1__gamma": [0.1, 1]}, cv=3)),
    "leave-one-out": Case(SVRCV(**_NUMBER_GRID | {"cv": LeaveOneOut()}), target="number"),
    "search": Case(SearchCV(NuSVC(), {"kernel": [k.RBF(), k.Matern()], "nu": [0.3]}, cv=3)),
    "search-quantile": Case(SearchCV(QuantileSVR(), {"C": [1, 8]}, cv=_REPEATED), target="number"),
    "search-nystroem": Case(SearchCV(NystroemSVC(**_BASIS), {"C": [1]}, threshold="cost=3"), target="two"),
    "search-own-code": Case(SVCCV(**_GRID | {"cv": user_code.Halves(), "scoring": user_code.hits})),
    "intervals": Case(_conformal(SVR()), target="number"),
    "intervals-error-model": Case(_conformal(SVR(epsilon=1.5)), "many", "noisy"),
    "intervals-nystroem": Case(_conformal(NystroemSVR(**_BASIS)), "many", "noisy"),
    "intervals-search": Case(_conformal(SVRCV(**_NUMBER_GRID), KFold(3)), target="number"),
    "intervals-split": Case(_conformal(NuSVR(), _ONE_SPLIT), target="number"),
    "intervals-pipeline": Case(_conformal(make_pipeline(StandardScaler(), SVR())), target="number"),
    "sets": Case(_conformal(SVC(**_PROBABLE))),
    "sets-own-splitter": Case(_conformal(SVC(multi_class="ovr"), user_code.Halves())),
    "sets-threshold": Case(_conformal(SVCCV(threshold="f1", **_GRID)), target="two"),
    "p-values": Case(_conformal(OneClassSVM(nu=0.2)), "many", None),
    "outputs-labels": Case(MultiOutput(SVC(**_PROBABLE)), "frame", "labels"),
    "outputs-tags": Case(MultiOutput(SVCCV(threshold="f1", **_GRID)), target="tags"),
    "outputs-numbers": Case(MultiOutput(SVR()), target="numbers"),
    "outputs-nystroem": Case(MultiOutput(NystroemSVR(**_BASIS)), target="numbers"),
    "outputs-sets": Case(MultiOutput(_conformal(SVC())), target="labels"),
    "table-array": Case(TableModel(SVC())),
    "table-options": _table(QuantileSVR(), "number", **_OPTIONS),
    "table-mixed": Case(TableModel(SVC(kernel=_NUMBERS_AND_TEXT), kinds={"message": "text"}), "mixed"),
    "table-pipeline": _table(make_pipeline(StandardScaler(), SVC()), "three"),
    "table-nystroem": Case(TableModel(NystroemSVR(**_BASIS)), "many in a table", "noisy"),
    "table-threshold": _table(SVCCV(threshold="f1", **_GRID), "two"),
    "table-intervals": Case(TableModel(_conformal(SVR(epsilon=1.5))), "many in a table", "noisy"),
    "table-sets": _table(_conformal(SVC()), "three"),
    "table-p-values": Case(TableModel(_conformal(OneClassSVM(nu=0.2))), "many in a table", None),
    "table-labels": _table(MultiOutput(SVC()), "labels"),
    "table-outputs-intervals-search": _table(MultiOutput(_conformal(SVRCV(**_NUMBER_GRID))), "numbers"),
}  # fmt: skip

# The options of `mercer train`, on `TRAINING_TABLE`.
TRAINING_TABLE = SAMPLES["table"][:ROWS].assign(
    animal=TARGETS["three"], price=_number, state=np.where(np.arange(ROWS) % 6, "fine", "broken")
)
COMMANDS = {
    "command-classes": "-t animal --ignore price --ignore state --probability --balanced",
    "command-tuned": "-t state --ignore price --ignore animal --tune --threshold f1",
    "command-outputs": "-t animal -t state --ignore price --coverage 0.7",
    "command-intervals": "-t price --ignore animal --ignore state --components 5 --coverage 0.7",
    "command-anomalies": "-e one-class -t state --positive broken --coverage 0.7 "
    "--ignore price --ignore animal",
}

# Each checkpoint holds the finished fit of its case.
_WEIGHTED = SVC(C=2, class_weight={7: 2.0})
CHECKPOINTS = {
    "two-classes": Case(_WEIGHTED, target="two"),
    "ovo": Case(SVC(**_PROBABLE), "frame"),
    "ovr": Case(SVC(multi_class="ovr", kernel="poly"), "float32"),
    "crammer-singer": Case(SVC(multi_class="crammer_singer", kernel="linear"), "sparse"),
    "hard-margin": Case(SVC(C=np.inf)),
    "nusvc": Case(NuSVC(nu=0.4, class_weight="balanced")),
    "svr": Case(SVR(kernel=cases.COMPOSITE), "positive", "number"),
    "nusvr": Case(NuSVR(nu=0.3), target="number"),
    "one-class": Case(OneClassSVM(nu=0.3), target=None),
    "subclass": Case(*cases.FITTED["svc-subclass"]),
    **{n: FITTED[n] for n in ("quantile", "matern", "widths", "folded-strings", "block-function")},
}
DASK_CHECKPOINTS = {name: CHECKPOINTS[name] for name in ("two-classes", "nusvr")}
WEIGHTS = 1.0 + np.arange(ROWS) % 2


def fit_locally(case, checkpoint, **parameters):
    estimator = clone(case.estimator).set_params(**parameters)
    return estimator.fit(case.X, case.y, WEIGHTS, checkpoint=checkpoint)


def fit_on_cluster(case, checkpoint, client, **parameters):
    X, y = (da.from_array(values, chunks=ROWS // 2) for values in (case.X, case.y))
    estimator = clone(case.estimator).set_params(**parameters)
    return mercer.distributed.fit(estimator, X, y, client=client, checkpoint=checkpoint)


def derived(fitted):
    """Yield the name of each thing made from fitted models, that of its samples, and the thing."""
    frame, dense = SAMPLES["frame"], SAMPLES["dense"]
    for name in ("svc-ovo", "svr", "one-class", "threshold", "table-search", "table-classifier"):
        case = (FITTED | cases.FITTED)[name]
        yield f"compressed-{name}", case.samples, compress(fitted[name], 4, X=case.X)
    X, y = SAMPLES["many"][:-QUERIES], TARGETS["noisy"]
    prefit = Conformal(SVR().fit(X[:80], y[:80]), 0.7, "prefit").fit(X[80:100], y[80:100])
    yield "prefit", "many", prefit
    yield "compressed-prefit", "many", compress(prefit, 4, calibration=(X[100:], y[100:]))
    grouped = SVRCV(**_NUMBER_GRID | {"cv": GroupKFold(3)})
    yield (
        "groups",
        "dense",
        grouped.fit(dense[:ROWS], _number, WEIGHTS, groups=np.arange(ROWS) // 2),
    )

    for name in (
        *("svc-ovo", "svc-strings", "svc-frame", "svc-function", "pipeline", "nystroem-svr"),
        *("numbers-and-text", "outputs-labels", "table-search", "table-intervals"),
    ):
        samples = (FITTED | cases.FITTED)[name].samples
        yield f"explanation-{name}", samples, explain(fitted[name], SAMPLES[samples][-2:])
    yield "explanation-selected", "frame", explain(fitted["svc-frame"], frame[-2:]).select()
    yield "parts-of-0.2.0", "dense", {
        "compression_": compress(fitted["svr"], 4).compression_,
        "validation_curve_": fitted["nystroem-svr"].validation_curve_,
        "target_": fitted["table-outputs-intervals-search"].target_,
        "feature_weights": feature_weights(SVC(kernel="linear").fit(frame[:ROWS], TARGETS["two"])),
    }  # fmt: skip
