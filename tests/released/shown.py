"""All that an object of any release shows through public names, as JSON values."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from mercer import Certificate
from mercer.io import TableModel
from mercer.kernels import Kernel, MercerReport, RKHSFunction

# The cases whose model files need their kernel again.
WITH_CODE = ("svc-function", "block-function", "pair-function", "feature-function", "own-kernel")
_METHODS = """predict decision_function predict_proba predict_log_proba score_samples transform
    predict_interval predict_set p_values eigenfunctions preprocess confidence"""
_FITTED = """classes_ class_weight_ coef_ dual_coef_ intercept_ offset_ support_ support_vectors_
    n_support_ n_iter_ fit_status_ shape_fit_ n_features_in_ feature_names_in_ probA_ probB_ margin_
    kernel_ certificate_ laplace_scale_ density_marks_ best_params_ best_score_ best_index_ n_splits_
    refit_time_ cv_results_ out_of_fold_values_ threshold_ pos_label_ components_ compression_
    validation_curve_ columns_ ignored_ target_ eigenvalues_ points_"""
_CERTIFICATE = "converged kkt_gap dual_objective primal_objective duality_gap convex subproblems"
_REPORT = """is_psd is_symmetric asymmetry min_eigenvalue tolerance violations witness
    feature_map_error feature_map_matches rows n_samples"""
_EXPLANATION = """values base_values feature_names output_names data exact standard_errors ngrams
    is_by_ngram"""


def shown(thing, queries):
    """The object's attributes and parts, and its results for these samples."""
    if isinstance(thing, Mapping):
        return {name: shown(part, queries) for name, part in thing.items()}
    if isinstance(thing, Kernel):
        return plain(thing) | {"gram": plain(thing(queries)), "is_psd": thing.is_psd}
    if isinstance(thing, RKHSFunction):
        found = _attributes(thing, "kernel points coef")
        return found | plain({"values": thing(queries), "norm": (thing + thing).norm()})
    if isinstance(thing, Pipeline):
        return outputs(thing, queries) | {"last": shown(thing[-1], thing[:-1].transform(queries))}
    if hasattr(thing, "n_features_in_") or hasattr(thing, "kernel_"):
        return _fitted(thing, queries)
    return plain(thing)


def outputs(model, queries):
    methods = [name for name in _METHODS.split() if hasattr(model, name)]
    return {name: plain(getattr(model, name)(queries)) for name in methods}


def _fitted(model, queries):
    found = outputs(model, queries) | _attributes(model, _FITTED) | {"parameters": plain(model)}
    if hasattr(model, "functions_"):
        found["functions_"] = [plain(function(queries)) for function in model.functions_]
    if hasattr(model, "get_feature_names_out"):
        found["feature names"] = plain(model.get_feature_names_out())
    if hasattr(model, "scorer_") and (is_classifier(model) or is_regressor(model)):
        found["score"] = _score(model, queries)
    features = model.preprocess(queries) if isinstance(model, TableModel) else queries
    for name in ("estimator_", "best_estimator_"):
        if hasattr(model, name):
            found[name] = shown(getattr(model, name), features)
    if hasattr(model, "estimators_"):
        found["estimators_"] = [shown(each, features) for each in model.estimators_]
    return found


def _score(search, queries):
    truth = np.resize(search.classes_, 4) if is_classifier(search) else np.arange(4.0)
    try:
        return plain(search.score(queries, truth))
    except ValueError:  # a model file could not hold the scorer
        return None


def _explanation(found):
    chosen = found.select(found.output_names[0])
    # The releases gave the five largest, of either side.
    examples = chosen.examples(0, 10**6).drop(columns="side", errors="ignore")
    examples = examples.sort_values("contribution", key=abs, ascending=False, kind="stable")[:5]
    return _attributes(found, _EXPLANATION) | {
        "importance": plain(found.importance()),
        "reasons": plain(chosen.reasons(0)),
        "examples": plain([examples.index, examples.to_numpy()]),
    }


def _attributes(thing, names):
    return {name: plain(getattr(thing, name)) for name in names.split() if hasattr(thing, name)}


def plain(value):
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return plain(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.11g}")
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, Sequence):
        return [plain(each) for each in value]
    if sparse.issparse(value):
        return {"sparse": plain(value.toarray())}
    if isinstance(value, pd.Series | pd.DataFrame):
        return plain({"axes": value.axes, "values": value.to_numpy()})
    if hasattr(value, "__name__"):  # a class, a function or a method
        return value.__name__
    return {"class": type(value).__name__} | _fields(value)


def _fields(value):
    if isinstance(value, Certificate):
        return _attributes(value, _CERTIFICATE)
    if isinstance(value, MercerReport):
        return _attributes(value, _REPORT)
    if isinstance(value, Exception):
        return {"message": str(value), "is ValueError": isinstance(value, ValueError)}
    if hasattr(value, "to_shap"):
        return _explanation(value)
    if hasattr(value, "get_params"):
        return plain(value.get_params(deep=False))
    if repr(value).startswith("<not stored"):
        return {"text": repr(value)}
    if type(value).__name__ == "Target":
        return _attributes(value, "name mean scale")
    return _attributes(value, "name n_splits shuffle random_state")  # of a column or a splitter
