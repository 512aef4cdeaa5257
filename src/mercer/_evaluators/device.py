"""Points on a PyTorch device. The only importer of PyTorch."""

import math
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import CompiledEvaluator
from mercer._evaluators.composite import ConstantEvaluator, SumEvaluator
from mercer._loops import formulas, tiles
from mercer._loops.points import DualCoef
from mercer._utils.arrays import Array, Floats, Indices, Samples, spans
from mercer._utils.checks import require
from mercer._utils.messages import option

DEVICE_NAME = re.compile(r"cpu|torch:cpu|cuda(:\d+)?")
_DISTANCES = {formulas.SQUARED_DIFFERENCE: 2, formulas.ABSOLUTE_DIFFERENCE: 1}  # as norms
_LINKS = (formulas.POWER, formulas.EXP2, formulas.TANH, formulas.GROWING_EXP2, formulas.MATERN)
_SETTINGS = threading.Lock()
GPU_OVERHEAD = 2e6  # nanoseconds, since each task ends by waiting for the device
DENSE_SHARE = 1 / 16  # of non-zeros, from which points of any number are kept dense


def pinned(device: str) -> str:
    """Give "cuda" the index that it has on this thread. PyTorch starts each other thread at 0."""
    torch = sys.modules.get("torch")
    if device == "cuda" and torch is not None and torch.cuda.is_initialized():
        return f"cuda:{torch.cuda.current_device()}"
    return device


def placed(evaluator: KernelEvaluator, device: str, kernel: object) -> KernelEvaluator:
    """Return the evaluator on the named device, or raise if it or the kernel cannot be had there."""
    if device == "cpu":
        return evaluator
    torch = require("torch", "torch", option("device", device))
    name = pinned(device).removeprefix("torch:")
    target = torch.device("cuda:0" if name == "cuda" else name)
    if target.type == "cuda" and target.index >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"{option('device', device)} is not available: PyTorch finds {found} CUDA devices."
        )

    def move(part: KernelEvaluator) -> KernelEvaluator:
        if isinstance(part, ConstantEvaluator):
            return part
        if isinstance(part, SumEvaluator):
            whole = SumEvaluator([move(inner) for inner in part.parts], part.factors)
            whole.repeatable = False
            return whole
        if isinstance(part, CompiledEvaluator):
            term, link = part.definition.formula[:2]
            if link in _LINKS and (term == formulas.PRODUCT or term in _DISTANCES):
                return DeviceEvaluator(part, torch, target)
        raise ValueError(
            f"The kernel {kernel} does not run on {option('device', device)}. Linear, Polynomial, RBF, "
            "Matern, Sigmoid, Exponential and Laplacian do, with their sums and multiples. "
            f"Use {option('device', 'cpu')}."
        )

    return move(evaluator)


class DeviceEvaluator(KernelEvaluator):
    """The same prepared points and formula as on the host, copied to the device once."""

    repeatable = False  # a matrix product's order of summation depends on its shape

    def __init__(self, host: CompiledEvaluator, torch: Any, device: Any) -> None:
        self.host, self.torch, self.device = host, torch, device
        self.size, self.width, self.dtype = host.size, host.width, host.dtype
        on_gpu, points = device.type == "cuda", host.points
        self.cost, self.overhead = (host.cost / 200, GPU_OVERHEAD) if on_gpu else (host.cost, 0.0)
        self._room = 2**26 if on_gpu else 2**20  # numbers in a tile
        self._bias, self._values = (self._copy(each) for each in (points.bias, points.values))
        self._matrix: Any = None
        if points.dense:
            self._matrix = self._values.view(self.size, points.width)
            return
        self._starts = self._copy(points.starts)
        self._features = self._copy(points.features.astype(np.intp))
        # The host skips zeros, but a matrix product does not, so expand them once if there is room.
        if self.size * points.width <= max(self._room, points.values.size / DENSE_SHARE):
            self._matrix = self._dense(torch.arange(self.size, device=device), None)
            del self._values, self._starts, self._features

    def for_queries(self, X: Samples) -> "DeviceEvaluator":
        return DeviceEvaluator(self.host.for_queries(X), self.torch, self.device)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        row_numbers, col_numbers = self._send(rows, cols)
        for band, part, tile in self._tiles(row_numbers, other, col_numbers):
            out[part, at + band.start : at + band.stop] = tile.cpu().numpy()

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        starts, functions, values, total = dual_coef
        entries = slice(starts[0], starts[-1])
        integers = rows, cols, np.repeat(np.arange(cols.size), np.diff(starts)), functions[entries]
        row_numbers, col_numbers, owners, functions = self._send(*integers)
        (values,) = self._send(values[entries])
        out = self.torch.zeros((total, rows.size), dtype=self.torch.float64, device=self.device)
        for band, part, tile in self._tiles(row_numbers, other, col_numbers, total):
            own = slice(*(starts[[part.start, part.stop]] - starts[0]))
            coef = out.new_zeros((total, len(tile)))
            coef[functions[own], owners[own] - part.start] = values[own]
            out[:, band] += coef @ tile.double()
        return out.cpu().numpy()  # type: ignore[no-any-return]

    def _diagonal(self) -> Floats:
        return self.host.diagonal

    def _make_float32(self) -> KernelEvaluator | None:
        if not isinstance(host := self.host.float32, CompiledEvaluator):
            return None
        single = DeviceEvaluator(host, self.torch, self.device)
        # The host's bound is for sums in short runs; here any order of summation must be covered.
        width = host.points.width if host.points.dense else 0
        single.error = host.error * 2 * max(1, width / (tiles.RUN + width // tiles.RUN))
        return single

    def _copy(self, array: Array) -> Any:
        return self.torch.tensor(np.ascontiguousarray(array), device=self.device)

    def _send(self, *arrays: Array) -> Any:
        """Upload arrays of one dtype at once. From pinned memory, the host need not wait for it."""
        joined = self.torch.from_numpy(np.concatenate(arrays))
        if self.device.type == "cuda":
            joined = joined.pin_memory().to(self.device, non_blocking=True)
        return joined.split([array.size for array in arrays])

    def _entries(self, rows: Any) -> tuple[Any, Any, Any]:
        """Return the place among the rows, the column and the value of each of their non-zeros."""
        lengths = self._starts[rows + 1] - self._starts[rows]
        owners = self.torch.repeat_interleave(lengths)
        shifts = self._starts[rows] - (lengths.cumsum(0) - lengths)
        entries = self.torch.arange(len(owners), device=self.device) + shifts[owners]
        return owners, self._features[entries], self._values[entries]

    def _dense(self, rows: Any, used: Any) -> Any:
        """Return these points as a matrix: of all columns, or of the `used` and one for the rest.

        The other side is zero in the rest, so they count only in a distance, and there by their norm.
        """
        norm = _DISTANCES.get(self.host.definition.formula.term)
        if self._matrix is not None and used is None:
            return self._matrix[rows]
        owners, features, values = self._entries(rows)
        width = self.host.points.width if used is None else len(used)
        matrix = values.new_zeros((len(rows), width))
        if used is None:
            matrix[owners, features] = values
            return matrix
        places = self.torch.searchsorted(used, features)
        found = used[places] == features
        matrix[owners[found], places[found]] = values[found]
        if norm is not None:
            matrix[:, -1].index_add_(0, owners[~found], values[~found].abs() ** norm).pow_(1 / norm)
        return matrix

    def _tiles(
        self, rows: Any, other: Self, cols: Any, functions: int = 1
    ) -> Iterator[tuple[slice, slice, Any]]:
        """Yield spans of the rows and of the columns, with their (columns, rows) tile."""
        width, room = self.host.points.width, self._room
        is_sparse = self._matrix is None and other._matrix is None
        side = max(room // width, math.isqrt(room // (self.width + 1)) * is_sparse)
        side = max(min(math.isqrt(room), side, room // functions), 1)
        for band in spans(len(rows), side):
            used = None
            if is_sparse:  # only the band's own columns, and a last that no point has
                features = self._entries(rows[band])[1]
                used = self.torch.cat([features.unique(), features.new_full((1,), width)])
            x, x_bias = self._dense(rows[band], used), self._bias[rows[band]]
            for part in spans(len(cols), side):
                z, z_bias = other._dense(cols[part], used), other._bias[cols[part]]
                yield band, part, self._link(self._sum_terms(z, x), z_bias[:, None] + x_bias)

    def _sum_terms(self, z: Any, x: Any) -> Any:
        with self._full_precision():
            if (norm := _DISTANCES.get(self.host.definition.formula.term)) is None:
                return z @ x.T
        return self.torch.cdist(z, x, p=norm, compute_mode="donot_use_mm_for_euclid_dist") ** norm

    def _link(self, total: Any, bias: Any) -> Any:
        link, scale, degree = self.host.definition.formula[1:4]
        t = total.mul_(scale).add_(bias)
        if link == formulas.POWER:
            return t.pow_(degree)
        if link == formulas.MATERN:
            a = t.nan_to_num_(1e30).clamp_(0, 1e30).sqrt_()
            return (1 + a * ((degree > 0) + a * ((degree > 1) / 3))) * (-a).exp_()
        return t.tanh_() if link == formulas.TANH else t.exp2_()

    @contextmanager
    def _full_precision(self) -> Iterator[None]:
        """Turn off TF32 and its like, which the bound on float32's error does not cover."""
        backends = self.torch.backends
        matmul = backends.cuda.matmul if self.device.type == "cuda" else backends.mkldnn.matmul
        with _SETTINGS, self.torch.autocast(self.device.type, enabled=False):
            # Reading gives the inherited value, which must not be written back as the user's own.
            before, matmul.fp32_precision = matmul.fp32_precision, "none"
            before = "none" if matmul.fp32_precision == before else before
            matmul.fp32_precision = "ieee"
            try:
                yield
            finally:
                matmul.fp32_precision = before
