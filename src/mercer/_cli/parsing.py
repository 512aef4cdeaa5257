"""How Typer is given options: grouped in dataclasses, with conflicting values refused."""

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import field, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand, TyperOption

_NO_VALUE = " "  # as a metavar, it keeps Typer from printing <bool> after a flag


class Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        if (option := super().get_help_option(ctx)) is not None:
            option.metavar = _NO_VALUE
        return option

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse conflicts. Typer keeps an option's last value, so parse again with all repeatable."""
        rest = super().parse_args(ctx, list(args))
        single = [p for p in self.params if isinstance(p, TyperOption) and not p.multiple]
        parser = self.make_parser(ctx)
        for option in single:
            repeatable = copy.copy(option)
            repeatable.multiple = True
            repeatable.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        for option in single:
            texts = given.get(str(option.name), [])
            values = {option.process_value(ctx, text): text for text in texts}
            if len(values) < 2:
                continue
            if option.secondary_opts:
                ctx.fail(f"{option.opts[0]} and {option.secondary_opts[0]} contradict each other.")
            listing = " and ".join(map(repr, values.values()))
            ctx.fail(f"{option.opts[0]} takes one value, but got {listing}.")
        return rest


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer each field of a dataclass parameter, and of those inside it, as its own option."""
    flat = list(_options_of(command))

    @wraps(command)
    def gathered(**values: Any) -> Any:
        return _call(command, values)

    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered


def _options_of(owner: Any) -> Iterator[inspect.Parameter]:
    declared = {each.name: each.metadata for each in fields(owner)} if is_dataclass(owner) else {}
    for name, p in inspect.signature(owner).parameters.items():
        if is_dataclass(kind := p.annotation):
            yield from _options_of(kind)
        else:
            kind = Annotated[kind, declared[name]["option"]] if declared.get(name) else kind
            yield p.replace(kind=p.KEYWORD_ONLY, annotation=kind)


def _call(owner: Any, values: dict[str, Any]) -> Any:
    """Call a command or make a group, with its own share of the values."""
    kinds = {name: p.annotation for name, p in inspect.signature(owner).parameters.items()}
    given = {n: _call(k, values) if is_dataclass(k) else values[n] for n, k in kinds.items()}
    return owner(**given)


def plain(flags: str, metavar: str | None, text: str, **settings: Any) -> Any:
    settings.setdefault("rich_help_panel", "Options")
    metavar = metavar or _NO_VALUE
    return Option(*flags.split(), metavar=metavar, help=text, show_default=False, **settings)


def grouped_option(panel: str, flags: str, metavar: str | None, text: str, **settings: Any) -> Any:
    """Return an option as a group's field. By default it is None, or for a switch False."""
    default = settings.pop("default", None if metavar or "/" in flags else False)
    option = plain(flags, metavar, text, rich_help_panel=panel, **settings)
    return field(default=default, metadata={"option": option})
