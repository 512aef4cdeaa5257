"""Support vector machines on a fixed number of points, for more rows than an exact fit can take."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from mercer._estimators import fitting
from mercer._estimators.base import BaseSVM, KernelLike, init_from_fields
from mercer._estimators.svc import Classifier
from mercer._estimators.svr import Regressor
from mercer._model.expansion import Expansion
from mercer._model.model import Model
from mercer._training.executor import Executor, Problem
from mercer._training.formulations.base import Formulation
from mercer._training.formulations.classification import CSVCFormulation
from mercer._training.formulations.layout import Layout
from mercer._training.formulations.regression import EpsilonSVRFormulation
from mercer._training.nystroem.features import check_semidefinite, check_size
from mercer._training.nystroem.training import NystroemFit
from mercer._utils.arrays import Samples
from mercer._utils.checks import check_integer, check_number
from mercer._utils.docstrings import documented
from mercer._utils.samples import count
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import same_value


class NystroemSVM(BaseSVM):
    """What the Nystroem estimators share.

    Parameters
    ----------
    n_components : int
        The most points in the basis, up to 30,000. With as many as there are rows, the fit is exact.
    tol : float
        The duality gap at which a fit ends, as a share of the objective. A problem of up to 5,120
        rows, or four for each component, is solved to a KKT gap of `tol` instead.
    random_state : int, RandomState or None
        Seeds the choice of components, and the folds behind any probabilities.
    warm_start : bool
        Whether to keep the last fit's components, add any that are missing, and start from it.
        They are chosen anew if the kernel has changed, or if they are not all among the rows.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        The basis, chosen among the training rows. It has fewer points if more would add nothing.
    certificate_ : Certificate
        How close the fit is to the optimum on these components. The exact fit's may be lower.
    validation_curve_ : dict
        The accuracy or R^2 ("score") on held-out rows at each size ("n_components") as the basis
        grew. If it still rises at the end, raise `n_components`. It is absent if the basis did not
        grow: where every row is a component, a warm start had them all, or `max_time` came first.
    """

    n_components: int
    random_state: Any
    _is_exact: ClassVar[bool] = False
    _reads_by_chunk = True

    @documented
    def fit(
        self,
        X: Samples,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: fitting.FilePath | None = None,
        groups: Any = None,
    ) -> Self:
        """Choose the components and fit. If that fails, the estimator stays as it was.

        A dense X of any dtype, or a memory map, is not copied.

        Parameters
        ----------
        sample_weight : array of shape (n_samples,) or None
            It multiplies a row's loss, and a weight of 0 leaves the row out.
        checkpoint : None
            Only the exact estimators take one.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight, checkpoint=checkpoint, groups=groups)

    def _train(self, problem: Problem, on: Executor) -> Model:
        kernel, layout, size = problem.kernel, problem.layout, int(self.n_components)
        check_size(layout, size)
        check_semidefinite(kernel, problem.X, layout.rows, on)
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        calibrator = fitting.calibrator_of(self, layout)
        earlier = self._earlier(kernel, layout, problem.columns["n_features"])
        X, formulation = on.spread(problem), problem.formulation
        return NystroemFit(kernel, X, formulation, layout, size, random, calibrator, earlier).train(
            on
        )

    def _earlier(self, kernel: Kernel, layout: Layout, width: int | None) -> Expansion | None:
        """Return the fitted functions, if a warm start is asked for and they suit this fit."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        model = fitting.model_of(self)
        old = model.expansion
        alike = (model.n_features, old.intercepts.size) == (width, layout.sizes.size)
        suits = alike and same_value(old.kernel, kernel) and not isinstance(kernel, Precomputed)
        return old if suits and 0 < count(old.points) <= self.n_components else None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer(self, "n_components", at_least=1)
        check_number(self, "C", above=0)


@documented
@init_from_fields
class NystroemSVC(NystroemSVM, Classifier):
    """C-support vector classification on a basis of at most `n_components` of the rows.

    Minimises |f|^2 / 2 + C sum_i max(0, 1 - y_i (f(x_i) + b)) over f in the span of the K(z, .),
    for z in `components_`, which all classes share. Time is linear in the rows. It suits many noisy
    rows with a smooth boundary; for a fine boundary use `SVC`. The kernel must be positive
    semidefinite.

    Parameters
    ----------
    multi_class : "ovo" or "ovr"
        Solve a problem for each pair of classes, or one for each class against the rest.

    Attributes
    ----------
    components_, validation_curve_, certificate_, kernel_, classes_, class_weight_, intercept_
    coef_, functions_, probA_, probB_, n_iter_, fit_status_, n_features_in_, feature_names_in_
    threshold_, pos_label_, compression_

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from mercer import NystroemSVC
    >>> X, y = make_moons(10_000, noise=0.1, random_state=0)
    >>> model = NystroemSVC(n_components=20, random_state=0).fit(X, y)
    >>> model.components_.shape, model.score(X, y) > 0.99
    ((20, 2), True)
    """

    n_components: int = 1000
    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    probability: bool = False
    tol: float = 1e-3
    cache_size: float | None = None
    class_weight: dict[Any, float] | str | None = None
    verbose: bool | int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "hinge"

    def _formulation(self) -> Formulation:
        self._check_multi_class(("ovo", "ovr"))
        squared, C, weights = self._is_squared("hinge"), float(self.C), self.class_weight
        return CSVCFormulation(C=C, class_weight=weights, method=self.multi_class, squared=squared)


@documented
@init_from_fields
class NystroemSVR(NystroemSVM, Regressor):
    """Epsilon-support vector regression on a basis of at most `n_components` of the rows.

    Minimises |f|^2 / 2 + C sum_i max(0, |y_i - f(x_i) - b| - epsilon) over f in the span of the
    K(z, .), for z in `components_`. Time is linear in the rows. It suits many noisy rows with a
    smooth function. The kernel must be positive semidefinite.

    Attributes
    ----------
    components_, validation_curve_, certificate_, kernel_, intercept_, coef_, functions_, n_iter_
    fit_status_, n_features_in_, feature_names_in_, compression_

    Examples
    --------
    >>> import numpy as np
    >>> from mercer import NystroemSVR
    >>> X = np.linspace(0, 6, 10_000)[:, None]
    >>> model = NystroemSVR(n_components=8, epsilon=0.01, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1)
    array([1.])
    """

    n_components: int = 1000
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    epsilon: float = 0.1
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    random_state: Any = None
    n_jobs: int | None = None
    warm_start: bool = False
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "epsilon_insensitive"

    def _formulation(self) -> Formulation:
        squared = self._is_squared("epsilon_insensitive")
        check_number(self, "epsilon", at_least=0)
        return EpsilonSVRFormulation(C=float(self.C), epsilon=float(self.epsilon), squared=squared)
