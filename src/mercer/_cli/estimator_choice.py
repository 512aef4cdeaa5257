"""From the options to an estimator, refusing those that would have no effect."""

from dataclasses import asdict

from sklearn.base import is_classifier

from mercer._cli.options import EstimatorOptions
from mercer._estimators.base import BaseSVM
from mercer._messages import parameter
from mercer._names import ESTIMATORS, resolve


def named_estimator(name: str) -> BaseSVM:
    return resolve(ESTIMATORS[name])()  # type: ignore[no-any-return]


def default_name(options: EstimatorOptions, classes: bool) -> str:
    if options.quantile is not None and not classes:
        return "quantile-svr"
    plain = "svc" if classes else "svr"
    return plain if options.nu is None else f"nu-{plain}"


def make_estimator(name: str, options: EstimatorOptions, seed: int) -> BaseSVM:
    if options.n_jobs == 0:
        raise ValueError("--jobs must be an integer other than 0. Got 0.")
    estimator = named_estimator(name)
    given = {k: v for k, v in asdict(options).items() if v is not None and v is not False}
    given.pop("estimator", None)
    if given.pop("balanced", False):
        given["class_weight"] = "balanced"
    if options.multi_class == "ovo" and is_classifier(estimator):
        del given["multi_class"]  # which every classifier does, even one that has no other way
    elif options.multi_class:
        given["multi_class"] = options.multi_class.replace("-", "_")
    for key in given:
        if key not in estimator.get_params():
            takers = " or ".join(n for n in ESTIMATORS if key in named_estimator(n).get_params())
            raise ValueError(f"{parameter(key)} has no effect with {name}. It is for -e {takers}.")
    if options.probability:
        given["random_state"] = seed % 2**32
    return estimator.set_params(**given)
