"""Whatever a release stored opens whole, and shows what it showed then. See `write_archive`."""

import json
import pickle
import subprocess
import sys
import tarfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import skops.io
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mercer

from released import cases, cases_0_2, user_code
from released.recorded import assert_holds
from released.shown import WITH_CODE, outputs, plain, shown

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

HERE = Path(__file__).parent
FITTED = cases.FITTED | cases_0_2.FITTED


def unpacked(release):
    with tarfile.open(HERE / "archives" / f"{release}.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


FILES = {release: unpacked(release) for release in ("0.1.0", "0.2.0")}
ANSWERS = {release: json.loads(FILES[release]["answers.json"]) for release in FILES}


def stored_as(way):
    """Run a test on each file in this folder of each archive."""
    found = [(r, path) for r in FILES for path in FILES[r] if path.startswith(f"{way}/")]
    return pytest.mark.parametrize(("release", "path"), found)


def name_of(path):
    return path.partition("/")[2]


def queries_for(samples):
    return cases_0_2.SAMPLES[samples][-cases.QUERIES :]


def assert_whole(thing, release, path):
    recorded = ANSWERS[release][name_of(path)]
    assert_holds(shown(thing, queries_for(recorded["samples"])), recorded["shown"])


@stored_as("pickle")
def test_a_pickle_opens_whole_and_can_be_pickled_again(release, path):
    thing = pickle.loads(FILES[release][path])
    assert_whole(thing, release, path)
    assert_whole(pickle.loads(pickle.dumps(thing)), release, path)


@stored_as("skops")
def test_a_skops_file_opens_whole(release, path):
    content = FILES[release][path]
    thing = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    assert_whole(thing, release, path)


def contents_of(model_file):
    """The JSON of a model file, with each tensor's values in place of its name."""
    tensors = safetensors.numpy.load(model_file)

    def filled(node):
        return node | {"tensor": tensors[node["tensor"]].tolist()} if "tensor" in node else node

    return json.loads(tensors["model"].tobytes(), object_hook=filled)


@stored_as("mercer")
def test_a_model_file_opens_whole_and_loses_nothing_when_saved_again(release, path, tmp_path):
    (file := tmp_path / "model.mercer").write_bytes(FILES[release][path])
    name = name_of(path)
    model = mercer.load(file, kernel=FITTED[name].estimator.kernel if name in WITH_CODE else None)
    recorded = ANSWERS[release][name]
    assert_holds(shown(model, queries_for(recorded["samples"])), recorded["from file"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A model file cannot hold the Python code")
        mercer.save(model, file)
    assert_holds(contents_of(file.read_bytes()), contents_of(FILES[release][path]))


@stored_as("unfitted")
@pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")
def test_a_pickle_fits_as_a_new_estimator_does(release, path):
    case = FITTED[name := name_of(path)]
    unfitted, fitted = (
        pickle.loads(FILES[release][f"{way}/{name}"]) for way in ("unfitted", "pickle")
    )
    assert_holds(plain(unfitted), ANSWERS[release][name]["unfitted"])
    expected, *found = (
        outputs(model.fit(case.X, case.y), queries_for(case.samples))
        for model in (clone(case.estimator), unfitted, fitted)
    )
    assert_holds(found, [expected, expected])


@pytest.mark.parametrize("release", FILES)
def test_a_search_that_was_loaded_takes_its_code_again(release):
    search, case = pickle.loads(FILES[release]["pickle/loaded-own-code"]), cases.FITTED["svccv"]
    with pytest.raises(ValueError, match="could not hold (Halves|hits). Give it again"):
        search.fit(case.X, case.y)
    search.set_params(cv=user_code.Halves(), scoring=user_code.hits).fit(case.X, case.y)
    assert search.best_score_ == ANSWERS[release]["loaded-own-code"]["shown"]["best_score_"]


def test_a_moved_module_is_found_before_mercer_is_imported():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).scoring)"
    content = FILES["0.1.0"]["pickle/loaded-own-code"]
    printed = subprocess.check_output([sys.executable, "-c", code], input=content)
    assert printed.strip() == b"<not stored: hits>"


def restored(name, folder):
    (folder / "fit").write_bytes(FILES["0.2.0"][f"checkpoint/{name}"])
    return folder / "fit"


def assert_resumed(model, case, name):
    found = {
        "dual_objective": model.certificate_.dual_objective,
        "outputs": outputs(model, queries_for(case.samples)),
    }
    recorded = ANSWERS["0.2.0"][f"checkpoint/{name}"]
    # A checkpoint holds no calibration, so the probabilities are those of a new fit.
    held = {
        method: values for method, values in recorded["outputs"].items() if "proba" not in method
    }
    assert_holds(found, recorded | {"outputs": held}, 1e-6)


@pytest.mark.parametrize("name", cases_0_2.CHECKPOINTS)
def test_a_checkpoint_gives_its_fit_without_a_step(name, tmp_path):
    case = cases_0_2.CHECKPOINTS[name]
    assert_resumed(cases_0_2.fit_locally(case, restored(name, tmp_path), max_iter=0), case, name)


def test_an_unfinished_checkpoint_is_taken_up_where_it_stopped(tmp_path):
    case, checkpoint = cases_0_2.CHECKPOINTS["two-classes"], restored("unfinished", tmp_path)
    with pytest.warns(ConvergenceWarning):
        stopped = cases_0_2.fit_locally(case, checkpoint, max_iter=0)
    # A checkpoint holds no intercept, and away from the optimum its coefficients do not fix one.
    recorded = ANSWERS["0.2.0"]["checkpoint/unfinished"]
    values = stopped.decision_function(queries_for(case.samples))
    assert stopped.certificate_.dual_objective == pytest.approx(recorded["dual_objective"])
    assert np.ptp(values - recorded["outputs"]["decision_function"]) < 1e-6
    assert_resumed(cases_0_2.fit_locally(case, checkpoint), case, "two-classes")


def test_a_checkpoint_of_a_dask_collection_gives_its_fit_without_a_step(local_client, tmp_path):
    for name, case in cases_0_2.DASK_CHECKPOINTS.items():
        checkpoint = restored(f"dask-{name}", tmp_path)
        model = cases_0_2.fit_on_cluster(case, checkpoint, local_client, max_iter=0)
        assert_resumed(model, case, f"dask-{name}")


def test_every_name_that_a_stored_object_imports_is_still_there():
    for path in (HERE / "stored_names.txt").read_text().split():
        module, _, name = path.rpartition(".")
        assert getattr(import_module(module), name).__name__ == name
