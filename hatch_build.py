"""Compile the loops while the package is built, so that the first fit need not."""

import sys
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileLoops(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        sys.path.insert(0, str(Path(self.root, "src")))
        try:
            from mercer._loops.prepare import prepare  # noqa: PLC0415 - it needs the path above

            files = prepare()
        except Exception as error:  # noqa: BLE001 - each loop can still compile on its first use
            self.app.display_warning(f"mercer's loops were not compiled ahead: {error}")
            return
        if version != "editable":  # which reads them where they are
            for file in files:
                place = Path("mercer/_loops/machine_code", *file.parts[-3:])
                build_data["force_include"][str(file)] = place.as_posix()
