"""Fix the n-grams that a spectrum kernel's feature map has columns for."""

from collections.abc import Iterator

from mercer._arrays import Samples
from mercer.kernels._base import Kernel, parts_of, snapshot
from mercer.kernels._maps import Features, Labels
from mercer.kernels._strings import Spectrum
from mercer.kernels._wrappers import Columns


def inputs_of(kernel: Kernel, X: Samples, path: str = "") -> Iterator[tuple[str, Kernel, Samples]]:
    """Yield each part of an expression, with its name as `set_params` takes it and its own samples."""
    yield path, kernel, X
    X = kernel._convert(X) if isinstance(kernel, Columns) else X
    for name, part in kernel.get_params(deep=False).items():
        if isinstance(part, Kernel):
            yield from inputs_of(part, X, f"{path}{name}__")


def with_vocabulary(kernel: Kernel, X: Samples) -> Kernel:
    """Return a copy whose map of any texts has a column for each n-gram of these."""
    for _, part, own in inputs_of(kernel := snapshot(kernel), X):
        if isinstance(part, Spectrum):
            part._vocabulary = part._count(own)[0]
    return kernel


def vocabulary_of(kernel: Kernel) -> list[str]:
    """Return the n-grams of the one spectrum kernel in a copy from `with_vocabulary`."""
    (spectrum,) = (part for part in parts_of(kernel) if isinstance(part, Spectrum))
    assert spectrum._vocabulary is not None
    return spectrum._spelled(spectrum._vocabulary)


def features_of(kernel: Kernel, X: Samples, labels: Labels) -> Features:
    return kernel._features(X, labels)
