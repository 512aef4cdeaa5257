"""A model reads later files as it read its training file, or says that it cannot."""

import io
from pathlib import Path

import openpyxl
import pytest

import mercer
from mercer.io import DataWarning, TableModel, read_libsvm, read_table

THOUSANDS = "price\ty\n" + "".join(f"{n / 10:.3f}\t{int(n > 50)}\n" for n in range(10, 90, 3))


def predictions(run, data, *options):
    result = run("predict model.mercer -", *options, stdin=data.encode())
    return result.out.split()[1:], result.err


@pytest.mark.parametrize(("more", "options"), [("", ["--decimal", ","]), ("5.914,17\t1\n", [])])
def test_the_decimal_mark_of_training_is_kept(run, more, options):
    run("train - -t y -C 100 --holdout 0", *options, stdin=(THOUSANDS + more).encode())
    labels, notes = predictions(run, "price\n8.000\n2.000\n")
    assert labels == predictions(run, "price\n8000\n2000\n")[0] == ["1", "0"]
    assert "read as 8000, with a decimal comma as in training" in notes
    assert predictions(run, "price\n8000.5\n2000.5\n") == (["1", "0"], "")


def test_the_answers_are_read_with_the_decimal_mark_of_training(run):
    rows = "".join(f"{n},5\t{n}.000\n" for n in range(1, 9))
    run("train - -t y -e svr -k linear --holdout 0", stdin=f"x\ty\n{rows}".encode())
    result = run("evaluate model.mercer - --json", stdin=b"x\ty\n2\t1.500\n7\t6.500\n")
    assert result.json["r2"] > 0.9
    assert "read as 1500, with a decimal comma as in training" in result.err


def test_the_delimiter_and_the_name_of_the_file_reach_its_cells(run):
    Path("a.csv").write_text(THOUSANDS.replace("\t", ";"))
    doubt = "a.csv, line 2, column 'price': '1.000' may be 1 or 1000"
    assert doubt in run("train a.csv -t y", status=1).err
    run("train a.csv -t y --decimal .")
    assert doubt in run("predict a.mercer a.csv", status=1).err


def test_the_command_follows_a_table_models_options(run):
    Path("data").write_text(THOUSANDS)
    table = read_table("data", decimal=",")
    mercer.save(TableModel(mercer.SVC(C=100), decimal=",").fit(table[["price"]], table.y), "m")
    result = run("evaluate m data --json")
    assert (result.json["accuracy"], result.err) == (1, "")


def test_a_percentage_is_the_same_in_a_sheet_and_in_text(run):
    rows = "".join(f"{n}%,{'hi' if n > 50 else 'lo'}\n" for n in range(1, 99, 3))
    run("train - -t y", stdin=f"rate,y\n{rows}".encode())
    book = openpyxl.Workbook()
    book.active.append(["rate", "note"])
    for row, share in enumerate([0.9, 0.07, 0.12345], 2):
        book.active.cell(row, 1, share).number_format = "0.0%"
        book.active.cell(row, 2, share).number_format = '0.0"%"'
    book.save("new.xlsx")
    assert read_table("new.xlsx").to_numpy().tolist() == [[90, 0.9], [7, 0.07], [12.345, 0.12345]]
    assert run("predict model.mercer new.xlsx").out.split()[1:] == ["hi", "lo", "lo"]
    refusal = run("predict model.mercer -", stdin=b"rate\n0.9\n0.1\n", status=1).err
    assert "was in % in training, and has 0.9. Write 90% or 0.9%" in refusal
    assert predictions(run, "rate\n90\n10\n") == (["hi", "lo"], "")
    Path("low.csv").write_text("rate\n0.9%\n0.1%\n")
    run("explain model.mercer low.csv")


def test_thousands_and_millions_are_read_alike_in_any_file(run):
    volumes = [f"{n * 83.5:.2f}K" if n < 12 else f"{n * 0.0835:.2f}M" for n in range(1, 25)]
    rows = "".join(f"{volume},{int(volume[-1] == 'M')}\n" for volume in volumes)
    run("train - -t y -C 100 --holdout 0", stdin=f"volume,y\n{rows}".encode())
    for cell, label in ("500K", "0"), ("1.5M", "1"), ("1500K", "1"), ("500000", "0"):
        assert predictions(run, f"volume\n{cell}\n") == ([label], "")


def test_two_digit_years_are_read_in_the_century_of_training(run):
    rows = "".join(f"31/03/{year},{year / 2}\n" for year in range(40, 100))
    run("train - -t y -e svr -k linear --holdout 0", stdin=f"born,y\n{rows}".encode())
    for cells in "31/03/44\n31/03/60", "1944-03-31\n1960-03-31":
        found = [*map(float, predictions(run, f"born\n{cells}\n")[0])]
        assert found == pytest.approx([22, 30], abs=1)


def test_a_file_with_no_header_may_have_the_target_but_no_other_column(run):
    run("train - -t -1 --holdout 0", stdin=b"0.5,1.5,0\n3.5,0.5,1\n" * 5)
    assert predictions(run, "3.5,0.5\n0.5,1.5\n")[0] == ["1", "0"]
    labels, notes = predictions(run, "3.5,0.5,1\n0.5,1.5,0\n")
    assert (labels, "target and all" in notes) == (["1", "0"], True)
    shifted = run("predict model.mercer -", stdin=b"7,3.5,0.5,1\n9,0.5,1.5,0\n", status=1)
    assert "exactly the 2 columns" in shifted.err


def test_numbers_as_names_are_still_a_header(run):
    run("train - -t y --holdout 0", stdin=b"y,400,410\n" + b"a,0.5,1.5\nb,3.5,0.5\n" * 5)
    assert predictions(run, "400,410\n3.5,0.5\n0.5,1.5\n")[0] == ["b", "a"]


def test_a_category_that_sounds_like_a_total_is_data(run):
    counts = {"Good": 200, "Poor": 200, "Average": 5}
    rows = [f"{word},{n % 7},{word[0]}\n" for word in counts for n in range(counts[word])]
    result = run("train - -t y --holdout 0 --json", stdin="".join(["q,x,y\n", *rows]).encode())
    assert result.json["rows"] == 405
    assert predictions(run, "q,x\nGood,1\nPoor,2\nGood,3\nAverage,4\n")[0] == list("GPGA")
    read_table(io.BytesIO(b"q,x\nAverage,4\n")).to_parquet("new")
    assert run("predict model.mercer new").out == "prediction\nA\n"


@pytest.mark.parametrize("rows", ["a,1\nb,2\nc,3\nTotal,6\n", ",-\na,1\nb,2\nc,3\n"])
def test_all_rows_keeps_what_looks_like_a_total_or_units(run, rows):
    run("train - -t y --holdout 0", stdin=b"q,x,y\n" + b"a,1,0\nb,2,1\nc,3,1\n" * 3)
    labels, notes = predictions(run, f"q,x\n{rows}")
    assert (len(labels), "If it is data, use --all-rows" in notes) == (3, True)
    assert len(predictions(run, f"q,x\n{rows}", "--all-rows")[0]) == 4


def test_a_first_index_that_nothing_shows_is_asked_for(run):
    Path("data").write_text("1 0:1\n2 1:1\n3 2:1\n")
    with pytest.warns(DataWarning, match="zero_based=True for every file"):
        mercer.save(mercer.SVC(C=100).fit(*read_libsvm("data")), "model.mercer")
    assert "--zero-based" in run("predict model.mercer -", stdin=b"0 1:1\n", status=1).err
    assert predictions(run, "0 1:1\n", "--zero-based") == (["2.0"], "")


def test_an_output_name_must_not_promise_another_format(run):
    assert "plain CSV" in run("predict m data -o out.xlsx", status=1).err
