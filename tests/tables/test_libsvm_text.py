"""LIBSVM data text."""

import gzip
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.datasets import load_svmlight_file

from mercer.io import DataError, DataWarning, read_libsvm, write_libsvm

from damage import damaged

CLEAN = b"1 1:0.5 3:-2\n-1\n2.5 2:1e3\n"
ROWS = [[0.5, 0, -2], [0, 0, 0], [0, 1000, 0]]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN,
        pytest.param(gzip.compress(CLEAN), id="gzip"),
        CLEAN.replace(b"\n", b" \r\n"),
        CLEAN.replace(b" ", b"\t ").rstrip(),
        CLEAN.decode().encode("utf-16"),
        CLEAN.decode().encode("utf-8-sig"),
        b"# made by hand\n+1 qid:7 3:-2 1:.5 # first\n\n-1 qid:7\n2.5 qid:8 2:1000 3:0\n",
        b"1 0:0.5 2:-2\n-1\n2.5 1:1e3\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*so it is read as zero-based")
def test_each_spelling_gives_the_same_rows(data):
    X, y = read_libsvm(BytesIO(data))
    assert (X.toarray().tolist(), y.tolist()) == (ROWS, [1, -1, 2.5])


def test_a_test_file_is_fitted_to_the_training_width():
    assert read_libsvm(BytesIO(CLEAN), n_features=5)[0].shape == (3, 5)
    with pytest.warns(DataWarning, match="left out 1 value beyond index 2"):
        X, _ = read_libsvm(BytesIO(CLEAN), n_features=2)
    assert X.toarray().tolist() == [row[:2] for row in ROWS]
    assert read_libsvm(BytesIO(CLEAN), zero_based=True)[0].shape == (3, 4)


@pytest.mark.parametrize(
    "options", [{"zero_based": "auto"}, {"n_features": 2.5}, {"n_features": "3"}, {"n_features": 0}]
)
def test_an_option_of_the_wrong_kind_is_refused(options):
    with pytest.raises(ValueError, match=f"'{next(iter(options))}' parameter of read_libsvm"):
        read_libsvm(BytesIO(CLEAN), **options)


def test_a_stray_index_zero_does_not_shift_a_test_file():
    with pytest.raises(DataError, match="line 2 has an index 0.*zero_based=True"):
        read_libsvm(BytesIO(b"1 1:5\n1 0:1 2:7\n"), n_features=3)


@pytest.mark.parametrize("no", [False, np.False_])
def test_an_index_zero_in_a_one_based_file_is_refused_by_the_file_s_name(no, tmp_path):
    (path := tmp_path / "rows").write_text("1 0:2")
    with path.open("rb") as file, pytest.raises(DataError, match="rows, line 1 has an index 0"):
        read_libsvm(file, zero_based=no)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[1, None]], [1], "cannot hold NaN, None"),
        ([[1, 2]], ["yes"], "only numbers: .*'yes'"),
        ([["red", 2]], [1], "only numbers: .*'red'"),
    ],
)
def test_only_numbers_are_written(X, y, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        write_libsvm(X, y, tmp_path / "rows")


def test_labels_and_features_may_be_absent():
    X, y = read_libsvm(BytesIO(b"1:2 2:3\n"))
    assert (X.toarray().tolist(), np.isnan(y).all()) == ([[2, 3]], True)
    assert read_libsvm(BytesIO(b"1\n2\n"))[0].toarray().tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"yes 1:1", "line 2, column 1: 'yes' is not a finite number"),
        (b"1,2 1:1", "several labels"),
        (b"1 1:1 2:x", "line 2, column 3: '2:x' is not index:value"),
        (b"1 1:nan", "not index:value"),
        (b"1 1: 2:3", "column 2: '1:' is not index:value"),
        (b"nan 1: 2 x", "column 3: 'x' is not index:value"),
        (b"1 1:1,5", "not index:value"),
        (b"1 -1:1", "not index:value"),
        (b"1 1:1 7", "column 3: '7'"),
        (b"1 1:1e999", "line 2: feature 1 has a value too large"),
        (b"1e999 1:1", "line 2: the label is too large"),
        (b"1 2:1 1:1 2:3", "line 2: feature 2 appears twice"),
        (b"1 99999999999:1", "line 2: feature 99999999999 is beyond the largest index"),
    ],
)
def test_errors_give_the_place(line, message):
    with pytest.raises(DataError, match=message):
        read_libsvm(BytesIO(b"1 1:1\n" + line))


def test_lines_are_counted_across_chunks():
    with pytest.raises(DataError, match="line 20001, column 2"):
        read_libsvm(BytesIO(b"1 1:1\n#\n" * 10_000 + b"1 x"))


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=FINITE | st.just(0.0)), FINITE)
def test_round_trip_is_exact_and_scikit_learn_agrees(tmp_path_factory, X, label):
    path, y = tmp_path_factory.getbasetemp() / "round-trip", np.full(len(X), label)
    write_libsvm(X, y, path)
    for read in (read_libsvm, load_svmlight_file):
        features, labels = read(path, n_features=X.shape[1], zero_based=False)
        np.testing.assert_array_equal(features.toarray(), X)
        np.testing.assert_array_equal(labels, y)


@pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")
def test_damage_gives_sound_rows_or_a_clear_error():
    refused = 0
    for data in damaged(CLEAN * 3, 600):
        try:
            X, y = read_libsvm(BytesIO(data))
        except DataError:
            refused += 1
        else:
            X.check_format(full_check=True)
            assert (np.isfinite(X.data).all(), X.shape[0]) == (True, len(y))
    assert 100 < refused < 590
