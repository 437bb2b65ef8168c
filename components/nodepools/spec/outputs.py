"""How the models hold a `pulumi.Output`, without loading Pulumi. `nodepools.inputs` reads the values."""

import re
import sys
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from nodepools.spec.findings import KeyPath, dotted

OUTPUT_MARK = "[output]"
"""What a generation hashes in place of an Output's value. Changing it replaces users' pools."""
_UNKNOWN = re.compile(r"\[unknown-\d+\]")


class HeldOutput(str):
    """An Output in a model. As text it is `OUTPUT_MARK`."""

    output: Any


def is_output(value: Any) -> bool:
    """Whoever has made an Output has loaded Pulumi."""
    return isinstance(value, getattr(sys.modules.get("pulumi"), "Output", ()))


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Each value inside maps and lists, with its path."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def unknown_text(number: int) -> str:
    """The placeholder for a value that a preview cannot know yet."""
    return f"[unknown-{number}]"


def is_unknown(value: Any) -> bool:
    """Whether a text, or any text in a list or a map, has such a placeholder in it."""
    return any(isinstance(leaf, str) and _UNKNOWN.search(leaf) for _, leaf in leaves(value))


def without_placeholders(message: str) -> str:
    return _UNKNOWN.sub("an Output that is not known yet", message)


def refuse_misplaced(model: type, data: Mapping[str, Any]) -> None:
    """Stop at an Output in a setting that takes none. Pulumi shows a RunError without a traceback."""
    if (pulumi := sys.modules.get("pulumi")) is None:
        return
    for path, value in leaves(data):
        in_key = any(map(is_output, path))
        if in_key or is_output(value):
            from nodepools.spec.shape import takes_output  # That module imports this one.

            if in_key or not takes_output(model, path):
                raise pulumi.RunError(
                    f"{dotted((model.__name__, *takewhile(lambda key: not is_output(key), path)))} cannot "
                    f"{'have an Output as a key' if in_key else 'be an Output'}, because it must be known "
                    "before anything is made; give a plain value. An Output can be the id or ARN of "
                    "another resource, or the value of one tag"
                )
