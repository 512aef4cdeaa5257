"""Release 0.1.0's pickles load, give the answers that they gave then, and can still be used."""

import json
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone

import mercer

from released import user_code
from released.cases import FITTED, IMPORTED, OTHERS, answers_of, outputs, queries_of
from released.recorded import assert_holds

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "answers.json").read_text())
# A new fit may calibrate on other folds, so its probabilities are not held.
OF_THE_OPTIMUM = ["predict", "decision_function", "score_samples", "transform"]
WARM = [name for name, case in FITTED.items() if "warm_start" in case.estimator.get_params()]
NOT_FOR_SAVE = {"svc-subclass", "feature-map", "mercer-expansion", "pipeline", "grid-search"}


def loaded(name):
    return joblib.load(HERE / "pickles" / f"{name}.joblib")


def assert_same_optimum(model, name):
    recorded = {
        method: ANSWERS[name][method] for method in OF_THE_OPTIMUM if method in ANSWERS[name]
    }
    assert_holds(outputs(model, queries_of(name), OF_THE_OPTIMUM), recorded, 1e-6)


def test_every_case_has_its_pickle_and_its_answers():
    files = {path.stem for path in (HERE / "pickles").iterdir()}
    assert files == set(ANSWERS) == {*FITTED, *IMPORTED, *OTHERS}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_pickle_gives_the_recorded_answers(name):
    assert_holds(answers_of(name, loaded(name)), ANSWERS[name])


@pytest.mark.parametrize("name", ANSWERS)
def test_a_pickle_can_be_pickled_again(name):
    assert_holds(answers_of(name, pickle.loads(pickle.dumps(loaded(name)))), ANSWERS[name])


@pytest.mark.parametrize("name", [name for name in FITTED | IMPORTED if name not in NOT_FOR_SAVE])
def test_a_pickle_can_be_saved_as_a_model_file(name, tmp_path):
    path, code = tmp_path / "model.mercer", {}
    if name == "svc-function":
        code = {"kernel": user_code.quadratic}
        with pytest.warns(UserWarning, match="quadratic"):
            mercer.save(loaded(name), path)
    else:
        mercer.save(loaded(name), path)
    assert_holds(answers_of(name, mercer.load(path, **code)), ANSWERS[name])


@pytest.mark.parametrize("prepare", [clone, lambda model: model], ids=["cloned", "in place"])
@pytest.mark.parametrize("name", FITTED)
def test_a_pickle_can_be_fitted_again(name, prepare):
    case = FITTED[name]
    assert_same_optimum(prepare(loaded(name)).fit(case.X, case.y), name)


@pytest.mark.parametrize("name", WARM)
def test_a_pickle_can_be_warm_started(name):
    case = FITTED[name]
    warm = loaded(name).set_params(warm_start=True).fit(case.X, case.y)
    cold = clone(case.estimator).fit(case.X, case.y)
    assert_same_optimum(warm, name)
    assert np.sum(warm.n_iter_) < np.sum(cold.n_iter_)


@pytest.mark.parametrize("name", IMPORTED)
def test_an_imported_model_can_be_warm_started_on_other_data(name):
    case = FITTED["svr" if name == "libsvm-regressor" else "svc-ovo"]
    warm = loaded(name).set_params(warm_start=True).fit(case.X, case.y)
    cold = clone(loaded(name)).fit(case.X, case.y)
    assert_holds(*(outputs(model, case.queries, OF_THE_OPTIMUM) for model in (warm, cold)), 1e-6)


@pytest.mark.parametrize("name", ["unfitted", "unfitted-search"])
def test_an_unfitted_pickle_fits_as_a_new_estimator_does(name):
    case = FITTED["svc-frame"]
    old, new = (model.fit(case.X, case.y) for model in (loaded(name), OTHERS[name]()))
    assert outputs(old, case.queries) == outputs(new, case.queries)
