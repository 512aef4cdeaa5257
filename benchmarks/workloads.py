"""The benchmark's data, prepared the same way for every library. README.md says where it is from."""

import gzip
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


@dataclass
class Workload:
    estimator: str
    params: dict
    X: object
    y: np.ndarray
    X_test: object
    y_test: np.ndarray

    def transformed(self, transformer):
        X = transformer.fit_transform(self.X)
        return replace(self, X=X, X_test=transformer.transform(self.X_test))


def statlog(folder, name, **params):
    data = np.load(folder / f"{name}.npz")
    X, X_test = data["X_train"].astype(float), data["X_test"].astype(float)
    work = Workload("SVC", params, X, data["y_train"], X_test, data["y_test"])
    return work if name == "dna" else work.transformed(MinMaxScaler((-1, 1)))


def adult(folder, rows=None, **params):
    train = pd.read_csv(folder / "adult-train.csv.gz", nrows=rows)
    test = pd.read_csv(folder / "adult-test.csv.gz")
    y, y_test = ((table.pop("income") == ">50K").to_numpy(int) for table in (train, test))
    encoder = make_column_transformer(
        (StandardScaler(), list(train.select_dtypes("number"))),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return Workload("SVC", params, train, y, test, y_test).transformed(encoder)


def fashion(folder, rows, **params):
    source = folder / "fashion-mnist" if (folder / "fashion-mnist").is_dir() else DEBIAN_FASHION

    def read(part):
        images, labels = (
            gzip.decompress((source / f"{part}-{kind}-ubyte.gz").read_bytes())
            for kind in ("images-idx3", "labels-idx1")
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
        return pixels, np.frombuffer(labels, np.uint8, offset=8)

    (X, y), (X_test, y_test) = read("train"), read("t10k")
    work = Workload("SVC", params, X[:rows].astype(float), y[:rows], X_test.astype(float), y_test)
    return work.transformed(StandardScaler())


def housing(folder, rows=16000, **params):
    table = pd.read_csv(folder / "housing.csv.gz").drop(columns="ocean_proximity").dropna()
    table = table.sample(frac=1, random_state=0)
    y = table.pop("median_house_value").to_numpy() / 1e5
    X = StandardScaler().fit_transform(table)
    return Workload("SVR", params, X[:rows], y[:rows], X[16000:], y[16000:])


def sms(folder, **params):
    lines = gzip.decompress((folder / "sms.tsv.gz").read_bytes()).decode().rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    y = (np.array(labels) == "spam").astype(int)
    work = Workload("SVC", params, texts[:4500], y[:4500], texts[4500:], y[4500:])
    return work.transformed(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)))


def shuffled(folder, name, scaler, rows, test_from, label, **params):
    data = np.load(folder / f"{name}.npz")
    order = np.random.default_rng(0).permutation(len(data["y"]))
    X, y = scaler.fit_transform(data["X"].astype(float))[order], label(data["y"])[order].astype(int)
    return Workload("SVC", params, X[:rows], y[:rows], X[test_from:], y[test_from:])


def covtype(folder, rows=464_810):
    """The second class against the rest: a narrow kernel, and little noise."""
    return shuffled(
        folder, "covtype", MinMaxScaler(), rows, 464_810, lambda y: y == 2, C=32, gamma=32
    )


def flights(folder, rows):
    """Whether a flight is late: a wide kernel, and so much noise that most rows are support vectors."""
    return shuffled(
        folder, "flights", StandardScaler(), rows, 2_900_000, lambda y: y > 0, C=1, gamma=0.5
    )


def skin(folder):
    """Four rows in five repeat another."""
    return shuffled(folder, "skin", StandardScaler(), 200_000, 200_000, np.asarray, C=1, gamma=0.1)


def ijcnn1(folder):
    data = np.load(folder / "ijcnn1.npz")
    return Workload(
        "SVC", {"C": 32, "gamma": 2}, *(data[key] for key in ("X", "y", "X_test", "y_test"))
    )


RACE = {
    "dna": partial(statlog, name="dna", C=8, gamma=2**-6),
    "satimage": partial(statlog, name="satimage", C=16, gamma=1),
    "letter": partial(statlog, name="letter", C=16, gamma=4),
    "shuttle": partial(statlog, name="shuttle", C=2048, gamma=8),
    "adult": partial(adult, C=1, gamma=0.1),
    "adult-high-c": partial(adult, rows=12000, C=1000, gamma=0.03),
    "adult-linear": partial(adult, rows=12000, C=10, kernel="linear"),
    "fashion-20k": partial(fashion, rows=20000, C=10, gamma=1 / 784),
    "sms-sparse": partial(sms, C=10, gamma=1.0),
    "housing-svr": partial(housing, C=10, gamma=0.3, epsilon=0.1),
}
LARGE = {
    "fashion-60k": partial(fashion, rows=60000, C=10, gamma=1 / 784),
    "covtype-100k": partial(covtype, rows=100_000),
    "covtype": covtype,
    "flights-100k": partial(flights, rows=100_000),
    "ijcnn1": ijcnn1,
    "skin": skin,
}
