"""Check where a command is to write."""

import os


def check_output(path: str, *inputs: str | None) -> None:
    """Refuse, before the work, an output that cannot be written or would replace an input."""
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder. Name a file for the output.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise ValueError(f"Cannot write {path}: there is no folder {folder}.")
    for other in inputs:
        both_there = other and os.path.isfile(other) and os.path.exists(path)
        if both_there and os.path.samefile(str(other), path):
            raise ValueError(f"Writing {path} would replace an input. Name another file.")


def check_model_output(path: str, source: str) -> None:
    if path == "-":
        raise ValueError("A model cannot go to standard output. Give -o the name of a file.")
    check_output(path, source)
