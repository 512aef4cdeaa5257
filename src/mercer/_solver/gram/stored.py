"""The Gram matrix that the small problems of a batch share.

Pairs of classes need no values between two classes on the same side. Those within a class are needed
by all of its pairs, so they are kept from batch to batch.
"""

from typing import NamedTuple

import numpy as np

from mercer._evaluators.base import KernelEvaluator
from mercer._evaluators.tiling import fill_block, fill_symmetric
from mercer._loops.rows import mirror
from mercer._solver.gram.cache import Gram, Workspace
from mercer._utils.arrays import Array, Indices, aligned_empty, padded


class Stored(NamedTuple):
    samples: Indices  # of the batch's variables
    positions: Indices  # of those in the matrix
    points: Indices  # of the matrix
    matrix: Array


def stored_for(
    gram: Gram, evaluator: KernelEvaluator, indptr: Indices, samples: Indices, workspace: Workspace
) -> Stored:
    """Return the matrix of these problems, which later solves use again."""
    last = workspace.stored
    if (
        isinstance(last, Stored)
        and last.matrix.dtype == evaluator.dtype
        and np.array_equal(last.samples, samples)
    ):
        return last
    workspace.stored = workspace.kept = None
    places = np.zeros(evaluator.size, np.intp)
    places[samples] = 1
    points, split = np.flatnonzero(places != 0), 0
    if gram.classes is not None:
        points = points[np.argsort(gram.classes[points], kind="stable")]
        classes, starts = gram.classes[samples], indptr[:-1][indptr[1:] > indptr[:-1]]
        lowest_second = np.maximum.reduceat(classes, starts).min(initial=classes.max(initial=0))
        if np.minimum.reduceat(classes, starts).max(initial=0) < lowest_second:
            split = int(np.searchsorted(gram.classes[points], lowest_second))
    places[points] = np.arange(points.size)
    matrix = workspace.array("stored", (points.size, padded(points.size)), evaluator.dtype)
    if split:
        _fill_sides(gram, evaluator, points, split, matrix)
    else:
        fill_symmetric(evaluator, points, matrix, gram.threads)
    workspace.stored = Stored(samples, places[samples], points, matrix)
    return workspace.stored


def _fill_sides(
    gram: Gram, evaluator: KernelEvaluator, points: Indices, split: int, matrix: Array
) -> None:
    assert gram.classes is not None
    fill_block(
        evaluator, points[:split], evaluator, points[split:], matrix[split:], gram.threads, False
    )
    mirror(matrix, np.arange(split, points.size), 0, split)
    ends = np.flatnonzero(np.diff(gram.classes[points], append=-1)) + 1
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        matrix[start:end, start:end] = _within_class(gram, evaluator, points[start:end])


def _within_class(gram: Gram, evaluator: KernelEvaluator, points: Indices) -> Array:
    key = evaluator.dtype, points.tobytes()
    if (block := gram.class_blocks.get(key)) is None:
        block = aligned_empty((points.size, padded(points.size)), evaluator.dtype)
        fill_symmetric(evaluator, points, block, gram.threads)
        block = block[:, : points.size].copy()
        # All classes together then take no more than a solver's memory.
        if points.size * evaluator.size * block.itemsize <= gram.memory:
            gram.class_blocks[key] = block
    return block
