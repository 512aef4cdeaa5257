"""Declare an estimator's parameters once, as annotated fields with defaults."""

import inspect
from dataclasses import make_dataclass
from typing import Any, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False)
def init_from_fields(cls: Class) -> Class:
    """Turn the class's own fields into an `__init__` that stores them, by keyword and in order.

    The class itself must not be a dataclass. Dask, for one, hashes and copies a dataclass by its
    fields, and so would take two fitted models with equal parameters for the same.
    """
    fields = [(name, kind, vars(cls)[name]) for name, kind in inspect.get_annotations(cls).items()]
    plain: Any = make_dataclass(cls.__name__, fields, kw_only=True)
    plain.__init__.__module__ = cls.__module__
    cls.__init__ = plain.__init__  # type: ignore[misc]
    for name, _, _ in fields:
        delattr(cls, name)
    return cls
