"""The kernel trick in pictures, from XOR to the three multiclass methods. Needs the plot extra.

Usage: python examples/kernel_trick.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs, make_circles

from mercer import SVC, plot
from mercer.kernels import RBF, FeatureMap, Linear, Polynomial

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/pictures")
folder.mkdir(parents=True, exist_ok=True)


def lesson(name, title, draw, cases):
    """Draw each case, which is a heading, a machine and its data, in a panel of its own."""
    figure = Figure((4.6 * len(cases), 4.9), layout="constrained")
    figure.suptitle(title)
    for ax, (heading, machine, X, y) in zip(figure.subplots(1, len(cases)), cases, strict=True):
        draw(machine.fit(X, y), X, y, ax=ax)
        ax.set_title(f"{heading}: {machine.score(X, y):.0%} right", loc="left")
        print(f"{name}: {ax.get_title(loc='left')}")
    figure.savefig(folder / f"{name}.png", dpi=90)


def table(points):
    return pd.DataFrame(points, columns=["x1", "x2"])


corners = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
points, corner = make_blobs(80, centers=corners, cluster_std=0.25, random_state=0)
X, y = table(points), np.array(["same", "differ", "differ", "same"])[corner]
square = Polynomial(degree=2)
features = FeatureMap(square).set_output(transform="pandas").fit_transform(X)
lesson(
    "1-xor",
    "No line separates XOR. A line among the features does, and the kernel finds it without them",
    plot.boundary,
    [
        ("A line", SVC(kernel=Linear()), X, y),
        ("A line among features", SVC(kernel=Linear()), features[["x1^2", "sqrt(2) x1 x2"]], y),
        ("(x.z + 1)^2", SVC(kernel=square), X, y),
    ],
)

points, y = make_circles(120, noise=0.13, factor=0.45, random_state=1)
lesson(
    "2-width",
    "The RBF kernel has infinitely many features, and gamma says how local they are",
    plot.boundary,
    [(f"gamma = {g}", SVC(kernel=RBF(g), C=10), table(points), y) for g in (0.02, 1, 40)],
)

centres = [[0, 0], [4, 0], [2, 3.4], [2, 1.1]]
points, y = make_blobs(160, centers=centres, cluster_std=0.55, random_state=0)
lesson(
    "3-classes",
    "A class in the middle: no line cuts it from the rest, but lines cut it from each other class",
    plot.regions,
    [
        (heading, SVC(kernel=Linear() + 1, C=10, multi_class=method), table(points), y)
        for heading, method in [
            ("One against one", "ovo"),
            ("One against the rest", "ovr"),
            ("Crammer-Singer", "crammer_singer"),
        ]
    ],
)
