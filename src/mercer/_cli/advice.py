"""Reword the library's advice, which names Python's parameters, for a user of the command.

The layers that give it know of no command. tests/cli/test_advice.py provokes the messages, so
that a change in their words does not pass unseen.
"""

import re
from collections.abc import Sequence

Rules = dict[str, str]  # from a pattern to its replacement

_EVERYWHERE: Rules = {
    r", or mercer\.(load|io\.load_libsvm_model)\.$": ".",
    # These count the estimator's columns, which are not the file's.
    r"Column \d+ (spans \S+) and column \d+ only": r"One feature \1 and another only",
}
_OWN: Rules = {
    r"nu=(\S+) is infeasible": r"--nu \1 is infeasible",
    r"use nu <= (\S+), or SVC with class_weight": r"use --nu \1 or less, or -e svc --balanced",
    r"raise nu, or use": "raise --nu, or use",
    r"short of tol=": "short of --tol ",
    r"reached max_time=": "reached --max-time ",
    r"Raise max_time or tol": "Raise --max-time or --tol",
    r"Raise (max_iter or )?tol,": "Raise --tol,",
    r"certificate_ says how close": "mercer inspect says how close",
    r"Use fewer folds, or merge": "Add rows of it, or merge",
    r"; MinMaxScaler\(clip=True\) fits other data to it": ". Other data needs another --kernel",
    r"The 'n_jobs' parameter of \w+ must be None or": "--jobs must be",
    r"device='([\w:]+)'(?=\.| is not available)": r"--device \1",
    r" \(BlockFunction wraps a function\)": "",
    r"Pass the kernel that it was trained with, .*": "So the command cannot use this model.",
    r"multi_class='(\w+)', only 'ovo'": r"--multi-class \1, only ovo",
    r"([Uu]se) mercer\.save\.$": r"\1 the model as it is, with mercer predict.",
}
_LIBSVM: Rules = {
    r"nu=(\S+) is infeasible": r"-n \1 is infeasible",
    r"use nu <= (\S+), or SVC with class_weight": r"use -n \1 or less, or -s 0 with -wi",
    r"raise nu, or use": "raise -n, or use",
    r"short of tol=": "short of -e ",
    r"Raise tol,": "Raise -e,",
    r" certificate_ says how close the model is\.": "",
    r"Check sample_weight and class_weight": "Check the -wi options",
    r"\(StandardScaler\)": "(mercer svm-scale)",
    r"Name its encoding[^.]*": "Save it as UTF-8",
    r" If [\w ]+, name its encoding.*": "",
}
_WITHOUT_COLUMN_OPTIONS: Rules = {r" Leave it out with --ignore .*": ""}


def reworded(message: str, arguments: Sequence[str]) -> str:
    """Return the message in the terms of the command that these arguments run."""
    command = arguments[0] if arguments else ""
    if command.startswith("svm-"):
        rules = _EVERYWHERE | _LIBSVM
    else:
        scaling = " (leave out --no-scale)" * ("--no-scale" in arguments)
        rules = _EVERYWHERE | _OWN | {r" \(StandardScaler\)": scaling}
    if command in ("predict", "evaluate", "plot"):
        rules |= _WITHOUT_COLUMN_OPTIONS
    for pattern, replacement in rules.items():
        message = re.sub(pattern, replacement, message)
    return message
