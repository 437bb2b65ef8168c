"""What a policy pack's source says of its rules. The source is read, and never run."""

import ast
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nodepools.spec import files
from nodepools.spec.findings import KeyPath
from nodepools.spec.located import FileError, Located

MANIFEST = "PulumiPolicy.yaml"
ERROR_CODE = "policy-config"
MAX_BYTES = 1_000_000
_OURS = "nodepools_policy"
_HAVE_NO_OTHER_RULES = {*sys.stdlib_module_names, "__main__", "nodepools", "pulumi", "pulumi_policy"}
_RULE_CLASSES = ("ResourceValidationPolicy", "StackValidationPolicy")


@dataclass(frozen=True)
class OwnRules:
    """The rules that a pack has besides ours, and whether it has ours at all."""

    options: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    """The names of each rule's options, or None where any may do."""
    complete: bool = True
    """False if there may be more, such as from another package."""
    texts: Collection[str] = ()
    """The texts in the pack's source, any of which may name one of those."""
    has_our_rules: bool = True


def error(path: Path, message: str, line: int = 1, at: KeyPath = ()) -> FileError:
    """For a mistake in one of a pack's files."""
    return FileError([Located("error", ERROR_CODE, at, message, path, line)])


def read(folder: Path) -> OwnRules:
    """From `__main__.py`, and the modules beside it that it imports. Raises FileError."""
    nodes, imported, pending = list[ast.AST](), {"__main__"}, ["__main__"]
    complete = not (folder / "package.json").exists()
    while pending:
        name = pending.pop()
        if name == _OURS:
            continue
        paths = [path for path in (folder / f"{name}.py", *(folder / name).rglob("*.py")) if path.is_file()]
        complete = complete and (bool(paths) or name in _HAVE_NO_OTHER_RULES)
        found = [node for path in paths for node in ast.walk(_parse(path))]
        pending += (new := {module for node in found for module in _imports(node)} - imported)
        imported |= new
        nodes += found
    names = list(filter(None, map(_rule_name, nodes)))
    # Any other use of a rule's class, such as a subclass, makes rules whose names cannot be told.
    complete = complete and len(names) == sum(map(_is_rule_class, nodes))
    texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return OwnRules(dict.fromkeys(names), complete, () if complete else texts, _OURS in imported)


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(files.read_bytes(path, MAX_BYTES))
    except (OSError, files.TooLarge, SyntaxError, ValueError, RecursionError, MemoryError) as failure:
        why = failure.msg if isinstance(failure, SyntaxError) else str(failure) or "it is nested too deep"
        message = f"the policy pack cannot be loaded: {why}; mend this file"
        raise error(path, message, getattr(failure, "lineno", None) or 1) from None


def _imports(node: ast.AST) -> list[str]:
    """The top-level modules that a statement imports."""
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module.partition(".")[0]]
    return []


def _is_rule_class(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name, asname=str()):
            return name in _RULE_CLASSES
    return False


def _rule_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and _is_rule_class(node.func):
        for given in (*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "name")):
            if isinstance(given, ast.Constant) and isinstance(given.value, str):
                return given.value
    return None
