"""The model files and pickles that release 0.2.0 wrote give the answers that they gave then."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer

FOLDER = Path(__file__).parent / "version-2"
RECORD = json.loads((FOLDER / "answers.json").read_text())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("suffix", ["mercer", "pickle"])
@pytest.mark.parametrize("name", RECORD["answers"])
def test_a_stored_model_gives_the_recorded_answers(name, suffix):
    path = FOLDER / f"{name}.{suffix}"
    model = mercer.load(path) if suffix == "mercer" else pickle.loads(path.read_bytes())
    for method, recorded in RECORD["answers"][name].items():
        found = getattr(model, method)(pd.DataFrame(RECORD["rows"]))
        np.testing.assert_allclose(found, recorded, rtol=1e-8, atol=1e-8, err_msg=method)
