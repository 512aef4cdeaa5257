"""Support vector regression."""

from typing import Any

from sklearn.base import RegressorMixin

from mercer._estimators.base import BaseSVM, KernelLike, init_from_fields
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.regression import (
    EpsilonSVRFormulation,
    NuSVRFormulation,
    QuantileFormulation,
)
from mercer._utils.arrays import Floats, Samples
from mercer._utils.checks import check_number, is_number, refuse
from mercer._utils.docstrings import documented


class Regressor(RegressorMixin, BaseSVM):  # type: ignore[misc]
    @documented
    def predict(self, X: Samples) -> Floats:
        """Return each row's prediction.

        Returns
        -------
        array of shape (n_samples,)
            The fitted function's values, with its intercept.
        """
        model, X = self._query(X)
        return model.predict(X, self.n_jobs)


@documented
@init_from_fields
class SVR(Regressor):
    """Epsilon-support vector regression, a drop-in for `sklearn.svm.SVR`.

    Maximises y.b - epsilon sum|b_i| - 1/2 sum_ij b_i b_j K(x_i, x_j) with |b_i| <= C and
    sum(b) = 0. Scale the columns first. `SVRCV` chooses C, gamma and epsilon.

    Parameters
    ----------
    C : float
        The penalty on errors beyond the tube, above 0. A larger C fits the data more closely. `inf`
        allows none, and is an error if no function keeps all rows within the tube.

    Attributes
    ----------
    certificate_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
    functions_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    components_, compression_, laplace_scale_

    Examples
    --------
    >>> from mercer import SVR
    >>> SVR(kernel="linear", C=10, epsilon=0.5).fit([[0.0], [2.0]], [0.0, 3.0]).predict([[1.0]])
    array([1.5])
    """

    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    epsilon: float = 0.1
    shrinking: bool = True
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "epsilon_insensitive"
    random_state: Any = None

    def _formulation(self) -> Formulation:
        squared = self._is_squared("epsilon_insensitive")
        check_number(self, "epsilon", at_least=0)
        return EpsilonSVRFormulation(C=float(self.C), epsilon=float(self.epsilon), squared=squared)


@documented
@init_from_fields
class NuSVR(Regressor):
    """Nu-support vector regression, a drop-in for `sklearn.svm.NuSVR`.

    Maximises y.b - 1/2 sum_ij b_i b_j K(x_i, x_j) with |b_i| <= C, sum(b) = 0 and
    sum|b_i| <= C nu n. The fit finds the width of the tube.

    Parameters
    ----------
    nu : float
        At most this share of the rows lie outside the tube. It is above 0 and at most 1.

    Attributes
    ----------
    certificate_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
    functions_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    components_, compression_, laplace_scale_

    Examples
    --------
    >>> from mercer import NuSVR
    >>> NuSVR(kernel="linear", C=10).fit([[0.0], [2.0]], [0.0, 3.0]).predict([[1.0]])
    array([1.5])
    """

    nu: float = 0.5
    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    random_state: Any = None

    def _formulation(self) -> Formulation:
        check_number(self, "C", above=0)
        check_number(self, "nu", above=0, at_most=1)
        return NuSVRFormulation(C=float(self.C), nu=float(self.nu))


@documented
@init_from_fields
class QuantileSVR(Regressor):
    """Quantile regression with a kernel.

    Minimises |f|^2 / 2 + C sum_i max(q r_i, (q - 1) r_i), the pinball loss of the residuals
    r = y - f(x) at the quantile q.

    Parameters
    ----------
    quantile : float
        About this share of the targets lie below the prediction. It is above 0 and below 1.

    Attributes
    ----------
    certificate_, kernel_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
    functions_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    components_, compression_

    Examples
    --------
    >>> from mercer import QuantileSVR
    >>> QuantileSVR(quantile=0.7, kernel="linear").fit([[0.0]] * 5, [1, 2, 3, 4, 5]).predict([[0.0]])
    array([4.])
    """

    quantile: float = 0.5
    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    shrinking: bool = True
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    random_state: Any = None

    def _formulation(self) -> Formulation:
        check_number(self, "C", above=0)
        if not (is_number(self.quantile) and 0 < self.quantile < 1):
            raise refuse(self, "quantile", "a number above 0 and below 1", self.quantile)
        return QuantileFormulation(C=float(self.C), quantile=float(self.quantile))
