"""Complete public docstrings with the parameters and attributes that many of them share."""

import inspect
import re
from typing import Any, TypeVar

Thing = TypeVar("Thing")

SHARED = """
C : float
    The penalty on training errors, above 0 and finite. A larger C fits the data more closely.
epsilon : float
    Half the width of the tube, in the target's units. Errors within it cost nothing.
loss : "epsilon_insensitive" or "squared_epsilon_insensitive"
    A row costs C max(0, |y - f| - epsilon), or C times its square. The square aims at the mean, not
    the median. With epsilon=0 it is kernel ridge regression with an intercept.
kernel : str, Kernel or callable
    "rbf" is exp(-gamma |x - z|^2), "linear" is x.z, "poly" is (gamma x.z + coef0)^degree and
    "sigmoid" is tanh(gamma x.z + coef0). With "precomputed", X holds kernel values. "learned" learns
    a `mercer.kernels.Learned` from a table's numbers, categories and empty cells, at the size that
    suits C=1 under a squared loss. It may also be an object from `mercer.kernels`, or a function from
    two sets of samples to their matrix.
degree : int
    The degree of "poly".
gamma : float, "scale" or "auto"
    The scale of "rbf", "poly" and "sigmoid". A larger gamma makes "rbf" narrower. "scale" is
    1 / (n_features * X.var()), and "auto" is 1 / n_features. A kernel object has its own gamma,
    degree and coef0, and setting these beside one is an error.
coef0 : float
    The constant term of "poly" and "sigmoid".
shrinking : bool
    Whether the solver sets aside the variables that stay at a bound, which is usually faster.
probability : bool
    Whether to calibrate `predict_proba`, on five folds. It does not change `predict`.
tol : float
    The tolerance on the KKT gap, which is the largest violation of the optimality conditions.
cache_size : float or None
    The megabytes that may hold kernel values. None takes what the problem can use, up to a third
    of the memory that is free.
class_weight : dict, "balanced" or None
    A factor on the sample weights of each class, by label. "balanced" gives all classes the same
    total weight.
verbose : bool or int
    Whether to show a progress bar on standard error.
max_iter : int
    The most steps for each subproblem, or -1 for no limit. Reaching it gives a warning.
decision_function_shape : "ovr" or "ovo"
    Whether `decision_function` has a column for each class, or for each pair of classes.
break_ties : bool
    Whether classes with equal votes are ranked by their decision values. Otherwise the first wins.
random_state : int, RandomState or None
    Seeds `kernel="learned"`, for which None is 0, and any folds of `probability=True`.
multi_class : "ovo", "ovr" or "crammer_singer"
    Solve a problem for each pair of classes, one for each class against the rest, or Crammer
    and Singer's joint problem.
n_jobs : int or None
    The number of threads, which does not change the model. None is all that joblib and
    threadpoolctl allow, -1 is all cores, and -2 all but one.
warm_start : bool
    Whether to start from the last fit's solution. The optimum is the same.
max_time : float or None
    A limit in seconds, which a fit may overrun by about a quarter plus one second. A fit that
    reaches it warns, and keeps the model that it has, which may be a subsample's.
device : str
    Where kernel values are computed: "cpu", or with PyTorch "cuda", "cuda:N" or "torch:cpu".

X : array, sparse matrix or DataFrame of shape (n_samples, n_features)
    The samples. A kernel object may take others, such as a list of strings. For
    `kernel="precomputed"`, each sample's kernel values against all the training rows.
y : array of shape (n_samples,)
    The labels of a classifier, or the targets of a regressor.
sample_weight : array of shape (n_samples,) or None
    A weight of 2 counts a row twice, and a weight of 0 leaves it out.
checkpoint : path or None
    A file that gets the coefficients at intervals and at the end. If it exists, the fit resumes
    from it. One of other data or parameters is refused.
groups : array of shape (n_samples,) or None
    Each row's group. The folds of `probability=True`, and the held-out rows of a Nystroem
    estimator's `validation_curve_`, then keep a group together. Any other fit ignores them.

certificate_ : Certificate
    How close the fit is to the optimum: `converged`, `kkt_gap`, `duality_gap` and more.
kernel_ : Kernel
    The kernel as an object, in which gamma is a number.
classes_ : array of shape (n_classes,)
    The labels.
class_weight_ : array of shape (n_classes,)
    The factor that `class_weight` gave each class.
support_ : array of shape (n_SV,)
    The row numbers of the support vectors.
support_vectors_ : array of shape (n_SV, n_features)
    The support vectors, in the form that the kernel takes. Empty for a precomputed kernel.
n_support_ : array of shape (n_classes,) or (1,)
    The number of support vectors of each class, or without classes their total.
dual_coef_ : array of shape (1, n_SV)
    The coefficient of each support vector.
intercept_ : array of shape (n_functions,)
    The constant term of each fitted function.
coef_ : array of shape (n_functions, n_features)
    The weight of each feature in each function. Only a linear kernel has it.
functions_ : list of RKHSFunction
    The fitted functions without their intercepts, one for each entry of `intercept_`.
margin_ : array of shape (n_functions,)
    1 / |w| of each function.
probA_ : array of shape (n_pairs,)
    The slope of Platt's sigmoid for each pair of classes, with LIBSVM's sign. Empty unless
    `probability=True` was fitted on pairs.
probB_ : array of shape (n_pairs,)
    The constant term of the same sigmoids.
n_iter_ : int
    The number of steps that the solver took.
fit_status_ : int
    0 if the fit converged, and otherwise 1.
shape_fit_ : tuple of int
    The shape of the training samples.
n_features_in_ : int
    The number of columns of X, if it had columns.
feature_names_in_ : array of shape (n_features,)
    The names of the columns, if X had names that are all strings.
threshold_ : float
    Only where a search chose a threshold: the decision value above which `predict` gives
    `classes_[1]`. It is 0, as the intercept has moved, except in a model that release 0.2 stored.
pos_label_ : label
    Only where a search needed or was given a positive class: that class.
components_ : array of shape (n_components, n_features)
    Only after `mercer.compress`: the points that take the place of the support vectors.
compression_ : Bunch
    Only after `mercer.compress`, which lists its fields: how close this model is to the original.
laplace_scale_ : float
    Only from a LIBSVM model file that has it: the scale of a Laplace distribution of the errors.
"""
_HEADING = re.compile(r"^(\w+)\n-+\n", re.MULTILINE)
_ENTRY = re.compile(r"^(\**(\w+) : .*(?:\n    .*)*)", re.MULTILINE)
_NAMES = re.compile(r"^\w+(?:, \w+)*$", re.MULTILINE)


class Glossary:
    """A package's own entries, and the sections that a docstring gets unless it has its own."""

    def __init__(self, entries: str, **sections: str) -> None:
        self.entries, self.sections = _entries(entries), sections

    def documented(self, thing: Thing) -> Thing:
        return documented(thing, self)


def documented(thing: Thing, glossary: Glossary | None = None) -> Thing:
    """Complete the numpydoc docstring of a class or method.

    Parameters gets an entry for each one in the signature, in its order and with its default. Under
    Attributes, a line of bare names becomes their entries. An entry comes from the docstring itself,
    or else from that of a base class, or else from the glossary, which by default is the table above.
    """
    target: Any = thing
    if target.__doc__ is None:  # under python -OO
        return thing
    glossary = glossary or _ESTIMATORS
    entries = dict(glossary.entries)
    for owner in reversed(getattr(target, "__mro__", [target])):
        found = _sections(owner.__doc__ or "")[1]
        entries |= _entries(f"{found.get('Parameters', '')}\n{found.get('Attributes', '')}")
    summary, sections = _sections(target.__doc__)
    parameters = [p for p in inspect.signature(target).parameters.values() if p.name != "self"]
    sections = {"Parameters": ""} | glossary.sections | sections
    sections["Parameters"] = "\n".join(_with_default(entries[p.name], p) for p in parameters)
    if "Attributes" in sections:
        sections["Attributes"] = _NAMES.sub(
            lambda line: "\n".join(entries[name] for name in line[0].split(", ")),
            sections["Attributes"],
        )
    parts = (f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items() if text)
    target.__doc__ = "\n\n".join([summary, *parts]) + "\n"
    return thing


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    summary, *rest = (part.strip() for part in _HEADING.split(inspect.cleandoc(docstring)))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(text: str) -> dict[str, str]:
    return {name: entry for entry, name in _ENTRY.findall(text)}


def _with_default(entry: str, parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return entry
    shown = repr(parameter.default).replace("'", '"')
    return entry.replace("\n", f", default={shown}\n", 1)


_ESTIMATORS = Glossary(SHARED)
