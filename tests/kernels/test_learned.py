"""The learnt kernel as an object: its formula, its input, and its derivatives."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.base import clone

from mercer import SVC, SVR, OneClassSVM
from mercer._evaluators.tiling import whole_block
from mercer._training.learning.likelihood import GaussianNoise, Probit, evidence_of
from mercer._training.learning.parameters import Parameters
from mercer._training.learning.start import first_column
from mercer._utils.threads import ALONE
from mercer.kernels import Learned, Linear, check_kernel
from mercer.kernels._base import evaluator_for
from mercer.kernels._cells import columns_in

from samples import mixed_table

X, Y = mixed_table(300)


@pytest.fixture(scope="module")
def kernel():
    return SVR(kernel="learned").fit(X, Y).kernel_


def by_formula(kernel, A, B):
    """The docstring's formula, from the public parameters."""
    D, Q = np.zeros((2, len(A), len(B)))
    for column in kernel.columns:
        cells = [each[column["name"]].astype(object) for each in (A, B)]
        for key, total, power in (("shape", D, 1), ("trend", Q, 2)):
            if column[key]:
                filled = (each.astype(float).fillna(column["median"]) for each in cells)
                a, b = (np.interp(each, column["knots"], column[key]) for each in filled)
                total += np.abs(a[:, None] - b) ** power
        if weights := np.array(column["level_weights"]).tolist():
            known = {level: at for at, level in enumerate(column["levels"])}
            a, b = (
                np.array([-1 if pd.isna(cell) else known.get(cell, -2) for cell in each])
                for each in cells
            )
            D += (a[:, None] != b) * (np.take(weights, a)[:, None] + np.take(weights, b))
    return kernel.rough * np.exp(-D) + kernel.smooth * np.exp(-kernel.rate * D - Q)


def strange_rows():
    rows = mixed_table(70, seed=1)[0].astype({"shop": object})
    rows.loc[:9, "shop"], rows.loc[10:19, "age"], rows.loc[20:29, "fee"] = "new", np.nan, 7.77
    rows.loc[30:39, "income"], rows.loc[40:49, "age"] = 1e12, -400
    return rows


def test_it_is_the_formula(kernel):
    assert {key for c in kernel.columns for key in ("shape", "trend", "levels") if c[key]}
    np.testing.assert_allclose(
        kernel(strange_rows(), X), by_formula(kernel, strange_rows(), X), 1e-10
    )
    np.testing.assert_allclose(kernel.diag(X), by_formula(kernel, X, X).diagonal())
    check_kernel(kernel, pd.concat([X[:40], strange_rows()], ignore_index=True))


def test_a_wide_table_is_the_formula_too():
    wide = pd.concat(
        [mixed_table(150, seed)[0].add_suffix(str(seed)) for seed in range(14)], axis=1
    )
    kernel = SVC(kernel="learned").fit(wide, Y[:150] > 1).kernel_
    np.testing.assert_allclose(kernel(wide), by_formula(kernel, wide, wide), 1e-10)


@pytest.mark.parametrize("stretch", [0.01, 1, 50])
def test_float32_is_within_its_bound(kernel, stretch):
    keys = "shape", "trend", "level_weights"
    columns = [c | {key: [stretch * v for v in c[key]] for key in keys} for c in kernel.columns]
    exact = evaluator_for(Learned(columns, 3.0, 40.0, 2.5), pd.concat([X, strange_rows()]))
    single = exact.float32
    errors = np.abs(whole_block(single, single, ALONE) - whole_block(exact, exact, ALONE))
    assert (errors <= single.error[:, None] + single.error).all()
    assert errors.max() > 0


def test_columns_go_by_name_and_any_kind_of_table_will_do(kernel):
    expected, texts = kernel(X), X.astype({"shop": object})
    cells = texts.where(texts.notna(), None)
    others = X[X.columns[::-1]].assign(more=1), texts.to_numpy(), cells.to_numpy().tolist()
    for other in (*others, pl.DataFrame(cells.to_dict("list"), strict=False), X.convert_dtypes()):
        np.testing.assert_array_equal(kernel(other), expected)


def test_a_sparse_matrix_is_its_dense_form():
    numbers = X[["age", "fee", "member"]].to_numpy(float)
    kernels = [
        SVR(kernel="learned").fit(each(numbers), Y).kernel_ for each in (np.array, sparse.csr_array)
    ]
    assert kernels[0] == kernels[1]


def test_it_is_an_ordinary_kernel(kernel):
    for other in (pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel), clone(kernel)):
        assert other == kernel
        np.testing.assert_array_equal(other(X), kernel(X))
    assert b"Curves" not in pickle.dumps(kernel)
    assert OneClassSVM(kernel=kernel).fit(X).certificate_.converged
    np.testing.assert_allclose((2 * kernel + 1)(X), 2 * kernel(X) + 1)
    own = SVR(kernel="learned").fit(X, Y).predict(X)
    np.testing.assert_array_equal(SVR(kernel=kernel).fit(X, Y).predict(X), own)
    assert clone(kernel).set_params(smooth=0.0).diag(X)[0] == kernel.rough


def test_a_sum_with_another_kernel_takes_numbers():
    numbers = X[["age", "fee"]].to_numpy()
    both = SVR(kernel="learned").fit(numbers, Y).kernel_ + Linear()
    assert SVR(kernel=both, C=0.01).fit(numbers, Y).certificate_.converged


def test_the_weights_find_the_columns_that_matter(kernel):
    weights = kernel.column_weights()
    assert weights.sum() == pytest.approx(1)
    assert weights["noise"] < weights[["age", "income", "shop"]].min() / 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X.assign(age=np.inf), "'age' contains infinity"),
        (X.assign(age="old"), "'age' held numbers in training"),
        (X.drop(columns="fee"), "no column 'fee'"),
        (X.to_numpy()[:, :2], "samples of 2 columns"),
        ([1.0, 2.0], "one sample a row"),
        (X.assign(shop=pd.Timestamp("2020")), "TableModel reads dates"),
    ],
)
def test_bad_rows_are_refused(kernel, rows, message):
    with pytest.raises(ValueError, match=message):
        kernel(rows)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [0.0]},
        {"level_weights": [-1.0, 1.0]},
        {"median": np.nan},
        {"levels": ["a"]},
        {"more": 1},
    ],
)
def test_a_damaged_column_is_refused(kernel, change):
    with pytest.raises(ValueError, match="'columns' parameter"):
        Learned([kernel.columns[0] | change])


def at_random(rows):
    cells = columns_in(rows)
    parameters = Parameters([first_column(column, column.name, 0) for column in cells])
    parameters.move_to(np.random.default_rng(0).normal(0, 0.3, parameters.values.size))
    return parameters, parameters.curves.places(cells)


def covariance(parameters, rows, precisions):
    points = np.zeros((2, len(parameters.curves.curves)))
    kernel = Learned(parameters.columns(points), *parameters.form[3:])
    return by_formula(kernel, rows, rows) + 1 + np.diag(parameters.noise / precisions)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_gradient_is_that_of_scipys_density(classes):
    (parameters, places), every = at_random(X), np.arange(len(X))
    weights, y = (
        np.linspace(0.3, 1, len(X)),
        np.digitize(Y, np.quantile(Y, [0.3, 0.6][: classes - 1])),
    )
    if classes == 2:
        likelihood = Probit(y, weights, weights)
    else:
        likelihood = GaussianNoise(y if classes else Y, classes, weights)
    start, values = parameters.values, likelihood.values(every)
    gradient = parameters.gradient(evidence_of(parameters, likelihood, every, places).gradient)
    prior = parameters.gradient(np.zeros(parameters.curves.starts[-1 - parameters.form.levels] + 3))

    def loss(point):
        parameters.move_to(point)
        matrix = covariance(parameters, X, likelihood.precisions)
        if classes == 2:
            return -stats.multivariate_normal(cov=matrix / parameters.noise).logpdf(values[:, 0])
        likeliest = np.mean(values * np.linalg.solve(matrix, values)) / weights.mean()
        density = np.mean(stats.multivariate_normal(cov=likeliest * matrix).logpdf(values.T))
        # N(y; f, s^2)^w is N(y; f, s^2 / w) times s^(1 - w) and a constant.
        return -density - np.sum(1 - weights) * np.log(likeliest * parameters.noise) / 2

    for way in np.random.default_rng(1).normal(size=(4, start.size)):
        slope = (loss(start + 1e-5 * way) - loss(start - 1e-5 * way)) / 2e-5
        assert (gradient - prior) @ way == pytest.approx(slope, rel=2e-3, abs=2e-3)


def test_a_site_gives_the_moments_of_the_probit():
    site = Probit(np.array([1, 0]), np.ones(2), np.ones(2))  # whose own first guess is N(0, 1/2)
    f = np.linspace(-10, 10, 20001)
    exact = stats.norm.pdf(f, 0, 0.5**0.5) * stats.norm.cdf(f)
    mean = np.average(f, weights=exact)
    precision = 2 + site.precisions[0]
    assert 1 / precision == pytest.approx(np.average((f - mean) ** 2, weights=exact))
    assert site.values(np.array([0]))[0, 0] * site.precisions[0] / precision == pytest.approx(mean)
