"""The public names and the command's options as JSON values, and what a change to them breaks."""

import inspect
from importlib import import_module
from typing import get_args

import typer

from mercer._cli.app import app
from mercer._cli.libsvm import flags as libsvm_flags

MODULES = ("mercer", "mercer.kernels", "mercer.io", "mercer.plot", "mercer.distributed")
_OPERATORS = "call add radd sub mul rmul truediv neg pow bool"
_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "/",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: ":",
    inspect.Parameter.VAR_KEYWORD: "**",
}


def parameters_of(function):
    """Return words like "y=None". A keyword-only parameter starts with a colon."""
    return [
        _KINDS[each.kind] + name + ("" if each.default is each.empty else f"={each.default!r}")
        for name, each in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def members_of(thing):
    """Map each member to its parameters, or to None if it has none or another library chose them."""
    if not inspect.isclass(thing):
        return {"()": parameters_of(thing)}
    if issubclass(thing, Exception):
        return {f"is a {base.__name__}": None for base in thing.__mro__[1:-1]}
    members = {"()": parameters_of(thing)}
    for name in dir(thing):
        member = getattr(thing, name)
        if not name.startswith("_") or name.strip("_") in _OPERATORS.split():
            ours = inspect.isfunction(member) and member.__module__.startswith("mercer")
            named = name == "__call__" or not name.startswith("_")
            members[name] = parameters_of(member) if ours and named else None
    return members


def python_names():
    return {
        f"{module}.{name}": members_of(getattr(import_module(module), name))
        for module in MODULES
        for name in import_module(module).__all__
    }


def _options_of(command):
    """Map each flag, and each argument's position, to what it takes."""
    options, position = {}, 0
    for each in command.params:
        kind = each.type_descriptor.annotation
        kind = get_args(kind)[0] if each.multiple else kind
        option = {"takes": list(get_args(kind)) or kind.__name__, "default": each.default}
        option |= {"required": True} if each.required else {}
        option |= {"repeats": True} if each.multiple else {}
        if each.param_type_name == "argument":
            position += 1
            options[f"argument {position}"] = option | {"is": each.metavar}
        else:
            longest = max(each.opts, key=len)
            options[longest] = option
            options |= {flag: {"is": longest} for flag in each.opts if flag != longest}
            options |= {flag: {"is": f"not {longest}"} for flag in each.secondary_opts}
    return options


def _libsvm_options_of(command):
    options = {
        f"-{letter}": {"takes": len(flag.values.split()), "default": flag.default}
        for letter, flag in command.flags.items()
    }
    for position, name in enumerate(command.files.split(), 1):
        required = {} if name.startswith("[") else {"required": True}
        options[f"argument {position}"] = {"is": name.strip("[]")} | required
    return options


def commands():
    group = typer.main.get_command(app)
    found = {"mercer": _options_of(group)}
    found |= {f"mercer {name}": _options_of(each) for name, each in group.commands.items()}
    for each in (libsvm_flags.TRAIN, libsvm_flags.PREDICT, libsvm_flags.SCALE):
        found[f"mercer {each.name}"] |= _libsvm_options_of(each)
    return found


def broken_parameters(released, current):
    """List the released parameters that are gone, changed or moved, and new ones that are required."""
    names = [word.partition("=")[0] for word in released]
    # A required parameter may gain a default.
    current = [name if (name := word.partition("=")[0]) in released else word for word in current]
    broken = [f"{word} is gone or changed" for word in released if word not in current]
    added = [word for word in current if word.partition("=")[0] not in names]
    broken += [f"{word} is required" for word in added if "=" not in word and word[0] != "*"]
    positional = [word for word in released if not word.startswith((":", "**"))]
    in_order = [word for word in current if word in released] == released
    if not broken and not (in_order and current[: len(positional)] == positional):
        broken.append("the order has changed")
    return broken


def broken_members(released, current):
    broken = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        if released[name] is not None:
            broken += [
                f"{name}: {x}" for x in broken_parameters(released[name], current[name] or [])
            ]
    return broken


def broken_options(released, current):
    """List the released options that are gone or changed, and new ones that are required."""
    broken = [f"{flag} is gone" for flag in released if flag not in current]
    for flag, option in current.items():
        if option.get("required") and not released.get(flag, {}).get("required"):
            broken.append(f"{flag} is required")
        for key, old in released.get(flag, {}).items():
            new = option.get(key)
            more_choices = isinstance(old, list) and isinstance(new, list) and set(old) <= set(new)
            if key != "required" and new != old and not more_choices:
                broken.append(f"{flag}: {key} was {old!r}, and is {new!r}")
    return broken
