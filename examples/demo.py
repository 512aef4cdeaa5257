"""Why to switch, in a few seconds: speed with a certificate, raw tables, and when to trust a model."""

import time

import numpy as np
from sklearn import datasets, svm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_score

import mercer
from mercer.io import TableModel

rng = np.random.default_rng(0)
X = rng.normal(size=(1_010_000, 4))
y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.logistic(size=len(X)) > 0
X_test, y_test = X[-10_000:], y[-10_000:]


def fitted(title, model, rows):
    began = time.perf_counter()
    model.fit(X[:rows], y[:rows])
    seconds = time.perf_counter() - began
    print(f"  {title:<14} {seconds:4.1f} s, accuracy {model.score(X_test, y_test):.4f}")
    return model


mercer.SVC().fit(X[:4000], y[:4000])  # loads the compiled loops
print("1. The same SVM on 20,000 noisy rows")
fitted("scikit-learn", svm.SVC(), 20_000)
exact = fitted("mercer", mercer.SVC(), 20_000)
print(f"  certificate: the objective is within {exact.certificate_.duality_gap:.0e} of its optimum")
print("   and on a million rows, with a basis of 200 points")
fitted("mercer", mercer.NystroemSVC(n_components=200, random_state=0), 1_000_000)

print("\n2. A raw table of 442 patients, with no tuning")
table, progress = datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
for title, model in ("boosted trees", HistGradientBoostingRegressor()), ("mercer", TableModel()):
    print(
        f"  {title:<14} R^2 {cross_val_score(model, table, progress).mean():.2f} on held-out rows"
    )

print("\n3. When to trust a model of handwritten digits")
images, digits = datasets.load_digits(return_X_y=True)
model = mercer.Conformal(mercer.SVC(C=10, probability=True, random_state=0))
model.fit(images[::2], digits[::2])
new, truth = images[1::2], digits[1::2]
sure = model.predict_proba(new).max(axis=1).mean()
print(f"  it is right {model.score(new, truth):.0%} of the time, and claims {sure:.0%}")
sideways = new.reshape(-1, 8, 8).transpose(0, 2, 1).reshape(-1, 64)
usual, odd = (np.mean(model.domain_p_values(rows) <= 0.05) for rows in (new, sideways))
print(
    f"  it flags {usual:.0%} of new digits as unfamiliar, and {odd:.0%} of those turned sideways\n"
)
