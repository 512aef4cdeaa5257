"""LIBSVM's flags. Typer cannot read them: -w-1 carries a label, and -h is not help."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class UsageError(Exception):
    """The command line is wrong."""


class Flag(NamedTuple):
    values: str  # their names, of which FILE is text and any other a number
    default: Any
    help: str
    choices: range | None = None


@dataclass
class Arguments:
    flags: dict[str, Any]
    files: list[str] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)  # by label

    def __getitem__(self, letter: str) -> Any:
        return self.flags[letter]

    def require(self, letter: str, holds: bool, allowed: str) -> None:
        if not holds:
            raise UsageError(f"-{letter} must be {allowed}, not {self[letter]:g}.")


@dataclass(frozen=True)
class LibsvmCommand:
    name: str
    files: str
    summary: str
    flags: dict[str, Flag]

    def usage(self) -> str:
        lines = [f"Usage: mercer {self.name} [options] {self.files}", "", self.summary, ""]
        for letter, flag in self.flags.items():
            has_default = flag.values and flag.default is not None
            default = f" Default {flag.default:g}." if has_default else ""
            lines.append(f"  {f'-{letter} {flag.values}':<16}{flag.help}{default}")
        return "\n".join(lines) + "\n"

    def parse(self, argv: Sequence[str]) -> Arguments:
        arguments = Arguments({k: flag.default for k, flag in self.flags.items()})
        words = deque(argv)
        while words and _is_flag(words[0]):
            word = words.popleft()
            if "wi" in self.flags and word.startswith("-w"):
                _weigh(arguments, word, _value(word, self.flags["wi"], words))
            elif word[1:] in self.flags:
                arguments.flags[word[1:]] = _value(word, self.flags[word[1:]], words)
            else:
                raise UsageError(f"There is no option {word}.")
        if late := [word for word in words if _is_flag(word)]:
            raise UsageError(f"Options come before the files, and {late[0]} is after {words[0]}.")
        names = self.files.split()
        if not sum("[" not in name for name in names) <= len(words) <= len(names):
            raise UsageError(f"Expected {self.files}, got {' '.join(words) or 'no file'}.")
        arguments.files += words
        return arguments


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _value(word: str, flag: Flag, words: deque[str]) -> Any:
    if not flag.values:  # a switch
        return True
    if len(words) < len(names := flag.values.split()):
        raise UsageError(f"{word} must be followed by {flag.values}.")
    texts = [words.popleft() for _ in names]
    values = texts if flag.values == "FILE" else [_number(word, t, flag.choices) for t in texts]
    return values[0] if len(values) == 1 else tuple(values)


def _number(word: str, text: str, choices: range | None) -> float:
    try:
        value = float(text)
    except ValueError:
        raise UsageError(f"{word} takes a number, not {text!r}.") from None
    if choices is not None and (value % 1 or int(value) not in choices):
        raise UsageError(
            f"{word} takes a whole number from {choices[0]} to {choices[-1]:,}, not {text!r}."
        )
    return value if choices is None else int(value)


def _weigh(arguments: Arguments, word: str, weight: float) -> None:
    if not (match := re.fullmatch(r"-w([-+]?[0-9]{1,10})(\.0*)?", word)):
        raise UsageError(f"{word} must carry a class's label, as in -w1 5 or -w-1 0.5.")
    if not weight >= 0:
        raise UsageError(f"{word} must be at least 0, not {weight:g}.")
    label = int(match[1])
    arguments.weights[label] = arguments.weights.get(label, 1.0) * weight


_QUIET = Flag("", False, "Print no results.")

TRAIN = LibsvmCommand(
    "svm-train",
    "TRAINING_FILE [MODEL_FILE]",
    "Train on LIBSVM data. MODEL_FILE is by default the data's name with .model, here.",
    {
        "s": Flag("TYPE", 0, "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR.", range(5)),
        "t": Flag(
            "KERNEL", 2, "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed.", range(5)
        ),
        "d": Flag("DEGREE", 3, "Of the polynomial kernel.", range(-(2**31), 2**31)),
        "g": Flag("GAMMA", None, "The kernel's scale. Default 1 / the largest index."),
        "r": Flag("COEF0", 0.0, "The constant in the polynomial and sigmoid kernels."),
        "c": Flag("COST", 1.0, "C, for types 0, 3 and 4. inf is the hard margin, for 0 and 3."),
        "n": Flag("NU", 0.5, "For types 1, 2 and 4."),
        "p": Flag("EPSILON", 0.1, "Half the tube's width, for type 3."),
        "m": Flag("MEGABYTES", 100.0, "For cached kernel values."),
        "e": Flag("TOLERANCE", 0.001, "The KKT gap at which to stop."),
        "h": Flag("0|1", 1, "Whether to shrink the problem as it settles.", range(2)),
        "b": Flag("0|1", 0, "Whether to fit probabilities too.", range(2)),
        "wi": Flag(
            "WEIGHT", None, "Multiply C for the class labelled i, as in -w-1 5. For type 0."
        ),
        "v": Flag("FOLDS", None, "Cross-validate, and write no model.", range(2, 2**31)),
        "q": _QUIET,
    },
)
PREDICT = LibsvmCommand(
    "svm-predict",
    "TEST_FILE MODEL_FILE OUTPUT_FILE",
    "Write a LIBSVM model's prediction for each row, and print how good they are.",
    {"b": Flag("0|1", 0, "Whether to write probabilities too.", range(2)), "q": _QUIET},
)
SCALE = LibsvmCommand(
    "svm-scale",
    "DATA_FILE",
    "Map each feature of LIBSVM data onto a range, and write the rows to standard output.",
    {
        "l": Flag("LOWER", -1.0, "Where a feature's least value goes."),
        "u": Flag("UPPER", 1.0, "Where its greatest value goes."),
        "y": Flag("LOWER UPPER", None, "Scale the target too."),
        "s": Flag("FILE", None, "Save the ranges."),
        "r": Flag("FILE", None, "Use saved ranges, and their limits."),
    },
)
