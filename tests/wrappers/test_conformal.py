import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, SVRCV, Conformal, NystroemSVC, NystroemSVR, OneClassSVM
from mercer._estimators.predictor import predictor_of
from mercer.io import TableModel
from mercer.kernels import RBF, Spectrum

ONE_SPLIT = ShuffleSplit(1, test_size=0.5, random_state=0)


def curve(size, seed):
    random = np.random.default_rng(seed)
    X = random.uniform(0, 6, (size, 2))
    return X, np.sin(X[:, 0]) + random.standard_t(4, size) * (0.05 + 0.1 * X[:, 0])


def blobs(size, seed, shares=(0.6, 0.3, 0.1)):
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), size, p=shares)
    return random.normal(size=(size, 3)) + 1.5 * np.eye(3)[y], y


def normal(size, seed):
    return np.random.default_rng(seed).normal(size=(size, 4))


def covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.mark.parametrize("cv", [None, ONE_SPLIT], ids=["folds", "split"])
@pytest.mark.parametrize("size", [60, 400])
def test_intervals_cover_over_seeded_simulations(cv, size):
    X, y = curve(2000, 999)
    shares = [
        covered(Conformal(SVR(), cv=cv).fit(*curve(size, seed)).predict_interval(X), y).mean()
        for seed in range(30)
    ]
    assert 0.885 < np.mean(shares) < 0.93


@pytest.mark.parametrize(
    "estimator",
    [
        SVR(),
        mercer.QuantileSVR(quantile=0.5),
        NystroemSVR(n_components=20, random_state=0),
        SVRCV(Cs=[0.1, 1], gammas=[0.3], epsilons=[0.1]),
        make_pipeline(StandardScaler(), SVRCV(Cs=[1], gammas=[0.5], epsilons=[0.1])),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_intervals_are_wider_where_the_errors_are_larger(estimator):
    model, (X, y) = Conformal(estimator).fit(*curve(1500, 0)), curve(4000, 1)
    intervals, noisy = model.predict_interval(X), X[:, 0] > 3
    assert np.diff(intervals[noisy]).mean() > 1.7 * np.diff(intervals[~noisy]).mean()
    for rows in noisy, ~noisy:
        assert 0.85 < covered(intervals, y)[rows].mean() < 0.96
    np.testing.assert_allclose(intervals.mean(axis=1), model.predict(X), atol=1e-12)


@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut()], ids=str)
def test_few_rows_give_the_textbook_quantile_of_the_errors(cv):
    X, y = curve(49, 0)
    errors = np.abs(y - cross_val_predict(svm.SVR(gamma=0.3, tol=1e-8), X, y, cv=cv))
    model = Conformal(SVR(gamma=0.3, tol=1e-8), 0.8, cv).fit(X, y)
    np.testing.assert_allclose(np.diff(model.predict_interval(X)), 2 * np.sort(errors)[39], 1e-4)


def test_a_step_that_reads_the_target_is_refitted_in_each_fold():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1090, 2000)), random.normal(size=1090)
    model = Conformal(make_pipeline(SelectKBest(f_regression, k=30), SVR())).fit(X[:90], y[:90])
    assert covered(model.predict_interval(X[90:]), y[90:]).mean() > 0.82


def test_groups_stay_in_one_fold():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(200), 5)
    X, y = random.normal(size=(200, 5))[groups], random.normal(size=200)[groups]
    X += random.normal(0, 0.01, X.shape)  # or they would be found as copies
    model = Conformal(SVR(C=100, gamma=2))
    for given, least, most in (None, 0, 0.3), (groups[:500], 0.8, 1):
        model.fit(X[:500], y[:500], groups=given)
        assert least < covered(model.predict_interval(X[500:]), y[500:]).mean() < most


def test_weights_say_which_rows_the_coverage_is_for():
    random = np.random.default_rng(0)
    wide = random.random(3000) < 0.2
    X, y = random.normal(size=(3000, 1)), random.normal(size=3000) * np.where(wide, 5, 1)
    weights = np.where(wide, 10.0, 0.1) * (random.random(3000) < 0.9)
    model = Conformal(SVR(C=0.1)).fit(X[:1500], y[:1500], weights[:1500])
    hits = covered(model.predict_interval(X[1500:]), y[1500:])
    assert 0.84 < np.average(hits, weights=weights[1500:]) < 0.96


@pytest.mark.parametrize("cv", [None, ONE_SPLIT, "prefit"], ids=["folds", "split", "prefit"])
def test_a_precomputed_kernel(cv):
    (X, y), (new, truth), kernel = curve(400, 0), curve(2400, 1), RBF(0.3)
    estimator, given = SVR(kernel="precomputed"), (kernel(X), y)
    if cv == "prefit":
        estimator, given = estimator.fit(*given), (kernel(new[:400], X), truth[:400])
    intervals = Conformal(estimator, cv=cv).fit(*given).predict_interval(kernel(new[400:], X))
    assert 0.84 < covered(intervals, truth[400:]).mean() < 0.96


def test_sparse_rows_and_strings():
    X, y = curve(300, 0)
    dense = Conformal(SVR(tol=1e-8)).fit(X, y).predict_interval(X)
    found = (
        Conformal(SVR(tol=1e-8)).fit(sparse.coo_array(X), y).predict_interval(sparse.csr_array(X))
    )
    np.testing.assert_allclose(found, dense, atol=0.02)
    texts = ["".join(np.random.default_rng(seed).choice([*"abc"], 12)) for seed in range(600)]
    counts = np.array([text.count("a") for text in texts]) + normal(600, 0)[:, 0]
    model = Conformal(SVR(kernel=Spectrum(2))).fit(texts[:300], counts[:300])
    assert 0.8 < covered(model.predict_interval(texts[300:]), counts[300:]).mean() < 0.98


@pytest.mark.parametrize(
    ("estimator", "cv"),
    [
        (SVC(), None),
        (SVC(multi_class="ovr"), ONE_SPLIT),
        (SVC(multi_class="crammer_singer"), None),
        (NystroemSVC(n_components=15, random_state=0), 3),
        (make_pipeline(StandardScaler(), SVC()), None),
    ],
    ids=["ovo", "ovr", "crammer-singer", "nystroem", "pipeline"],
)
def test_sets_cover_each_class_over_seeded_simulations(estimator, cv):
    (X, y), shares, sizes = blobs(3000, 999), [], []
    for seed in range(12):
        model = Conformal(estimator, cv=cv).fit(*blobs(400, seed))
        sets = model.predict_set(X)
        assert sets[np.arange(y.size), model.predict(X)].all()
        shares.append([sets[y == label, label].mean() for label in range(3)])
        sizes.append(sets.sum(axis=1).mean())
    assert (np.mean(shares, axis=0) > 0.875).all()
    assert 1.1 < np.mean(sizes) < 2.2  # chance alone would need 2.7


def test_classes_that_are_too_rare_share_a_cut_or_are_always_included():
    X, y = blobs(300, 0, (0.5, 0.5))
    y[:5] = 2
    with pytest.warns(UserWarning, match="every set will include '2'"):
        assert Conformal(SVC()).fit(X, y).predict_set(X)[:, 2].all()
    y[5:10] = 3
    sets = Conformal(SVC(), cv=3).fit(X, y).predict_set(X)
    assert sets[:10, 2:].mean() > 0.8
    assert not sets[:, 2:].all()


@pytest.mark.parametrize("cv", [None, ONE_SPLIT], ids=["folds", "split"])
@pytest.mark.parametrize(("nu", "gamma"), [(0.5, "scale"), (0.02, 0.05), (0.1, 8)])
def test_the_false_alarm_rate_holds_over_seeded_simulations(cv, nu, gamma):
    X, rates = normal(2000, 999), []
    for seed in range(25):
        model = Conformal(OneClassSVM(nu=nu, gamma=gamma), 0.95, cv).fit(normal(300, seed))
        p, alarms = model.p_values(X), model.predict(X) == -1
        np.testing.assert_array_equal(alarms, p <= 0.05 + 1e-12)
        np.testing.assert_array_equal(alarms, model.decision_function(X) < 0)
        assert (model.predict(X[:5] + 10) == -1).all()
        rates.append([alarms.mean(), np.mean(p <= 0.2)])
    np.testing.assert_allclose(np.mean(rates, axis=0), [0.05, 0.2], rtol=0.2)


def test_p_values_are_ranks_and_leave_the_given_model_alone():
    fitted, held, X = OneClassSVM().fit(normal(100, 0)), normal(99, 1), normal(50, 2)
    before, model = fitted.decision_function(X), Conformal(fitted, cv="prefit").fit(held)
    ranks = (fitted.score_samples(held) <= fitted.score_samples(X)[:, None]).sum(axis=1)
    np.testing.assert_allclose(model.p_values(X), (1 + ranks) / 100)
    np.testing.assert_array_equal(fitted.decision_function(X), before)
    np.testing.assert_allclose(np.sort(model.p_values(held)), np.arange(2, 101) / 100)  # ties count
    expected = model.p_values(X)
    fitted.fit(X)
    np.testing.assert_array_equal(model.p_values(X), expected)


@pytest.mark.parametrize("cv", [None, ONE_SPLIT], ids=["folds", "split"])
def test_labelled_anomalies_tune_a_one_class_model_and_are_not_learnt(cv):
    def ring(size, seed):
        points = normal(size, seed)
        return points[:, :2] / np.linalg.norm(points[:, :2], axis=1)[:, None] + 0.05 * points[:, 2:]

    inside, search = 0.2 * normal(60, 5)[:, :2], mercer.SearchCV(OneClassSVM())
    X, y = np.vstack([ring(400, 0), inside[:10]]), np.repeat([1, -1], [400, 10])
    model = Conformal(search, cv=cv).fit(X, y)
    assert model.support_.max() < 400
    assert model.estimator_.cv is None
    new = np.vstack([ring(1000, 1), inside[10:]])
    assert roc_auc_score(np.arange(1050) < 1000, model.p_values(new)) > 0.98
    assert 0.05 < np.mean(model.predict(new[:1000]) == -1) < 0.16


CASES = {
    "predict_interval": (SVRCV(Cs=[1], gammas=[0.3], epsilons=[0.1]), *curve(300, 0)),
    "predict_set": (SVCCV(Cs=[1], gammas=[0.3], threshold="f1"), *blobs(200, 0, (0.7, 0.3))),
    "p_values": (OneClassSVM(), normal(100, 0), None),
}


@pytest.mark.parametrize("method", CASES)
@pytest.mark.parametrize("table", [False, True])
def test_files_and_pickles_keep_it_whole(method, table, tmp_path):
    estimator, X, y = CASES[method]
    model, X = Conformal(estimator, 0.8, KFold(3)), pd.DataFrame(X).add_prefix("x")
    model = TableModel(model) if table else model
    with pytest.raises(NotFittedError):
        getattr(model, method)(X)
    with pytest.raises(NotFittedError):
        model.predict(X)
    mercer.save(model.fit(X, y), tmp_path / "m")
    assert [name for name in CASES if hasattr(model, name)] == [method]
    for other in (
        mercer.load(tmp_path / "m"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(X, y),
    ):
        for name in method, "predict":
            np.testing.assert_array_equal(getattr(other, name)(X), getattr(model, name)(X))
        assert other.certificate_.converged


def test_a_table_models_intervals_are_in_the_targets_units():
    (X, y), (new, truth) = curve(500, 0), curve(2000, 1)
    model = TableModel(Conformal(SVR())).fit(pd.DataFrame(X), 1e4 * y + 5e5)
    assert (
        0.85 < covered(model.predict_interval(pd.DataFrame(new)), 1e4 * truth + 5e5).mean() < 0.95
    )


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (Conformal(SVR(), 90), 50, "a share above 0 and below 1"),
        (Conformal(SVR(), cv="split"), 50, "a number of folds, a splitter, 'prefit'"),
        (Conformal(SVR(), cv="prefit"), 50, "not fitted"),
        (Conformal(svm.SVR()), 50, "one of mercer's"),
        (Conformal(TableModel(SVR())), 50, r"TableModel\(Conformal\(SVR\(\)\)\)"),
        (Conformal(SVR(), 0.99), 98, "needs at least 99 held-out rows, and there are 98"),
        (Conformal(OneClassSVM()), 8, "needs at least 9 held-out rows"),
        (Conformal(SVR(C=-1)), 50, "'C' parameter"),
    ],
)
def test_mistakes_are_named(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*curve(rows, 0))


def test_a_class_that_only_the_held_out_rows_have_is_refused():
    X, y = blobs(200, 0)
    with pytest.raises(ValueError, match="the class 2, which the estimator was not fitted on"):
        Conformal(SVC().fit(X[y < 2], y[y < 2]), cv="prefit").fit(X + 0.1, y)


def test_compression_comes_before_calibration():
    X, y = curve(600, 0)
    model = Conformal(SVR()).fit(X[:300], y[:300])
    with pytest.raises(ValueError, match="would void this model's coverage"):
        mercer.compress(model, 10)
    small = Conformal(mercer.compress(model.estimator_, 10), cv="prefit").fit(X[300:], y[300:])
    new, truth = curve(2000, 1)
    assert 0.85 < covered(small.predict_interval(new), truth).mean() < 0.95


@pytest.mark.parametrize(
    "model",
    [
        Conformal(SVR()),
        make_pipeline(StandardScaler(), Conformal(SVR())),
        Conformal(make_pipeline(StandardScaler(), SVR())),
        TableModel(Conformal(SVR())),
    ],
)
def test_compress_calibrates_the_smaller_model(model):
    (X, y), (held, known), (new, truth) = curve(600, 0), curve(1500, 1), curve(3000, 2)
    model = clone(model).fit(X, 3 * y + 7)
    # So few points that the original's intervals would be far too narrow.
    small = mercer.compress(model, 2, X=X, calibration=(held, 3 * known + 7))
    outer = small[-1] if hasattr(small, "steps") else small
    intervals = outer.predict_interval(small[0].transform(new) if outer is not small else new)
    assert 0.87 < covered(intervals, 3 * truth + 7).mean() < 0.93
    ones = [predictor_of(each).outputs[0] for each in (small, model)]
    sizes = [len(pickle.dumps((one.estimator, one.conformal.error_model))) for one in ones]
    assert sizes[0] < sizes[1] / 3
    assert len(pickle.dumps(small)) < sizes[0] + 16 * len(held) + 2000  # the held-out scores


def test_a_compressed_alarm_keeps_its_rate_and_its_bound():
    X, held, new = np.random.default_rng(0).normal(size=(3, 2000, 2))
    model = Conformal(OneClassSVM(), coverage=0.95).fit(X)
    small = mercer.compress(model, 5, calibration=(held, None))
    assert 0.03 < np.mean(small.predict(new) == -1) < 0.07
    change = np.abs(small.decision_function(new) - model.decision_function(new)).max()
    assert change <= small.compression_.error_bound[0]


def test_calibration_rows_are_checked():
    X, y = curve(300, 0)
    model = Conformal(SVR()).fit(X, y)
    with pytest.raises(ValueError, match="are rows that the model was fitted on"):
        mercer.compress(model, 5, calibration=(X, y))
    with pytest.raises(ValueError, match="a pair"):
        mercer.compress(model, 5, calibration=X)
    with pytest.raises(ValueError, match="only for a Conformal model"):
        mercer.compress(model.estimator_, 5, calibration=(X, y))


def test_intervals_on_housing_cover_in_every_quartile(shared_data):
    table = pd.read_csv(shared_data / "housing.csv.gz").drop(columns="ocean_proximity").dropna()
    table = table.sample(frac=1, random_state=0)
    y = table.pop("median_house_value").to_numpy() / 1e5
    X = StandardScaler().fit_transform(table)
    model = Conformal(SVR(C=10, gamma=0.3)).fit(X[:16000], y[:16000])
    hits = pd.Series(covered(model.predict_interval(X[16000:]), y[16000:]))
    assert 0.88 <= hits.mean() <= 0.92
    assert hits.groupby(pd.qcut(model.predict(X[16000:]), 4).codes).mean().min() >= 0.86


def test_a_pipeline_takes_weights_under_metadata_routing():
    X, y = curve(100, 0)
    model = Conformal(make_pipeline(StandardScaler(), SVR()))
    expected = clone(model).fit(X, y, 1 + X[:, 0]).predict_interval(X)
    with sklearn.config_context(enable_metadata_routing=True):
        np.testing.assert_array_equal(model.fit(X, y, 1 + X[:, 0]).predict_interval(X), expected)


def test_a_search_with_listed_folds_inside_one_split():
    X, y = curve(200, 0)
    search = mercer.SearchCV(SVR(), {"C": [0.001, 1]}, cv=list(KFold(3).split(X)))
    assert Conformal(search, cv=ONE_SPLIT).fit(X, y).best_params_ == {"C": 1}
