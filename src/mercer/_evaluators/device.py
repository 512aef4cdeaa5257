"""Points on a PyTorch device. The only importer of PyTorch."""

import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from mercer._arrays import Array, Floats, Indices, Samples, spans
from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.compiled import CompiledEvaluator
from mercer._evaluators.composite import ConstantEvaluator, SumEvaluator
from mercer._extras import require
from mercer._loops import tiles
from mercer._loops.points import DualCoef
from mercer._messages import option

DEVICE_NAME = re.compile(r"cpu|torch:cpu|cuda(:\d+)?")
_DISTANCES = {tiles.SQUARED_DIFFERENCE: 2, tiles.ABSOLUTE_DIFFERENCE: 1}  # as norms
_LINKS = (tiles.POWER, tiles.EXP2, tiles.TANH, tiles.GROWING_EXP2, tiles.MATERN)
_SETTINGS = threading.Lock()


def placed(evaluator: KernelEvaluator, device: str, kernel: object) -> KernelEvaluator:
    """Return the evaluator on the named device, or raise if it or the kernel cannot be had there."""
    if device == "cpu":
        return evaluator
    torch = require("torch", "torch", option("device", device))
    target = torch.device(device.removeprefix("torch:"))
    if target.type == "cuda" and (target.index or 0) >= (found := torch.cuda.device_count()):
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
            if link in _LINKS and (term == tiles.PRODUCT or term in _DISTANCES):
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
        self.cost = host.cost / 200 if on_gpu else host.cost
        self._room = 2**26 if on_gpu else 2**20  # numbers in a tile
        self._bias, self._values = self._send(points.bias), self._send(points.values)
        if not points.dense:
            self._starts = self._send(points.starts)
            self._features = self._send(points.features.astype(np.intp))

    def for_queries(self, X: Samples) -> "DeviceEvaluator":
        return DeviceEvaluator(self.host.for_queries(X), self.torch, self.device)

    def fill(self, rows: Indices, other: Self, cols: Indices, out: Array, at: int) -> None:
        for band, part, tile in self._tiles(rows, other, cols):
            out[part, at + band.start : at + band.stop] = tile.cpu().numpy()

    def apply(self, rows: Indices, other: Self, cols: Indices, dual_coef: DualCoef) -> Floats:
        starts, functions, values, total = dual_coef
        entries = slice(starts[0], starts[-1])
        owners = self._send(np.repeat(np.arange(cols.size), np.diff(starts)))
        functions, values = self._send(functions[entries]), self._send(values[entries])
        out = self.torch.zeros((total, rows.size), dtype=self.torch.float64, device=self.device)
        for band, part, tile in self._tiles(rows, other, cols, total):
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

    def _send(self, array: Array) -> Any:
        return self.torch.tensor(np.ascontiguousarray(array), device=self.device)

    def points(self, rows: Any) -> tuple[Any, Any]:
        """Return these points as a dense matrix, and their biases."""
        width = self.host.points.width
        if self.host.points.dense:
            return self._values.view(self.size, width)[rows], self._bias[rows]
        lengths = self._starts[rows + 1] - self._starts[rows]
        owners = self.torch.repeat_interleave(lengths)
        shifts = self._starts[rows] - (lengths.cumsum(0) - lengths)
        entries = self.torch.arange(len(owners), device=self.device) + shifts[owners]
        matrix = self._values.new_zeros((len(rows), width))
        matrix[owners, self._features[entries]] = self._values[entries]
        return matrix, self._bias[rows]

    def _tiles(
        self, rows: Indices, other: Self, cols: Indices, functions: int = 1
    ) -> Iterator[tuple[slice, slice, Any]]:
        """Yield spans of the rows and of the columns, with their (columns, rows) tile."""
        longest = max(self.host.points.width, functions)
        side = max(min(math.isqrt(self._room), 4 * self._room // longest), 1)
        row_numbers, col_numbers = self._send(rows), self._send(cols)
        for band in spans(rows.size, side):
            x, x_bias = self.points(row_numbers[band])
            for part in spans(cols.size, side):
                z, z_bias = other.points(col_numbers[part])
                yield band, part, self._link(self._sum_terms(z, x), z_bias[:, None] + x_bias)

    def _sum_terms(self, z: Any, x: Any) -> Any:
        with self._full_precision():
            if (norm := _DISTANCES.get(self.host.definition.formula.term)) is None:
                return z @ x.T
        return self.torch.cdist(z, x, p=norm, compute_mode="donot_use_mm_for_euclid_dist") ** norm

    def _link(self, total: Any, bias: Any) -> Any:
        link, scale, degree = self.host.definition.formula[1:4]
        t = total.mul_(scale).add_(bias)
        if link == tiles.POWER:
            return t.pow_(degree)
        if link == tiles.MATERN:
            a = t.nan_to_num_(1e30).clamp_(0, 1e30).sqrt_()
            return (1 + a * ((degree > 0) + a * ((degree > 1) / 3))) * (-a).exp_()
        return t.tanh_() if link == tiles.TANH else t.exp2_()

    @contextmanager
    def _full_precision(self) -> Iterator[None]:
        """Turn off TF32 and its like, which the bound on float32's error does not cover."""
        backends = self.torch.backends
        matmul = backends.cuda.matmul if self.device.type == "cuda" else backends.mkldnn.matmul
        with _SETTINGS, self.torch.autocast(self.device.type, enabled=False):
            before, matmul.fp32_precision = matmul.fp32_precision, "ieee"
            try:
                yield
            finally:
                matmul.fp32_precision = before
