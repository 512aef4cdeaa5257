"""Move a scikit-learn pipeline to mercer: swap the estimator, then let it tune itself."""

import time

import numpy as np
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import mercer
from mercer.io import from_sklearn

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
Cs, gammas = [1, 10, 100], [0.02, 0.1, 0.5]
mercer.SVC().fit(X, y).predict(X)  # the first fit of a process loads the compiled loops


def fitted(title, last_step):
    began = time.perf_counter()
    pipeline = make_pipeline(MinMaxScaler(), last_step).fit(X, y)
    seconds, accuracy = time.perf_counter() - began, pipeline.score(X_test, y_test)
    print(f"{title:<28}{seconds:6.2f} s  accuracy {accuracy:.4f}  {last_step.best_params_}")
    return pipeline


grid = {"C": Cs, "gamma": gammas}
old = fitted("GridSearchCV(sklearn's SVC)", GridSearchCV(svm.SVC(), grid))
swapped = fitted("GridSearchCV(mercer's SVC)", GridSearchCV(mercer.SVC(), grid))
new = fitted("SVCCV, the same grid", mercer.SVCCV(Cs=Cs, gammas=gammas))
fitted("SVCCV, its own grid", mercer.SVCCV())
print(new[-1].certificate_)

# A model that is already fitted needs no training to move.
taken = make_pipeline(old[0], from_sklearn(old[-1].best_estimator_))
changed = [np.sum(p.predict(X_test) != old.predict(X_test)) for p in (swapped, new, taken)]
print(f"Labels that the move changed: {max(changed)} of {len(y_test)}")
