"""Training rows for and against a prediction, under names that their owner can look up."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mercer
from mercer import SVC, SVCCV, SVR, Conformal, MultiOutput, explain
from mercer.io import TableModel

from samples import blobs

X, y = blobs(120, 3, spread=2.0)
NAMES = pd.Index([f"secret {at * 7 % 120}" for at in range(120)], name="patient")
FRAME, LABELS = pd.DataFrame(X, NAMES, ["a", "b"]), pd.Series(np.array([*"pqr"])[y], NAMES)
SPLIT = ShuffleSplit(1, test_size=0.4, random_state=0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["ovo", "ovr"])
def test_rows_of_the_predicted_class_are_for_it(classes, method):
    model = SVC(multi_class=method).fit(X, y % classes)
    found = explain(model, X[:12])
    for row, label in enumerate(model.predict(X[:12])):
        examples = found.examples(row, 2)
        assert examples["side"].tolist() == ["for", "for", "against", "against"]
        assert (examples["class"] == label).tolist() == [True, True, False, False]


def test_a_regression_is_supported_by_rows_on_its_side_of_the_base_value():
    model = SVR().fit(X, X[:, 0])
    found = explain(model, X)
    for row in X[:, 0].argmin(), X[:, 0].argmax():
        sides = found.examples(row).groupby("side")["contribution"].sum()
        assert (
            np.sign(sides["for"])
            == np.sign(X[row, 0] - X[:, 0].mean())
            == -np.sign(sides["against"])
        )


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVCCV(Cs=[1], gammas=[1]),
        make_pipeline(StandardScaler(with_mean=False, with_std=False), SVC()),
        Conformal(SVC(), 0.8, SPLIT),
        TableModel(),
        TableModel(Conformal(SVC(), 0.8, SPLIT)),
        TableModel(MultiOutput(SVC())),
    ],
    ids=repr,
)
def test_they_have_the_frames_labels_which_are_never_stored(model, tmp_path):
    several = "MultiOutput" in repr(model)
    model.fit(
        FRAME, LABELS.to_frame("y").mask(np.arange(120)[:, None] % 4 == 0) if several else LABELS
    )

    def examples_of(model):
        return explain(model, FRAME[:9]).select("y" if several else None).examples(3)

    examples, content = (
        examples_of(model),
        pickle.dumps(
            (
                model,
                explain(
                    model, X[:3] if "Table" in repr(model) else FRAME[:3].reset_index(drop=True)
                ),
            )
        ),
    )
    assert examples.index.name == "patient"
    np.testing.assert_allclose(examples.iloc[:, -2:], FRAME.loc[examples.index])
    assert b"secret" not in content
    loaded = examples_of(pickle.loads(content)[0])
    assert (loaded.index.name, NAMES[loaded.index].tolist()) == (
        "training row",
        examples.index.tolist(),
    )
    if not hasattr(model, "steps"):
        mercer.save(model, path := tmp_path / "model.mercer")
        assert b"secret" not in path.read_bytes()
