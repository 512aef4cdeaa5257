import numpy as np
import pytest
from matplotlib.figure import Figure
from plot.drawn import marks, note, parts
from sklearn import calibration, metrics

from mercer import SVC, SVCCV, SVR, OneClassSVM, plot
from mercer.kernels import RBF, Columns

from samples import blobs

X, Y = blobs(400, 2, spread=5)
NAMES = np.array([r"$\rare$", "usual"])[Y]


def axes():
    return Figure().subplots()


@pytest.fixture(scope="module")
def model():
    search = SVCCV(Cs=[1], gammas=[0.02], threshold="recall=0.95", pos_label=r"$\rare$")
    return search.set_params(probability=True, random_state=0).fit(X, NAMES)


def test_the_curves_are_scikit_learns_and_the_dot_is_the_threshold(model):
    values, called = -model.decision_function(X), model.predict(X) != "usual"
    ax = plot.roc(model, X, NAMES, ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_data(), metrics.roc_curve(Y == 0, values)[:2])
    np.testing.assert_allclose(
        ax.collections[0].get_offsets(), [[called[Y == 1].mean(), called[Y == 0].mean()]]
    )
    ax.figure.draw_without_rendering()  # the label is not read as mathematics
    ax = plot.precision_recall(model, X, NAMES, ax=axes())
    average = metrics.average_precision_score(Y == 0, values)
    assert ax.get_legend().get_texts()[0].get_text() == rf"$\rare$, average {average:.3f}"
    ax = plot.calibration(model, X, NAMES, pos_label="usual", ax=axes())
    expected = calibration.calibration_curve(
        Y, model.predict_proba(X)[:, 1], n_bins=8, strategy="quantile"
    )
    np.testing.assert_allclose(ax.lines[0].get_data(), expected[::-1])


@pytest.mark.parametrize("kernel", ["linear", "precomputed", Columns(RBF(), [1])], ids=str)
@pytest.mark.parametrize("draw", [plot.roc, plot.precision_recall, plot.calibration])
def test_a_curve_on_the_training_rows_says_so(draw, kernel):
    train, new = X[::2], X[1::2]
    if kernel == "precomputed":
        train, new = train @ train.T, new @ train.T
    model = SVC(kernel=kernel, probability=True, random_state=0).fit(train, Y[::2])
    assert "On 200 training rows" in note(draw(model, train, Y[::2], ax=axes()))
    assert "On 200 rows" in note(draw(model, new, Y[1::2], ax=axes()))


def test_the_boundary_is_drawn_at_the_threshold(model):
    ax = plot.boundary(model, X, NAMES, ax=axes())
    (line,) = [each for each in ax.collections if each.get_gid() == "boundary"]
    values = model.decision_function(line.get_paths()[0].vertices)
    np.testing.assert_allclose(values, model.threshold_, atol=0.02)


@pytest.mark.parametrize("weights", [None, 1 + np.arange(400) % 3 / 2], ids=["equal", "weighted"])
def test_a_threshold_changes_no_support_vector_and_draws_no_false_margin(weights):
    search = SVCCV(Cs=[1], gammas=[0.02], threshold="recall=0.95").fit(X, Y, sample_weight=weights)
    plain = SVC(gamma=0.02).fit(X, Y, sample_weight=weights)
    moved, unmoved = (plot.boundary(each, X, Y, ax=axes()) for each in (search, plain))
    for kind in ("free", "bounded"):
        np.testing.assert_array_equal(marks(moved, kind), marks(unmoved, kind))
    assert parts(unmoved, "margin")
    assert not parts(moved, "margin")


def test_many_classes_and_one():
    X, y = blobs(90, 3)
    assert len(plot.roc(SVC().fit(X, y), X, y, ax=axes()).collections) == 3
    ax = plot.roc(OneClassSVM().fit(X[y == 0]), X, np.where(y == 0, 1, -1), ax=axes())
    assert (
        ax.get_legend()
        .get_texts()[0]
        .get_text()
        .startswith(("anomaly, area 0.9", "anomaly, area 1"))
    )


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.roc(SVR().fit(X, Y), X, Y, ax=axes()), "is a regressor"),
        (lambda: plot.calibration(SVC().fit(X, Y), X, Y, ax=axes()), "probability=True"),
        (lambda: plot.roc(SVC().fit(X, Y), X, 0 * Y, ax=axes()), "needs rows of the class 1"),
        (lambda: plot.roc(SVC().fit(X, Y), X, Y, pos_label=5, ax=axes()), "not one of the classes"),
        (lambda: plot.roc(OneClassSVM().fit(X), X, Y, ax=axes()), "-1 for an anomaly"),
    ],
)
def test_mistakes_are_named(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw()
