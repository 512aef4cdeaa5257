"""The objects that release 0.1.0 pickled: how each was made, its data, and what it is asked."""

from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mercer import SVC, SVCCV, SVR, SVRCV, Certificate, NuSVC, NuSVR, OneClassSVM
from mercer import kernels as k
from mercer.io import TableModel, from_sklearn, load_libsvm_model

from released import user_code

ROWS, QUERIES = 18, 4
_random = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
_classes = np.arange(ROWS + QUERIES) % 3
_numbers = (0.7 * _random.randn(_classes.size, 3) + 1.5 * np.eye(3)[_classes]).round(2)
_texts = ["".join(_random.choice(list("abc" + "abc"[c] * 3), 8)) for c in _classes]
_frame = pd.DataFrame(_numbers, columns=["x", "y", "z"])

SAMPLES = {
    "dense": _numbers,
    "float32": _numbers.astype(np.float32),
    "positive": np.abs(_numbers),
    "sparse": sparse.csr_matrix(np.where(np.abs(_numbers) > 0.4, _numbers, 0)),
    "gram": (_numbers @ _numbers[:ROWS].T + 1) ** 2,
    "frame": _frame,
    "texts": _texts,
    "text table": pd.DataFrame({"message": _texts}),
    "table": pd.DataFrame(
        {
            "mass": [f"{x:.2f} kg".replace(".", ",") for x in _numbers[:, 0]],
            "height": np.where(np.arange(_classes.size) % 10 == 9, np.nan, _numbers[:, 1]),
            "colour": np.array(["red", "green", "blue"])[_numbers.argmax(axis=1)],
            "day": [f"{13 + row % 5}/0{c + 1}/2024" for row, c in enumerate(_classes)],
            "site": "north",
        }
    ),
}
TARGETS = {
    "two": np.where(_classes[:ROWS] == 0, 7, -2),
    "three": np.array(["ant", "bee", "cow"])[_classes[:ROWS]],
    "number": (10 + _numbers @ [2.0, -1.0, 0.5] + _numbers[:, 0] ** 2)[:ROWS],
    None: None,
}


class Case(NamedTuple):
    estimator: Any  # unfitted
    samples: str = "dense"
    target: str | None = "three"

    @property
    def X(self):
        return SAMPLES[self.samples][:ROWS]

    @property
    def y(self):
        return TARGETS[self.target]

    @property
    def queries(self):
        return SAMPLES[self.samples][ROWS:]


COMPOSITE = (
    k.Columns(k.RBF(sigma=2.0), [0, 1]) * k.Laplacian(0.1)
    + 0.1 * k.Normalized(k.Polynomial(2) + k.Exponential(3.0)) ** 2
    + k.Chi2(0.5) * k.Tanimoto()
    + 0.5 * k.Intersection()
    + k.Linear()
    + 1.0
)
_PROBABLE = {"probability": True, "random_state": 0}

FITTED = {
    "svc-two-classes": Case(SVC(C=2, class_weight={7: 2.0}, **_PROBABLE), target="two"),
    "svc-ovo": Case(SVC(decision_function_shape="ovo", **_PROBABLE)),
    "svc-ovr": Case(SVC(multi_class="ovr", **_PROBABLE)),
    "svc-ovr-two-classes": Case(SVC(multi_class="ovr", **_PROBABLE), target="two"),
    "svc-crammer-singer": Case(SVC(multi_class="crammer_singer", kernel="linear")),
    "svc-hard-margin": Case(SVC(C=np.inf, break_ties=True), "float32"),
    "svc-sparse": Case(SVC(kernel="linear", class_weight="balanced"), "sparse"),
    "svc-precomputed": Case(SVC(kernel="precomputed"), "gram"),
    "svc-frame": Case(SVC(kernel="poly", degree=2, coef0=1.0), "frame"),
    "svc-strings": Case(SVC(kernel=k.Normalized(k.Spectrum(2)) + k.Subsequence(2)), "texts"),
    "svc-function": Case(SVC(kernel=user_code.quadratic), target="two"),
    "svc-subclass": Case(user_code.Subclass(kernel=user_code.Cauchy(2.0)), target="two"),
    "nusvc": Case(NuSVC(nu=0.4, **_PROBABLE)),
    "svr": Case(SVR(C=3, epsilon=0.2), target="number"),
    "svr-composite": Case(SVR(kernel=COMPOSITE), "positive", "number"),
    "nusvr": Case(NuSVR(nu=0.3, kernel="linear"), target="number"),
    "one-class": Case(OneClassSVM(nu=0.3), target=None),
    "svccv": Case(SVCCV(Cs=[0.01, 4], gammas=[0.5], cv=3, **_PROBABLE)),
    "svrcv": Case(
        SVRCV(Cs=[1, 8], gammas=[0.25], epsilons=[0.1], cv=KFold(3), scoring="neg_mean_squared_error"),
        target="number",
    ),
    "table-classifier": Case(TableModel(SVC(**_PROBABLE), kinds={"site": "ignore"}), "table"),
    "table-search": Case(
        TableModel(SVRCV(Cs=[1, 8], gammas=[0.1], epsilons=[0.1], cv=3), kinds={"site": "ignore"}),
        "table",
        "number",
    ),
    "table-sparse": Case(TableModel(OneClassSVM()), "sparse", None),
    "table-text": Case(TableModel(SVC(kernel=k.Spectrum(2)), kinds={"message": "text"}), "text table"),
    "feature-map": Case(k.FeatureMap(k.Polynomial(2)), target=None),
    "mercer-expansion": Case(k.MercerExpansion(k.RBF(0.5), 3), target=None),
    "pipeline": Case(make_pipeline(StandardScaler(), SVC(C=5, **_PROBABLE))),
    "grid-search": Case(GridSearchCV(SVC(kernel=k.RBF()), {"kernel__gamma": [0.3, 30]}, cv=2)),
}  # fmt: skip

_LIBSVM_CLASSIFIER = b"""svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 3
total_sv 4
rho 0.1 -0.2 0.05
label 5 1 3
probA -2 -1.5 -3
probB 0.1 0 -0.2
nr_sv 2 1 1
SV
0.25 1 1:1.5 3:0.2
0.75 0 1:1 2:-0.5
-1 0.5 2:1.5
-1 -0.5 1:0.1 3:1.5
"""
_LIBSVM_REGRESSOR = b"""svm_type epsilon_svr
kernel_type polynomial
degree 2
gamma 0.5
coef0 1
nr_class 2
total_sv 2
rho -10
probA 0.75
SV
1 1:1.5 3:0.2
-1 2:1.5
"""
# Estimators that mercer did not fit.
IMPORTED = {
    "libsvm-classifier": lambda: load_libsvm_model(BytesIO(_LIBSVM_CLASSIFIER)),
    "libsvm-regressor": lambda: load_libsvm_model(BytesIO(_LIBSVM_REGRESSOR)),
    "from-sklearn": lambda: from_sklearn(svm.SVC().fit(_numbers[:ROWS], TARGETS["three"])),
}
OTHERS = {
    "unfitted": lambda: SVC(C=3, kernel=k.RBF(0.5), class_weight="balanced"),
    "unfitted-search": lambda: TableModel(SVCCV(Cs=[0.01, 4], gammas=[0.5], cv=3)),
    "kernel": lambda: COMPOSITE + k.Sigmoid(0.1, 0.2) + k.FeatureFunction(user_code.squares),
    "pair-kernel": lambda: k.PairFunction(user_code.shared_letters, is_psd=True),
    "function": lambda: 2 * k.RKHSFunction(k.RBF(0.5), _numbers[:3], [1.0, -2.0, 0.5]),
    "certificate": lambda: SVC().fit(_numbers[:ROWS], TARGETS["three"]).certificate_,
    "report": lambda: k.check_mercer(k.Sigmoid(), [[1.0], [2.0]], feature_map=user_code.squares),
}

METHODS = [
    "predict",
    "decision_function",
    "predict_proba",
    "predict_log_proba",
    "score_samples",
    "transform",
    "eigenfunctions",
    "preprocess",
    "confidence",
]
_CERTIFICATE = "converged kkt_gap dual_objective primal_objective duality_gap convex subproblems"
_REPORT = """is_psd is_symmetric asymmetry min_eigenvalue tolerance violations witness
    feature_map_error feature_map_matches rows n_samples"""
_FITTED = """classes_ class_weight_ coef_ dual_coef_ intercept_ offset_ support_ support_vectors_
    n_support_ n_iter_ fit_status_ shape_fit_ n_features_in_ feature_names_in_ probA_ probB_ margin_
    kernel_ certificate_ laplace_scale_ density_marks_ best_params_ best_score_ best_index_ n_splits_
    refit_time_ cv_results_ ignored_ eigenvalues_ points_"""


def queries_of(name):
    return FITTED[name].queries if name in FITTED else _numbers[ROWS:]


def outputs(model, queries, methods=METHODS):
    return {name: plain(getattr(model, name)(queries)) for name in methods if hasattr(model, name)}


def answers_of(name, thing):
    """Return all that the object shows through public names, as JSON values."""
    if name == "kernel":
        return {"kernel": plain(thing), "gram": plain(thing(SAMPLES["positive"][:3]))}
    if name == "pair-kernel":
        return {"is_psd": thing.is_psd, "gram": plain(thing(["ant", "bat", "bee"]))}
    if name == "function":
        state = _attributes(thing, "kernel points coef")
        return state | {"values": plain(thing(queries_of(name))), "norm": (thing + thing).norm()}
    if name == "report":
        return _attributes(thing, _REPORT) | {"passed": bool(thing)}
    if name.startswith("unfitted") or name == "certificate":
        return plain(thing)
    return _estimator_answers(thing, queries_of(name))


def _estimator_answers(model, queries):
    answers = outputs(model, queries)
    if isinstance(model, GridSearchCV):
        return answers | {"inner": _estimator_answers(model.best_estimator_, queries)}
    if hasattr(model, "steps"):
        return answers | {"inner": _estimator_answers(model[-1], model[:-1].transform(queries))}
    answers |= _attributes(model, _FITTED) | {"parameters": plain(model)}
    if hasattr(model, "functions_"):
        answers["functions_"] = [plain(function(queries)) for function in model.functions_]
    if hasattr(model, "get_feature_names_out"):
        answers["feature names"] = plain(model.get_feature_names_out())
    if hasattr(model, "best_estimator_"):
        answers["best_estimator_"] = plain(model.best_estimator_)
    if isinstance(model, TableModel):
        answers["columns_"] = [column.name for column in model.columns_]
        answers["target_"] = _attributes(model.target_, "name mean scale")
        answers["inner"] = _estimator_answers(model.estimator_, model.preprocess(queries))
    return answers


def _attributes(thing, names):
    return {name: plain(getattr(thing, name)) for name in names.split() if hasattr(thing, name)}


def plain(value):
    if isinstance(value, Certificate):
        return _attributes(value, _CERTIFICATE)
    if hasattr(value, "get_params"):
        return {"class": type(value).__name__} | plain(value.get_params(deep=False))
    if sparse.issparse(value):
        return {"sparse": plain(value.toarray())}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, float):
        return float(f"{value:.11g}")
    if value is None or isinstance(value, int | str):
        return value
    if callable(value):
        return value.__name__
    return [plain(each) for each in value] if hasattr(value, "__len__") else type(value).__name__
