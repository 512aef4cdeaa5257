"""Small seeded data sets."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import MinMaxScaler

from mercer._folds.splits import hold_out
from mercer._folds.units import each_row


def blobs(size=40, classes=2, width=2, spread=1.0, seed=0):
    """Gaussian groups of equal size, which overlap unless the spread is small."""
    rng = np.random.default_rng(seed)
    y = np.arange(size) * classes // size
    centres = rng.normal(size=(classes, width))
    centres[:, 0] = 2 * np.arange(classes)
    return centres[y] + spread * rng.normal(size=(size, width)), y


def wave(size=60, width=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, width))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, -1] + 0.2 * rng.normal(size=size)


def mostly_zero(size=200, width=60, density=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((size, width)) * (rng.random((size, width)) < density)
    return X, (X @ rng.normal(size=width) + 0.1 * rng.normal(size=size) > 0).astype(int)


def statlog(folder, name):
    """Return X, y, X_test, y_test, scaled to [-1, 1] except for dna."""
    data = np.load(folder / f"{name}.npz")
    X, X_test = data["X_train"].astype(float), data["X_test"].astype(float)
    if name != "dna":
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    return X, data["y_train"], X_test, data["y_test"]


def held_out_split(size, labels, share, seed):
    """Return the rows that `mercer train` fits on, and those that it scores."""
    return hold_out(each_row(size), share, None if labels is None else labels.factorize()[0], seed)


def mixed_table(size=300, seed=0, noise=0.3):
    """Numbers, a heavy tail with empty cells, repeated values, a category, a flag and a useless column."""
    rng = np.random.default_rng(seed)
    age, income, shop = (
        rng.uniform(18, 80, size),
        rng.lognormal(10, 1.5, size),
        rng.integers(5, size=size),
    )
    fee, member = 5.0 * rng.integers(14, size=size), rng.random(size) < 0.3
    y = (
        (age > 50)
        + np.log(income) / 3
        + 1.5 * (shop == 2)
        + (fee == 35)
        + 0.5 * member * (age < 30)
    )
    X = pd.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(size) < 0.1, np.nan, income),
            "fee": fee,
            "shop": pd.Categorical(np.array(["east", "north", "south", "west", None])[shop]),
            "member": member,
            "noise": rng.normal(size=size),
        }
    )
    return X, y - 3.3 + noise * rng.normal(size=size)
