"""The command's advice is something that its user can do."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer._cli.terminal import as_command
from mercer._estimators.fitting import explain_stop, model_of
from mercer._solver.problem import Outcome
from mercer.io import save_libsvm_model, write_libsvm
from mercer.kernels import PairFunction

PYTHON = re.compile(r"\w=|[a-z]_|Scaler|mercer\.\w|Function|fewer folds|None")
EXPRESSION = re.compile(r"(Chi2|Polynomial)\(.*?\)")  # as --kernel takes it
X = np.random.default_rng(0).normal(size=(42, 2))
y = np.repeat([1, 2, 3], [20, 20, 2])


@pytest.fixture
def files(run):
    write_libsvm(X, y, "rare")
    write_libsvm(X * [1e100, 1], y, "huge")
    Path("latin").write_bytes(b"1 1:1 # \xe9\n2 1:2\n")
    Path("binary").write_bytes(bytes(range(256)))
    pd.DataFrame({"feature1": [[1]], "feature2": [2]}).to_parquet("lists")
    pd.DataFrame({"a": [1.0], "b": [2.0]}).to_parquet("named")
    mercer.save(mercer.SVC().fit(X, y), "bare")
    mercer.save(mercer.SVC().fit(X, y.astype(str).astype(object) + "a"), "words")
    mercer.save(mercer.SVC(multi_class="ovr").fit(X, y), "ovr")
    mercer.save(mercer.SVC(kernel=mercer.kernels.Laplacian()).fit(X, y), "laplacian")
    save_libsvm_model(mercer.load("bare"), "theirs")
    with pytest.warns(UserWarning, match="cannot hold the Python code"):
        mercer.save(mercer.SVC(kernel=PairFunction(np.dot)).fit(X, y), "code")
    run("train rare -o table")


@pytest.mark.parametrize(
    ("line", "status", "advice"),
    [
        ("train rare --nu 0.5 --holdout 0", 1, "use --nu 0.18 or less, or -e svc --balanced."),
        ("train huge -k poly --gamma 1 --no-scale", 1, "Scale the data (leave out any --no-scale)"),
        ("train rare -k chi2", 1, "Other data needs another --kernel."),
        ("train rare -j 0", 1, "--jobs must be an integer other than 0."),
        ("train rare -k Normalized(3)", 1, "must be a kernel object. Got 3."),
        ("predict theirs rare", 1, "use mercer svm-predict."),
        ("predict code rare", 1, "So the command cannot use this model."),
        ("predict table lists", 1, "To train without it, use --ignore feature1."),
        ("predict bare named", 0, "taken in order.\n"),
        ("check-kernel named --gram", 1, "2 columns of data.\n"),
        ("export ovr --format libsvm", 1, "no --multi-class ovr, only ovo. Use the model as it is"),
        ("export laplacian --format libsvm", 1, "Use the model as it is, with mercer predict."),
        ("export words --format libsvm", 1, "or use the model as it is, with mercer predict."),
        ("svm-train -s 1 rare", 1, "use -n 0.18 or less, or -s 0 with -wi."),
        ("svm-train -w1 0 -w2 0 rare", 1, "Check the -wi options."),
        ("svm-train -t 1 huge", 1, "Scale the data (mercer svm-scale)"),
        ("svm-train latin", 0, "If it has another encoding, save it as UTF-8."),
        ("svm-train binary", 1, "save it as UTF-8."),
        ("svm-predict rare bare out", 1, "use mercer predict."),
    ],
)
def test_advice_names_no_python(run, files, line, status, advice):
    said = run(line, status=status).err
    assert advice in said
    assert not PYTHON.search(EXPRESSION.sub("", said))


def test_a_search_that_runs_out_of_time_names_the_option(run, files):
    assert "SVCCV reached --max-time" in run("train rare --tune --max-time 1e-9").err


@pytest.mark.torch
def test_a_device_is_named_as_an_option(run, files):
    said = run("train rare -k tanimoto --device torch:cpu", status=1).err
    assert "does not run on --device torch:cpu." in said
    assert "Use --device cpu." in said


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        *product(["train", "svm-train"], [Outcome.STALLED, Outcome.NO_MARGIN]),
        ("train", Outcome.MAX_TIME),
    ],
)
@pytest.mark.parametrize("stretch", [1, 1e6])
def test_a_fit_that_stops_short_names_flags(command, outcome, stretch):
    model = model_of(mercer.SVC().fit(X, y == 1))
    model.reports.gap[0], model.reports.outcome[0] = 1, outcome
    with as_command(command):
        said = explain_stop(mercer.NuSVC(max_time=1), model, X * [stretch, 1])
    assert not PYTHON.search(said)
    assert not re.search(r" (tol|nu)\b|Column 0", said)
    assert ("--" in said) == (command == "train")
