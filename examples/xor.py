"""Separate the four XOR points with (x.z + 1)^2, and find the one feature that does it."""

import numpy as np

from mercer import SVC
from mercer.kernels import Polynomial, RKHSFunction

X = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
y = np.array([-1, 1, 1, -1])
kernel = Polynomial(degree=2)
model = SVC(kernel=kernel, C=10).fit(X, y)
print("Labels:     ", y)
print("Predictions:", model.predict(X))

# The machine is a hyperplane among the features, with the normal w = sum_i coef_i Phi(x_i).
coef, points = model.dual_coef_[0], model.support_vectors_
w = coef @ kernel.feature_map(points)
print(f"\n{'feature':>14}  weight")
for name, weight in zip(kernel.feature_names(X), w, strict=True):
    print(f"{name:>14}  {weight:z6.3f}")
print(f"\nAll the weight is on {kernel.feature_names(X)[np.abs(w).argmax()]}: f(x) = -x1 x2.")
print(f"The margin is 1 / |w| = {1 / RKHSFunction(kernel, points, coef).norm():.4f}.")
