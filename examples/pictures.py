"""Draw the pictures of docs/pictures.md into a folder: python examples/pictures.py [FOLDER]."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_diabetes, load_digits, load_iris, make_blobs, make_moons

from mercer import SVC, SVCCV, SVR, explain, plot
from mercer.io import TableModel
from mercer.kernels import RBF

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/pictures")
folder.mkdir(parents=True, exist_ok=True)


def panels(count, width, height):
    return Figure((width, height), layout="constrained").subplots(1, count)


def save(axes, name, dpi=100):
    path = folder / f"{name}.png"
    axes[0].figure.savefig(path, dpi=dpi)
    Image.open(path).convert("RGB").quantize(256).save(path)  # a third of the size
    print(path)


axes = panels(3, 13.5, 4.2)
X, y = make_moons(150, noise=0.22, random_state=3)
X, y = pd.DataFrame(X, columns=["x1", "x2"]), np.array(["upper", "lower"])[y]
plot.boundary(SVC(C=10, gamma=1.5).fit(X, y), X, y, ax=axes[0])
flowers = load_iris(as_frame=True)
X, y = flowers.data.iloc[:, :2], flowers.target_names[flowers.target]
plot.regions(SVC(C=10, gamma=1).fit(X, y), X, y, ax=axes[1])
rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.uniform(-8, 8, 70)})
y = np.sinc(X["x"].to_numpy() / np.pi) + 0.11 * rng.normal(size=70)
plot.tube(SVR(C=1, gamma=0.15, epsilon=0.12).fit(X, y), X, y, ax=axes[2])
save(axes, "boundary", dpi=110)

X, y = make_blobs(150, centers=[[0, 0], [5, 0], [2.5, 4.3]], cluster_std=0.9, random_state=0)
model = SVC(kernel="linear", multi_class="ovr").fit(X, y)
save(plot.claims(model, X, y, ax=panels(2, 10, 4.6)), "claims")

axes = panels(2, 11, 5)
X, y = load_digits(return_X_y=True)
tuned = SVCCV().fit(X, y)
plot.search(tuned, ax=axes[0])
plot.regions(tuned, X, y, ax=axes[1])
save(axes, "search")

X, y = flowers.data, flowers.target_names[flowers.target]
save(plot.gram(RBF(gamma=0.5), X, y, ax=panels(2, 10, 4.4)), "gram", dpi=75)

axes = panels(2, 11, 4.2)
X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
found = explain(TableModel(SVR()).fit(X, y.rename("progression")), X)
plot.importance(found, ax=axes[0])
plot.waterfall(found, 0, n=7, ax=axes[1])
save(axes, "explain")

axes, n = panels(1, 10.8, 2.3), 3000
X = pd.DataFrame({"age": rng.integers(18, 80, n), "income": rng.lognormal(3, 0.5, n)})
X = X.assign(plan=rng.choice(["basic", "plus", "family", "trial"], n), noise=rng.normal(size=n))
y = 1.5 * (X["age"] >= 40) + np.log(X["income"]) + (X["plan"] == "trial") + rng.normal(0, 0.3, n)
save(plot.shapes(TableModel().fit(X, y), ax=axes), "shapes")
