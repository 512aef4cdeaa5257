"""The three commands beside LIBSVM's own programs, and beside its library for one-class probabilities."""

import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libsvm import svmutil

from mercer._cli import main
from mercer.io import load_libsvm_model, read_libsvm, write_libsvm

from samples import blobs, mostly_zero, wave


@pytest.fixture
def theirs(run):
    """Run one of LIBSVM's programs in the test's folder, and return what it prints."""
    if not shutil.which("svm-train"):
        if os.environ.get("CI") == "true":
            pytest.fail("LIBSVM's programs are missing: apt-get install libsvm-tools")
        pytest.skip("LIBSVM's programs are not installed")
    return lambda line: (
        subprocess.run(line.split(), capture_output=True, text=True, check=True).stdout
    )


def write_data(svm_type, labels=(7, -2, 3, 0)):
    """Write train and test. Labels come unsorted, and the test rows have a feature more."""
    X, y = wave(260, 4) if svm_type > 2 else blobs(260, len(labels), 4, spread=1.5)
    y = y if svm_type > 2 else np.array(labels)[y]
    X = (X / 3).round(4) * (np.random.default_rng(1).random(X.shape) < 0.8)
    write_libsvm(X[::2, :3], y[::2], "train")
    write_libsvm(X[1::2], y[1::2], "test")


def assert_alike(ours, reference, tolerance):
    """The same words on each line, and numbers that agree."""
    number = r"-?\d+\.?\d*(?:e[-+]\d+)?"
    assert re.sub(number, "N", ours) == re.sub(number, "N", reference)
    found, expected = (np.array(re.findall(number, text), float) for text in (ours, reference))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def results(printed):
    return "\n".join(re.findall(r"(?m)^(?:nu|C|epsilon|obj|nSV|Total nSV) = .*", printed))


def assert_same_predictions(run, theirs, model, b):
    printed = run(f"svm-predict -b {b} test {model} ours.out").out
    assert_alike(printed, theirs(f"svm-predict -b {b} test {model} theirs.out"), 2e-6)
    assert_alike(Path("ours.out").read_text(), Path("theirs.out").read_text(), 2e-6 if b else 1e-10)


@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "", "-t 3 -g 0.1 -r -1"])
@pytest.mark.parametrize(
    ("svm_type", "b"), [(s, b) for s in range(5) for b in (0, 1) if (s, b) != (2, 1)]
)
def test_either_program_predicts_with_either_model(svm_type, b, kernel, run, theirs):
    write_data(svm_type)
    flags = f"-s {svm_type} -b {b} {kernel} -n 0.7"
    run(f"svm-train {flags} train ours")
    theirs(f"svm-train {flags} train theirs")
    for model in ("ours", "theirs"):
        assert_same_predictions(run, theirs, model, b)


@pytest.mark.parametrize(
    ("svm_type", "flags", "labels"),
    [
        (0, "-c 4", (7, -2, 3, 0)),
        (0, "-w-2 3 -w7 0.5 -w-2 2 -h 0 -m 1", (7, -2, 3)),
        (0, "-g 2", (-1, 1)),
        (0, "-m inf", (7, -2, 3)),
        (0, "-w7 inf -g 2", (7, -2, 3)),
        (0, "-n nan -p inf -r inf -d -1", (2, 1)),
        (0, "-g 2", (2, 1)),
        (1, "-n 0.7 -g 3 -w7 5", (7, -2, 3)),
        (2, "-n 0.2 -g 1", (1,)),
        (3, "-p 0.2 -c 3", ()),
        (4, "-n 0.3 -c 2", ()),
    ],
)
def test_training_gives_the_same_lines_and_the_same_file(svm_type, flags, labels, run, theirs):
    write_data(svm_type, labels)
    flags = f"-s {svm_type} -e 1e-9 {flags}"
    printed = run(f"svm-train {flags} train ours").out
    assert_alike(results(printed), results(theirs(f"svm-train {flags} train theirs")), 1e-4)
    # LIBSVM keeps its kernel values in float32, which moves single coefficients the most.
    assert_alike(Path("ours").read_text(), Path("theirs").read_text(), 5e-3)


@pytest.mark.parametrize(
    "flags", ["-s 0 -v 5", "-s 0 -v 200", "-s 1 -n 0.7 -v 3", "-s 3 -v 4", "-s 4 -v 2"]
)
def test_cross_validation_gives_the_same_figures(flags, run, theirs):
    write_data(int(flags[3]), (3, 1, 2))
    printed = run(f"svm-train -q -e 1e-8 {flags} train").out
    assert_alike(printed, theirs(f"svm-train -q -e 1e-8 {flags} train"), 1e-5)
    assert not Path("train.model").exists()


def test_the_label_of_a_weight_may_be_written_as_a_float(run):
    write_data(0)
    assert run("svm-train -w7.0 2 -w-2. 0.5 train") == run("svm-train -w7 2 -w-2 0.5 train")


def test_a_class_without_weight_is_never_predicted(run, theirs):
    write_data(0, (3, 1, 2))
    assert "-w9 has no effect" in run("svm-train -w1 0 -w9 2 -b 1 train ours").err
    assert_same_predictions(run, theirs, "ours", 1)
    assert_same_predictions(run, theirs, "ours", 0)
    assert set(np.loadtxt("ours.out")) == {2, 3}


@pytest.mark.parametrize("flags", ["-s 2 -n 1", "-w1 0", "-w2 0", "-w1 0 -w3 0"])
def test_a_model_with_an_infinite_rho(flags, run, theirs):
    write_data(0, (3, 1, 2))
    theirs(f"svm-train {flags} train theirs")
    assert re.search("rho .*inf", Path("theirs").read_text())
    assert_same_predictions(run, theirs, "theirs", 0)
    model = load_libsvm_model("theirs", n_features=4)
    assert model.predict(read_libsvm("test")[0]).tolist() == np.loadtxt("theirs.out").tolist()


def test_cross_validation_with_probabilities_takes_the_most_probable_class(run):
    write_libsvm(*blobs(60, 3, spread=0.1), "train")
    assert run("svm-train -b 1 -v 3 train").out == "Cross Validation Accuracy = 100%\n"


def test_the_laplace_scale_is_the_same(run, theirs):
    write_data(3)
    printed = (
        do("svm-train -s 3 -b 1 -e 1e-8 train") for do in (lambda line: run(line).out, theirs)
    )
    assert_alike(*(re.search(r"Prob\. model.*\n.*", text)[0] for text in printed), 1e-5)


def test_probabilities_from_our_training_are_near_theirs(run, theirs):
    write_data(0, (5, 2))
    run("svm-train -b 1 train ours")
    theirs("svm-train -b 1 train theirs")
    for model in ("ours", "theirs"):
        theirs(f"svm-predict -b 1 test {model} {model}.out")
    ours, reference = (np.loadtxt(f"{m}.out", skiprows=1)[:, 1] for m in ("ours", "theirs"))
    assert np.abs(ours - reference).max() < 0.08  # the folds differ
    assert "disabled in prediction" in run("svm-predict test ours out").out


def test_one_class_probabilities_agree_with_the_library(run):
    write_data(2)
    (y, X), (y_test, X_test) = map(svmutil.svm_read_problem, ("train", "test"))
    svmutil.svm_save_model("theirs", svmutil.svm_train(y, X, "-q -s 2 -b 1 -n 0.3 -e 1e-9"))
    run("svm-train -s 2 -b 1 -n 0.3 -e 1e-9 train ours")
    for name in ("ours", "theirs"):
        sides, _, chances = svmutil.svm_predict(
            y_test, X_test, svmutil.svm_load_model(name), "-q -b 1"
        )
        run(f"svm-predict -b 1 test {name} out")
        assert Path("out").read_text().startswith("label normal outlier\n")
        np.testing.assert_allclose(np.loadtxt("out", skiprows=1), np.column_stack([sides, chances]))
        # The marks are those of the model's own values, on which the library has the last word.
        values = np.sort(np.ravel(svmutil.svm_predict(y, X, svmutil.svm_load_model(name), "-q")[2]))
        marks = np.array(
            re.search("prob_density_marks (.*)", Path(name).read_text())[1].split(), float
        )
        assert values[0] < marks[0] < marks[4] < 0 < marks[5] < marks[9] < values[-1]


def test_too_few_outliers_give_a_model_without_probabilities(run):
    write_data(2)
    assert "no probabilities" in run("svm-train -s 2 -b 1 -n 0.01 train").err
    assert "-b 1" in run("svm-predict -b 1 test train.model out", status=1).err


@pytest.mark.parametrize("svm_type", [0, 3])
def test_a_precomputed_kernel_goes_by_serial_numbers(svm_type, run, theirs):
    X, y = blobs(45, 3)
    gram = np.exp(-((X[:, None] - X[::2]) ** 2).sum(axis=2))
    lines = [
        f"{y[row]} 0:{row // 2 + 1} "
        + " ".join(f"{j}:{v!r}" for j, v in enumerate(values, 1))
        + "\n"
        for row, values in enumerate(gram.tolist())
    ]
    Path("train").write_text("".join(lines[::2][:2:-1]))  # some of the rows, backwards
    Path("test").write_text("".join(lines[1::2]))
    flags = f"-s {svm_type} -t 4 -e 1e-9"
    printed = run(f"svm-train {flags} train ours").out
    assert_alike(results(printed), results(theirs(f"svm-train {flags} train theirs")), 1e-4)
    assert_same_predictions(run, theirs, "ours", 0)
    assert_same_predictions(run, theirs, "theirs", 0)
    assert_alike(
        run(f"svm-train {flags} -v 3 train").out, theirs(f"svm-train -q {flags} -v 3 train"), 1e-5
    )
    Path("test").write_text("1 0:1 1:0.5\n")
    assert "stop at 1" in run("svm-predict test ours out", status=1).err


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        ("", "4 1:1\n4 1:2\n"),
        ("-b 1", "4 1:1\n4 1:2\n"),
        ("", "1\n2\n1\n"),
        ("", "1 0:1 1:1\n2 0:-1\n1 0:2\n2\n"),
        ("-g 1", "1 90000000:1\n2 5:1\n"),
        ("-s 3 -p 9", "1 1:1\n2 1:2\n"),
        ("-c inf -g 0.1 -e 1e-9", "1 1:1\n2 1:2\n1 1:3\n3 1:5\n"),
        ("-s 3 -c inf -e 1e-9", "1 1:1\n2 1:2\n"),
        ("", "1 1: 0.5 2:\t 3\n2 +1:2\n"),
    ],
    ids=[
        "one class",
        "one class, -b",
        "no features",
        "index 0",
        "a huge index",
        "no support vectors",
        "a hard margin",
        "a hard tube",
        "spaces and signs",
    ],
)
def test_odd_data(flags, data, run, theirs):
    Path("test").write_text(data)
    run(f"svm-train {flags} test ours")
    theirs(f"svm-train {flags} test theirs")
    assert_alike(Path("ours").read_text(), Path("theirs").read_text(), 1e-3)
    run("svm-predict test theirs ours.out")
    theirs("svm-predict test theirs theirs.out")
    assert Path("ours.out").read_text() == Path("theirs.out").read_text()


@pytest.mark.parametrize("data", ["", "nan 1:2\n1 1:1\n-1 1:-3\n"], ids=["empty", "a nan label"])
def test_a_test_file_that_cannot_be_scored_in_full(data, run, theirs):
    Path("train").write_text("1 1:1\n-1 1:-1\n")
    Path("test").write_text(data)
    run("svm-train train model")
    result = run("svm-predict test model ours.out")
    theirs("svm-predict test model theirs.out")
    assert Path("ours.out").read_text() == Path("theirs.out").read_text()
    assert result.out == ("Accuracy = 100% (2/2) (classification)\n" if data else "")
    assert ("1 row with no label" if data else "no rows of data") in result.err
    assert run("svm-scale -s ours test").out == theirs("svm-scale -s theirs test")
    assert Path("ours").read_text() == Path("theirs").read_text()
    assert run("svm-scale -y 0 1 test").out == theirs("svm-scale -y 0 1 test")


def test_only_one_class_training_needs_no_labels(run):
    Path("known").write_text("1 1:1\n1 1:2\n")
    Path("unknown").write_text("NaN 1:1\n1:2\n")
    assert run("svm-train -s 2 unknown").out == run("svm-train -s 2 known").out
    for flags in ("-s 0", "-s 3", "-s 2 -v 2"):
        assert "line 1 has no label" in run(f"svm-train {flags} unknown", status=1).err


def test_an_asymmetric_precomputed_kernel_trains_on_its_symmetric_part(run, theirs):
    X, y = blobs(30)
    gram = np.exp(-((X[:, None] - X) ** 2).sum(axis=2)) + np.eye(30)
    skew = 0.003 * (np.tri(30) - np.tri(30).T)
    skew[[4, 1], [1, 4]] *= 2
    for name, matrix in {"symmetric": gram, "skewed": gram + skew}.items():
        lines = (
            f"{y[i]} " + " ".join(f"{j}:{value!r}" for j, value in enumerate([i + 1, *row])) + "\n"
            for i, row in enumerate(matrix.tolist())
        )
        Path(name).write_text("".join(lines))
    result = run("svm-train -t 4 -e 1e-9 skewed")
    assert "not symmetric: lines 5 and 2" in result.err
    assert_alike(results(result.out), results(theirs("svm-train -t 4 -e 1e-9 symmetric")), 1e-4)
    assert run("svm-train -t 4 -v 3 skewed").err.count("not symmetric") == 1
    assert run("svm-train -t 4 symmetric").err == ""


def test_each_command_is_also_a_script_of_its_own(run, monkeypatch, capsys):
    def script(line):
        monkeypatch.setattr(sys, "argv", line.split())
        assert pkgutil.resolve_name(scripts[sys.argv[0]])() == 0
        return capsys.readouterr().out

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    scripts = project["project"]["scripts"]
    Path("data").write_text("1 1:4\n-1 1:2\n")
    assert script("mercer-svm-scale data") == "1 1:1 \n-1 1:-1 \n"
    assert script("mercer-svm-train -q -h 0 data") == ""
    assert script("mercer-svm-predict data data.model out").startswith("Accuracy = 100%")


@pytest.mark.parametrize("flags", ["", "-l 0", "-l 2 -u 7.5 -y -1 3"])
def test_scaling_gives_the_same_bytes(flags, run, theirs):
    X, _ = mostly_zero(60, 12, 0.5)
    X[:, 2], X[:, 3], X[:, 4] = 5, -X[:, 3], X[:, 4] + 3
    write_libsvm(X[:40, :10], X[:40].sum(axis=1), "train")
    write_libsvm(X[40:], X[40:].sum(axis=1), "test")
    assert run(f"svm-scale {flags} -s ours train").out == theirs(
        f"svm-scale {flags} -s theirs train"
    )
    assert Path("ours").read_text() == Path("theirs").read_text()
    restored = run("svm-scale -r theirs test")
    assert restored.out == theirs("svm-scale -r ours test")
    assert "no range for 2 features" in restored.err


def test_the_three_results_of_the_practical_guide(run, shared_data):
    def accuracy(flags, train, test):
        printed = run(f"svm-train {flags}", train).out
        run("svm-predict", test, f"{Path(train).name}.model", "out")
        correct = (np.loadtxt("out") == np.loadtxt(test, usecols=0)).sum()
        return int(correct), float(re.search(r"obj = (\S+),", printed)[1])

    train, test = shared_data / "svmguide1", shared_data / "svmguide1.t"
    Path("scaled").write_text(run("svm-scale -l -1 -u 1 -s range", train).out)
    Path("scaled.t").write_text(run("svm-scale -r range", test).out)
    assert accuracy("", train, test) == (2677, pytest.approx(-1061.5289, abs=1e-3))
    # The guide has 3846, from LIBSVM at -e 0.001. One row is 0.0002 on the wrong side of the
    # optimum's boundary, and from -e 0.0001 on LIBSVM too gives 3845.
    # At the default tolerance that row may fall on either side.
    assert accuracy("", "scaled", "scaled.t")[1] == pytest.approx(-507.307, abs=1e-3)
    assert accuracy("-e 0.00001", "scaled", "scaled.t") == (3845, pytest.approx(-507.307, abs=1e-3))
    assert accuracy("-c 2 -g 2", "scaled", "scaled.t") == (3875, pytest.approx(-595.596, abs=1e-3))


def test_the_guide_s_second_result_is_the_same_at_the_optimum(run, theirs, shared_data):
    Path("train").write_text(run("svm-scale -s range", shared_data / "svmguide1").out)
    Path("test").write_text(run("svm-scale -r range", shared_data / "svmguide1.t").out)
    run("svm-train -e 0.0001 train ours")
    theirs("svm-train -e 0.0001 train theirs")
    assert run("svm-predict test ours out").out == theirs("svm-predict test theirs out")


def test_quiet_standard_input_and_rows_without_labels(run):
    assert run("svm-train -q - model", stdin=b"1 1:1\n-1 1:-1\n").out == ""
    result = run("svm-predict - model out", stdin=b"1:2\n-1 1:-3\n")
    assert result.out == "Accuracy = 100% (1/1) (classification)\n"
    assert "1 row with no label" in result.err
    assert Path("out").read_text() == "1\n-1\n"
    assert run("svm-predict -q - model /dev/stdout", stdin=b"1 1:2\n").out == "1\n"
    assert "-wi WEIGHT" in run("svm-train --help").out
    assert run("svm-scale", status=1).out.startswith("Usage: mercer svm-scale")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("svm-train -x 1 data", "no option -x"),
        ("svm-train -c", "-c must be followed by COST"),
        ("svm-train -c 2^3 data", "-c takes a number, not '2^3'"),
        ("svm-train -c nan data", "-c must be above 0, not nan"),
        ("svm-train -s 4 -c inf data", "-c must be finite with -s 4"),
        ("svm-train -g inf data", "-g must be finite"),
        ("svm-train -t 1 -d -1 data", "-d must be at least 0"),
        ("svm-train -t 3 -r nan data", "-r must be finite"),
        ("svm-train -s 3 -p inf data", "-p must be finite"),
        ("svm-train -e inf data", "-e must be finite"),
        ("svm-train -v inf data", "-v takes a whole number"),
        ("svm-train -w5.5 2 data", "must carry a class's label"),
        ("svm-train -w5 nan data", "-w5 must be at least 0"),
        ("svm-train -w5 inf -w8 inf data", "Only one class may have the weight inf"),
        ("svm-scale -u inf data", "must be finite"),
        ("svm-train -c 0 data", "-c must be above 0"),
        ("svm-train -s 5 data", "from 0 to 4"),
        ("svm-train -v 1 data", "-v takes a whole number from 2"),
        ("svm-train -wx 2 data", "must carry a class's label"),
        ("svm-train data -c 2", "Options come before the files"),
        ("svm-train data data", "would replace an input"),
        ("svm-predict data model data", "would replace an input"),
        ("svm-scale -s data data", "would replace an input"),
        ("svm-train data nowhere/model", "there is no folder nowhere"),
        ("svm-train absent", "absent: No such file"),
        ("svm-train -s 1 -n 0.9 data", "infeasible for classes 5 (2 rows) and 8 (1 rows)"),
        ("svm-train -t 4 data", "data, line 1: with a precomputed kernel"),
        ("svm-train halves", "halves, line 2: the label 0.5"),
        ("svm-train bare", "bare, line 1 has no label"),
        ("svm-predict data out", "Expected TEST_FILE MODEL_FILE OUTPUT_FILE"),
        ("svm-predict data data out", "data, line 1: '5' has no place"),
        ("svm-scale -l 1 -u 1 data", "-u must be above -l"),
        ("svm-scale -y 1 0 data", "-y takes the lower limit"),
        ("svm-scale -s a -r b data", "only one of them"),
        ("svm-scale -r data data", "a range file has 'x' here"),
        ("svm-scale huge", "huge, line 2: scaling gives no finite value"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(line, cause, run):
    files = {
        "data": "5 1:1\n5 1:2\n8 1:3\n",
        "halves": "1 1:1\n0.5 1:2\n",
        "bare": "1:1\n",
        "huge": "1 1:1e308\n1 1:1\n1 1:-1e308\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    result = run(line, status=1)
    assert cause in result.err
    assert (result.err.count("\n"), result.out) == (1, "")
    assert sorted(os.listdir()) == sorted(files)


@given(
    st.lists(
        st.lists(st.floats(-1e6, 1e6, width=32), min_size=3, max_size=3), min_size=2, max_size=6
    )
)
def test_saved_ranges_scale_as_the_data_did(run, table):
    table = np.array(table)
    write_libsvm(table[:, 1:], table[:, 0], "data")
    assert run("svm-scale -y 0 1 -s range data").out == run("svm-scale -r range data").out


SAMPLES = {
    "range": "y\n0 1\n-3 7.5\nx\n-1 1\n1 0 2\n3 -1e3 4\n",
    "classifier": "svm_type nu_svc\nkernel_type polynomial\ndegree 2\ngamma 0.5\ncoef0 1\nnr_class 3\n"
    "total_sv 3\nrho 1 0 -1\nlabel 5 1 3\nprobA -1 -2 -3\nprobB 0 1 0\nnr_sv 1 1 1\nSV\n"
    "1 1 1:1\n-1 1 2:1 3:2\n-1 -1\n",
    "one class": "svm_type one_class\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 1\nrho 0.5\n"
    "prob_density_marks -5 -4 -3 -2 -1 1 2 3 4 5\nSV\n1 1:1\n",
    "regressor": "svm_type nu_svr\nkernel_type precomputed\nnr_class 2\ntotal_sv 2\nrho 2\nprobA 1\n"
    "SV\n1 0:1\n-1 0:3\n",
}
WORDS = [
    *[
        "",
        " ",
        "\n",
        "\0",
        "#",
        "x",
        "y",
        "SV",
        "rho",
        "label",
        "c_svc",
        "linear",
        "precomputed",
        "é",
    ],
    *["0", "1", "2", "-1", "1.5", "1e308", "-1e308", "1e999", "nan", "2147483647", "9" * 30, "1_0"],
    *["0:0", "1:1", "2:1e308", "0:1e30", "99999999:1", "999999999999:1", ":", "qid:1"],
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
@settings(max_examples=120)
@given(st.data())
def test_a_mutated_model_or_range_file_works_or_gets_one_line(kind, run, capsys, data):
    pieces = re.split(r"(\s)", SAMPLES[kind])
    for _ in range(data.draw(st.integers(0, 2))):
        at = data.draw(st.integers(0, len(pieces) - 1))
        pieces[at : at + data.draw(st.sampled_from([0, 1, 1, 1, 4, 999]))] = [
            data.draw(st.sampled_from(WORDS))
        ]
    Path("file").write_text("".join(pieces), "utf-8")
    Path("data").write_text("1 1:1 2:0.5 3:3\n5 1:-2 4:1\n")
    line = "svm-scale -r file data" if kind == "range" else "svm-predict -b 1 data file out"
    status, (out, err) = main(line.split()), capsys.readouterr()
    assert "warning" not in err
    if status:
        assert "".join(pieces) != SAMPLES[kind]
        assert re.fullmatch(r"(note: .*\n)*error: .*(file|data|overflow|Scale|model).*\n", err)
    else:
        written = out if kind == "range" else Path("out").read_text()
        assert not re.search("nan|inf", written)
        assert len(re.findall(r"(?m)^[-\d]", written)) == 2


def test_a_collapsed_margin_gives_a_score_but_no_model(run):
    random = np.random.default_rng(0)
    write_libsvm(random.normal(size=(100, 2)), random.integers(0, 2, 100), "noise")
    assert "overlap too much for -n 0.1" in run("svm-train -s 1 -t 0 -n 0.1 noise", status=1).err
    assert "Accuracy" in run("svm-train -s 1 -t 0 -n 0.1 -v 2 noise").out
    assert os.listdir() == ["noise"]
