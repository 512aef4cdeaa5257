"""Refuse what a fixed basis cannot do, before any long work."""

import numpy as np

from mercer._arrays import Indices, Samples
from mercer._basis.features import stream_and_gram
from mercer._formulations.layout import Layout
from mercer._linalg import is_symmetric, negative_eigenvalue
from mercer._messages import option, parameter
from mercer._samples import evenly_spaced
from mercer._training.executor import Executor
from mercer._training.kernel_checks import SAMPLE, TOLERANCE
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import has_user_code, support_of
from mercer.kernels._custom import check_square

MOST_COMPONENTS = 30_000  # one square matrix of these takes 7 GB, and a fit holds several
MOST_COEFFICIENTS = 2**25


def check_size(layout: Layout, size: int) -> None:
    functions, points = layout.sizes.size, min(size, layout.rows.size)
    if points > MOST_COMPONENTS:
        raise ValueError(
            f"{option('n_components', size)} needs several matrices of {8 * points**2 / 1e9:.0f} GB; "
            f"the limit is {MOST_COMPONENTS:,} components. For so many, use the exact estimator."
        )
    if functions * points > MOST_COEFFICIENTS:
        raise ValueError(
            f"{functions:,} functions on {points:,} components are over the limit of "
            f"{MOST_COEFFICIENTS:,} coefficients. Lower {parameter('n_components')}, or use "
            f"{option('multi_class', 'ovr')}, which has one function for each class."
        )


def check_semidefinite(kernel: Kernel, X: Samples, rows: Indices, on: Executor) -> None:
    """Without that there is no norm to minimise. A kernel that nobody vouches for is sampled."""
    if isinstance(kernel, Precomputed):
        check_square(X)
    if fault := _fault(kernel, X, evenly_spaced(rows, SAMPLE), on):
        raise ValueError(
            f"The kernel {kernel} {fault}, and a fixed basis needs a symmetric, positive "
            "semidefinite function of two samples. Choose another kernel, or the exact estimator."
        )


def _fault(kernel: Kernel, X: Samples, rows: Indices, on: Executor) -> str | None:
    if kernel.is_psd is False:
        return "is not positive semidefinite"
    if kernel.is_psd and not has_user_code(kernel):
        return None
    stream, gram = stream_and_gram(kernel, support_of(kernel, X, rows), X, on)
    if not is_symmetric(gram, TOLERANCE):
        return "is not symmetric"
    if np.abs(stream.block(rows[:4]) - gram[:, :4]).max() > TOLERANCE * np.abs(gram).max():
        return "gives two samples a value that varies from call to call"
    if lowest := negative_eigenvalue(gram, TOLERANCE):
        found = f"on {rows.size} rows its Gram matrix has the eigenvalue {lowest:.3g}"
        return f"is not positive semidefinite ({found})"
    return None
