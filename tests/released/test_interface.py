"""A program written against release 0.1.0's names, arguments and flags keeps working."""

import json
from pathlib import Path

import pytest

from released import interface

NAMES, COMMANDS = (
    json.loads(Path(__file__).with_name(name).read_text())
    for name in ("names.json", "commands.json")
)


@pytest.fixture(scope="module")
def current():
    return interface.python_names() | interface.commands()


@pytest.mark.parametrize("name", NAMES)
def test_a_released_name_takes_the_same_arguments(name, current):
    assert interface.broken_members(NAMES[name], current[name]) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_command_takes_the_same_flags(command, current):
    assert interface.broken_options(COMMANDS[command], current[command]) == []


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda X, y, w=None, *, a=1, b=2: 0, True),
        (lambda X, y=None, w=None, new=0, *, a=1, newer=0, b=2, **more: 0, True),
        (lambda X, y, *, a=1, b=2: 0, False),
        (lambda y, X, w=None, *, a=1, b=2: 0, False),
        (lambda X, y, new=0, w=None, *, a=1, b=2: 0, False),
        (lambda X, y, w=None, *, b=2, a=1: 0, False),
        (lambda X, y, *, w=None, a=1, b=2: 0, False),
        (lambda X, /, y, w=None, *, a=1, b=2: 0, False),
        (lambda X, y, w=1, *, a=1, b=2: 0, False),
        (lambda X, y, w, *, a=1, b=2: 0, False),
        (lambda X, y, w=None, *, a=1, b=2, new: 0, False),
    ],
)
def test_only_additions_to_a_signature_pass(function, is_compatible):
    released = {"fit": ["X", "y", "w=None", ":a=1", ":b=2"]}
    broken = interface.broken_members(released, {"fit": interface.parameters_of(function)})
    assert (broken == []) == is_compatible


@pytest.mark.parametrize(
    ("current", "is_compatible"),
    [
        ({"--kind": {"takes": ["a", "b", "c"], "default": "a"}, "--new": {"default": 0}}, True),
        ({}, False),
        ({"--kind": {"takes": ["a"], "default": "a"}}, False),
        ({"--kind": {"takes": ["a", "b"], "default": "b"}}, False),
        ({"--kind": {"takes": ["a", "b"], "default": "a"}, "--new": {"required": True}}, False),
    ],
)
def test_only_additions_to_a_command_pass(current, is_compatible):
    released = {"--kind": {"takes": ["a", "b"], "default": "a"}}
    assert (interface.broken_options(released, current) == []) == is_compatible
