"""What all the commands share, and `check-kernel`."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mercer


def test_help_and_imports_load_nothing_heavy():
    script = (
        "import sys, mercer.io; from mercer._cli import main; main(['--help']); main(['train', '-h']);"
        "print({'numpy', 'pandas', 'sklearn', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"check-kernel" in output
    assert output.endswith(b"set()\n")


def test_version_and_misuse(run):
    assert run("--version").out == f"mercer {mercer.__version__}\n"
    assert "Usage" in run("").out
    assert run("trian", status=2).err.count("\n") == 1
    assert "--tol" in run("train a.csv --tol x", status=2).err


def test_a_closed_pipe_ends_it_quietly(run, fruit):
    run("train fruit.csv -t kind --holdout 0")
    command = [sys.executable, "-m", "mercer", "predict", "fruit.mercer", "fruit.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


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
