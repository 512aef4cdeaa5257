"""X and y of a Dask fit are paired by position, and refused where they show that this is wrong."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from mercer import SVC, SVCCV, SVR, NystroemSVC, OneClassSVM
from mercer.distributed import fit
from mercer.distributed._loading import IndexDigest, check_indexes, have_moved, row_hashes

from samples import blobs

X, y = blobs(120, width=2)
COLUMNS = ["a", "b"]
TABLE = pd.DataFrame(X, columns=COLUMNS).assign(label=y, weight=1.0 + np.arange(120) % 3)
SHUFFLED = TABLE.sample(frac=1, random_state=0)
slow = pytest.mark.slow


def lazy(table, parts=3):
    return dd.from_pandas(table, npartitions=parts, sort=False)


def reordered(table):
    return table.map_partitions(lambda part: part.sample(frac=1), meta=TABLE)


def permuted(array):
    parts = da.from_array(array, 40)
    return parts.map_blocks(
        lambda part: np.random.default_rng().permutation(part), dtype=array.dtype
    )


def case(make, name, quick=False):
    return pytest.param(make, id=name, marks=() if quick else slow)


@pytest.mark.parametrize(
    "make",
    [
        case(lambda: (lazy(SHUFFLED)[COLUMNS], lazy(TABLE, 2)["label"]), "shuffled", quick=True),
        case(lambda: (lazy(TABLE)[COLUMNS], SHUFFLED["label"]), "y in memory"),
        case(lambda: (SHUFFLED[COLUMNS], lazy(TABLE)["label"]), "X in memory"),
        case(lambda: (dd.from_pandas(SHUFFLED[COLUMNS], 3), SHUFFLED["label"]), "sorted by Dask"),
        case(lambda: (lazy(TABLE).sort_values("a")[COLUMNS], lazy(TABLE)["label"]), "sorted"),
        case(lambda: (lazy(TABLE).partitions[[1, 0, 2]][COLUMNS], TABLE["label"]), "partitions"),
        case(lambda: (lazy(TABLE[::2])[COLUMNS], lazy(TABLE[1::2])["label"]), "other rows"),
    ],
)
def test_indexes_that_disagree_are_refused(local_client, make):
    with pytest.raises(ValueError, match=r"X and y do not line up.*reset_index"):
        fit(SVC(), *make(), client=local_client)


@slow
@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (OneClassSVM(), "sample_weight"),
        (NystroemSVC(), "sample_weight"),
        (SVC(probability=True), "groups"),
    ],
)
def test_so_are_those_of_weights_and_groups(local_client, estimator, name):
    with pytest.raises(ValueError, match=f"X and {name} do not line up"):
        fit(estimator, lazy(TABLE)[COLUMNS], y, client=local_client, **{name: SHUFFLED["weight"]})


@slow
def test_and_those_of_a_search(local_client):
    with pytest.raises(ValueError, match="X and y do not line up"):
        fit(SVCCV(), TABLE[COLUMNS], lazy(SHUFFLED)["label"], client=local_client)


def copied(table):
    return table[COLUMNS].values, table["label"].values


@pytest.mark.parametrize(
    "make",
    [
        case(lambda: copied(reordered(lazy(TABLE))), "copied by Dask", quick=True),
        case(lambda: (permuted(X), y), "X alone"),
        case(lambda: (permuted(X), da.from_array(y, 50)), "X beside a lazy y"),
        case(lambda: (X, permuted(y)), "y beside rows in memory"),
        case(
            lambda: (reordered(rows := lazy(TABLE))[COLUMNS].reset_index(drop=True), rows["label"]),
            "with a new index",
        ),
    ],
)
def test_a_random_order_that_is_not_shared_is_refused(local_client, make):
    with pytest.raises(ValueError, match=r"do not line up: . has a random step of its own"):
        fit(SVC(), *make(), client=local_client)


def noisy(array):
    parts = da.from_array(array.astype(float), 40)
    return parts.map_blocks(lambda part: np.random.default_rng().normal(part, 1e-9), dtype=float)


@slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: (lazy(SHUFFLED)[COLUMNS], lazy(SHUFFLED, 7)["label"]),
        lambda: (lazy(SHUFFLED)[COLUMNS], SHUFFLED["label"].to_numpy()),
        lambda: (
            lazy(SHUFFLED)[COLUMNS].reset_index(drop=True),
            lazy(SHUFFLED, 2)["label"].reset_index(drop=True),
        ),
        lambda: (dd.from_pandas(TABLE.set_axis(TABLE.index * 2), 3)[COLUMNS], TABLE["label"]),
        lambda: (noisy(X), noisy(y)),
    ],
)
def test_rows_that_do_line_up_are_fitted(local_client, make):
    model = fit(SVR(tol=1e-6), *make(), client=local_client)
    assert model.certificate_.dual_objective == pytest.approx(
        clone(model).fit(X, y).certificate_.dual_objective, rel=1e-6
    )


def digests(index, ends):
    series = pd.Series(0, index)
    return [
        IndexDigest.of(series.iloc[a:b]) for a, b in zip([0, *ends], [*ends, None], strict=True)
    ]


DAYS = pd.date_range("2024-01-01", periods=6)
PAIRS = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS.as_unit("s"), DAYS.as_unit("ns")),
        (DAYS, range(6)),
        (PAIRS, PAIRS),
        (pd.Index(list("fedcba"), dtype=object), pd.Index(list("fedcba"), dtype="string[pyarrow]")),
        (np.arange(0, -6, -1, np.int32), np.arange(0.0, -6, -1)),
        (pd.array([5, None, 3, 2, 9, 9], "Int64"), [5, np.nan, 3, 2, 9, 9]),
        ([0, 1, 2, 0, 1, 2], [0, 1, 0, 1, 2, 3]),  # as read_csv numbers each block
        ([9, 4, 7, 1, 3, 8], [0, 1, 2, 3, 0, 1]),
    ],
)
def test_indexes_that_agree_or_only_count(first, second):
    assert check_indexes({"X": digests(first, [2, 2, 5]), "y": digests(second, [3])}) is None


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (DAYS, DAYS[::-1]),
        (DAYS, DAYS.shift(1)),
        (PAIRS, PAIRS[::-1]),
        (list("abcdef"), list("abcdfe")),
        (range(6), [1, 0, 2, 3, 4, 5]),
        (range(1, 7), range(2, 8)),
        ([0, 1, 2, 0, 1, 2], [0, 1, 2, 2, 1, 0]),
    ],
)
def test_indexes_that_disagree(first, second):
    with pytest.raises(ValueError, match="do not line up"):
        check_indexes({"X": digests(first, [2, 2, 5]), "y": digests(second, [3])})


@pytest.mark.parametrize(
    "part",
    [
        X,
        X.astype(np.float16).reshape(-1, 2, 1),
        sparse.csr_array(X),
        TABLE.assign(tags=[[0] * n for n in range(120)], text="a").astype({"label": "category"}),
        TABLE["a"],
        np.array(["ab", "cd", "e"]),
        np.array([{1}, {2, 3}, object()]),
        ["ab", "cd", "e"],
    ],
    ids=lambda part: type(part).__name__,
)
def test_rows_of_any_kind_are_seen_to_move(part):
    assert not have_moved(row_hashes(part), part)
    assert not have_moved(row_hashes(part[:0]), part[:0])
    assert have_moved(row_hashes(part), part[::-1])
