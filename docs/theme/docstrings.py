"""Docstrings are written for `help()`. This adapts them to the site's Markdown."""

import re
from typing import Any

import griffe

EXAMPLES = "Examples\n--------\n"


class ForMarkdown(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is None:
            return
        text = re.sub(r"\bdocs/([\w-]+\.md)", r"[\g<0>](\1)", obj.docstring.value)
        if EXAMPLES not in text:  # outside that section, >>> would be three nested quotations
            text = text.replace("\n>>> ", f"\n{EXAMPLES}>>> ", 1)
        obj.docstring.value = text
