"""A user's own classes and functions. The pickles name them, so they cannot move."""

import numpy as np

from mercer import SVC
from mercer.kernels import Kernel


class Cauchy(Kernel):
    is_psd = True

    def __init__(self, width=1.0):
        self.width = width

    def block(self, X, Y):
        return 1 / (1 + ((X[:, None] - Y) ** 2).sum(axis=2) / self.width**2)


class Subclass(SVC):
    def confidence(self, X):
        return np.abs(self.decision_function(X))


def quadratic(X, Y):
    return (X @ Y.T + 1) ** 2


def shared_letters(first, second):
    return len(set(first) & set(second))


def squares(X):
    return X**2


def hits(estimator, X, y):
    return float(np.sum(estimator.predict(X) == y))


class Halves:
    def split(self, X, y=None, groups=None):
        even, odd = np.arange(0, len(X), 2), np.arange(1, len(X), 2)
        return [(even, odd), (odd, even)]

    def get_n_splits(self, X=None, y=None, groups=None):
        return 2
