"""The checks that every kernel must pass, built in or not."""

import pickle
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from sklearn.base import clone

from mercer._evaluators.tiling import dual_coef_of, product, whole_block
from mercer._utils.arrays import EPSILON, Floats, Samples
from mercer._utils.checks import refuse
from mercer._utils.samples import count, take
from mercer._utils.threads import Threads
from mercer.kernels._base import Kernel, check_is_kernel
from mercer.kernels._custom import PairFunction
from mercer.kernels._definiteness import check_mercer, rows_to_examine
from mercer.kernels._maps import NoFeatureMapError

_MAX_SAMPLES = 200
_CHECKS = (  # the methods of _Case
    *("formula", "blocks", "symmetry", "diagonal", "definiteness", "feature_map"),
    *("products", "float32", "clone", "pickle"),
)


def check_kernel(
    kernel: Kernel,
    X: Samples,
    *,
    formula: Callable[[Any, Any], float] | None = None,
    rtol: float = 1e-9,
    skip: Collection[str] = (),
) -> None:
    """Test a kernel on up to 200 of the samples, with the checks that the built-in kernels pass.

    - "formula": the values equal those of `formula`, if it is given.
    - "blocks": a value does not depend on the other samples in its block.
    - "symmetry" and "diagonal": the Gram matrix is symmetric, and `diag` is its diagonal.
    - "definiteness": a declared `is_psd = True` holds on the samples.
    - "feature_map": Phi(X) Phi(X)' = K, if there is a finite map.
    - "products" and "float32": the sums that training uses agree with the blocks.
    - "clone" and "pickle": a copy gives the same values.

    Parameters
    ----------
    kernel : Kernel
        The kernel to test.
    X : samples
        Of the kind that the kernel takes.
    formula : callable, default=None
        A naive K(x, z) of two single samples, for the blocks to be compared with.
    rtol : float, default=1e-09
        The error allowed, relative to the largest kernel value.
    skip : collection of str, default=()
        The names of checks to leave out.

    Raises
    ------
    AssertionError
        If any check fails. The message lists each failure.

    Examples
    --------
    >>> from mercer.kernels import Linear
    >>> check_kernel(Linear() + 1, np.eye(3), formula=lambda x, z: x @ z + 1)
    """
    check_is_kernel("check_kernel", "kernel", kernel)
    if not set(skip) <= set(_CHECKS):
        raise refuse("check_kernel", "skip", f"a list of names out of {list(_CHECKS)}", skip)
    rows = rows_to_examine(count(X), _MAX_SAMPLES, 0, "check_kernel")
    case, failures = _Case(kernel, take(X, rows), formula, rtol), []
    for name in _CHECKS:
        try:
            if name not in skip:
                getattr(case, name)()
        except Exception as error:  # noqa: BLE001 - whatever a kernel raises is a finding
            cause = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            failures.append(f"- {name}: {cause}{error}")
    if failures:
        raise AssertionError("\n".join([f"{type(kernel).__name__} does not conform:", *failures]))


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class _Case:
    """One kernel on one set of samples. Each check compares something with the Gram matrix."""

    def __init__(self, kernel: Kernel, X: Samples, naive: Any, rtol: float) -> None:
        self.kernel, self.X, self.naive, self.rtol = kernel, X, naive, rtol
        self.gram = kernel(X)
        self.tolerance = rtol * np.abs(self.gram).max()
        # Two sets that share no sample, one of them in reverse.
        self.rows = np.arange(0, len(self.gram), 2)
        self.cols = np.arange(1, len(self.gram), 2)[::-1].copy()
        self.coef = np.random.default_rng(0).integers(-2, 3, (3, self.cols.size)) / self.cols.size

    def compare(self, what: str, values: Floats, expected: Floats) -> None:
        shape = values.shape
        _require(shape == expected.shape, f"{what} has shape {shape}, not {expected.shape}")
        error = np.abs(values - expected).max(initial=0)
        _require(error <= self.tolerance, f"{what} is off by {error:.3g} from the values of k(X)")

    def formula(self) -> None:
        if self.naive is not None:
            self.compare("the formula", PairFunction(self.naive)(self.X), self.gram)

    def blocks(self) -> None:
        """A value must not depend on which other samples are in the block."""
        if not self.cols.size:
            return
        for rows in (self.rows, self.rows[:1]):
            block = self.kernel(take(self.X, rows), take(self.X, self.cols))
            expected = self.gram[np.ix_(rows, self.cols)]
            self.compare("a block of some of the samples", block, expected)

    def symmetry(self) -> None:
        self.compare("the transpose", self.gram.T, self.gram)

    def diagonal(self) -> None:
        self.compare("k.diag(X)", self.kernel.diag(self.X), self.gram.diagonal())

    def definiteness(self) -> None:
        is_psd = self.kernel.is_psd
        _require(is_psd in (True, False, None), f"is_psd is {is_psd!r}, not True, False or None")
        if is_psd:  # a sample can refute only True
            report = check_mercer(self.gram, rtol=self.rtol)
            _require(report.is_psd, f"is_psd is True, but the Gram matrix says: {report}")

    def feature_map(self) -> None:
        try:
            features = self.kernel.feature_map(self.X)
        except NoFeatureMapError:
            return
        self.compare("Phi(X) Phi(X)'", features @ features.T, self.gram)
        names, width = len(set(self.kernel.feature_names(self.X))), features.shape[1]
        _require(names == width, f"{names} names for {width} features")

    def products(self) -> None:
        """Training and prediction sum over coefficients without making the block."""
        if self.cols.size:
            columns = self.kernel._make_evaluator(take(self.X, self.cols))
            rows, coef = columns.for_queries(self.X), self.coef
            values = product(rows, self.rows, columns, *dual_coef_of(coef), Threads(1))
            self.compare("a weighted sum", values, coef @ self.gram[np.ix_(self.cols, self.rows)])

    def float32(self) -> None:
        """A float32 copy must keep within its bound, and give the same values in blocks and in sums."""
        if not self.cols.size:
            return
        exact = self.kernel._make_evaluator(take(self.X, self.cols))
        columns, rows = exact.float32, exact.for_queries(self.X).float32
        if columns is None or rows is None:
            return
        block, coef = whole_block(rows, columns, Threads(1)).astype(np.float64), self.coef
        noise = 1000 * EPSILON * np.abs(self.gram).max()
        excess = np.abs(block - self.gram[self.cols]) - columns.error[:, None] - rows.error
        _require(excess.max() <= noise, f"a value is {excess.max():.3g} beyond its error bound")
        sums = product(rows, np.arange(rows.size), columns, *dual_coef_of(coef), Threads(1))
        _require(np.abs(sums - coef @ block).max() <= noise, "blocks and sums use different values")

    def clone(self) -> None:
        rebuilt = type(self.kernel)(**self.kernel.get_params(deep=False))
        _require(rebuilt == self.kernel, "it differs from a kernel built with its own parameters")
        self.compare("a clone", clone(self.kernel)(self.X), self.gram)

    def pickle(self) -> None:
        self.compare("a pickled copy", pickle.loads(pickle.dumps(self.kernel))(self.X), self.gram)
