"""Docstrings are written for `help()`. This gives the site the same text, adapted to Markdown."""

import inspect
from typing import Any

import griffe

EXAMPLES = "Examples\n--------\n"


class ForMarkdown(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        """A package that imports its names on first use computes its `__all__`."""
        if "_names" in str(getattr(mod.members.get("__all__"), "value", "")):
            mod.exports = list(griffe.dynamic_import(mod.path).__all__)
            for name in mod.exports:
                mod.members[name].runtime = True

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """An estimator's `__init__` is made from its fields, and so is not in the source."""
        if any(d.callable_path.endswith(".init_from_fields") for d in cls.decorators):
            kind = griffe.ParameterKind.keyword_only
            names = inspect.signature(griffe.dynamic_import(cls.path)).parameters
            fields = [cls.members[name] for name in names]
            parameters = [
                griffe.Parameter(f.name, annotation=f.annotation, kind=kind, default=f.value)
                for f in fields
            ]
            init = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
            cls.set_member("__init__", init)

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is None:
            return
        text = obj.docstring.value
        if any(d.callable_path.endswith(".documented") for d in getattr(obj, "decorators", ())):
            text = inspect.getdoc(griffe.dynamic_import(obj.path))  # the source has only a part
        if EXAMPLES not in text:  # outside that section, >>> would be three nested quotations
            text = text.replace("\n>>> ", f"\n{EXAMPLES}>>> ", 1)
        obj.docstring.value = text
