"""Embeddings, many classes, single rows and ONNX, each against the fastest peer.

Every library gets the float32 arrays that a user would have. mercer runs at its defaults, and the
peers with a cache of 2,000 MB.
"""

import warnings
from functools import cache, partial

import numpy as np
import onnxruntime
import pandas as pd
import sklearnex.svm
from huggingface_hub import hf_hub_download
from measure import best_time, print_header, print_row, run_cases
from skl2onnx import to_onnx
from sklearn import svm
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from tokenizers import Tokenizer

import mercer

ENCODER = "Xenova/all-MiniLM-L6-v2"
SKLEARN, INTELEX = (partial(library.SVC, cache_size=2000) for library in (svm, sklearnex.svm))
RBF, LINEAR = {"C": 10, "gamma": 1.0}, {"C": 10, "kernel": "linear"}
ODDS = RBF | {"probability": True}


def embed(texts):
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    network = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"))
    tokens = [[token for token in tokenizer.encode(text).ids if token] for text in texts]
    lengths, out = np.array([*map(len, tokens)]), np.empty((len(tokens), 384), np.float32)
    for length in np.unique(lengths):  # equal lengths need no padding
        rows = np.flatnonzero(lengths == length)
        ids = np.array([tokens[row] for row in rows], np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        out[rows] = network.run(None, feed)[0].mean(axis=1)
    return out / np.linalg.norm(out, axis=1, keepdims=True)


@cache
def banking(folder):
    """Return 10,003 embedded questions to a bank, their 77 kinds, and the same of 3,080 more."""
    train, test = (pd.read_csv(folder / f"banking77-{part}.csv.gz") for part in ("train", "test"))
    kinds = (part.category.factorize(sort=True)[0] for part in (train, test))
    return embed(train.text), next(kinds), embed(test.text), next(kinds)


def compare(name, *calls):
    ours, *theirs = (1e3 * best_time(call, 200, patience=4.0)[0] for call in calls)
    print_row(name, ours, min(theirs), f"{min(theirs) / ours:.1f}x")


def header():
    print_header("Job", "mercer, ms", "The fastest peer, ms", "Speed-up")


def fits(folder):
    (X, y, *_), rng = banking(folder), np.random.default_rng(0)
    sides = rng.integers(2, size=20_000)
    noisy = (rng.normal(size=(20_000, 500)) + 0.05 * sides[:, None]).astype(np.float32)
    header()
    for name, data, params, peers in [
        ("77 classes", (X, y), RBF, [SKLEARN, INTELEX]),
        ("77 classes, linear", (X, y), LINEAR, [SKLEARN, INTELEX]),
        ("77 classes, with probabilities", (X, y), ODDS, [SKLEARN]),
        ("Two classes", (X, y % 2), RBF, [INTELEX]),
        ("20,000 x 500 noisy rows", (noisy, sides), {"C": 10, "gamma": 0.002}, [INTELEX]),
        ("iris", load_iris(return_X_y=True), {"C": 1, "gamma": 0.25}, [SKLEARN, INTELEX]),
    ]:
        compare(name, *(partial(build(**params).fit, *data) for build in (mercer.SVC, *peers)))


def search(folder):
    (X, y, *_), grid = banking(folder), {"C": [1, 8, 64], "gamma": [0.5, 2]}
    cv = StratifiedKFold(3, shuffle=True, random_state=0)
    ours = mercer.SVCCV(Cs=grid["C"], gammas=grid["gamma"], cv=cv)
    theirs = GridSearchCV(SKLEARN(), grid, cv=cv, n_jobs=2)
    header()
    compare("3 x 2 points, three folds", partial(ours.fit, X, y), partial(theirs.fit, X, y))


def predictions(folder):
    X, y, queries, _ = banking(folder)
    header()
    for name, labels, params, method, peers in [
        ("77 classes", y, RBF, "predict", [SKLEARN, INTELEX]),
        ("77 classes, linear", y, LINEAR, "predict", [SKLEARN, INTELEX]),
        ("Two classes", y % 2, RBF, "predict", [SKLEARN, INTELEX]),
        ("77 probabilities", y, ODDS, "predict_proba", [SKLEARN]),
    ]:
        asks = [getattr(build(**params).fit(X, labels), method) for build in (mercer.SVC, *peers)]
        for rows in (queries[:1], queries):
            compare(f"{name}, {len(rows):,}", *(partial(ask, rows) for ask in asks))


def onnx(folder):
    X, y, queries, _ = banking(folder)
    graphs = (
        mercer.io.to_onnx(mercer.SVC(**RBF).fit(X, y)),
        to_onnx(SKLEARN(**RBF).fit(X, y), X[:1]),
    )
    print("Files of", " and ".join(f"{graph.ByteSize() / 1e6:.0f} MB" for graph in graphs), "\n")
    sessions = [onnxruntime.InferenceSession(graph.SerializeToString()) for graph in graphs]
    header()
    for rows in (queries[:1], queries[:500]):
        feeds = {"X": rows.astype(np.float64)}, {"X": rows}
        runs = zip(sessions, feeds, strict=True)
        compare(f"{len(rows)}", *(partial(s.run, [s.get_outputs()[0].name], f) for s, f in runs))


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    run_cases(__doc__, fits, search, predictions, onnx)
