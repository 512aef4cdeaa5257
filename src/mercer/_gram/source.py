"""The Gram matrix of the training set, computed on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from mercer._arrays import Array, Floats, Indices, aligned_empty, padded
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.stored import StoredEvaluator
from mercer._evaluators.tiling import (
    STRIP,
    dual_coef_of,
    fill_block,
    local_symmetric_product,
    near_product,
    symmetric_product,
)
from mercer._threads import Threads

WORTH_MIRRORING = 0.8  # nanoseconds per value; a cheaper one is computed as fast as it is reread


class Workspace:
    """Memory that one solver uses again and again, since fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}
        self.kept: object = None  # whatever has kernel rows in the buffer "rows"
        self.scores: object = None  # of the last solve by decomposition
        self.stored: StoredEvaluator | None = None  # the Gram matrix of a batch of small problems

    def array(self, name: str, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        """Return an uninitialised array, in the place of the last one of that name."""
        size = shape[0] * shape[1] * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            # Room to grow is free until it is written.
            self._buffers[name] = aligned_empty((max(size + size // 2, 2**22),), np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)


@dataclass
class Gram:
    """Kernel values in float64 (`exact`) and, where that is worth having, in float32 (`float32`)."""

    exact: KernelEvaluator
    threads: Threads
    memory: int  # bytes that each solver may hold
    first_alike: Indices | None = None  # the first row that equals each, where many repeat
    _idle: list[Workspace] = field(default_factory=list)

    @property
    def float32(self) -> KernelEvaluator | None:
        return self.exact.float32

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        yield workspace
        # Which task is next must not matter.
        workspace.kept = workspace.stored = workspace.scores = None
        self._idle.append(workspace)

    def square(self, evaluator: KernelEvaluator, samples: Indices, workspace: Workspace) -> Array:
        """Return K[samples, samples], with padded rows."""
        out = workspace.array("square", (samples.size, padded(samples.size)), evaluator.dtype)
        fill_block(evaluator, samples, evaluator, samples, out, self.threads)
        return out

    def product(
        self, evaluator: KernelEvaluator, rows: Indices, cols: Indices, coef: Floats
    ) -> Floats:
        """Return coef @ K[cols, rows], at the cost of the columns whose coefficients are not zero."""
        used, dual_coef = dual_coef_of(coef)
        local, points = evaluator.local, cols[used]
        costly = evaluator.cost > WORTH_MIRRORING and not evaluator.is_linear
        if costly and len(coef) == 1 and used.size > 2 * STRIP and np.array_equal(rows, points):
            if local is None:
                return symmetric_product(evaluator, rows, dual_coef.values, self.threads)[None]
            if evaluator is self.exact:
                return local_symmetric_product(local, rows, dual_coef.values, self.threads)[None]
        return near_product(evaluator, rows, evaluator, points, dual_coef, self.threads)
