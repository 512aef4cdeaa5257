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
        yield Function(np.arange(len(y)), y, dual[0], model.intercept_[0], -cost, cost)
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
    """Check that an SVC or SVR is feasible, and return its gap and objectives."""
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


def assert_optimal(model, X, y, weights=None):
    """The fit is within tol, and its certificate tells the truth."""
    verdict, certificate = judge(model, X, y, weights), model.certificate_
    assert certificate.converged
    assert verdict.gap <= model.tol
    assert verdict.gap - 1e-7 <= certificate.kkt_gap <= model.tol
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
        sparse.triu(P, format="csc"), np.asarray(q, float), rows, limits, cones, options
    ).solve()
    assert "Solved" in str(solution.status)
    return np.array(solution.x), solution.obj_val
