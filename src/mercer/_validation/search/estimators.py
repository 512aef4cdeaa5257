"""Estimators that choose their own parameters."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sklearn.base import ClassifierMixin, MetaEstimatorMixin, RegressorMixin, clone

from mercer._estimators.base import BaseSVM, KernelLike, init_from_fields
from mercer._estimators.fitting import formulation_of
from mercer._estimators.predictor import last_step
from mercer._estimators.svc import SVC
from mercer._estimators.svr import SVR
from mercer._utils.checks import ParameterError, refuse
from mercer._utils.docstrings import documented
from mercer._validation.search.base import BaseSearch
from mercer._validation.search.exploring import Grid, Grids
from mercer._validation.search.grid import default_widths, tunable, with_weights
from mercer._validation.steps import inner_name
from mercer._validation.task import KERNELS_WITH_GAMMA
from mercer.kernels import Kernel


def default_grid(estimator: BaseSVM) -> dict[str, Grid]:
    gamma = ["gamma"] if estimator.kernel in KERNELS_WITH_GAMMA else []
    return dict.fromkeys([*gamma, *formulation_of(estimator).path])


def _is_auto(grid: Any) -> bool:
    return isinstance(grid, str) and grid == "auto"


@documented
class SearchCV(MetaEstimatorMixin, BaseSearch):  # type: ignore[misc]
    """Choose any mercer estimator's parameters by cross-validation, and refit it on all rows.

    It then predicts as `best_estimator_` does.

    Parameters
    ----------
    estimator : a mercer estimator, or a Pipeline that ends in one
        A Pipeline's parameters are named as in `svc__C`, and its steps are fitted again in each
        fold. The SVM's `max_time`, `n_jobs` and `cache_size` are for the whole search. A
        `QuantileSVR` is by default scored by its pinball loss, and a `OneClassSVM` needs a `scoring`.
    param_grid : dict, "auto" or None
        From a parameter's name to a list of values. For C, gamma, nu and epsilon it may also be how
        many values to choose from the data, or None to search for the best. Without a grid it
        searches for each of these four that the estimator has, and for any width of a kernel object
        that is at its default. "auto" adds all the kernel's widths and weights, and None in place
        of a list searches for one of those.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, out_of_fold_values_
    scorer_, n_splits_, refit_time_, certificate_, kernel_, n_features_in_, feature_names_in_
    classes_, threshold_, pos_label_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mercer import NuSVC, SearchCV
    >>> SearchCV(NuSVC(), {"nu": [0.3, 0.99]}).fit(*load_iris(return_X_y=True)).best_params_
    {'nu': 0.3}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Mapping[str, Grid] | str | None = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        per_column: bool = False,
        threshold: str | None = None,
        pos_label: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.per_column = per_column
        self.threshold = threshold
        self.pos_label = pos_label
        self.verbose = verbose

    @property
    def kernel(self) -> KernelLike:
        """The estimator's kernel."""
        return last_step(self.estimator)[0].kernel  # type: ignore[no-any-return]

    def _template(self) -> Any:
        if not isinstance(last_step(self.estimator)[0], BaseSVM):
            allowed = "one of mercer's, such as NuSVC(), or a Pipeline ending in one"
            raise refuse(self, "estimator", allowed, self.estimator)
        svm = last_step(template := clone(self.estimator))[0]
        if _is_auto(self.param_grid):
            svm.kernel = with_weights(svm.kernel)
        return template

    def _grid(self) -> Grids:
        template, grid = self._template(), self.param_grid
        svm, prefix = last_step(template)
        if grid is None or _is_auto(grid):
            widths = default_widths if grid is None else tunable
            grid = dict.fromkeys(
                prefix + name for name in (*default_grid(svm), *widths(svm.kernel))
            )
        if not (isinstance(grid, Mapping) and grid):
            raise refuse(self, "param_grid", "a dict from parameter names to lists", grid)
        # A step that the grid replaces may bring other parameters.
        replaced = tuple(f"{name}__" for name in grid if not name.startswith(prefix))
        own = {name for name in grid if not name.startswith(replaced)}
        if unknown := own - template.get_params().keys():
            name = type(self.estimator).__name__
            raise ParameterError(f"param_grid names {sorted(unknown)}, which {name} does not have.")
        grids = {inner_name(n, template): (f"param_grid[{n!r}]", grid[n]) for n in sorted(grid)}
        if "gamma" in grids and "kernel" not in grids and svm.kernel not in KERNELS_WITH_GAMMA:
            raise ParameterError(
                f"gamma in param_grid would have no effect with kernel={svm.kernel!r}."
            )
        return grids


class _FlatSearch(BaseSearch):
    """A search that takes its estimator's parameters as its own.

    Parameters
    ----------
    Cs : list, int or None
        The values of C to try, or how many to spread over a range chosen from the data. None
        searches: it starts from such a range, and moves on until no neighbour of the best is better.
    gammas : list, int or None
        The values of gamma, in the same way. Only for "rbf", "poly" and "sigmoid".
    kernel_grid : dict, "auto" or None
        Lists of values for the kernel's other parameters, such as {"degree": [2, 3]}, or for a
        kernel object {"kernel__gamma": [0.1, 1]}. "auto" searches for all the widths and weights of
        a kernel object, and None in place of a list for one of them. If this and `Cs` are both
        None, the widths that are at their defaults are searched for.
    max_time : float or None
        A limit in seconds for the search and the refit together. After three quarters of it, the
        search warns and takes the best point so far.
    """

    _estimator_class: ClassVar[type[BaseSVM]]
    kernel: Any
    kernel_grid: Mapping[str, Grid] | str | None

    def _template(self) -> BaseSVM:
        shared = self._estimator_class().get_params().keys() & vars(self).keys() - {"verbose"}
        template = self._estimator_class(**{name: getattr(self, name) for name in shared})
        if _is_auto(self.kernel_grid):
            template.kernel = with_weights(template.kernel)
        return template

    def _grid(self) -> Grids:
        names = default_grid(self._template())
        if "gamma" not in names and self.gammas is not None:
            raise ParameterError(
                f"gammas would have no effect with kernel={self.kernel!r}. For a kernel "
                "object use kernel_grid={'kernel__gamma': [...]}."
            )
        grid = {name: ("kernel_grid", values) for name, values in self._kernel_values().items()}
        grid |= {name: (f"{name}s", getattr(self, f"{name}s")) for name in names}
        return dict(sorted(grid.items()))

    def _kernel_values(self) -> dict[str, Grid]:
        if _is_auto(self.kernel_grid):
            return dict.fromkeys(tunable(self._template().kernel))
        if self.kernel_grid is None:
            return dict.fromkeys(default_widths(self.kernel) if self.Cs is None else ())
        if not isinstance(grid := self.kernel_grid, Mapping):
            raise refuse(
                self, "kernel_grid", "'auto', or a dict from parameter names to lists", grid
            )
        prefix = ""
        known = {"poly": ["degree", "coef0"], "sigmoid": ["coef0"]}.get(str(self.kernel), [])
        if isinstance(self.kernel, Kernel):
            prefix, known = "kernel__", [f"kernel__{name}" for name in self.kernel.get_params()]
        named: dict[str, Grid] = {n if n in known else f"{prefix}{n}": v for n, v in grid.items()}
        if unknown := named.keys() - set(known):
            raise ParameterError(
                f"kernel_grid names {sorted(unknown)}, but with kernel={self.kernel!r} it can tune {known}."
            )
        return named


def search_over(
    estimator: BaseSVM, fixed: Mapping[str, Grid], tune_kernel: bool = False, **options: Any
) -> BaseSearch:
    """Return the search for what `fixed` leaves open: an `SVCCV` or `SVRCV`, where that will do."""
    grid = default_grid(estimator)
    if tune_kernel:
        estimator = clone(estimator).set_params(kernel=with_weights(estimator.kernel))
        fixed = dict.fromkeys(tunable(estimator.kernel)) | dict(fixed)
    fixed = dict.fromkeys(default_widths(estimator.kernel)) | dict(fixed)
    if (flat := {SVC: SVCCV, SVR: SVRCV}.get(type(estimator))) is None:
        return SearchCV(estimator, grid | dict(fixed), **options)
    shared = flat().get_params().keys() & vars(estimator).keys()
    params = {name: getattr(estimator, name) for name in shared}
    params |= {f"{name}s": values for name, values in fixed.items() if name in grid}
    kernel_grid = {name: values for name, values in fixed.items() if name not in grid}
    return flat(**params | options, kernel_grid=kernel_grid or None)


@documented
@init_from_fields
class SVCCV(ClassifierMixin, _FlatSearch):  # type: ignore[misc]
    """An `SVC` whose C and gamma are chosen by cross-validation.

    It refits the best grid point on all rows, and then predicts as that `SVC` does. On scaled
    columns, the defaults suit most problems.

    Parameters
    ----------
    random_state : int, RandomState or None
        Seeds the shuffle of the default folds, and the folds of `probability=True`.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, out_of_fold_values_
    scorer_, n_splits_, refit_time_, certificate_, kernel_, n_features_in_, feature_names_in_
    classes_, threshold_, pos_label_

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mercer import SVCCV
    >>> SVCCV(Cs=[0.01, 1], gammas=[0.5]).fit(*load_iris(return_X_y=True)).best_params_
    {'C': 1, 'gamma': 0.5}
    """

    _estimator_class = SVC

    Cs: Grid = None
    gammas: Grid = None
    kernel: KernelLike = "rbf"
    kernel_grid: Mapping[str, Grid] | str | None = None
    cv: Any = None
    scoring: Any = None
    per_column: bool = False
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    probability: bool = False
    class_weight: dict[Any, float] | str | None = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    multi_class: str = "ovo"
    threshold: str | None = None
    pos_label: Any = None
    n_jobs: int | None = None
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "hinge"

    score = BaseSearch.score
    """`score(X, y, sample_weight=None)` applies `scoring` to the best estimator."""


@documented
@init_from_fields
class SVRCV(RegressorMixin, _FlatSearch):  # type: ignore[misc]
    """An `SVR` whose C, gamma and epsilon are chosen by cross-validation.

    It refits the best grid point on all rows, and then predicts as that `SVR` does. Where the
    target's standard deviation is below 1, `tol` is multiplied by the nearest power of two to it.

    Parameters
    ----------
    epsilons : list, int or None
        The values of epsilon, half the width of the tube, in the same way.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, best_index_, cv_results_, out_of_fold_values_
    scorer_, n_splits_, refit_time_, certificate_, kernel_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from mercer import SVRCV
    >>> X, y = [[x] for x in range(10)], range(10)
    >>> SVRCV(kernel="linear", Cs=[1], epsilons=[0, 2]).fit(X, y).best_params_
    {'C': 1, 'epsilon': 0}
    """

    _estimator_class = SVR

    Cs: Grid = None
    gammas: Grid = None
    epsilons: Grid = None
    kernel: KernelLike = "rbf"
    kernel_grid: Mapping[str, Grid] | str | None = None
    cv: Any = None
    scoring: Any = None
    per_column: bool = False
    degree: int = 3
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float | None = None
    verbose: bool | int = False
    max_iter: int = -1
    n_jobs: int | None = None
    max_time: float | None = None
    device: str = "cpu"
    loss: str = "epsilon_insensitive"
    random_state: Any = None

    score = BaseSearch.score
    """`score(X, y, sample_weight=None)` applies `scoring` to the best estimator."""
