"""`mercer predict` and `mercer evaluate`."""

import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mercer
from mercer import SVC, SVR
from mercer._cli.output import is_formula
from mercer._model.expansion import Expansion
from mercer._tables.read import grid as _grid
from mercer.io import write_libsvm
from mercer.kernels import Spectrum


@pytest.fixture
def model(run, fruit):
    run("train fruit.csv -t kind --ignore price --probability --holdout 0 -o m")
    return mercer.load("m")


def test_the_output_equals_the_model_in_python(run, fruit, model, monkeypatch):
    monkeypatch.setattr(_grid, "CHUNK_CELLS", 200)
    table = run("predict m fruit.csv --probabilities --scores --keep ID").table
    kinds = ["melon", "papaya", "pumpkin"]
    names = [f"{what}_{kind}" for what in ("probability", "score") for kind in kinds]
    assert list(table.columns) == ["id", "prediction", *names]
    assert (table.id.tolist(), table.prediction.tolist()) == (
        fruit.id.tolist(),
        model.predict(fruit).tolist(),
    )
    expected = np.hstack([model.predict_proba(fruit), model.decision_function(fruit)])
    np.testing.assert_allclose(table[names], expected, rtol=0, atol=1e-15)  # by the batch
    lines = run("predict m fruit.csv --json").out.splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == table.prediction.tolist()


def test_every_way_of_saving_gives_the_same_output(run, fruit, model):
    expected = run("predict m fruit.csv --scores").out
    german = (
        fruit.iloc[:, ::-1]
        .rename(columns=str.upper)
        .to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="?", lineterminator="\r\n")
    )
    fruit.to_excel("a.xlsx", startrow=2, startcol=1)
    fruit.to_parquet("a.parquet")
    bare = fruit.drop(columns="kind").to_csv(index=False, header=False)
    for data in (
        f"Ernte 2024\r\n{german}".encode("cp1252"),
        gzip.compress(bare.encode("utf-16")),
        Path("a.xlsx").read_bytes(),
        Path("a.parquet").read_bytes(),
    ):
        assert run("predict m - --scores", stdin=data).out == expected


@pytest.mark.parametrize("kernel", ["learned", "rbf"])
def test_unseen_categories_and_empty_cells_do_not_stop_it(run, fruit, kernel):
    run(f"train fruit.csv -t kind --ignore price --holdout 0 -k {kernel} -o m")
    fruit.assign(farm="West", mass=None).to_csv("new.csv", index=False)
    result = run("predict m new.csv -o out.csv")
    assert (result.out, len(pd.read_csv("out.csv"))) == ("", 90)
    assert "'farm' has 90 cells with a category not seen in training, such as 'West'" in result.err
    assert ("Filled 91 empty cells in 'mass', 'sugar'" in result.err) == (kernel == "rbf")
    assert run("predict m -", stdin=b"mass,sugar,farm,picked\n").out == "prediction\n"


def test_rows_come_out_before_the_input_ends_and_a_failure_keeps_the_old_file(
    run, fruit, model, monkeypatch
):
    monkeypatch.setattr(_grid, "CHUNK_CELLS", 200)
    with open("fruit.csv", "a") as file:
        file.write("1091,12OO,9,North,2024-01-01,melon,1\n")
    result = run("predict m fruit.csv", status=1)
    assert "fruit.csv, line 92, column 'mass': '12OO' is not a number" in result.err
    assert len(result.table) > 50
    Path("out.csv").write_text("old")
    run("predict m fruit.csv -o out.csv", status=1)
    assert Path("out.csv").read_text() == "old"


def test_users_text_stays_text(run):
    labels = ["=A1", "-1", "[red]:smile:", "\x1b[2J"]
    pd.DataFrame({"[b]x": np.arange(40) % 4, "y": labels * 10}).to_csv("a.csv", index=False)
    report = run("train a.csv -t y -C 100").out
    assert all(text in report for text in ("[red]:smile:", "[b]x", "\\x1b[2J"))
    assert "\x1b" not in report
    result = run("predict a.mercer a.csv")
    assert result.table.prediction[:4].tolist() == ["'=A1", *labels[1:]]
    assert "10 cells that a spreadsheet would run" in result.err
    result = run("predict a.mercer a.csv --no-escape")
    assert (result.table.prediction[:4].tolist(), result.err) == (labels, "")


def test_formulas_are_told_from_numbers():
    assert all(map(is_formula, ["=A1", "+A1", "-A1", "@SUM(1)", "-1+1", "\t=1", " =1", "-inf"]))
    assert not any(map(is_formula, ["-1", "+1", "-1.5e3", "-1,5", "-5%", "-", "a=b", "<=50K", ""]))


def test_labels_come_back_as_they_were_written(run):
    for labels in (["007", "010"], ["0.5", "1.5"], ["true", "false"], ["-1", "1"]):
        data = "x,y\n" + "".join(f"{x}.5,{label}\n" for x, label in enumerate(labels)) * 4
        run("train - -t y --holdout 0", stdin=data.encode())
        assert run("predict model.mercer -", stdin=b"x\n0\n2\n").out.split()[1:] == labels
        assert run("evaluate model.mercer - --json", stdin=data.encode()).json["accuracy"] == 1


def test_libsvm_files_of_other_widths_and_bases(run, fruit):
    write_libsvm(fruit[["mass", "price"]], np.arange(90) % 3, "fruit.txt")
    run("train fruit.txt")
    expected = run("predict fruit.mercer - --scores", stdin=b"0 1:1500 2:0\n0 1:0\n").out
    for data in (b"0 1:1500\n0\n", b"0 7:1 1:1500\n0\n", b"1:1500\n1:0\n"):
        assert run("predict fruit.mercer - --scores", stdin=data).out == expected
    assert run("evaluate fruit.mercer fruit.txt --json").json["accuracy"] > 0.9


@pytest.mark.parametrize("width", [2, 2000])
@pytest.mark.parametrize("line", ["predict", "evaluate"])
def test_a_stray_index_zero_does_not_shift_the_features(run, width, line):
    run("train - --holdout 0", stdin=f"1 1:1\n-1 {width}:1\n".encode() * 3)
    result = run(f"{line} model.mercer -", stdin=b"1 1:1\n1 0:1\n", status=1)
    assert "line 2 has an index 0" in result.err
    assert run("predict model.mercer - --zero-based", stdin=b"1 0:1\n").out == "prediction\n1\n"


@pytest.mark.parametrize("at", [0, 2, 5])
@pytest.mark.parametrize("form", ["csv", "no header", "xlsx"])
def test_an_empty_row_gets_its_prediction(run, form, at):
    run("train - -t y --holdout 0", stdin=b"a,b,y\n" + b"1.5,2.5,lo\n9.5,7.5,hi\n" * 5)
    new = pd.DataFrame({"a": [1.5, 9.5] * 3, "b": [2.5, 7.5] * 3})
    new.loc[at] = np.nan
    if form == "xlsx":
        new.to_excel("new", index=False, engine="openpyxl")
    else:
        new.to_csv("new", index=False, header=form == "csv")
    expected = mercer.load("model.mercer").predict(new).tolist()
    assert run("predict model.mercer new").table.prediction.tolist() == expected


def test_a_row_of_a_sheet_counts_though_it_has_no_cells(run):
    run("train - -t y --holdout 0", stdin=b"a,b,y\n" + b"1.5,2.5,lo\n9.5,7.5,hi\n" * 5)
    book = openpyxl.Workbook()
    for row in ["a", "b"], [], [1.5, 2.5], [], [], [9.5, 7.5], [], ["Source: the exchange"]:
        book.active.append(row)
    book.save("new.xlsx")
    labels = run("predict model.mercer new.xlsx").table.prediction.tolist()
    assert (len(labels), labels[1], labels[4]) == (5, "lo", "hi")


def test_only_what_cannot_be_a_row_is_left_out_below_the_table(run):
    run("train - -t y --holdout 0", stdin=b"a,y\n" + b"1,lo\n9,hi\n" * 5)
    top = "name,a\nEni,1\nBP,9\nSAP,1\n"
    for below, more in (
        ("Total,9\n", ["hi"]),
        ("Subtotal,11\nAviva,1\n", ["hi", "lo"]),
        ("Total,11\n", []),
        ("Source: the exchange\n", []),
        (",\n,\n\n", []),
    ):
        result = run("predict model.mercer -", stdin=(top + below).encode())
        assert result.out.split()[1:] == ["lo", "hi", "lo", *more]
    assert len(run("predict model.mercer -", stdin=b"a\n1\n\n9\n\n").out.split()[1:]) == 3


def test_a_model_that_knows_no_names_does_not_take_a_text_for_a_header(run):
    mercer.save(SVC(kernel=Spectrum()).fit(["see you soon", "free cash"], ["ham", "spam"]), "m")
    data = b"free cash\nsee you soon\n"
    assert "--header or --no-header" in run("predict m -", stdin=data, status=1).err
    assert run("predict m - --no-header", stdin=data).out == "prediction\nspam\nham\n"


@pytest.mark.parametrize("width", [2, 2000])
def test_a_libsvm_file_may_have_nothing_but_labels(run, width):
    run("train - --holdout 0", stdin=f"1 {width}:0.5\n-1 {width}:7\n".encode() * 3)
    expected = run("predict model.mercer - --scores", stdin=b"7 1:0\n7 1:0\n").out
    assert run("predict model.mercer - --scores", stdin=b"7\n7 # none\n").out == expected
    assert run("evaluate model.mercer - --json", stdin=b"1\n1\n").json["accuracy"] == 1


def test_a_column_of_values_is_not_taken_for_labels(run):
    run("train - --holdout 0", stdin=b"1 1:0.5\n-1 1:7\n" * 3)
    assert "--delimiter none if" in run("predict model.mercer -", stdin=b"7\n", status=1).err
    assert run("predict model.mercer - --one-based", stdin=b"7\n").out == "prediction\n1\n"
    for option in ("--delimiter none", "--no-header"):
        assert run(f"predict model.mercer - {option}", stdin=b"7\n").out == "prediction\n-1\n"
    run("train - -t y --holdout 0", stdin=b"y,x\n" + b"1,0.5\n-1,7\n" * 3)
    assert run("predict model.mercer -", stdin=b"7\n").out == "prediction\n-1\n"


def test_a_zero_based_model_reads_a_file_that_happens_to_lack_index_zero(run):
    run("train - -e svc -C 100 --holdout 0", stdin=b"1 0:1\n2 1:1\n3 2:1\n")
    assert run("predict model.mercer -", stdin=b"0 1:1\n").out == "prediction\n2\n"
    assert run("predict model.mercer - --one-based", stdin=b"0 1:1\n").out == "prediction\n1\n"
    assert "may count features" in run("predict model.mercer -", stdin=b"0 3:1\n", status=1).err


def test_a_bare_estimator_takes_only_indices_that_show_where_they_start(run):
    mercer.save(SVC(C=100).fit(np.eye(3), [1, 2, 3]), "m")
    assert run("predict m -", stdin=b"0 1:1\n0 3:1\n").out == "prediction\n1\n3\n"
    for data in (b"0 1:1\n", b"0 0:1\n0 3:1\n"):
        assert "--zero-based or --one-based" in run("predict m -", stdin=data, status=1).err
    assert run("predict m - --zero-based", stdin=b"0 1:1\n").out == "prediction\n2\n"


def test_estimators_saved_from_python(run, fruit):
    X = fruit[["price", "mass"]]
    mercer.save(named := SVC().fit(X, fruit.kind), "named")
    assert run("predict named fruit.csv").table.prediction.tolist() == named.predict(X).tolist()
    scores = run("evaluate named fruit.csv -t kind --json").json
    assert scores["accuracy"] == named.score(X, fruit.kind)
    mercer.save(bare := SVR().fit(X.to_numpy(), fruit.id), "bare")
    output = run("predict bare -", stdin=X.to_csv(index=False).encode()).table
    np.testing.assert_array_equal(output.prediction, bare.predict(X.to_numpy()))
    assert "exactly the 2 columns" in run("predict bare fruit.csv", status=1).err
    assert "no value to fill" in run("predict bare -", stdin=b"1,2\n3,\n", status=1).err


def test_evaluate_names_labels_that_the_model_lacks(run, fruit, model):
    fruit.assign(kind=fruit.kind.replace("melon", "lime")).to_csv("new.csv", index=False)
    result = run("evaluate m new.csv --json")
    assert "never saw the labels 'lime'" in result.err
    assert result.json["confusion_matrix"]["labels"] == ["melon", "papaya", "pumpkin", "lime"]
    assert result.json["accuracy"] <= 2 / 3
    assert "but the model's are 'melon'" in run("evaluate m fruit.csv -t farm", status=1).err


def test_evaluate_for_regression_and_one_class(run, fruit):
    run("train fruit.csv -t price -o r")
    expected = mercer.load("r").score(fruit, fruit.price)
    assert run("evaluate r fruit.csv --json").json["r2"] == pytest.approx(expected)
    assert "Residuals" in run("evaluate r fruit.csv").out
    run("train fruit.csv -e one-class --nu 0.2 -o o")
    assert 0 < run("evaluate o fruit.csv --json").json["outlier_share"] <= 0.2


@pytest.mark.parametrize(
    ("line", "stdin", "message"),
    [
        ("predict r -", b"mass,sugar\n1,2\n", "has no column 'farm', 'picked', 'kind'"),
        ("predict r -", b"1,2\n3,5\n", "has no header, so it must have exactly the 6 columns"),
        ("predict r -", b"1 1:2\n", "the model needs a table"),
        ("predict r fruit.csv --probabilities", b"", "Only classifiers"),
        ("predict r fruit.csv --scores", b"", "no --scores"),
        ("predict r absent.csv", b"", "absent.csv: No such file"),
        ("predict fruit.csv r", b"", "fruit.csv is not a"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(run, fruit, line, stdin, message):
    run("train fruit.csv -t price --holdout 0 -o r")
    result = run(line, stdin=stdin, status=1)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert message in result.err


def test_probabilities_and_scores_share_one_evaluation_of_the_kernel(run, model, monkeypatch):
    calls, stream = [], Expansion._stream
    monkeypatch.setattr(Expansion, "_stream", lambda *args: calls.append(1) or stream(*args))
    run("predict m fruit.csv --probabilities --scores")
    assert len(calls) == 1
