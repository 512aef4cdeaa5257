"""A label is neither merged with another nor dropped where it may be a class."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

TRAIN = "train a.csv -t y --holdout 0 --json"


def write(counts, **columns):
    labels = np.random.default_rng(0).permutation(np.repeat(list(counts), list(counts.values())))
    table = pd.DataFrame({"x": np.arange(labels.size) % 7 / 4, "y": labels})
    table.assign(**columns).to_csv("a.csv", index=False)


def advised(message):
    """Return the options of each piece of advice that the message gives about empty cells."""
    return [shlex.split(each) for each in re.findall(r"(?:--missing \S+ )+", message)]


@pytest.mark.parametrize(
    "counts",
    [
        {"aabb": 150, "AaBb": 25, "wild": 150},
        {"Yes": 40, "yes": 40, "no": 80},
        {"cat": 40, "Cat": 30, "dog": 80},
    ],
)
def test_a_spelling_as_common_as_a_class_is_an_error(run, counts):
    write(counts)
    assert "--category y if they are different classes" in run(TRAIN, status=1).err
    assert run(f"{TRAIN} --category y").json["classes"] == sorted(counts)


def test_short_codes_differ_by_their_case(run):
    write({"AA": 80, "Aa": 40, "aa": 5})
    assert run(TRAIN).json["classes"] == ["AA", "Aa", "aa"]


@pytest.mark.parametrize("label", ["NA", "N/A", "null"])
def test_na_as_common_as_a_class_is_an_error_whose_advice_works(run, label):
    write({"EU": 30, "SA": 30, label: 20}, z=["1.5", "2", "?", "-"] * 20)
    as_empty, as_class = advised(run(TRAIN, status=1).err)
    assert run(TRAIN, *as_empty).json["rows"] == 60
    assert run(TRAIN, *as_class).json["classes"] == sorted(["EU", "SA", label])


@pytest.mark.parametrize("counts", [{"0": 30, "1": 30, "NA": 30}, {"a": 30, "b": 30, "?": 30}])
def test_what_can_be_no_class_is_left_out(run, counts):
    write(counts)
    assert run(TRAIN).json["rows"] == 60


def test_advice_about_one_cell_keeps_the_other_empty_cells_empty(run):
    write({"yes": 27, "no": 27, "NA": 6}, dose=["pending", *(np.arange(59) / 4)])
    for message in run(TRAIN, status=1).err, run(f"{TRAIN} --missing pending", status=1).err:
        result = run(TRAIN, *advised(message)[0]).json
        assert (result["classes"], result["rows"]) == (["no", "yes"], 54)


def test_labels_that_lack_the_anomaly_are_not_all_taken_as_normal(run):
    write({"ok": 95, "fraud": 5})
    run("train a.csv -e one-class -t y --coverage 0.9")
    write({"0": 95, "1": 5})
    evaluate = "evaluate a.mercer a.csv -t y --json"
    assert "Say with --positive which of '0', '1'" in run(evaluate, status=1).err
    assert run(f"{evaluate} --positive 1").json["confusion_matrix"]
    write({"ok": 95})
    assert run(evaluate).json["rows"] == 95
