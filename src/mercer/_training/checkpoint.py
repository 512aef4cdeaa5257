"""Store a running fit's coefficients at intervals, and go on from them.

The file is safetensors, with the arrays `samples`, `functions` and `values`, and in its metadata
the format's name and version, the fit's fingerprint, and a checksum.
"""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from scipy import sparse

from mercer._pickles import stored_parameters
from mercer._solver.options import Checkpointer
from mercer._utils.arrays import Array, Floats, Indices
from mercer._utils.atomic import atomic_write
from mercer.kernels import Kernel

FORMAT, VERSION = "mercer-checkpoint", "1"
SHORTEST_WAIT, LONGEST_WAIT = 0.2, 60.0  # seconds; between them, a tenth of the time so far
_ARRAYS = ("samples", "functions", "values")


def fingerprint(*things: Any) -> str:
    """Digest data and parameters by their values, alike in every process and release."""
    digest = hashlib.sha256()
    for thing in things:
        if sparse.issparse(thing):
            parts = thing.shape, thing.indptr.astype("<i8"), thing.indices.astype("<i8"), thing.data
            text = fingerprint(*parts)
        elif isinstance(thing, np.ndarray) and thing.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(thing, "<f8").reshape(-1).data)
            text = repr(thing.shape)
        elif isinstance(thing, Kernel):
            text = fingerprint(type(thing).__name__, stored_parameters(thing))
        elif isinstance(thing, Mapping):
            text = fingerprint(*sorted(thing.items(), key=lambda item: str(item[0])))
        elif isinstance(thing, set | frozenset):
            text = fingerprint(*sorted(map(fingerprint, thing)))
        elif isinstance(thing, list | tuple) or np.ndim(thing):
            text = fingerprint(*(thing if isinstance(thing, list | tuple) else np.asarray(thing)))
        elif isinstance(thing, int | float | np.number):
            text = f"{float(thing):.12g}"  # gamma="scale" may differ in its last digits by machine
        else:  # the text of a function or of a plain object holds its address
            plain = callable(thing) or (" at 0x" in repr(thing) and not isinstance(thing, str))
            text = getattr(thing, "__qualname__", type(thing).__qualname__) if plain else str(thing)
        digest.update(f"{len(text)}:{text}".encode(errors="surrogatepass"))
    return digest.hexdigest()


class FileCheckpointer(Checkpointer):
    """Reads the file if it is there, and refuses one that is not of this fit."""

    def __init__(self, path: str | os.PathLike[str], identity: str) -> None:
        self._path, self._identity = Path(path), identity
        self.found = self._read() if self._path.exists() else None
        # By their first function.
        self._live: dict[int, tuple[Indices, Indices, Callable[[], Floats]]] = {}
        self._writing = threading.Lock()
        self._began = time.monotonic()
        self._due = self._began + SHORTEST_WAIT
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"The checkpoint's folder {self._path.parent} does not exist.")

    def watch(self, samples: Indices, functions: Indices, coef: Callable[[], Floats]) -> None:
        if functions.size:
            self._live[int(functions.min())] = samples, functions, coef

    def finished(self, samples: Indices, functions: Indices, values: Floats) -> None:
        for first in self._live.keys() & set(functions.tolist()):
            self._live.pop(first, None)
        self.watch(samples, functions[None], lambda: values[None])

    def tick(self) -> None:
        if time.monotonic() >= self._due and not self._writing.locked():
            self.write()

    def write(self) -> None:
        """Another thread may be in the middle of a step; any start is made feasible, so no matter."""
        with self._writing:
            began, arrays = time.monotonic(), dict(zip(_ARRAYS, self._terms(), strict=True))
            metadata = {"format": FORMAT, "version": VERSION, "fingerprint": self._identity}
            metadata["checksum"] = fingerprint(*arrays.values())
            with atomic_write(self._path) as file:
                file.write(safetensors.numpy.save(arrays, metadata))
            now = time.monotonic()
            wait = min(max((now - self._began) / 10, SHORTEST_WAIT), LONGEST_WAIT)
            self._due = now + max(wait, 20 * (now - began))

    def _terms(self) -> tuple[Array, ...]:
        parts, begun = [(np.zeros(0, np.int64),) * 2 + (np.zeros(0),)], [np.zeros(0, np.intp)]
        for samples, functions, live in list(self._live.values()):
            used = (coef := live()).nonzero()
            parts.append((samples[used[1]], functions[used], coef[used]))
            begun.append(np.unique(functions))
        if self.found is not None:  # keep what was stored of the functions not yet begun again
            waiting = ~np.isin(self.found[1], np.concatenate(begun))
            samples, functions, values = self.found
            parts.append((samples[waiting], functions[waiting], values[waiting]))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _read(self) -> tuple[Indices, Indices, Floats]:
        advice = "Delete it to start afresh, or name another file."
        try:
            with safetensors.safe_open(self._path, "numpy") as file:
                metadata = file.metadata() or {}
                ours = (metadata.get("format"), metadata.get("version")) == (FORMAT, VERSION)
                arrays = [file.get_tensor(name) for name in _ARRAYS if ours]
        except (safetensors.SafetensorError, OSError, TypeError) as error:
            raise ValueError(
                f"{self._path} is not a whole checkpoint ({error}). Name another file."
            ) from None
        if metadata.get("format") != FORMAT:
            raise ValueError(f"{self._path} is not a checkpoint. Name another file.")
        if not ours:
            raise ValueError(
                f"{self._path} is a checkpoint of version {metadata.get('version')}, and this mercer "
                f"reads version {VERSION}. Upgrade mercer."
            )
        if metadata.get("checksum") != fingerprint(*arrays):
            raise ValueError(f"The checkpoint {self._path} is damaged. {advice}")
        if metadata.get("fingerprint") != self._identity:
            raise ValueError(
                f"The checkpoint {self._path} is of other data or parameters, or of rows in other "
                f"Dask partitions. {advice}"
            )
        return arrays[0].astype(np.intp), arrays[1].astype(np.intp), arrays[2].astype(np.float64)
