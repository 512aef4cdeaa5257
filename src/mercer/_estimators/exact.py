"""Train an exact model: one whose dual problem has a variable for every row."""

from functools import partial

from mercer._estimators.fitting import Trainable, calibrator_of, model_of
from mercer._formulations.base import InitialCoef
from mercer._model.model import Model
from mercer._training.executor import Executor
from mercer._training.problem import Problem
from mercer._training.subsamples import train_in_time
from mercer._training.trainer import Fit, PreparedData
from mercer._training.warm_start import looked_up, rescale_for_C, terms_of, zeros


def train_exactly(estimator: Trainable, problem: Problem, on: Executor) -> Model:
    """Start from the checkpoint if there is one, or else from the last fit under `warm_start`."""
    formulation, layout = problem.formulation, problem.layout
    earlier, earlier_C = on.options.checkpointer.found, formulation.C
    if earlier is None and estimator.warm_start and estimator.__sklearn_is_fitted__():
        last = model_of(estimator)
        if last.training is not None:
            earlier, earlier_C = terms_of(last), last.training.C
    calibrator = calibrator_of(estimator, layout)
    if (model := on.train_by_rows(problem, earlier, calibrator)) is None:
        initial: InitialCoef = zeros
        if earlier is not None:
            initial = rescale_for_C(looked_up(*earlier), layout.weights, earlier_C, formulation.C)
        job = Fit(PreparedData(problem.kernel, problem.X), formulation, layout, initial, calibrator)
        model = train_in_time(job, partial(calibrator_of, estimator), on)
    on.options.progress.gap(model.reports.gap.max())
    return model
