"""Refuse to save a nu-SVC whose margin has collapsed."""

from mercer._estimators.base import BaseSVM
from mercer._estimators.fitting import model_of
from mercer._messages import option, parameter
from mercer._solver.problem import Outcome


def check_margin(estimator: BaseSVM) -> None:
    reports = model_of(estimator).reports
    # The gap is measured in margins. Below one, the margin is only narrow and the model is near.
    if ((reports.outcome == Outcome.NO_MARGIN) & (reports.gap >= 1)).any():
        raise ValueError(
            f"No model was saved: the classes overlap too much for {option('nu', estimator.nu)}, so "
            "the margin collapses and the predictions would be arbitrary. Raise "
            f"{parameter('nu')}, or use a more flexible kernel."
        )
