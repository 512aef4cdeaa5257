"""How release 0.1.0 (commit 3938e0e) wrote the fixtures in this folder. They are never written again.

PYTHONPATH=RELEASE/src:tests python tests/released/write.py RELEASE
"""

import json
import sys
from pathlib import Path

import joblib
from sklearn.base import clone

import mercer

from released import cases

HERE = Path(__file__).parent


def write_lines(name, entries):
    lines = [
        f"{json.dumps(key)}:{json.dumps(entries[key], separators=(',', ':'))}" for key in entries
    ]
    with open(HERE / name, "x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def main(release):
    assert Path(mercer.__file__).is_relative_to(release.resolve()), mercer.__file__
    things = {
        name: clone(case.estimator).fit(case.X, case.y) for name, case in cases.FITTED.items()
    }
    things |= {name: make() for name, make in (cases.IMPORTED | cases.OTHERS).items()}
    # Asked first, so that the pickles hold whatever an object keeps once it has been used.
    write_lines("answers.json", {name: cases.answers_of(name, things[name]) for name in things})
    for name, thing in things.items():
        joblib.dump(thing, HERE / "pickles" / f"{name}.joblib")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
