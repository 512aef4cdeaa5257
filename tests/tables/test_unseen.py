"""To a one-class model, a value that training never had is at least as unusual as any other."""

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer import Conformal, OneClassSVM
from mercer.io import TableModel, to_onnx
from mercer.kernels import Chi2, Laplacian

pytestmark = pytest.mark.filterwarnings("ignore::mercer.io.DataWarning")

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "load": RANDOM.uniform(1, 2, 400),
        "site": RANDOM.choice(["north", "south", "west"], 400, p=[0.5, 0.49, 0.01]),
        "protocol": "tcp",
        "errors": 0.0,
    }
)


@pytest.mark.parametrize("kernel", ["rbf", Laplacian(), Chi2()], ids=str)
@pytest.mark.parametrize("new", ["east", ""])
def test_an_unseen_category_scores_no_higher_than_any_known_one(kernel, new, tmp_path):
    mercer.save(TableModel(OneClassSVM(kernel=kernel, nu=0.05)).fit(TABLE), tmp_path / "model")
    model = mercer.load(tmp_path / "model")
    unseen = model.decision_function(TABLE.assign(site=new))
    for site in "north", "south", "west":
        assert (unseen <= model.decision_function(TABLE.assign(site=site)) + 1e-12).all()
    assert (unseen < 0).all()


@pytest.mark.parametrize("change", [{"site": "east"}, {"protocol": "udp"}, {"errors": 3.0}])
def test_a_value_never_seen_raises_the_alarm_also_in_the_graph(change):
    runtime = pytest.importorskip("onnxruntime")
    model = TableModel(Conformal(OneClassSVM(nu=0.1), 0.95)).fit(TABLE)
    new = TABLE.assign(**change)
    assert (model.predict(new) == -1).mean() > 0.95
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    (found,) = session.run(["decision_function"], {name: new[name].to_numpy() for name in new})
    np.testing.assert_allclose(found, model.decision_function(new), atol=1e-9)
