"""What programs are written against: all that the manual shows, or showed in an earlier release.

A line of interface.txt is never removed. Add one for each new config key, flag, policy and JSON field, and
for each Python name that a page begins to show. A `python` line is a path of attributes, which goes on
through what a field holds or a function returns. `(1:name)` is a parameter that may be given by position.
"""

import argparse
import dataclasses
import dis
import inspect
import pkgutil
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType

import pytest
from pydantic import BaseModel

from nodepools_cli import api
from nodepools_cli.fit import FitReport
from nodepools_cli.parser import COMMANDS, build_parser
from nodepools_cli.rightsize import RightsizeReport
from nodepools_policy import policies
from tests.support.config_keys import config_keys

PINNED = Path(__file__).with_name("interface.txt").read_text().splitlines()
DOCUMENTS = {
    "plan": api.Plan,
    "outdated.clusters": api.Outdated,
    "status.clusters": api.ClusterStatus,
    "nodes.clusters": api.ClusterNodes,
    "replace": api.Replacement,
    "rightsize": RightsizeReport,
    "fit": FitReport,
}


def _held(annotation):
    """The class in an annotation such as `list[PoolPlan] | None`."""
    while arguments := [each for each in typing.get_args(annotation) if each not in (type(None), ...)]:
        annotation = arguments[-1]
    return annotation


def _member(owner, name):
    """Raises AttributeError if users could not write `owner.name`."""
    if inspect.isfunction(owner):
        owner = _held(owner.__annotations__["return"])
    for base in getattr(owner, "__mro__", ()):
        if name in inspect.get_annotations(base):
            return _held(inspect.get_annotations(base)[name])
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            steps = dis.get_instructions(constructor)
            if any(step.opname == "STORE_ATTR" and step.argval == name for step in steps):
                return None
    found = getattr(owner, name)
    return _held(found.fget.__annotations__["return"]) if isinstance(found, property) else found


def exists(line):
    path, _, parameter = line.removesuffix(")").partition("(")
    module, _, members = path.partition(":")
    try:
        thing = pkgutil.resolve_name(module)
        for name in members.split("."):
            thing = _member(thing, name)
    except (ImportError, AttributeError):
        return False
    if not parameter:
        return True
    parameters = inspect.signature(thing).parameters
    by_position = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    return parameter in {*parameters, *(f"{index}:{name}" for index, name in enumerate(by_position))}


def _sample(annotation):
    """A value with something in every list and optional field, so that its JSON has every key."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Literal:
        return arguments[0]
    if origin in (UnionType, typing.Union, typing.Annotated):
        return _sample(arguments[0])
    if origin in (dict, Mapping):
        return {}
    if origin in (list, Sequence, tuple):
        item = _sample(arguments[0])
        items = [] if item == {} else [item]
        return tuple(items) if origin is tuple else items
    if issubclass(origin, BaseModel):
        return origin(**{name: _sample(field.annotation) for name, field in origin.model_fields.items()})
    if dataclasses.is_dataclass(origin):
        return origin(**{field.name: _sample(field.type) for field in dataclasses.fields(origin)})
    return origin()


def _fields(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"json {path}.{key}"
            yield from _fields(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _fields(item, path)


def _flags(parser, name):
    yield f"command {name}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child, subparser in action.choices.items():
                yield from _flags(subparser, f"{name} {child}")
        elif action.dest != "help":
            for flag in action.option_strings or [action.dest.upper()]:
                yield from (f"command {name} {flag} {choice}".strip() for choice in action.choices or [""])


def keys_flags_and_fields():
    yield from (f"config {key}".replace(" p.", " pools.") for key in config_keys())
    yield from (f"policy {policy.name}" for policy in policies())
    yield from _flags(build_parser(list(COMMANDS)), "nodepools")
    for name, result in DOCUMENTS.items():
        yield from _fields(_sample(result).to_json(), name)


def test_keys_flags_policies_and_json_fields_are_the_pinned_ones():
    pinned, today = {line for line in PINNED if not line.startswith("python ")}, set(keys_flags_and_fields())
    assert pinned - today == set(), "programs written against a release would break"
    assert today - pinned == set(), "add these to interface.txt"


def test_every_python_name_that_the_manual_showed_is_there():
    names = [line.removeprefix("python ") for line in PINNED if line.startswith("python ")]
    assert names and [name for name in names if not exists(name)] == []


@pytest.mark.parametrize(
    "name",
    [
        "nodepools_cli.gone:Plan",
        "nodepools_cli.api:Gone",
        "nodepools_cli.api:Plan.clusters.pools.gone",
        "nodepools_cli.api:Project.gone",
        "nodepools_cli.api:Stack.up(gone)",
        "nodepools_cli.api:Stack.up(2:plan)",
        "nodepools_cli.api:Stack.up(2:refresh)",
    ],
)
def test_a_name_that_has_gone_is_noticed(name):
    assert not exists(name)
