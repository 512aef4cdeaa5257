"""Compile the loops while the package is built, so that the first fit need not."""

import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        sys.path.insert(0, str(Path(self.root, "src")))
        from mercer._loops.prepare import prepare  # noqa: PLC0415 - it needs the path above

        for file in prepare():
            if version != "editable":  # which reads them where they are
                place = Path("mercer/_loops/machine_code", *file.parts[-3:])
                build_data["force_include"][str(file)] = place.as_posix()
