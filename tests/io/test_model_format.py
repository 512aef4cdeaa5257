"""Files of released formats always open, and a damaged file gets a clear error.

The files under fixtures/ are never written again: a new format gets a folder of its own.
"""

import contextlib
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mercer
from mercer.io import DataError
from mercer.io._native import model_file as _container
from mercer.io._native.model_file import read_arrays, write_arrays

FOLDER = Path(__file__).parent / "fixtures" / "version-1"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
METHODS = ("predict", "decision_function", "predict_proba")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("format") / "model.mercer"


def opened(name, path=None):
    kernel = (lambda A, B: A @ B.T) if name == "python-function" else None
    return mercer.load(path or FOLDER / f"{name}.mercer", kernel=kernel)


def samples_of(name):
    samples = ANSWERS[name]["samples"]
    return pd.DataFrame(samples) if isinstance(samples, dict) else np.array(samples)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_version_1_file_gives_its_answers(name):
    model, expected = opened(name), ANSWERS[name]
    assert type(model).__name__ == expected["class"]
    assert model.certificate_.converged == expected["converged"]
    for method in expected.keys() & METHODS:
        answers = getattr(model, method)(samples_of(name))
        if answers.dtype.kind == "f":
            np.testing.assert_allclose(answers, expected[method], rtol=1e-10, atol=1e-12)
        else:
            assert answers.tolist() == expected[method]


def test_version_1_files_keep_what_predictions_do_not_show():
    assert opened("svc-ovo").class_weight_.tolist() == [2, 1, 1]
    assert opened("svc-ovo").shape_fit_ == (12, 2)
    assert opened("svc-crammer-singer").feature_names_in_.tolist() == ["a", "b"]
    assert opened("one-class-from-libsvm").density_marks_[0] == -5
    assert opened("svccv").cv_results_["param_C"].tolist() == [1, 10]
    assert opened("svccv").cv.get_n_splits() == 2
    assert opened("dataframe").support_vectors_.dtypes["n"] == "Int64"
    table = opened("table-svrcv")
    assert (list(table.ignored_), table.target_.name) == (["id"], "price")


@settings(max_examples=200)
@given(st.data())
def test_any_change_to_the_bytes_is_noticed(path, data):
    content = (FOLDER / "svc-ovo.mercer").read_bytes()
    at = data.draw(st.integers(0, 150) | st.integers(0, len(content) - 1))
    flipped = bytes([content[at] ^ data.draw(st.integers(1, 255))])
    start, end = content[:at], content[at + 1 :]
    changes = [start, start + end, start + flipped + end, content + flipped]
    path.write_bytes(data.draw(st.sampled_from(changes)))
    with pytest.raises(DataError, match=r"model\.mercer .*(damaged|empty|newer)"):
        mercer.load(path)


def test_a_newer_format_says_to_upgrade(path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr("mercer.io._native.values.format_of", lambda _: 99)
        future.setattr(_container, "__version__", "9.0")
        mercer.save(opened("nusvr"), path)
    with pytest.raises(DataError, match=r"format 99, from the newer mercer 9\.0.*upgrade"):
        mercer.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([1.5] * 9), "pickle"),
        (b"svm_type c_svc\n", "LIBSVM"),
        (b"a,b\n", "not a mercer"),
    ],
)
def test_other_files_are_named(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(DataError, match=cause):
        mercer.load(path)


def rewrite(name, path, change):
    """Write a fixture again with a sound checksum, after `change(record, arrays)`."""
    arrays = {key: np.array(array) for key, array in read_arrays(FOLDER / f"{name}.mercer").items()}
    record = json.loads(arrays["model"].tobytes())
    change(record, arrays)
    write_arrays(arrays | {"model": np.frombuffer(json.dumps(record).encode(), np.uint8)}, path, 1)


@pytest.mark.parametrize(
    ("name", "field", "value", "cause"),
    [
        ("svc-ovo", "coefficients.functions", 3, "functions must lie in 0 to 2"),
        ("svc-ovo", "coefficients.functions", -1, "functions must lie in 0 to 2"),
        ("svc-ovo", "coefficients.starts", 999, "starts must rise"),
        ("svc-ovo", "coefficients.values", np.nan, "coefficients must be finite"),
        ("svc-ovo", "points", np.inf, "support vectors must be finite"),
        ("svc-ovo", "classes.support_counts", 0, "the classes have"),
        ("svc-ovr", "points.columns", 2, "columns must lie in 0 to 1"),
        ("svc-ovr", "points.starts", 999, "starts must rise"),
        ("nusvc-precomputed", "points", 12, "rows must lie in 0 to 11"),
    ],
)
def test_no_bad_index_or_value_reaches_the_loops(name, field, value, cause, path):
    def change(record, arrays):
        node = record["machine"]
        for key in field.split("."):
            node = node[key]
        arrays[node["tensor"]][1] = value

    rewrite(name, path, change)
    with pytest.raises(DataError, match=cause):
        mercer.load(path)


def test_names_come_only_from_fixed_tables(path):
    rewrite("nusvr", path, lambda record, _: record.update({"class": "load"}))
    with pytest.raises(DataError, match="unknown estimator 'load'"):
        mercer.load(path)
    rewrite(
        "nusvr", path, lambda record, _: record["machine"]["kernel"].update(name="check_kernel")
    )
    with pytest.raises(DataError, match="unknown kernel 'check_kernel'"):
        mercer.load(path)


def places(node):
    for key in range(len(node)) if isinstance(node, list) else list(node):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**70,
    0.5,
    "",
    "1",
    "ovr",
    [],
    [1],
    {},
    {"$": "float", "text": "nan"},
]
ARRAY_CHANGES = [
    lambda array: array.ravel()[1:],
    lambda array: array.ravel()[:0],
    lambda array: array[None],
    lambda array: np.repeat(array, 2),
    lambda array: np.flip(array),
    np.zeros_like,
    lambda array: (array + 5).astype(array.dtype),
    lambda array: (array > 0).astype(np.int8) - 1,
    lambda array: np.full(array.shape, np.nan),
]


@pytest.mark.parametrize("name", ANSWERS)
@given(st.randoms(use_true_random=True))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_well_sealed_file_of_nonsense_is_refused_or_predicts(name, path, random):
    def change(record, arrays):
        (node, key), choice = random.choice(list(places(record))), random.random()
        if choice < 0.4:
            tensor = random.choice(sorted(arrays))
            arrays[tensor] = np.array(random.choice(ARRAY_CHANGES)(arrays[tensor]), order="C")
        elif choice < 0.5:
            del node[key]
        else:
            node[key] = random.choice(ODD_VALUES)

    rewrite(name, path, change)
    try:
        model = opened(name, path)
    except DataError as error:
        assert str(error).startswith(str(path))  # noqa: PT017 - opening is as good an outcome
        return
    for method in METHODS:
        # The model may now want other columns, and then it says so.
        with contextlib.suppress(ValueError):
            if hasattr(model, method):
                assert len(getattr(model, method)(samples_of(name))) == len(samples_of(name))
