"""What all the commands share, and `check-kernel`."""

import errno
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.dom import minidom

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._cli import main


def test_help_and_imports_load_nothing_heavy():
    script = (
        "import sys, mercer.io; from mercer._cli import main; main(['--help']); main(['train', '-h']);"
        "print({'numpy', 'pandas', 'sklearn', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"check-kernel" in output
    assert output.splitlines()[-1] == b"set()"


def test_svm_scale_loads_no_pandas():
    script = "import sys, mercer._cli.libsvm.scale; sys.exit('pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_version_and_misuse(run):
    assert run("--version").out == f"mercer {mercer.__version__}\n"
    assert "Usage" in run("").out
    assert run("trian", status=2).err.count("\n") == 1
    assert "--tol" in run("train a.csv --tol x", status=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "plot m fruit.csv -t kind -t price",
            "--target takes one value, but got 'kind' and 'price'",
        ),
        ("train fruit.csv -t kind --cost=1 -C2", "--cost takes one value, but got 1.0 and 2.0"),
        ("train fruit.csv -t kind -k rbf -k linear -k rbf", "--kernel takes one value"),
        ("train fruit.csv -t kind --header --no-header", "--header and --no-header contradict"),
        ("predict m fruit.csv -o a.csv -o b.csv", "--output takes one value"),
        ("evaluate m fruit.csv --decimal . --decimal ,", "--decimal takes one value"),
        ("plot m fruit.csv --kind gram --kind regions", "--kind takes one value"),
        ("export m --format onnx --format libsvm", "--format takes one value"),
        ("check-kernel fruit.csv --rows 5 --rows 6", "--rows takes one value"),
    ],
)
def test_two_values_for_one_option_are_refused(run, fruit, tmp_path, line, message):
    assert message in run(line, status=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["fruit.csv"]


def test_an_option_may_repeat_its_value(run, fruit):
    line = (
        "train fruit.csv -t kind --target kind -C 2 -C 2.0 --json --json --ignore id --ignore farm"
    )
    result = run(line).json
    assert (result["parameters"]["C"], list(result["ignored"])) == (2, ["id", "farm"])


def test_no_command_sends_the_users_escape_codes_to_a_terminal(run, monkeypatch):
    code = "\x1b]0;title\x07\x9b31m"
    table = pd.DataFrame({f"x{code}": np.arange(40) % 2 + 0.5, f"y{code}": ["a", f"b{code}"] * 20})
    table.assign(**{f"c{code}": [f"u{code}", "v"] * 20}).to_parquet("a.parquet")
    run("train a.parquet -t 2 --probability")
    predict = "predict a.mercer a.parquet --probabilities --keep 3"
    piped = run(predict).out
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown = "\\x1b]0;title\\x07\\x9b31m"
    assert run(predict).out == piped.replace(code, shown) != piped
    run(f"{predict} -o out.csv")
    assert Path("out.csv").read_text("utf-8") == piped
    for line, status in (
        (f"{predict} --json", 0),
        ("train a.parquet -t 2", 0),
        ("train a.parquet -t 1 --number 3", 1),
        ("inspect a.mercer", 0),
        ("evaluate a.mercer a.parquet", 0),
        ("evaluate a.mercer a.parquet -t 3", 1),
    ):
        said = "".join(run(line, status=status)[1:])
        assert "]0;title" in said
        assert not any(part in said for part in ("\x1b]", "\x07", "\x9b"))
    run("plot a.mercer a.parquet -o a.svg")
    assert f"b{shown}"[:12] in minidom.parse("a.svg").toxml()


def test_a_closed_pipe_ends_it_quietly(run, fruit):
    run("train fruit.csv -t kind --holdout 0")
    command = [sys.executable, "-m", "mercer", "predict", "fruit.mercer", "fruit.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(("filename", "status"), [(None, 141), ("what?.csv", 1)])
def test_windows_reports_a_closed_pipe_as_an_invalid_argument(monkeypatch, filename, status):
    def fail(_):
        raise OSError(errno.EINVAL, "Invalid argument", filename)

    reading, writing = os.pipe()
    with (
        open(reading, "rb"),
        open(writing, "w", encoding="utf-8") as pipe,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", pipe)
        patch.setattr("mercer._cli.sys", SimpleNamespace(platform="win32", stdout=pipe))
        patch.setattr("mercer._cli._run", fail)
        assert main(["predict"]) == status


def test_output_that_is_redirected_on_windows(run, monkeypatch):
    def redirected(line):
        stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
        monkeypatch.setattr(sys, "stdout", stream)
        run(line)
        return stream.buffer.getvalue()

    rows = '1,Łódź,"a\r\nb"\n2,Évry,c\n' * 10
    Path("a.csv").write_bytes(f"x,town,note\n{rows}".encode())
    assert b"\\u0141\xf3d\\u017a" in redirected("train a.csv -t town")
    run(f"{(line := 'predict a.mercer a.csv --keep note')} -o out")
    assert redirected(line) == Path("out").read_bytes()
    assert '"a\r\nb","Łódź"\n'.encode() in Path("out").read_bytes()


def test_ctrl_c_gives_no_traceback(run, fruit, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(mercer.SVC, "fit", interrupt)
    assert run("train fruit.csv -t kind", status=130).err.endswith("error: interrupted\n")


def test_a_missing_extra_gives_its_install_line(run, fruit, monkeypatch):
    fruit.to_excel("fruit.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert 'pip install ".[xlsx]"' in run("train fruit.xlsx -t kind", status=1).err


def test_progress_is_shown_only_on_a_terminal(run, fruit, monkeypatch):
    assert "subproblems" not in run("train fruit.csv -t kind").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    result = run("train fruit.csv -t kind --json")
    assert "subproblems" in result.err
    assert result.json["rows"] == 90
    assert not mercer.load("fruit.mercer").estimator_.verbose


def test_check_kernel_refutes_the_sigmoid_with_a_witness(run):
    line = "check-kernel - -k sigmoid --gamma 1 --no-scale"
    result = run(f"{line} --json", stdin=b"x\n1\n2\n", status=3).json
    assert result["min_eigenvalue"] == pytest.approx(-0.0909, abs=1e-4)
    c = np.array(result["witness"]["coefficients"])
    assert c @ np.tanh([[1, 2], [2, 4]]) @ c == pytest.approx(result["min_eigenvalue"])
    assert "the worst on lines 2 and 3" in run(line, stdin=b"x\n1\n2\n", status=3).out


def test_check_kernel_samples_and_does_not_claim_a_proof(run, fruit):
    output = run("check-kernel fruit.csv -t kind --rows 50").out
    assert "is positive semidefinite on 50 of 90 rows" in output
    assert "never prove" in output


def test_check_kernel_takes_a_gram_matrix(run):
    gram = pd.DataFrame([[1.0, 2.0, 0.0], [2.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    for text in (gram.to_csv(), gram.to_csv(index=False, header=False)):
        result = run("check-kernel - --gram --json", stdin=text.encode(), status=3).json
        assert result["min_eigenvalue"] == pytest.approx(-1)
    assert "is square" in run("check-kernel - --gram", stdin=b"1,0\n0,1\n1,1\n", status=1).err


@pytest.mark.parametrize(
    "command", ["train", "predict", "evaluate", "inspect", "plot", "export", "check-kernel"]
)
def test_help_shows_no_value_beside_a_flag(run, command):
    shown = run(f"{command} --help").out
    assert "Show this message" in shown
    assert "<bool>" not in shown


NOT_FOR = {
    "delimited text": ["--sheet a", "--zero-based", "--one-based"],
    "an xlsx file": ["--delimiter tab", "--encoding cp1250", "--no-quotes", "--zero-based"],
    "a Parquet file": [
        *("--delimiter tab", "--encoding cp1250", "--header", "--no-header", "--skip-lines 0"),
        *("--sheet a", "--no-quotes", "--all-rows", "--one-based"),
    ],
    "LIBSVM text": [
        *("--delimiter tab", "--no-header", "--sheet a", "--no-quotes", "--all-rows"),
        *("--decimal ','", "--date-order dmy"),
    ],
}


@pytest.mark.parametrize("kind", NOT_FOR)
def test_an_option_for_another_format_is_refused(run, kind):
    table = pd.DataFrame({"label": [0, 1] * 5, "x": [0.5, 1.5] * 5})
    with open("data", "wb") as file:
        {
            "delimited text": lambda: table.to_csv(file, index=False),
            "an xlsx file": lambda: table.to_excel(file, index=False),
            "a Parquet file": lambda: table.to_parquet(file),
            "LIBSVM text": lambda: file.write(b"0 1:0.5\n1 1:1.5\n" * 5),
        }[kind]()
    run("train data -t label")
    for option in NOT_FOR[kind]:
        for line in ("train data -t label", "predict data.mercer data"):
            said = run(line, *shlex.split(option), status=1).err
            assert said == f"error: data is {kind}, so {option} does not apply.\n"


def test_libsvm_text_takes_an_encoding_and_lines_to_skip(run):
    data = "title\n1 1:1 # Łódź\n2 1:2\n".encode("cp1250")
    assert run("train - --encoding cp1250 --skip-lines 1 --json", stdin=data).json["rows"] == 2
