"""Several models on the same input, which compute each kernel value once where they can."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mercer._loops.points import DualCoef
from mercer._model.expansion import Expansion
from mercer._model.model import Model
from mercer._model.output import Classification, DecisionRule
from mercer._utils.arrays import Array, Floats, Indices, Samples
from mercer._utils.samples import as_pandas, count, stacked_points, take
from mercer.kernels._base import same_value

Finish = Callable[[Floats], Array]  # from one model's (functions, rows) values, rows first


class _Group(NamedTuple):
    members: list[int]  # positions among the models
    expansion: Expansion  # with the functions of one member after another
    ends: Indices  # of all but the last member's functions
    places: list[Indices]  # of each member's points


class SharedModels:
    """Models with equal kernels, whose points are rows of one training set, form a group."""

    def __init__(self, models: Sequence[Model]) -> None:
        alike = list[list[int]]()
        for at, model in enumerate(models):
            if found := [group for group in alike if _may_share(models[group[0]], model)]:
                found[0].append(at)
            else:
                alike.append([at])
        self.groups = [group for members in alike for group in _merged(models, members)]

    def apply(
        self, X: Samples, n_jobs: int | None, rules: Sequence[tuple[int, Finish]]
    ) -> list[Array]:
        """Return each rule of the values of the model at its position."""
        found = dict[int, Array]()

        def finish(group: _Group, values: Floats) -> Array:
            """Return a record for each row, so that chunks join whatever each rule's type is."""
            own = dict(zip(group.members, np.split(values, group.ends), strict=True))
            fields = {str(n): rule(own[at]) for n, (at, rule) in enumerate(rules) if at in own}
            records = np.empty(
                values.shape[1], [(n, a.dtype, a.shape[1:]) for n, a in fields.items()]
            )
            for name, array in fields.items():
                records[name] = array
            return records

        for group in self.groups:
            records = group.expansion.values(X, n_jobs, partial(finish, group))
            found |= {int(name): records[name].copy() for name in records.dtype.names or ()}
        return [found[at] for at in range(len(rules))]

    def decide(self, X: Samples, n_jobs: int | None, rules: Sequence[DecisionRule]) -> list[Array]:
        """Return each model's predictions, or their positions among its labels."""
        if rules[0].labels is None:
            return self.apply(X, n_jobs, [*enumerate(rule.decide for rule in rules)])
        found = dict[int, Array]()
        for group in self.groups:
            decide = partial(_decide, [rules[at] for at in group.members], group.ends)
            found |= zip(group.members, group.expansion.decide(X, n_jobs, decide).T, strict=True)
        return [found[at] for at in range(len(rules))]


def _decide(rules: list[Any], ends: Indices, values: Floats, error_bound: Floats | None) -> Indices:
    # With two classes each, they are decided all at once.
    if len(values) == len(rules) and isinstance(rules[0], Classification):
        values = values + np.vstack([rule.threshold_shifts for rule in rules])
        unsure = False if error_bound is None else np.abs(values) <= error_bound
        return np.where(unsure, -1, values <= 0).T
    parts = np.split(values, ends)
    bounds = [None] * len(parts) if error_bound is None else np.split(error_bound, ends)
    each = zip(rules, parts, bounds, strict=True)
    return np.column_stack([rule.decide(own, bound) for rule, own, bound in each])


def _merged(models: Sequence[Model], members: list[int]) -> list[_Group]:
    """Return one group, or one for each member if their training sets turn out to differ."""
    expansions = [models[at].expansion for at in members]
    alone = [
        _Group([at], e, np.zeros(0, np.intp), [np.arange(count(e.points))])
        for at, e in zip(members, expansions, strict=True)
    ]
    if len(members) == 1:
        return alone
    support = np.concatenate([models[at].training.support for at in members])  # type: ignore[union-attr]
    _, first, places = np.unique(support, return_index=True, return_inverse=True)
    listed = stacked_points([each.points for each in expansions])
    points = take(listed, first)
    if not are_equal(take(points, places), listed):
        return alone
    terms = sparse.block_diag([each.matrix() for each in expansions], "coo")
    shape = terms.shape[0], first.size
    matrix = sparse.csc_array((terms.data, (terms.row, places[terms.col])), shape)
    starts, functions = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)
    intercepts = [each.intercepts for each in expansions]
    merged = replace(
        expansions[0],
        points=points,
        dual_coef=DualCoef(starts, functions, matrix.data, shape[0]),
        intercepts=np.concatenate(intercepts),
    )
    ends = np.cumsum([each.size for each in intercepts[:-1]])
    own = np.split(places, np.cumsum([count(each.points) for each in expansions[:-1]]))
    return [_Group(members, merged, ends, own)]


def _may_share(first: Model, second: Model) -> bool:
    have_rows = first.training is not None and second.training is not None
    return have_rows and same_value(first.expansion.kernel, second.expansion.kernel)


def are_equal(first: Samples, second: Samples) -> bool:
    if getattr(first, "shape", None) != getattr(second, "shape", None):
        return False
    if sparse.issparse(first):
        return not (first != second).nnz
    if isinstance(first, list):
        return all(
            left is right or same_value(left, right)
            for left, right in zip(first, second, strict=True)
        )
    return bool(np.array_equal(as_pandas(first), as_pandas(second)))
