"""What sets mercer apart, in a few seconds: speed with a certificate, size, and kernel algebra."""

import time

import numpy as np
from sklearn import svm

import mercer
from mercer.kernels import RBF, Polynomial, Sigmoid, check_mercer

rng = np.random.default_rng(0)
X = rng.normal(size=(1_010_000, 4))
y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.logistic(size=len(X)) > 0
X_test, y_test = X[-10_000:], y[-10_000:]


def fitted(title, model, rows):
    began = time.perf_counter()
    model.fit(X[:rows], y[:rows])
    seconds = time.perf_counter() - began
    print(f"  {title:<13} {seconds:4.1f} s, accuracy {model.score(X_test, y_test):.4f}")
    return model


mercer.SVC().fit(X[:4000], y[:4000])  # loads the compiled loops
print("The same SVM on 20,000 noisy rows")
fitted("scikit-learn", svm.SVC(), 20_000)
exact = fitted("mercer", mercer.SVC(), 20_000)
print(f"  certificate: the objective is within {exact.certificate_.duality_gap:.0e} of its optimum")

print("\nThat model, compressed")
small = mercer.compress(exact, 100, X=X[:20_000])
print(f"  from {len(exact.support_):,} points to 100, accuracy {small.score(X_test, y_test):.4f}")

print("\nA million rows, on a basis of 200 points")
fitted("mercer", mercer.NystroemSVC(n_components=200, random_state=0), 1_000_000)

print("\nKernels add and multiply, and Mercer's condition can be tested")
for kernel in RBF(0.5) + 2 * Polynomial(2), Sigmoid():
    verdict = "passes" if check_mercer(kernel, X[:200]).is_psd else "fails"
    print(f"  {kernel} {verdict}")
print()
