import numpy as np
import pytest

from mercer import Conformal, OneClassSVM

X = np.random.default_rng(0).normal(size=(300, 2))
KINDS = np.repeat([0, 1, 2], [270, 20, 10])


@pytest.mark.parametrize(
    "labels", [np.sign(KINDS), KINDS == 0, KINDS, np.array(["normal", "dos", "probe"])[KINDS]]
)
def test_labels_that_mark_anomalies_in_another_way_are_refused(labels):
    with pytest.raises(ValueError, match="none is -1.*Label the anomalies -1"):
        Conformal(OneClassSVM()).fit(X, labels)


@pytest.mark.parametrize("labels", [np.ones(300), np.zeros(300), np.arange(300) % 3])
def test_labels_that_tell_nothing_are_ignored(labels):
    expected = Conformal(OneClassSVM()).fit(X).p_values(X)
    np.testing.assert_array_equal(Conformal(OneClassSVM()).fit(X, labels).p_values(X), expected)
