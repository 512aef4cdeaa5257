"""Slow and obvious float64 checks, which use only a model's public attributes and other libraries."""

from itertools import combinations
from typing import NamedTuple

import clarabel
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, float)


def gram(model, X, Y):
    """The kernel matrix by its formula. The model supplies only the parameters."""
    if model.kernel == "precomputed":
        return dense(X)
    if callable(model.kernel):
        return model.kernel(X, Y)
    X, Y = dense(X), dense(Y)
    if model.kernel == "linear":
        return X @ Y.T
    gamma = model.kernel_.gamma
    if model.kernel == "rbf":
        return np.exp(-gamma * cdist(X, Y, "sqeuclidean"))
    inner = gamma * X @ Y.T + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


class Function(NamedTuple):
    """One subproblem: maximise target.coef - epsilon |coef| - coef.K.coef / 2 in a box."""

    rows: np.ndarray
    target: np.ndarray
    coef: np.ndarray
    offset: float
    lower: np.ndarray
    upper: np.ndarray


def functions(model, y, weights=None):
    y = np.asarray(y)
    cost = getattr(model, "C", 1) * (np.ones(len(y)) if weights is None else np.asarray(weights))
    dual = np.zeros((model.dual_coef_.shape[0], len(y)))
    dual[:, model.support_] = dense(model.dual_coef_)
    if not hasattr(model, "classes_"):
        below, above = (
            (model.quantile - 1, model.quantile) if hasattr(model, "quantile") else (-1, 1)
        )
        box = below * cost, above * cost
        yield Function(np.arange(len(y)), y, dual[0], model.intercept_[0], *box)
        return
    labels = np.searchsorted(model.classes_, y)
    cost = cost * model.class_weight_[labels]
    side = -1 if len(model.classes_) == 2 else 1  # two classes: positive for the second
    pairs = combinations(range(len(model.classes_)), 2)
    for (a, b), offset in zip(pairs, model.intercept_, strict=True):
        rows = np.flatnonzero((labels == a) | (labels == b))
        sign = side * np.where(labels[rows] == a, 1.0, -1.0)
        coef = dual[np.where(labels[rows] == a, b - 1, a), rows]
        reach = sign * cost[rows]
        yield Function(rows, sign, coef, offset, np.minimum(reach, 0), np.maximum(reach, 0))


def decision_values(model, X, y, X_test):
    """(rows, functions) by the formula."""
    K = gram(model, X_test, X)
    return np.transpose([K[:, f.rows] @ f.coef + f.offset for f in functions(model, y)])


def labels_by_formula(model, X, y, X_test):
    values = decision_values(model, X, y, X_test)
    if len(model.classes_) == 2:
        return model.classes_[(values[:, 0] >= 0).astype(int)]
    votes = np.zeros((len(values), len(model.classes_)))
    for (a, b), value in zip(combinations(range(votes.shape[1]), 2), values.T, strict=True):
        votes[:, a] += value > 0
        votes[:, b] += value <= 0
    return model.classes_[votes.argmax(axis=1)]


class Verdict(NamedTuple):
    gap: float
    dual: float
    primal: float


def slopes(gradient, coef, lower, upper, epsilon=0.0):
    """The steepest feasible slope upwards, and the shallowest downwards."""
    up = (gradient - np.where(coef >= 0, epsilon, -epsilon))[coef < upper]
    down = (gradient - np.where(coef > 0, epsilon, -epsilon))[coef > lower]
    return up.max(initial=-np.inf), down.min(initial=np.inf)


def judge(model, X, y, weights=None):
    """Check that an SVC, SVR or QuantileSVR is feasible, and return its gap and objectives."""
    K, epsilon, verdicts = gram(model, X, X), getattr(model, "epsilon", 0.0), []
    for rows, target, coef, offset, lower, upper in functions(model, y, weights):
        assert np.all((lower <= coef) & (coef <= upper))
        assert abs(coef.sum()) <= 1e-9 * np.abs(coef).sum()
        scores = K[np.ix_(rows, rows)] @ coef
        most, least = slopes(target - scores, coef, lower, upper, epsilon)
        slack = 1e-6 * (1 + abs(offset))
        assert min(most, least) - slack <= offset <= max(most, least) + slack
        residual = target - scores - offset
        over, under = np.maximum(residual - epsilon, 0), np.maximum(-residual - epsilon, 0)
        loss = upper[over > 0] @ over[over > 0] - lower[under > 0] @ under[under > 0]
        dual = target @ coef - epsilon * np.abs(coef).sum() - coef @ scores / 2
        verdicts.append((most - least, dual, coef @ scores / 2 + loss))
    gaps, duals, primals = np.transpose(verdicts)
    return Verdict(gaps.max(), duals.sum(), primals.sum())


def kkt_slack(model):
    """How far a certificate's gap may lie below ours, by rounding: a small share of tol."""
    return min(1e-7, model.tol / 100)


def assert_optimal(model, X, y, weights=None):
    """The fit is within tol, and its certificate tells the truth."""
    verdict, certificate = judge(model, X, y, weights), model.certificate_
    assert certificate.converged
    assert verdict.gap <= model.tol
    assert verdict.gap - kkt_slack(model) <= certificate.kkt_gap <= model.tol
    np.testing.assert_allclose(certificate.dual_objective, verdict.dual, rtol=1e-8, atol=1e-9)
    if certificate.convex:
        np.testing.assert_allclose(certificate.primal_objective, verdict.primal, 1e-6, 1e-9)


def solve_qp(P, q, A, b, lower, upper):
    """Minimise x.P.x / 2 + q.x with A x = b in a box, by Clarabel. Return x and the minimum."""
    eye, low, high = sparse.eye(len(q), format="csr"), np.isfinite(lower), np.isfinite(upper)
    rows = sparse.vstack([sparse.csr_matrix(A), eye[high], -eye[low]]).tocsc()
    cones = [clarabel.ZeroConeT(len(b)), clarabel.NonnegativeConeT(int(low.sum() + high.sum()))]
    options = clarabel.DefaultSettings()
    options.verbose = False
    options.tol_gap_abs = options.tol_gap_rel = options.tol_feas = 1e-11
    limits = np.concatenate([b, upper[high], -lower[low]])
    solution = clarabel.DefaultSolver(
        sparse.triu(sparse.csc_matrix(P), format="csc"),
        np.asarray(q, float),
        rows,
        limits,
        cones,
        options,
    ).solve()
    assert "Solved" in str(solution.status)
    return np.array(solution.x), solution.obj_val


def full_coef(model, size):
    coef = np.zeros((model.dual_coef_.shape[0], size))
    coef[:, model.support_] = dense(model.dual_coef_)
    return coef


def _snapped(coef, bound):
    return np.where(np.abs(coef) >= bound * (1 - 1e-9), np.sign(coef) * bound, coef)


def kkt_gap(model, X, y, weights=None):
    """The gap that `tol` bounds, for any of the estimators, after checking that the fit is feasible."""
    kind, method, size = type(model).__name__, getattr(model, "multi_class", "ovo"), len(y)
    if kind in ("SVC", "SVR", "QuantileSVR") and method == "ovo":
        return judge(model, X, y, weights).gap
    K, coef = gram(model, X, X), full_coef(model, size)
    weights = np.ones(size) if weights is None else np.asarray(weights, float)
    if kind == "OneClassSVM":
        total = model.nu * weights.sum()
        np.testing.assert_allclose(coef.sum(), total, rtol=1e-9)
        assert np.all((coef >= 0) & (coef <= weights))
        return np.subtract(*slopes(-K @ coef[0], coef[0], 0, weights)) / min(total, 1)
    if kind == "NuSVR":
        cost, gradient = model.C * weights, y - K @ coef[0]
        spare = model.nu * cost.sum() - np.abs(coef).sum()
        assert spare >= -1e-9 * cost.sum()
        assert abs(coef.sum()) <= 1e-9 * cost.sum()
        if spare > 1e-9 * cost.sum():  # the tube has no width
            return np.subtract(*slopes(gradient, _snapped(coef[0], cost), -cost, cost)) / 2
        above = slopes(gradient, np.maximum(_snapped(coef[0], cost), 0), 0, cost)
        below = slopes(gradient, np.minimum(_snapped(coef[0], cost), 0), -cost, 0)
        return max(np.subtract(*above), np.subtract(*below))
    if kind == "NuSVC":  # at margin 1 it is a C-SVC, whose C follows from the coefficients' sum
        gaps = []
        for rows, sign, beta, _, lower, upper in functions(model, y, weights):
            if beta.any():
                cost = (upper - lower) * np.abs(beta).sum() / (model.nu * (upper - lower).sum())
                assert np.all(np.abs(beta) <= cost * (1 + 1e-9))
                gradient, reach = sign - K[np.ix_(rows, rows)] @ beta, sign * cost
                box = np.minimum(reach, 0), np.maximum(reach, 0)
                gaps.append(np.subtract(*slopes(gradient, _snapped(beta, cost), *box)))
        return max(gaps)
    own = np.asarray(y) == model.classes_[:, None]
    cost = model.C * weights * model.class_weight_[own.argmax(axis=0)]
    if method == "ovr":
        reach, gradients = np.where(own, cost, -cost), 2.0 * own - 1 - coef @ K
        problems = zip(gradients, coef, np.minimum(reach, 0), np.maximum(reach, 0), strict=True)
        assert np.all(np.abs(coef.sum(axis=1)) <= 1e-9 * np.abs(coef).sum(axis=1))
        return max(np.subtract(*slopes(*problem)) for problem in problems)
    live, upper = own @ cost > 0, np.where(own, cost, 0)
    assert np.all(coef <= upper)
    assert np.all(np.abs(coef.sum(axis=0)) <= 1e-9 * np.abs(coef).sum(axis=0))
    gradient = (own - coef @ K)[live]
    return (
        np.where((coef < upper)[live], gradient, -np.inf).max(axis=0) - gradient.min(axis=0)
    ).max()


def assert_converged(model, X, y, weights=None):
    assert model.certificate_.converged
    assert (
        kkt_gap(model, X, y, weights) - kkt_slack(model) <= model.certificate_.kkt_gap <= model.tol
    )
