"""Refuse what a fixed basis cannot do, before any long work."""

import numpy as np

from mercer._arrays import Indices, Samples
from mercer._basis.features import stream_and_gram
from mercer._formulations.layout import Layout
from mercer._messages import option, parameter
from mercer._training.executor import Executor
from mercer._training.kernel_checks import SAMPLE, TOLERANCE
from mercer.kernels import Kernel, Precomputed
from mercer.kernels._base import has_user_code, support_of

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
    if isinstance(kernel, Precomputed) and X.shape[0] != X.shape[1]:
        shape = f"{X.shape[0]}x{X.shape[1]}"
        raise ValueError(f"Precomputed matrix must be a square matrix. Input is a {shape} matrix.")
    if kernel.is_psd and not has_user_code(kernel):
        return
    fault = "is not positive semidefinite"
    if kernel.is_psd is not False:
        rows = rows[:: rows.size // SAMPLE + 1].copy()
        stream, gram = stream_and_gram(kernel, support_of(kernel, X, rows), X, on)
        slack, few = TOLERANCE * np.abs(gram).max(), rows[:4]
        if np.abs(gram - gram.T).max() > slack:
            fault = "is not symmetric"
        elif np.abs(stream.block(few) - gram[:, : few.size]).max() > slack:
            fault = "gives two samples a value that varies from call to call"
        elif (lowest := np.linalg.eigvalsh(gram)[0]) < -slack:
            fault += f" (on {rows.size} rows its Gram matrix has the eigenvalue {lowest:.3g})"
        else:
            return
    raise ValueError(
        f"The kernel {kernel} {fault}, and a fixed basis needs a symmetric, positive semidefinite "
        "function of two samples. Choose another kernel, or the exact estimator."
    )
