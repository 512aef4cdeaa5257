"""How Typer is given options: grouped in dataclasses, with conflicting values refused."""

from collections.abc import Callable, Iterator
from dataclasses import field, fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from types import GenericAlias, NoneType
from typing import Annotated, Any, get_args, get_origin

from typer import Context, Option
from typer.core import TyperCommand
from typer.models import OptionInfo

_NO_VALUE = " "  # as a metavar, it keeps Typer from printing <bool> after a flag


class Command(TyperCommand):
    def __init__(self, *args: Any, **settings: Any) -> None:
        settings["rich_markup_mode"] = "rich"  # for the panels of its help
        super().__init__(*args, **settings)

    def get_help_option(self, ctx: Any) -> Any:
        if (option := super().get_help_option(ctx)) is not None:
            option.metavar = _NO_VALUE
        return option


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show Typer each field of a dataclass parameter, and of those inside it, as its own option.

    Typer keeps the last of an option's values, so each is declared as a list, and conflicts refused.
    """
    declared = list(_parameters_of(command))
    single = {p.name: p for p in declared if _takes_one_value(p)}
    flat = [_repeatable(p) if p.name in single else p for p in declared]
    flat.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=Context))

    @wraps(command)
    def gathered(context: Context, **values: Any) -> Any:
        for name, p in single.items():
            given = list(dict.fromkeys(values[name] or ()))
            if len(given) > 1:
                context.fail(_conflict(context, name, given))
            values[name] = given[0] if given else p.default
        return _call(command, values)

    gathered.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {p.name: p.annotation for p in flat}
    return gathered


def _parameters_of(owner: Any) -> Iterator[Parameter]:
    declared = {each.name: each.metadata for each in fields(owner)} if is_dataclass(owner) else {}
    for name, p in signature(owner).parameters.items():
        if is_dataclass(kind := p.annotation):
            yield from _parameters_of(kind)
        else:
            kind = Annotated[kind, declared[name]["option"]] if declared.get(name) else kind
            yield p.replace(kind=p.KEYWORD_ONLY, annotation=kind)


def _value_type(p: Parameter) -> Any:
    kind = get_args(p.annotation)[0]
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


def _takes_one_value(p: Parameter) -> bool:
    kind, declaration = get_args(p.annotation)
    is_switch, is_list = kind is bool, get_origin(_value_type(p)) is list
    return isinstance(declaration, OptionInfo) and not (is_switch or is_list)


def _repeatable(p: Parameter) -> Parameter:
    kind = Annotated[GenericAlias(list, _value_type(p)), get_args(p.annotation)[1]]  # type: ignore[valid-type]
    return p.replace(annotation=kind, default=p.empty if p.default is p.empty else None)


def _conflict(context: Context, name: str, values: list[Any]) -> str:
    option = next(each for each in context.command.params if each.name == name)
    if option.secondary_opts:
        return f"{option.opts[0]} and {option.secondary_opts[0]} contradict each other."
    return f"{option.opts[0]} takes one value, but got {' and '.join(map(repr, values))}."


def _call(owner: Any, values: dict[str, Any]) -> Any:
    """Call a command or make a group, with its own share of the values."""
    kinds = {name: p.annotation for name, p in signature(owner).parameters.items()}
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
