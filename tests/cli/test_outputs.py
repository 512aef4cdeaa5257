"""No output replaces an input, or a file of another kind."""

import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import mercer
from mercer._cli import main
from mercer.io import save_libsvm_model, to_onnx, write_libsvm

from samples import blobs


@pytest.fixture
def files(run):
    """Write data in each format, and a model of it. Return a function that reads every file."""
    X, y = blobs(40)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    os.mkdir("parts")
    table.to_parquet("parts/0.parquet")
    table.to_csv("a.csv", index=False)
    table.to_csv("b.csv", index=False, header=False)
    table.to_csv("b.csv.gz", index=False)
    table.assign(note="a,prediction,b").to_json("b.json", orient="records", lines=True)
    write_libsvm(X, y, "a")
    Path("b").write_text("1\n" + Path("a").read_text())
    run("train a.csv -t y -k rbf --no-scale --holdout 0 -o m")
    run("svm-train a")
    run("svm-predict a a.model labels")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train a.csv -t y -o b.csv", "b.csv exists and is not a model"),
        ("train a.csv -t y -o b.csv.gz", "not a model"),
        ("train - -t y -o a.csv", "not a model"),
        ("train parts -t y -o parts/0.parquet", "in the folder of data"),
        ("train parts -t y -o parts/new", "in the folder of data"),
        ("train a.csv -t y --checkpoint a.csv", "would replace an input"),
        ("train a.csv -t y --checkpoint b.csv", "not a checkpoint"),
        ("train a.csv -t y --checkpoint c -o c.holdout", "different files"),
        ("compress m a.csv --components 3 -o b.csv", "not a model"),
        ("export m -o a.csv", "not a model"),
        ("export m --format libsvm -o a", "not a model"),
        ("predict m - -o a.csv", "not an earlier output"),
        ("predict m a.csv -o b.csv", "not an earlier output"),
        ("predict m a.csv --json -o b.json", "not an earlier output"),
        ("predict m a.csv -o a.model", "not an earlier output"),
        ("predict m parts -o parts/out.csv", "in the folder of data"),
        ("explain m a.csv -o b.csv", "not an earlier output"),
        ("explain m a.csv --background parts -o parts/out.csv", "in the folder of data"),
        ("svm-train a b", "b exists and is not a model"),
        ("svm-train a labels", "not a model"),
        ("svm-predict labels a.model a", "not an earlier output"),
        ("svm-predict a a.model b", "not an earlier output"),
        ("svm-predict a a.model b.csv", "not an earlier output"),
        ("svm-predict a a.model m", "not an earlier output"),
        ("svm-scale -s a b", "not a range file"),
        ("svm-scale -s a.model a", "not a range file"),
    ],
)
def test_a_slip_destroys_nothing(run, files, line, cause):
    before = files()
    said = run(line, stdin=Path("a.csv").read_bytes(), status=1).err
    assert cause in said
    assert "delete" not in said.lower()
    assert files() == before


@pytest.mark.skipif(sys.platform == "win32", reason="links need an administrator there")
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_data_is_not_written_through(run, files, link):
    link("parts/0.parquet", "parts.mercer")
    link("b.csv", "m.png")
    before = files()
    run("train parts -t y", status=1)
    run("plot m a.csv", status=1)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "stream", "mode"),
    [
        ("predict m - -o own.csv", "stdin", "r"),
        ("predict m own.csv", "stdout", "a"),
        ("svm-predict - a.model labels", "stdin", "r"),
        ("svm-scale labels", "stdout", "a"),
    ],
)
def test_a_redirected_stream_counts_as_its_file(
    run, files, monkeypatch, capsys, line, stream, mode
):
    run("predict m a.csv --keep x0 --keep x1 -o own.csv")
    before = files()
    with open(line.split()[-1], mode, encoding="utf-8") as file, monkeypatch.context() as patch:
        patch.setattr(sys, stream, file)
        assert main(line.split()) == 1
    assert "would replace an input" in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize(
    "lines",
    [
        [
            "train a.csv -t y -o out",
            "compress m --components 3 -o out",
            "export m -o out",
            "export m --format libsvm -o out",
            "svm-train -b 1 a out",
        ],
        [
            "predict m a.csv -o out",
            "predict m odd.csv --keep 4 --keep x0 --scores -o out",
            "predict m odd.csv --keep 4 --json -o out",
            "predict several a.csv -o out",
            "explain m a.csv --rows 2 -o out",
            "explain m a.csv --rows 2 --json -o out",
        ],
        [
            "svm-predict a a.model out",
            "svm-predict -b 1 a classes out",
            "svm-predict -b 1 a alarm out",
            "svm-predict a numbers out",
        ],
        ["svm-scale -s out a", "svm-scale -y 0 1 -s out a"],
        ["train parts -t y --checkpoint out -o parts/_model"],
        *([f"plot m a.csv --kind roc -o out.{form}"] for form in ("png", "svg", "pdf")),
    ],
    ids=lambda lines: lines[0],
)
def test_an_output_replaces_an_empty_file_or_one_of_its_kind(run, files, lines):
    pd.read_csv("a.csv").assign(**{'say "a,\nb"': "c\rd"}).to_csv("odd.csv", index=False, quoting=1)
    run("train a.csv -t x0 -t x1 --holdout 0 -o several")
    for options in "-b 1 a classes", "-s 2 -b 1 a alarm", "-s 3 a numbers":
        run(f"svm-train {options}")
    if "--checkpoint" not in lines[0]:
        Path("out").touch()
    for line in [*lines, lines[0]]:
        run(line)


def test_a_model_saved_from_python_replaces_only_a_model(files):
    model, before = mercer.SVC().fit(*blobs(40)), files()
    for save in mercer.save, to_onnx, save_libsvm_model:
        with pytest.raises(FileExistsError, match="a.csv exists and is not a model"):
            save(model, "a.csv")
        assert files() == before
    for save in mercer.save, to_onnx, save_libsvm_model:
        save(model, shutil.copy("m", "copy"))
        assert Path("copy").read_bytes() != Path("m").read_bytes()


def test_no_message_advises_deleting_data_that_was_given_as_a_checkpoint(files):
    with pytest.raises(ValueError, match=r"\)\. Name another file\.$"):
        mercer.SVC().fit(*blobs(40), checkpoint="a.csv")
