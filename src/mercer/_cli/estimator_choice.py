"""From the options to an estimator, refusing those that would have no effect."""

from dataclasses import asdict
from typing import Any

from mercer._cli.options import EstimatorOptions
from mercer._names import ESTIMATORS, resolve

CLASSIFIERS, ONE_CLASS = ("svc", "nu-svc"), "one-class"
_FLAGS = {"C": "-C", "class_weight": "--balanced", "multi_class": "--multi-class"}


def estimator_name(options: EstimatorOptions, classes: bool) -> str:
    prefix = "nu-" if options.nu is not None else ""
    if options.quantile is not None and not classes:
        prefix = "quantile-"
    return options.estimator or prefix + ("svc" if classes else "svr")


def make_estimator(name: str, options: EstimatorOptions, seed: int) -> Any:
    if options.n_jobs == 0:
        raise ValueError("--jobs must be an integer other than 0. Got 0.")
    machine = resolve(ESTIMATORS[name])()
    given = {k: v for k, v in asdict(options).items() if v is not None and v is not False}
    given.pop("estimator", None)
    if given.pop("balanced", False):
        given["class_weight"] = "balanced"
    if "multi_class" in given:
        given["multi_class"] = given["multi_class"].replace("-", "_")
    if name == "nu-svc" and given.get("multi_class") == "ovo":
        del given["multi_class"]
    for key in given:
        if key not in machine.get_params():
            takers = [n for n, each in ESTIMATORS.items() if key in resolve(each)().get_params()]
            flag = _FLAGS.get(key, f"--{key}")
            raise ValueError(
                f"{flag} has no effect with {name}. It is for -e {' or '.join(takers)}."
            )
    if options.probability:
        given["random_state"] = seed % 2**32
    return machine.set_params(**given)
