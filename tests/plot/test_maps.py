"""Boundaries, regions and claims, and the planes on which they are drawn."""

import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from plot.drawn import assert_same_rows, cells, legend, marks, note, parts, vertices
from scipy import sparse
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    StandardScaler,
)

from mercer import SVC, SVCCV, SVR, NuSVC, OneClassSVM, plot
from mercer import kernels as k
from mercer.io import TableModel

from samples import blobs

ON_LEVEL = 0.02  # a contour is interpolated between grid points


@pytest.mark.parametrize(
    "model",
    [
        SVC(C=2, class_weight={0: 3}),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NuSVC(nu=0.6, class_weight={0: 1.5}),
        SVCCV(Cs=[1, 3], gammas=[0.5]),
        make_pipeline(StandardScaler(), SVC()),
    ],
    ids=str,
)
def test_the_contours_are_the_levels_and_the_rings_are_the_support_vectors(model, ax):
    X, y = blobs(60)
    assert plot.boundary(model.fit(X, y), X, y, ax=ax) is ax
    contours = [*parts(ax, "boundary"), *parts(ax, "margin")]
    for level, contour in zip((0, -1, 1), contours, strict=True):
        np.testing.assert_allclose(model.decision_function(vertices(contour)), level, atol=ON_LEVEL)
    machine = model[-1] if hasattr(model, "steps") else getattr(model, "best_estimator_", model)
    shares = np.abs(machine.dual_coef_[0]) / machine.class_weight_[y[machine.support_]]
    full = np.isclose(shares, shares.max(), rtol=1e-9)
    assert 0 < full.sum() < full.size
    assert_same_rows(marks(ax, "bounded"), X[machine.support_[full]])
    assert_same_rows(marks(ax, "free"), X[machine.support_[~full]])
    assert_same_rows(marks(ax, "class 1"), X[y == 1])
    assert note(ax) == ""


def test_sample_weights_move_the_bounds(ax):
    (X, y), weights = blobs(60), np.linspace(0.3, 3, 60)
    model = SVC(tol=1e-8).fit(X, y, weights)
    plot.boundary(model, X, y, ax=ax)
    full = np.isclose(np.abs(model.dual_coef_[0]), weights[model.support_])
    assert_same_rows(marks(ax, "bounded"), X[model.support_[full]])


def test_a_hard_margin_has_only_free_support_vectors(ax):
    X, y = blobs(spread=0.2)
    model = SVC(kernel="linear", C=np.inf).fit(sparse.csr_array(X), y)
    plot.boundary(model, sparse.csr_array(X), y, ax=ax)
    assert_same_rows(marks(ax, "free"), X[model.support_])
    assert len(marks(ax, "bounded")) == 0


def test_one_class(ax):
    X, _ = blobs(80)
    model = OneClassSVM(nu=0.2).fit(X)
    plot.boundary(model, X, ax=ax)
    assert np.abs(model.decision_function(vertices(*parts(ax, "boundary")))).max() < ON_LEVEL
    assert_same_rows(marks(ax, "class 1"), X[model.predict(X) < 0])
    assert_same_rows(marks(ax, "bounded"), X[model.support_[model.dual_coef_[0] == 1]])
    assert not parts(ax, "margin")


def test_other_rows_than_the_training_rows_get_no_rings(ax):
    X, y = blobs()
    plot.boundary(SVC().fit(X, y), X[::-1], y[::-1], ax=ax)
    assert not parts(ax, "free")
    assert "no support vectors are marked" in note(ax)


def test_many_rows_are_sampled_and_the_note_says_so(ax, monkeypatch):
    monkeypatch.setattr("mercer.plot._subject.MOST_ROWS", 30)
    X, y = blobs(100)
    model = SVC().fit(X, y)
    plot.boundary(model, X, y, ax=ax)
    rows = {tuple(row) for at in (0, 1) for row in marks(ax, f"class {at}")}
    ringed = {tuple(row) for kind in ("free", "bounded") for row in marks(ax, kind)}
    assert len(rows) == 30
    assert ringed == rows & set(map(tuple, model.support_vectors_))
    assert "30 of the 100 rows" in note(ax)


@pytest.mark.parametrize("method", ["ovo", "ovr", "crammer_singer"])
def test_each_cell_has_the_predicted_class(method, ax):
    X, y = blobs(90, 6)
    model = SVC(multi_class=method).fit(X, y)
    centres, codes = cells(plot.regions(model, X, y, ax=ax))
    np.testing.assert_array_equal(codes, model.predict(centres))
    names = parts(ax, "region")
    assert len(names) >= 5
    for name in names:
        assert str(model.predict([name.get_position()])[0]) == name.get_text()


def test_many_classes_each_look_different(ax):
    X, y = blobs(90, 30, spread=0.2)
    plot.regions(SVC(gamma=1).fit(X, y), X, y, ax=ax)
    drawn = [parts(ax, f"class {at}")[0] for at in range(30)]
    looks = {(d.get_facecolor().tobytes(), d.get_paths()[0].vertices.tobytes()) for d in drawn}
    assert len(looks) == len(legend(ax)) == 30


def test_claims_count_the_positive_functions(ax):
    X, y = make_blobs(90, centers=[[0, 0], [5, 0], [2.5, 4]], cluster_std=0.7, random_state=0)
    model = SVC(kernel="linear", multi_class="ovr").fit(X, y)
    left, right = plot.claims(model, X, y, ax=ax)
    centres, codes = cells(left)
    claimants, winners = (model.decision_function(centres) > 0).sum(axis=1), model.predict(centres)
    assert set(claimants) >= {0, 1, 2}
    np.testing.assert_array_equal(codes == 3, claimants > 1)
    np.testing.assert_array_equal(codes == 4, claimants == 0)
    np.testing.assert_array_equal(codes[claimants == 1], winners[claimants == 1])
    np.testing.assert_array_equal(cells(right)[1], winners)
    assert left is ax
    assert right.figure is ax.figure


def test_a_slice_holds_the_other_columns_at_their_medians(ax):
    X, y = blobs(60, 3, width=4)
    model = SVC().fit(X, y)
    centres, codes = cells(plot.regions(model, X, y, columns=[-1, 0], ax=ax))
    rows = np.tile(np.median(X, axis=0), (len(centres), 1))
    rows[:, [3, 0]] = centres
    np.testing.assert_array_equal(codes, model.predict(rows))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("column 3", "column 0")
    assert note(ax).startswith("A slice, with each other column at its median.")


def test_a_very_wide_sparse_matrix_is_never_made_dense(ax):
    X, y = blobs(60, width=3)

    def widened(rows):
        return sparse.hstack([sparse.csr_array((len(rows), 10**6)), sparse.csr_array(rows)], "csr")

    model = SVC(gamma=0.5).fit(widened(X), y)
    plot.boundary(model, widened(X), y, columns=[-3, -2], ax=ax)
    points = vertices(*parts(ax, "boundary"))
    rows = np.column_stack([points, np.full(len(points), np.median(X[:, 2]))])
    assert np.abs(model.decision_function(widened(rows))).max() < ON_LEVEL
    assert "kernel's own space" in note(plot.boundary(model, widened(X), y, ax=Figure().subplots()))


def test_wide_data_is_projected_on_its_principal_plane(ax):
    X, y = blobs(60, 3, width=5, spread=2)
    model, pca = SVC().fit(X, y), PCA(2).fit(X)
    centres, codes = cells(plot.regions(model, X, y, ax=ax))
    drawn = np.vstack([marks(ax, f"class {at}") for at in range(3)])
    signs = np.sign(drawn[0] * pca.transform(X)[0])
    np.testing.assert_allclose(drawn * signs, pca.transform(X), atol=1e-8)
    np.testing.assert_array_equal(codes, model.predict(pca.inverse_transform(centres * signs)))
    assert f"{pca.explained_variance_ratio_[0]:.0%} of the variance" in ax.get_xlabel()
    agree = model.predict(pca.inverse_transform(pca.transform(X))) == model.predict(X)
    assert f"for {int(100 * agree.mean())}% of the rows" in note(ax)


def test_the_kernels_own_plane_is_exact_where_its_space_is_a_plane(ax):
    X, y = blobs(60, 3)
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    plot.regions(model, X @ X.T, y, ax=ax)
    drawn = np.vstack([marks(ax, f"class {at}") for at in range(3)])
    np.testing.assert_allclose(np.abs(drawn), np.abs(PCA(2).fit_transform(X)), atol=1e-8)
    assert "for 100% of the rows" in note(ax)


@pytest.mark.parametrize("method", ["ovo", "crammer_singer"])
def test_strings_are_placed_by_their_decision_values(method, ax):
    texts, y = ["win cash now", "cash to win", "see you at six", "at home, you?"], [0, 0, 1, 1]
    model = SVC(kernel=k.Spectrum(2), multi_class=method).fit(texts, y)
    plot.boundary(model, texts, y, ax=ax)
    np.testing.assert_allclose(marks(ax, "class 1")[:, 0], model.decision_function(texts[2:]))
    for level, contour in zip((-1, 1), parts(ax, "margin"), strict=True):
        np.testing.assert_allclose(vertices(contour)[:, 0], level)
    assert len(marks(ax, "free")) + len(marks(ax, "bounded")) == model.support_.size


def test_one_column_is_spread_out(ax):
    X, y = blobs(width=1)
    model = SVC(kernel="linear").fit(X, y)
    plot.boundary(model, X, y, ax=ax)
    crossing = -model.intercept_[0] / model.coef_[0, 0]
    np.testing.assert_allclose(vertices(*parts(ax, "boundary"))[:, 0], crossing)


@pytest.mark.parametrize("width", [2, 4])
def test_a_kernel_of_histograms_is_given_no_negative_values(width, ax):
    X, y = blobs(width=width)
    X = X - X.min(axis=0)
    plot.boundary(SVC(kernel=k.Chi2()).fit(X, y), X, y, ax=ax)
    assert "for 100%" in note(ax) if width > 2 else ax.get_xlim()[0] == 0


def people():
    X, y = blobs(80, width=3)
    table = pd.DataFrame(
        {
            "Age": 40 + 9 * X[:, 0],
            "town": np.where(X[:, 2] > X[:, 2].mean() + 0.5, "Hull", "York"),
            "pay": 3000 + 500 * X[:, 1],
        }
    )
    return table, np.array(["no", "yes"])[y]


@pytest.mark.parametrize(
    "model",
    [
        TableModel(SVC()),
        "sparse",
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["town"]), remainder=StandardScaler()), SVC()
        ),
    ],
    ids=["table", "sparse table", "pipeline"],
)
def test_a_raw_table_is_sliced_in_its_own_units(model, ax, monkeypatch):
    if model == "sparse":
        monkeypatch.setattr("mercer._tables.preprocess.encoding.WIDEST_DENSE", 0)
        model = TableModel(SVC())
    table, y = people()
    plot.boundary(model.fit(table, y), table, y, columns=["age", 2], ax=ax)
    assert_same_rows(marks(ax, "class 1"), table.loc[y == "yes", ["Age", "pay"]])
    ages, pays = vertices(*parts(ax, "boundary")).T
    rows = pd.DataFrame({"Age": ages, "town": "York", "pay": pays})
    assert np.abs(model.decision_function(rows)).max() < ON_LEVEL
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Age", "pay")
    assert len(marks(ax, "free")) > 0
    assert "4 features" in note(plot.boundary(model, table, y, ax=Figure().subplots()))
    with pytest.raises(ValueError, match="'town'.* an axis"):
        plot.boundary(model, table, y, columns=["Age", "town"], ax=ax)


def test_users_text_stays_text(ax):
    X, y = blobs(60, 5)
    names = ["$\\nonsense$", "$x$", "_hidden", "a", "b"]
    table, y = pd.DataFrame(X, columns=["$\\oops$", "_y"]), np.array(names)[y]
    plot.regions(SVC().fit(table, y), table, y, ax=ax)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert legend(ax) == names
    for text in (*names, "$\\oops$"):
        assert f">{text}</text>" in svg.getvalue()


def test_without_axes_a_figure_is_made():
    pyplot.switch_backend("agg")
    X, y = blobs(30, 3)
    model = SVC(multi_class="ovr").fit(X, y)
    one, (left, right) = plot.regions(model, X, y), plot.claims(model, X, y)
    assert one.figure.axes == [one]
    assert left.figure.axes == [left, right]
    pyplot.close("all")


def test_mistakes_name_their_cause(ax):
    (X, y), (_, three) = blobs(), blobs(classes=3)
    model, several = SVC().fit(X, y), SVC().fit(X, three)
    for error, message, picture, arguments, options in [
        (NotFittedError, "not fitted", plot.boundary, (SVC(), X, y), {}),
        (TypeError, "sklearn's SVC cannot", plot.boundary, (svm.SVC().fit(X, y), X, y), {}),
        (TypeError, r"tube\(\)", plot.boundary, (SVR().fit(X, y), X, y), {}),
        (TypeError, r"boundary\(\)", plot.regions, (OneClassSVM().fit(X), X, y), {}),
        (ValueError, r"has 3.*regions\(\)", plot.boundary, (several, X, three), {}),
        (ValueError, "multi_class='ovr'", plot.claims, (several, X, three), {}),
        (ValueError, "y is needed", plot.boundary, (model, X), {}),
        (ValueError, "y has 3", plot.boundary, (model, X, y[:3]), {}),
        (ValueError, "y holds 2", plot.boundary, (model, X, three), {}),
        (ValueError, "X has 1 features", plot.boundary, (model, X[:, :1], y), {}),
        (ValueError, "no column 5", plot.boundary, (model, X, y), {"columns": [0, 5]}),
        (ValueError, "no column 'a'", plot.boundary, (model, X, y), {"columns": [0, "a"]}),
        (ValueError, "two different", plot.boundary, (model, X, y), {"columns": [0, -2]}),
        (ValueError, "two names", plot.boundary, (model, X, y), {"columns": "ab"}),
        (TypeError, "one Matplotlib Axes", plot.boundary, (model, X, y), {"ax": ax.figure}),
    ]:
        with pytest.raises(error, match=message):
            picture(*arguments, **{"ax": ax} | options)
    assert not ax.has_data()


def test_without_matplotlib_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    X, y = blobs()
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[plot\]"'):
        plot.boundary(SVC().fit(X, y), X, y)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FunctionTransformer(np.log), SVC()),
        make_pipeline(PowerTransformer("box-cox"), SVC()),
        make_pipeline(MinMaxScaler(), SVC(kernel=k.Chi2())),
    ],
)
def test_the_map_stops_where_the_model_takes_no_smaller_values(model, ax):
    X, y = blobs(60, 2)
    X = np.exp(2 * X)
    points, painted = cells(plot.regions(model.fit(X, y), X, y, ax=ax))
    np.testing.assert_allclose([ax.get_xlim()[0], ax.get_ylim()[0]], X.min(axis=0))
    np.testing.assert_array_equal(painted, model.predict(np.maximum(points, X.min(axis=0))))
