"""Parquet cells keep their values, vectors become columns, and a folder of parts is one table."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mercer.io import DataError, read_table


@pytest.fixture
def read(tmp_path):
    def read(columns, int96=False, **options):
        pq.write_table(pa.table(columns), tmp_path / "data", use_deprecated_int96_timestamps=int96)
        return read_table(tmp_path / "data", **options)

    return read


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_decimal_is_not_read_in_the_notation_of_a_text_column(read, options):
    table = read({"a": [Decimal("1.250"), None], "b": ["1,5", "1.250"]}, **options)
    np.testing.assert_array_equal(table, [[1.25, 1.5], [np.nan, 1250]])


@pytest.mark.parametrize("int96", [False, True])
def test_far_dates(read, int96):
    # Old versions of pyarrow write a wrong INT96 for any time before 1970 but midnight.
    dates = [datetime.datetime(9999, 12, 31, 6), datetime.datetime(1500, 1, 1)]
    assert read({"a": pa.array(dates, pa.timestamp("us"))}, int96).a.tolist() == dates


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([b"red", "grün".encode()], pa.binary(), ["red", "grün"]),
        ([b"red", b"\xff\xfe1"], pa.binary(3), ["red", r"\xff\xfe1"]),
        ([b"red"], pa.large_binary(), ["red"]),
        ([Decimal("0E-10"), Decimal("-1E-10")], pa.decimal128(38, 10), [0, -1e-10]),
        ([Decimal("123.456")], pa.decimal256(50, 3), [123.456]),
        ([1.125], pa.float32(), [1.125]),
        ([2**64 - 1], pa.uint64(), [2.0**64]),
        ([datetime.date(9999, 1, 2)], pa.date32(), [datetime.datetime(9999, 1, 2)]),
        ([0], pa.timestamp("s", "Asia/Tokyo"), [datetime.datetime(1970, 1, 1)]),
        ([datetime.time(6, 30)], pa.time32("s"), ["06:30:00"]),
        ([True, None, False], pa.bool_(), [1, 0]),
    ],
)
def test_other_types_beside_a_decimal_comma(read, values, kind, expected):
    table = read({"a": pa.array(values, kind), "b": ["1,5"] * len(values)})
    assert table.a.dropna().tolist() == expected


def test_long_integers_keep_their_digits_beside_a_null(read):
    assert read({"a": [2**60 + 1, None]}, kinds={"a": "category"}).a[1] == str(2**60 + 1)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float64()), pa.list_(pa.int8())]
)
def test_vectors_of_one_length_become_columns(read, kind):
    table = read({"v": pa.array([None, [1, 2], [3, None]], kind), "y": [7, 8, 9]})
    assert list(table) == ["v[0]", "v[1]", "y"]
    np.testing.assert_array_equal(table, [[np.nan, np.nan, 7], [1, 2, 8], [3, np.nan, 9]])


def test_vectors_are_read_in_batches(read, monkeypatch):
    monkeypatch.setattr("mercer._tables.read.grid.CHUNK_CELLS", 60)
    matrix = np.arange(150.0).reshape(50, 3)
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), 3)
    np.testing.assert_array_equal(read({"v": vectors}), matrix)


@pytest.mark.parametrize("cells", [[[1.0, 2.0]] * 2000 + [[1.0]], [["a", "b"]], [{"a": 1}]])
def test_other_structures_are_refused_unless_ignored(read, cells):
    columns = {"v": cells, "y": [1] * len(cells)}
    with pytest.raises(DataError, match="'v' holds lists or other structures"):
        read(columns)
    assert list(read(columns, kinds={"v": "ignore"})) == ["y"]


def test_a_kind_applies_to_every_element_of_a_vector(read):
    assert list(read({"v": [[1, 2]], "y": [3]}, kinds={"V": "ignore"})) == ["y"]


def test_parts_are_read_in_the_order_of_their_numbers(tmp_path):
    for number in range(12):
        part = pd.DataFrame({"x": [number], "code": pd.Categorical([f"{number:03}"])})
        part = part.rename_axis("__null_dask_index__").reset_index()
        part[part.columns[:: -1 if number else 1]].to_parquet(tmp_path / f"part.{number}.parquet")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part.0.parquet.crc").write_text("crc")
    table = read_table(tmp_path)
    assert table.to_dict("list") == {"x": [*range(12)], "code": [f"{n:03}" for n in range(12)]}
    assert table.index.tolist() == [*range(1, 13)]


def test_partition_folders_give_columns(tmp_path):
    columns = {"x": [1.5, 2.5, 3.5], "town": ["La Paz", "Évry", None], "year": [2023, 2024, 2024]}
    pq.write_to_dataset(pa.table(columns), tmp_path / "run=1", partition_cols=["town", "year"])
    table = read_table(tmp_path / "run=1").sort_values("x")
    assert table.astype(object).where(table.notna(), None).to_dict("list") == columns


def test_a_folder_that_is_not_one_table_is_refused(tmp_path):
    with pytest.raises(DataError, match="a folder with no Parquet files"):
        read_table(tmp_path)
    (tmp_path / "notes.csv").write_text("x,y\n1,2\n")
    with pytest.raises(DataError, match="a folder, but not a readable one of Parquet parts"):
        read_table(tmp_path)
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a")
    with pytest.raises(DataError, match="notes.csv is a damaged parquet file"):
        read_table(tmp_path)
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "b")
    with pytest.raises(DataError, match="not parts of one table: only one of them has 'y'"):
        read_table(tmp_path)


@pytest.mark.parametrize("given", ["", "table", "table/data", "table/data/year=2024"])
@pytest.mark.parametrize(
    "log",
    ["_delta_log/0.json", ".hoodie/1.commit", "metadata/v1.metadata.json", "_spark_metadata/0"],
)
def test_a_table_whose_log_says_which_rows_are_current_is_refused(tmp_path, log, given):
    (part := tmp_path / "table/data/year=2024/0.parquet").parent.mkdir(parents=True)
    pq.write_table(pa.table({"x": [1]}), part)
    (entry := tmp_path / "table" / log).parent.mkdir()
    entry.write_text("{}")
    with pytest.raises(DataError, match="may hold rows that were deleted or replaced"):
        read_table(tmp_path / given)
    assert read_table(part).x.tolist() == [1]
