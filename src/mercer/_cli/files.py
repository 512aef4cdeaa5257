"""Open the user's data as the options say, and find the columns that they name."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import numpy as np

from mercer._cli.options import ColumnOptions, ReadOptions
from mercer._cli.terminal import on_terminal
from mercer._tables.cells.names import find_columns
from mercer._tables.cells.reader import CellReader
from mercer._tables.read.header import Expected
from mercer._tables.read.libsvm import LibsvmRows, first_index, joined, with_width
from mercer._tables.read.tables import LABEL, DataFile, FileLayout, LibsvmFile, TableFile, open_data
from mercer._utils.arrays import Mask
from mercer._utils.messages import DataError, counted, does_not_apply, notice, option, visible
from mercer._utils.progress import rich_bar
from mercer._utils.samples import take

FEATURE = "feature"  # with an index, the name of a column of LIBSVM text
WIDEST_TABLE, LARGEST_TABLE = 1000, 10**8  # features and cells; more LIBSVM data stays sparse


@contextmanager
def opened(path: str, how: ReadOptions, expected: Expected) -> Iterator[DataFile]:
    layout = FileLayout(**{field.name: getattr(how, field.name) for field in fields(FileLayout)})
    with open_data(path, layout, expected) as file:
        if isinstance(file, LibsvmFile):
            for name in ("decimal", "date_order"):
                if (value := getattr(how, name)) is not None:
                    raise does_not_apply(option(name, value), file.name, file.kind)
        elif how.zero_based is not None:
            flag = "--zero-based" if how.zero_based else "--one-based"
            raise does_not_apply(flag, file.name, file.kind)
        yield file


def cell_reader(how: ReadOptions, model: object = None) -> CellReader:
    """What the options leave open comes from the table model, if there is one."""
    names = ("decimal", "date_order", "missing")
    return CellReader(**{name: getattr(how, name) or getattr(model, name, None) for name in names})


def chunks_with_progress(file: DataFile, title: str) -> Generator[Any]:
    """With an empty title there is no bar."""
    if not (title and on_terminal()):
        yield from file.chunks()
        return
    with rich_bar(visible(title), "{task.fields[status]}", transient=True) as update:
        rows = 0
        for chunk in file.chunks():
            yield chunk
            rows += len(chunk.lines if isinstance(chunk, LibsvmRows) else chunk)
            share = file.share_read()
            update(status=f"{rows:,} rows", total=1.0 if share else None, completed=share)


def column_called(name: str, file: TableFile) -> str:
    """Return the file's own name for a column given by name, by number from 1, or as -1."""
    width = len(file.own_names)
    if name not in file.own_names and name.removeprefix("-").isdecimal():
        if not 0 < abs(int(name)) <= width:
            raise DataError(
                f"{file.name} has {counted(width, 'column')}, numbered from 1, so no column {name}."
            )
        return file.own_names[int(name) - (int(name) > 0)]
    try:
        return file.find([name])[name]
    except DataError as error:
        if file.has_header:
            raise
        raise DataError(
            f"{file.name} seems to have no header, so no column {name!r}. Give the column's number, "
            f"1 to {width}, or --header if the first row does name the columns."
        ) from error


class Dataset:
    """A whole file. `X` is a table of its cells, or a sparse matrix for wide LIBSVM data."""

    def __init__(
        self,
        path: str,
        targets: list[str],
        columns: ColumnOptions,
        how: ReadOptions,
        roles: dict[str, str] | None = None,
        sample: Callable[[TableFile, list[str], list[str]], list[Any]] | None = None,
    ) -> None:
        """`sample` takes the file, its targets and its categories, and gives the chunks to read."""
        self._sample, self.reader = sample, cell_reader(how)
        self.roles = roles or {}  # the columns of --group, --time and --weight
        known = [*(name for name, _ in columns.named), *targets, *self.roles.values()]
        self.ys: list[Any] = []
        self.has_header = self.takes_header = False
        self.given: dict[str, str] = {}  # the kinds that options name
        self.first_index = 1
        with opened(path, how, Expected(known)) as file:
            self.name, self.reader.origin = file.name, file.origin
            self.is_table = isinstance(file, TableFile)
            if isinstance(file, TableFile):
                self._read_table(file, targets, columns)
            else:
                self._read_libsvm(file, targets, columns, how)

    def _read_table(self, file: TableFile, targets: list[str], columns: ColumnOptions) -> None:
        for name, kind in columns.named:
            for each in file.elements(column_called(name, file)):
                self._give(each, kind)
        targets = list(dict.fromkeys(column_called(name, file) for name in targets))
        self.roles = {role: column_called(name, file) for role, name in self.roles.items()}
        for role, name in [*(("target", each) for each in targets), *self.roles.items()]:
            if name in file.vectors:
                raise DataError(
                    f"The {role} {name!r} holds vectors. Name one element, as in {name + '[0]'!r}."
                )
            if role != "target" and name in targets:
                raise DataError(f"The target {name!r} cannot also be given to --{role}.")
            if role in ("group", "weight"):  # they are no features, unless given a kind
                self.given.setdefault(name, "ignore")
        if self._sample is None:
            self.X = file.whole(chunks_with_progress(file, f"Reading {file.name}"))
        else:
            categories = [name for name, kind in self.given.items() if kind == "category"]
            self.X = file.whole(self._sample(file, targets, categories)).sort_index()
        self.has_header, self.takes_header = file.has_header, file.takes_header
        if targets:
            self.ys, self.X = [self.X[name] for name in targets], self.X.drop(columns=targets)

    def _read_libsvm(
        self, file: LibsvmFile, targets: list[str], columns: ColumnOptions, how: ReadOptions
    ) -> None:
        if self.roles or len(set(targets)) > 1:
            flag = f"--{next(iter(self.roles))}" if self.roles else "a second --target"
            raise does_not_apply(flag, file.name, file.kind)
        if set(targets) - {LABEL, "1"}:
            raise DataError(
                f"{file.name} is LIBSVM text, whose target is the first number on each line. "
                "Leave out --target."
            )
        rows = joined(chunks_with_progress(file, f"Reading {file.name}"), file.name)
        first = self.first_index = first_index(rows, file.name, how.zero_based)
        width = max(rows.features.shape[1] - first, 1)
        self.X = with_width(rows.features, width, first)
        self.ys = [file.labels(rows)]
        if width <= WIDEST_TABLE and width * len(rows.lines) <= LARGEST_TABLE:
            names = [f"{FEATURE}{index}" for index in range(first, first + width)]
            self.X = file.table(self.X, names, rows)
            for name, kind in columns.named:
                name = FEATURE + name if name.isdecimal() else name
                self._give(find_columns([name], names, file.name)[name], kind)
        elif columns.named:
            raise DataError(f"{file.name} stays sparse, so --{columns.named[0][1]} cannot apply.")
        elif not columns.no_scale:
            notice(f"{file.name} has {width:,} features, so it stays sparse and is not scaled.")

    @property
    def kinds(self) -> dict[str, str]:
        """The kinds that options give to the columns of `X`."""
        return {name: kind for name, kind in self.given.items() if name in self.X}

    def keep(self, rows: Mask) -> None:
        if not rows.all():
            self.X = take(self.X, np.flatnonzero(rows))

    def _give(self, name: str, kind: str) -> None:
        if self.given.setdefault(name, kind) != kind:
            raise DataError(f"Column {name!r} cannot be both --{self.given[name]} and --{kind}.")
