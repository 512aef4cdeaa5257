"""scikit-learn's estimator checks on the wrappers. Each expected failure has its reason."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from mercer import SVC, SVR, Conformal, MultiOutput, OneClassSVM
from mercer.io import TableModel


def because(reason, names):
    return {f"check_{name}": reason for name in names.split()}


TOO_FEW_ROWS = because("too few rows for the coverage", "sample_weights_not_overwritten")
WEIGHTS = because(
    "a held-out row counts once, whatever its weight",
    "sample_weight_equivalence_on_dense_data sample_weight_equivalence_on_sparse_data",
)
LABELS = because(
    "y has two labels, and neither is -1",
    """all_zero_sample_weights_error classifier_data_not_an_array complex_data estimators_dtypes
    estimators_empty_data_messages estimators_nan_inf estimators_pickle fit2d_1feature
    fit_check_is_fitted fit_idempotent n_features_in pipeline_consistency
    sample_weights_not_an_array sample_weights_pandas_series sample_weights_shape""",
)
ONE_TARGET = because("y is a vector", "complex_data")
ONE_CLASSIFIER = because(
    "it expects the shapes of one classifier",
    """classifier_multioutput classifiers_classes classifiers_one_label classifiers_train
    classifiers_one_label_sample_weights classifiers_regression_target
    methods_sample_order_invariance""",
)
TABLES = {
    **because(
        "the error is about columns",
        "estimators_empty_data_messages fit2d_1sample fit2d_predict1d n_features_in_after_fitting",
    ),
    **because("a vector is a table of one column", "fit1d"),
    **because(
        "pandas makes no table of it",
        "classifier_data_not_an_array regressor_data_not_an_array sample_weights_not_an_array",
    ),
}


class Unlabelled(Conformal):
    """It runs the checks that the labels would stop."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, None, sample_weight)


EXPECTED_FAILURES = [
    (Conformal(SVC()), TOO_FEW_ROWS),
    (Conformal(SVR()), TOO_FEW_ROWS),
    (Conformal(OneClassSVM()), TOO_FEW_ROWS | WEIGHTS | LABELS),
    (Unlabelled(OneClassSVM()), TOO_FEW_ROWS | WEIGHTS),
    (MultiOutput(SVC()), ONE_TARGET | ONE_CLASSIFIER),
    (MultiOutput(SVR()), ONE_TARGET),
    (TableModel(SVC()), TABLES),
    (TableModel(SVR()), TABLES),
]


def cases():
    for model, failures in EXPECTED_FAILURES:
        for estimator, check in estimator_checks_generator(model):
            name = getattr(check, "func", check).__name__
            marks = [pytest.mark.xfail(reason=failures[name])] if name in failures else []
            yield pytest.param(estimator, check, marks=marks, id=f"{model}-{name}")


# The checks' few rows and made-up columns get notices, which are not what is checked.
@pytest.mark.filterwarnings("ignore::mercer.io.DataWarning", "ignore:coverage=0.9 needs")
@pytest.mark.parametrize(("estimator", "check"), [*cases()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
