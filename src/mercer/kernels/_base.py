"""The base of every kernel."""

import copy
import inspect
from functools import cache
from typing import Any, Literal, Self

import numpy as np

from mercer._arrays import Floats, Indices, Samples
from mercer._embedding.base import Embedding
from mercer._embedding.callback import CallbackEmbedding
from mercer._embedding.tiling import whole_block
from mercer._samples import as_numbers, take
from mercer._threads import threads_for

InputKind = Literal["numbers", "strings", "objects"]


@cache
def _parameters(constructor: Any) -> dict[str, Any]:
    """Return the constructor's parameters, with their defaults."""
    listed = list(inspect.signature(constructor).parameters.values())[1:]
    return {p.name: p.default for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


class Kernel:
    """A kernel K(x, z). To write one, store its parameters under their own names and add `block`.

    >>> import numpy as np
    >>> class Brownian(Kernel):
    ...     is_psd = True
    ...     def __init__(self, scale=1.0):
    ...         self.scale = scale
    ...     def block(self, X, Y):
    ...         return self.scale * np.minimum(X[:, :1], Y[:, 0])
    >>> Brownian(2.0)([[1.0], [3.0]])
    array([[2., 2.],
           [2., 6.]])
    """

    @property
    def is_psd(self) -> bool | None:
        """Whether every Gram matrix is positive semidefinite; None where that is not known."""
        return None

    @property
    def input_kind(self) -> InputKind:
        """What `block` is given: a float64 matrix, a list of strings, or the samples as they are."""
        return "numbers"

    def block(self, X: Samples, Y: Samples) -> Floats:
        """Return the matrix of K(x, y) for each x in X and y in Y. It may run on several threads."""
        if type(self)._embed is Kernel._embed:
            raise NotImplementedError(f"{type(self).__name__} must define block(X, Y).")
        return self(X, Y)

    def __call__(self, X: Samples, Y: Samples = None) -> Floats:
        """Return the block K(X, Y), or the Gram matrix of X."""
        right = self._embed(X if Y is None else Y)
        with threads_for(None) as threads:
            return whole_block(right if Y is None else right.like(X), right, threads).T

    def diag(self, X: Samples) -> Floats:
        """Return K(x, x) for each sample."""
        return self._embed(X).diagonal

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters, with those of inner kernels as `k1__gamma` if `deep`."""
        params = {name: getattr(self, name) for name in _parameters(type(self).__init__)}
        for name, inner in list(params.items()) if deep else ():
            if isinstance(inner, Kernel):
                params |= {f"{name}__{key}": value for key, value in inner.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place. If one is refused, none is changed."""
        values, nested = self.get_params(deep=False), dict[str, dict[str, Any]]()
        for key, value in params.items():
            name, _, rest = key.partition("__")
            if name not in values:
                raise ValueError(
                    f"Invalid parameter {name!r} for the kernel {self}. "
                    f"Valid parameters are: {sorted(self.get_params())}."
                )
            if rest:
                nested.setdefault(name, {})[rest] = value
            else:
                values[name] = value
        for name, inner in nested.items():
            if not isinstance(values[name], Kernel):
                raise ValueError(f"The {name!r} parameter of {self} has no parameters of its own.")
            # A copy, because one object may stand in two places of an expression.
            values[name] = copy.copy(values[name]).set_params(**inner)
        self.__dict__ = vars(type(self)(**values))
        return self

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or not isinstance(other, Kernel):
            return NotImplemented
        theirs = other.get_params(deep=False)
        return all(_same(value, theirs[key]) for key, value in self.get_params(deep=False).items())

    def __hash__(self) -> int:
        return hash(type(self))  # parameters can change, and need not be hashable

    def __repr__(self) -> str:
        defaults = _parameters(type(self).__init__)
        shown = (
            f"{name}={value.item() if isinstance(value, np.generic) else value!r}"
            for name, value in self.get_params(deep=False).items()
            if not _same(value, defaults[name])
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def _embed(self, X: Samples) -> Embedding:
        """Prepare points for tiles. Built-in kernels replace this instead of `block`."""
        return CallbackEmbedding(self, self._convert, X, cost=10.0)

    def _convert(self, X: Samples) -> Samples:
        return as_numbers(X, self) if self.input_kind == "numbers" else X

    def _support(self, X: Samples, rows: Indices) -> Samples:
        """Return what a model must keep of these training rows."""
        return take(X, rows)


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return bool(np.array_equal(left, right))
    return bool(left == right)
