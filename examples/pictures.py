"""Draw the pictures of docs/pictures.md into a folder: python examples/pictures.py [FOLDER]."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_iris, make_blobs, make_moons
from sklearn.model_selection import GridSearchCV

from mercer import SVC, SVR, plot
from mercer.kernels import Sigmoid

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/pictures")
folder.mkdir(parents=True, exist_ok=True)


def panels(count, width, height):
    return Figure((width, height), layout="constrained").subplots(1, count)


def save(axes, name):
    path = folder / f"{name}.png"
    axes[0].figure.savefig(path, dpi=100)
    # A palette makes the file a third of the size.
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )
    print(path)


axes = panels(3, 13, 4.4)
X, y = make_moons(150, noise=0.22, random_state=3)
plot.boundary(SVC(C=10, gamma=1.5).fit(X, y), X, y, ax=axes[0])
flowers = load_iris(as_frame=True)
X, y = flowers.data.iloc[:, :2], flowers.target_names[flowers.target]
plot.regions(SVC(C=10, gamma=1).fit(X, y), X, y, ax=axes[1])
rng = np.random.default_rng(0)
X = rng.uniform(-8, 8, (70, 1))
y = np.sinc(X[:, 0] / np.pi) + 0.09 * rng.normal(size=70)
plot.tube(SVR(C=1, gamma=0.15, epsilon=0.12).fit(X, y), X, y, ax=axes[2])
save(axes, "boundary")

X, y = make_blobs(150, centers=[[0, 0], [5, 0], [2.5, 4.3]], cluster_std=0.9, random_state=0)
model = SVC(kernel="linear", multi_class="ovr").fit(X, y)
save(plot.claims(model, X, y, ax=panels(2, 10, 4.6)), "claims")

axes = panels(2, 11, 5)
X, y = load_digits(return_X_y=True)
grid = {"C": np.logspace(-1, 3, 5), "gamma": np.logspace(-6, -2, 5)}
tuned = GridSearchCV(SVC(), grid, cv=3).fit(X, y)
plot.search(tuned, ax=axes[0])
plot.regions(tuned, X, y, ax=axes[1])
save(axes, "search")

X, y = flowers.data, flowers.target_names[flowers.target]
save(plot.gram(Sigmoid(gamma=0.5), X - X.mean(), y, ax=panels(2, 10, 4.4)), "gram")
