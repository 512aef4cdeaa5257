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

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is None:
            return
        text = obj.docstring.value
        if any(d.callable_path.endswith(".documented") for d in getattr(obj, "decorators", ())):
            text = inspect.getdoc(griffe.dynamic_import(obj.path))  # the source has only a part
        if EXAMPLES not in text:  # outside that section, >>> would be three nested quotations
            text = text.replace("\n>>> ", f"\n{EXAMPLES}>>> ", 1)
        obj.docstring.value = text
