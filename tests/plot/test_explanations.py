import numpy as np
import pytest

from mercer import SVR, explain, plot

from samples import wave


@pytest.mark.parametrize("n", [2, 10])
def test_a_waterfall_leads_from_the_base_value_to_the_prediction(ax, n):
    X, y = wave(60, 4)
    found = explain(model := SVR().fit(X, y), X)
    bars = plot.waterfall(found, 7, n=n, ax=ax).patches
    starts, widths = np.transpose([(bar.get_x(), bar.get_width()) for bar in bars])
    np.testing.assert_allclose(
        [*(starts + widths), found.base_values[7]], [model.predict(X)[7], *starts]
    )
    np.testing.assert_allclose(widths[:2], found.reasons(7).contribution[:2])


def test_importance_is_the_mean_absolute_value(ax):
    X, y = wave(60, 4)
    found = explain(SVR().fit(X, y), X)
    widths = [bar.get_width() for bar in plot.importance(found, n=3, ax=ax).patches]
    np.testing.assert_allclose(widths, np.sort(np.abs(found.values).mean(axis=0))[:0:-1])
    with pytest.raises(TypeError, match="what mercer.explain returns"):
        plot.importance(SVR(), ax=ax)
