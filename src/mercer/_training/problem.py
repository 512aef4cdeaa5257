"""What a fit was given, once it has been checked."""

from typing import Any, NamedTuple

from mercer._arrays import Floats, Indices, Samples
from mercer._formulations.base import Formulation
from mercer._formulations.layout import Layout
from mercer.kernels import Kernel

EarlierTerms = tuple[Indices, Indices, Floats]  # the rows, functions and coefficients to start near


class Problem(NamedTuple):
    kernel: Kernel
    X: Samples
    formulation: Formulation
    layout: Layout
    columns: dict[str, Any]  # the fields of a `Model` that describe X
    began: float  # on the clock, from when `max_time` counts
    digests: list[str] | None = None  # of the shards, if the rows are not in this process
