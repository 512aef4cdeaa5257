"""Any wrapper fits rows in memory on a cluster. The workers are threads of this process."""

import asyncio

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import get_worker
from sklearn import svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from mercer import (
    SVC,
    SVCCV,
    SVR,
    Conformal,
    MultiOutput,
    NystroemSVC,
    NystroemSVR,
    OneClassSVM,
    SearchCV,
)
from mercer._solver.solve import Solver
from mercer._training.nystroem.training import NystroemFit
from mercer.distributed import _partitions, fit
from mercer.io import TableModel

from samples import blobs, wave

slow = pytest.mark.slow
X, NUMBERS = wave(120)
THREE = np.digitize(NUMBERS, np.quantile(NUMBERS, [1 / 3, 2 / 3]))
TWO, GROUPS, WEIGHTS = THREE > 0, np.arange(120) % 40, 1.0 + np.arange(120) % 2
TIGHT, GRID = {"tol": 1e-8}, {"C": [0.1, 3]}
BASIS = NystroemSVR(n_components=8, random_state=0, **TIGHT)


def scaled(estimator):
    return make_pipeline(StandardScaler(), estimator)


def on_worker():
    try:
        return get_worker() is not None
    except ValueError:
        return False


@pytest.fixture
def work(monkeypatch):
    """Collects the ways in which problems were solved."""
    ways = set()

    def watch(owner, name, way):
        method = getattr(owner, name)

        def noted(*args, **options):
            ways.add(way(args[0]))
            return method(*args, **options)

        monkeypatch.setattr(owner, name, noted)

    watch(Solver, "solve", lambda _: "whole" if on_worker() else "driver")
    watch(NystroemFit, "train", lambda _: "whole" if on_worker() else "driver")
    watch(_partitions.Shards, "__init__", lambda _: "rows")
    return ways


def case(estimator, y, ways, marks=()):
    return pytest.param(
        estimator, y, set(ways.split()), id=" ".join(str(estimator).split()), marks=marks
    )


@pytest.mark.parametrize(
    ("estimator", "y", "ways"),
    [
        case(scaled(SVC(**TIGHT)), THREE, "whole"),
        case(TableModel(SVC(**TIGHT)), TWO, "rows"),
        case(MultiOutput(SVR(**TIGHT)), X[:, ::-1] ** 2, "whole"),
        case(Conformal(SVC(**TIGHT), coverage=0.8, cv=2), THREE, "whole"),
        case(
            MultiOutput(SVC(probability=True, random_state=0)), np.c_[TWO, THREE > 1], "whole", slow
        ),
        case(MultiOutput(SVC(**TIGHT)), np.c_[TWO, THREE], "rows whole", slow),
        case(Conformal(OneClassSVM(**TIGHT), cv=2), None, "rows", slow),
        case(Conformal(scaled(SVC(**TIGHT)), coverage=0.8, cv=2), THREE, "whole", slow),
        case(scaled(SVCCV(Cs=[0.1, 3], gammas=[1], cv=2, **TIGHT)), TWO, "rows whole", slow),
        case(SearchCV(scaled(SVC(**TIGHT)), {"svc__C": [0.1, 3]}, cv=2), THREE, "whole"),
        case(GridSearchCV(SVC(**TIGHT), GRID, cv=2), THREE, "whole", slow),
        case(
            TableModel(MultiOutput(Conformal(SearchCV(SVR(**TIGHT), GRID, cv=2), cv=2))),
            X[:, ::-1] ** 2,
            "rows whole",
            slow,
        ),
        # The driver takes the steps between a fixed basis's passes over the shards.
        case(SearchCV(BASIS, GRID, cv=2), NUMBERS, "rows whole driver", slow),
    ],
)
def test_the_workers_fit_what_one_machine_would(local_client, work, estimator, y, ways):
    model = fit(clone(estimator), X, y, client=local_client)
    assert ways <= work <= ways | {"rows", "whole"}
    work.clear()
    local = clone(estimator).fit(X, y)
    assert work == {"driver"}
    methods = "predict decision_function predict_proba predict_interval predict_set p_values"
    for method in (each for each in methods.split() if hasattr(local, each)):
        ours, theirs = getattr(model, method)(X + 0.1), getattr(local, method)(X + 0.1)
        # An interval's width comes from a model of the errors, which has the default tol.
        atol = 1e-3 if method == "predict_interval" else 1e-5
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(np.float64(one), np.float64(other), atol=atol)


def test_weights_groups_and_a_checkpoint_reach_the_last_step(local_client, tmp_path):
    pipeline, path = scaled(SVC(probability=True, random_state=0)), tmp_path / "fit"
    given = {"sample_weight": WEIGHTS, "groups": GROUPS, "checkpoint": path}
    model = fit(clone(pipeline), X, THREE, client=local_client, **given)
    assert path.exists()
    pipeline.fit(X, THREE, svc__sample_weight=WEIGHTS, svc__groups=GROUPS)
    np.testing.assert_array_equal(model.predict_proba(X), pipeline.predict_proba(X))


@slow
@pytest.mark.parametrize("estimator", [SVR(**TIGHT), BASIS], ids=str)
@pytest.mark.parametrize("rows", [X, da.from_array(X, (50, -1))], ids=["memory", "shards"])
def test_any_estimator_takes_groups(local_client, estimator, rows):
    model = fit(clone(estimator), rows, NUMBERS, client=local_client, groups=GROUPS)
    local = clone(estimator).fit(X, NUMBERS, groups=GROUPS)
    np.testing.assert_allclose(model.predict(X), local.predict(X), atol=1e-5)


@slow
def test_what_cannot_be_shared_out_runs_here(local_client, work):
    estimator, gram = NystroemSVC(kernel="precomputed", n_components=2, random_state=0), X @ X.T
    model = fit(clone(estimator), gram, TWO, client=local_client)
    assert work == {"driver"}
    np.testing.assert_array_equal(model.intercept_, estimator.fit(gram, TWO).intercept_)


@slow
def test_each_fit_takes_its_rows_off_the_cluster(local_client):
    held = []

    def noted(rows):
        local_client.sync(asyncio.sleep, 0)  # the client lets go of a future on its own loop
        held.append(len(local_client.futures))
        return rows

    pipeline = make_pipeline(FunctionTransformer(noted), SVR())
    fit(GridSearchCV(pipeline, {"svr__C": [1]}, cv=3), X, NUMBERS, client=local_client)
    assert len(held) == 7
    assert max(held) == 0


def test_refusals(local_client, work, tmp_path):
    with pytest.raises(TypeError, match="one of mercer's estimators"):
        fit(scaled(svm.SVC()), X, TWO, client=local_client)
    with pytest.raises(ValueError, match="Conformal takes no checkpoint"):
        fit(TableModel(Conformal(SVC())), X, TWO, client=local_client, checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match=r"not with TableModel. Pass X.compute"):
        fit(TableModel(SVC()), da.from_array(X), TWO, client=local_client)
    with pytest.raises(ValueError, match="1 class"):
        fit(SVC(), pd.DataFrame(X), 0 * THREE, client=local_client)
    SVC().fit(*blobs(20))
    assert work == {"driver"}  # a failure leaves later fits on this machine
