"""Take in a model that scikit-learn has fitted."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.utils.validation import check_is_fitted

import mercer
from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import formulation_of, with_model
from mercer._estimators.kernel_choice import given_kernel, kernel_for
from mercer._model.output import Novelty, Regression
from mercer._utils.samples import as_numbers, take
from mercer.io._libsvm.pairwise import PairwiseModel
from mercer.kernels import Kernel, Precomputed

_CLASSES = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")


def from_sklearn(model: Any) -> Any:
    """Return the mercer estimator that computes what a fitted `sklearn.svm` one does.

    Nothing is trained, so its `certificate_` claims nothing.

    Parameters
    ----------
    model : SVC, NuSVC, SVR, NuSVR or OneClassSVM of sklearn.svm
        A fitted one. Of a pipeline pass the last step, and of a search its `best_estimator_`.

    Returns
    -------
    estimator
        The fitted mercer estimator of the same name.

    Examples
    --------
    >>> from sklearn import svm
    >>> from_sklearn(svm.SVC(C=10).fit([[0.0], [2.0]], ["no", "yes"])).predict([[1.5]]).tolist()
    ['yes']
    """
    names = [name for name in _CLASSES if isinstance(model, getattr(svm, name))]
    if not names:
        raise TypeError(
            f"from_sklearn takes sklearn.svm's {', '.join(_CLASSES)}; got "
            f"{type(model).__module__}.{type(model).__name__}. Of a pipeline pass the last step, "
            "and of a search its best_estimator_."
        )
    check_is_fitted(model)
    estimator = getattr(mercer, names[0])()
    shared = {name: getattr(model, name) for name in estimator.get_params() if hasattr(model, name)}
    if isinstance(model.kernel, Kernel):  # scikit-learn ignored these, and mercer would refuse them
        shared = {name: shared[name] for name in shared.keys() - {"gamma", "degree", "coef0"}}
    if shared.get("probability") == "deprecated":
        shared["probability"] = False
    estimator.set_params(**shared)
    try:
        formulation_of(estimator)
        width = int(model.shape_fit_[1]) if len(model.shape_fit_) == 2 else None
        output = Novelty() if isinstance(model, svm.OneClassSVM) else Regression()
        return with_model(estimator, _layout(model, estimator).model(width, output, model))
    except ValueError as error:
        raise ValueError(f"This {names[0]} cannot be taken in: {error}.") from error
    except KeyError as error:
        raise ValueError(
            f"This {names[0]} cannot be taken in: it lacks {error}, a private attribute of "
            "scikit-learn's that has no public name. Fit mercer's estimator on the rows instead."
        ) from error


def _layout(model: Any, estimator: BaseSVM) -> PairwiseModel:
    hidden = vars(model)  # gamma's value, a callable's samples and the sigmoids have no public name
    settled = copy.copy(estimator).set_params(gamma=float(hidden["_gamma"]))
    kernel = given_kernel(model.kernel) or kernel_for(settled, width=0, parts=())
    support = model.support_.astype(np.intp)
    if isinstance(kernel, Precomputed):
        points = support
    elif callable(model.kernel):
        points = take(hidden["_BaseLibSVM__Xfit"], support)
    else:
        points = model.support_vectors_.copy()
    if kernel.input_kind == "numbers" and not isinstance(kernel, Precomputed):
        points = as_numbers(points, kernel)
    coef, rho = model.dual_coef_, -np.array(model.intercept_, np.float64)
    coef = coef.toarray() if sparse.issparse(coef) else np.array(coef, np.float64)
    if not hasattr(model, "classes_"):
        return PairwiseModel(kernel, points, coef.reshape(1, -1), rho)
    if len(model.n_support_) != len(model.classes_):
        raise ValueError("a class had no weight, so scikit-learn's own labels are out of step")
    sign = -1 if len(model.classes_) == 2 else 1  # it publishes these two turned round
    slopes = hidden["_probA"] if estimator.probability else hidden.get("_probA", ())
    sigmoids = (slopes, hidden["_probB"]) if np.size(slopes) else None
    labels, counts = model.classes_.copy(), model.n_support_.astype(np.intp)
    return PairwiseModel(kernel, points, sign * coef, sign * rho, labels, counts, sigmoids)
