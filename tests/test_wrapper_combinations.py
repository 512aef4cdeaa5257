"""The wrappers, nested in each other and around each newer estimator, work or say why not."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from onnxruntime import InferenceSession
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import (
    SVC,
    SVCCV,
    SVRCV,
    Conformal,
    MultiOutput,
    NystroemSVC,
    NystroemSVR,
    OneClassSVM,
    QuantileSVR,
    SearchCV,
)
from mercer.io import TableModel, to_onnx
from mercer.kernels import RBF, Columns, Matern, Spectrum

from samples import blobs

X, y = blobs(48, width=3, spread=1.5)
TABLE = pd.DataFrame(X, columns=list("uvw"))
TAGS = np.column_stack([y, X[:, 0] > np.median(X[:, 0])])
WEIGHTS, GROUPS = 1.0 + np.arange(48) % 3, np.arange(48) // 3
METHODS = ("predict", "decision_function", "predict_interval", "predict_set")


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def conformal(model):
    return Conformal(model, 0.8, cv=2)


ESTIMATORS = {
    "quantile": QuantileSVR(quantile=0.3, kernel=Matern([1, 2, 3])),
    "nystroem": NystroemSVR(n_components=8, kernel=RBF([0.1, 0.2, 0.3]), random_state=0),
    "threshold": SearchCV(NystroemSVC(n_components=8), {"C": [2]}, cv=2, threshold="f1"),
}
WRAPPERS = {
    "conformal": conformal,
    "outputs": MultiOutput,
    "table of conformal outputs": lambda model: TableModel(MultiOutput(conformal(model))),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_copy_of_a_wrapped_model_agrees(estimator, wrapper, tmp_path):
    model = WRAPPERS[wrapper](ESTIMATORS[estimator])
    model.fit(TABLE, TAGS if "outputs" in wrapper else y, WEIGHTS)
    expected = {name: getattr(model, name)(TABLE) for name in METHODS if hasattr(model, name)}
    mercer.save(model, tmp_path / "model")
    for copy in mercer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal({name: getattr(copy, name)(TABLE) for name in expected}, expected)
    session = InferenceSession(to_onnx(model).SerializeToString())
    feed = {name: TABLE[name].to_numpy() for name in TABLE} if "table" in wrapper else {"X": X}
    for name, values in expected.items():
        several = isinstance(values, list)
        found = session.run([f"{name}_0", f"{name}_1"] if several else [name], feed)
        np.testing.assert_allclose(found if several else found[0], values, atol=1e-9)
    shares = mercer.explain(model, TABLE[:3])
    values = expected.get("decision_function", expected["predict"])[:3]
    np.testing.assert_allclose(shares.base_values + shares.values.sum(axis=1), values, atol=1e-9)


def test_a_table_model_passes_weights_and_groups_to_a_pipelines_last_step():
    search = SVCCV(Cs=[1], gammas=[1], cv=GroupKFold(2))
    plain = TableModel(search).fit(TABLE, y, WEIGHTS, groups=GROUPS)
    piped = TableModel(make_pipeline("passthrough", search))
    for groups in "groups", "svccv__groups":
        piped.fit(TABLE, y, WEIGHTS, **{groups: GROUPS})
        np.testing.assert_equal(piped.decision_function(TABLE), plain.decision_function(TABLE))
    with config_context(enable_metadata_routing=True):
        assert piped.fit(TABLE, y, groups=GROUPS).estimator_[-1].n_splits_ == 2


@pytest.mark.parametrize("estimator", [scaled(SVC()), KNeighborsClassifier()])
def test_a_table_model_passes_no_weights_unless_it_got_some(estimator):
    assert TableModel(estimator).fit(TABLE, y).predict(TABLE).shape == y.shape


def test_a_nystroem_search_scores_texts_beside_numbers_by_their_names():
    kernel = Columns(Spectrum(2), "text") + Columns(RBF(), ["u", "v"])
    search = SearchCV(NystroemSVR(n_components=8, kernel=kernel), {"C": [1]}, cv=GroupKFold(2))
    search.fit(TABLE.assign(text=np.array(["abab", "cdcd"])[y]), y, groups=GROUPS)
    assert search.best_score_ > 0.5


@pytest.mark.parametrize(
    ("search", "remedy"),
    [
        (SVCCV(gammas=[1]), r"cv=StratifiedGroupKFold\(5\)"),
        (SVRCV(Cs=[1], gammas=[1], epsilons=[0.1], cv=3), r"cv=GroupKFold\(3\)"),
    ],
)
def test_plain_folds_warn_that_they_ignore_the_groups(search, remedy):
    with pytest.warns(UserWarning, match=remedy) as caught:
        grouped = clone(search).fit(X, y, groups=GROUPS)
    assert [each.filename for each in caught] == [__file__]
    assert grouped.best_score_ == clone(search).fit(X, y).best_score_


@cache
def table_after_steps():
    return scaled(TableModel(SVC())).fit(X, y)


@cache
def steps_in_table():
    return TableModel(scaled(SVC())).fit(X, y)


REFUSALS = [
    (lambda: TableModel(MultiOutput(OneClassSVM())).fit(X), "classifiers or regressors"),
    (lambda: mercer.compress(table_after_steps(), 4), "TableModel after other steps"),
    (lambda: mercer.explain(steps_in_table(), X), "Pipeline inside a TableModel"),
    (lambda: to_onnx(steps_in_table()), "Pipeline inside a TableModel"),
]


@pytest.mark.parametrize(("attempt", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_a_refusal_names_the_combination(attempt, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        attempt()
