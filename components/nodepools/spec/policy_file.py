"""Reads one policy file, and finds each slip in it. The engine would pass over most of them in silence."""

import json
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from nodepools.spec import files
from nodepools.spec.findings import KeyPath, Severity
from nodepools.spec.hints import closest, did_you_mean, misspelt, show
from nodepools.spec.located import FileError, Located
from nodepools.spec.policy_options import ALL, EXEMPTIONS, LEVEL, LEVELS, POLICIES, is_urn_pattern, matches
from nodepools.spec.policy_pack import ERROR_CODE, OwnRules, error
from nodepools.spec.resolved import Cluster

MAX_BYTES = 1_000_000
MAX_DEPTH = 30
_MAX_ERRORS = 100
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep; flatten it"
_EXEMPTION = '{"resource": "cluster/pool", "reason": "why"}'
_EXEMPTION_KEYS = ("resource", "reason")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},:\n]|[^\s\[\]{},:"]+')
_JSON_RULES = "JSON has no comments, no comma after a last item, and only straight quotes and plain spaces"

Problems = Iterator[tuple[KeyPath, str]]


@dataclass(frozen=True)
class PolicyFile:
    path: Path
    policies: dict[str, Any]
    root: KeyPath
    """Where the policies are in the file."""
    lines: dict[KeyPath, int]

    def finding(self, severity: Severity, at: KeyPath, message: str) -> Located:
        return Located(severity, ERROR_CODE, at, message, self.path, self.lines.get((*self.root, *at), 1))


def read(path: Path, own: OwnRules, *, for_engine: bool = False) -> PolicyFile:
    """`for_engine` is a file given to --policy-pack-config, which has further forms. Raises FileError."""
    text = _text(path)
    content = _parse(path, text)
    lines = _find_lines(path, text)
    root: KeyPath = ()
    if for_engine and isinstance(content, dict):
        content.pop("environments", None)
        if isinstance(content.get("version"), int | float):
            root, content = ("policies",), content.get("policies") or {}
    if not isinstance(content, dict):
        example = '{"imdsv2": "mandatory"}'
        raise error(path, f"{show(content)} is not a map of policies; write one such as {example}")
    file = PolicyFile(path, content, root, lines)
    problems = (problem for name, entry in content.items() for problem in _check_policy(name, entry, own))
    if found := list(islice(problems, _MAX_ERRORS)):
        raise FileError(file.finding("error", at, message) for at, message in found)
    return file


def is_policy_file(path: Path) -> bool:
    """Whether a file has the name of a policy or of a level, as other JSON beside a pack would not."""
    with suppress(FileError):
        text = _text(path)
        return any(f'"{word}"' in text for word in (*POLICIES, *LEVELS, EXEMPTIONS))
    return False


def _text(path: Path) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise error(path, "this is not a regular file; put the policy file in its place")
        data = files.read_bytes(path, MAX_BYTES)
        return data.decode(json.detect_encoding(data))
    except OSError as failure:
        raise error(path, f"cannot be read: {failure.strerror}; check the path") from None
    except files.TooLarge as failure:
        raise error(path, f"{failure}; exempt by pattern, with `*`") from None
    except UnicodeError:
        raise error(path, "this is not UTF-8 text; save the file as UTF-8") from None


def _parse(path: Path, text: str) -> Any:
    if not text.strip():
        raise error(path, "this file is empty; restore it, or write {} for each policy's default level")
    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False).encode()
    except UnicodeError:
        raise error(path, "a \\u escape stands for half of a character; write the character itself") from None
    except json.JSONDecodeError as failure:
        fix = "remove the Markdown fence" if "```" in text else _JSON_RULES
        message = f"not JSON: {failure.msg} at column {failure.colno}; {fix}"
        raise error(path, message, failure.lineno) from None
    except RecursionError:
        raise error(path, _TOO_DEEP) from None
    except ValueError:
        raise error(path, "a number is too long; check the file") from None
    return content


def _find_lines(file: Path, text: str) -> dict[KeyPath, int]:
    """The line of each key and item of valid JSON. `json` keeps no lines, and drops a repeated key."""
    lines: dict[KeyPath, int] = {}
    path, line, previous = list[str | int](), 1, ""
    for token in map(re.Match.group, _TOKEN.finditer(text)):
        if token == "\n":
            line += 1
            continue
        if token in ("]", "}"):
            path.pop()
        elif path and previous in ("[", "{", ","):
            last = path[-1]
            path[-1] = last + 1 if isinstance(last, int) else json.loads(token)
            if first := lines.get(at := tuple(path)):
                raise error(file, f"this key is already on line {first}; join them", line, at)
            lines[at] = line
        if token in ("[", "{"):
            path.append(-1 if token == "[" else "")
            if len(path) > MAX_DEPTH:
                raise error(file, _TOO_DEEP, line)
        previous = token
    return lines


def _check_policy(name: str, entry: Any, own: OwnRules) -> Problems:
    known = (ALL, *POLICIES, *own.options)
    if name not in known and name not in own.texts and (own.complete or misspelt(name, known)):
        yield (name,), f"unknown policy {show(name)}; {did_you_mean(name, known)}"
    elif isinstance(entry, str):
        yield from _check_level((name,), entry)
    elif isinstance(entry, dict):
        for key, value in entry.items():
            yield from _check_option(name, key, value, own)
    else:
        yield (name,), f"{show(entry)} does not fit here; write a level, or a map of {LEVEL} and options"


def _check_level(at: KeyPath, level: Any) -> Problems:
    if level not in LEVELS:
        yield at, f"{show(level)} is not a level; {did_you_mean(level, LEVELS)}"


def _check_option(name: str, key: str, value: Any, own: OwnRules) -> Problems:
    at, ours = (name, key), POLICIES.get(name)
    if key == LEVEL:
        yield from _check_level(at, value)
    elif name == ALL:
        yield at, f"{ALL} takes only a level, as {LEVEL}; put options and exemptions under each policy"
    elif ours is None:
        if (keys := own.options.get(name)) is not None and key not in keys:
            yield at, f"unknown option {show(key)}; {did_you_mean(key, (LEVEL, *keys))}"
        elif keys is None and misspelt(key, [LEVEL]):
            yield at, f"unknown option {show(key)}; did you mean {LEVEL}?"
    elif key == EXEMPTIONS:
        yield from _check_exemptions(at, value)
    elif key not in ours.options:
        yield at, f"unknown option {show(key)}; {_meant_option(key, (LEVEL, EXEMPTIONS, *ours.options))}"
    elif not (kind := ours.options[key].kind).accepts(value):
        yield at, f"{show(value)} does not fit here; write {kind.wanted}"


def _meant_option(key: str, keys: tuple[str, ...]) -> str:
    if owners := [name for name, policy in POLICIES.items() if key in policy.options]:
        return f"move it under {' or '.join(owners)}, or use one of {', '.join(keys)}"
    if closest(key, ("level", "enforcement", "severity")):
        return f"did you mean {LEVEL}?"
    return did_you_mean(key, keys)


def _check_exemptions(at: KeyPath, exemptions: Any) -> Problems:
    if not isinstance(exemptions, list):
        yield at, f"{show(exemptions)} does not fit here; write a list of {_EXEMPTION}"
        return
    for index, item in enumerate(exemptions):
        given = item if isinstance(item, dict) else {}
        unknown = [key for key in given if key not in _EXEMPTION_KEYS]
        for key in unknown:
            yield (*at, index, key), f"unknown key {show(key)}; {did_you_mean(key, _EXEMPTION_KEYS)}"
        texts = map(given.get, _EXEMPTION_KEYS)
        if not (unknown or all(isinstance(text, str) and text.strip() for text in texts)):
            yield (*at, index), f"write each exemption as {_EXEMPTION}, with both filled in"


def near_misses(file: PolicyFile, clusters: Collection[Cluster]) -> Iterator[Located]:
    """The exemptions that just miss a pool or a cluster, and so exempt nothing.

    One that is like nothing in `clusters` is left alone, as it may be for a resource of the user's own.
    """
    keys = list(dict.fromkeys(cluster.key for cluster in clusters))
    pools = list(dict.fromkeys(f"{cluster.key}/{key}" for cluster in clusters for key in cluster.pools))
    for name, entry in file.policies.items():
        if name not in POLICIES or not isinstance(entry, dict):
            continue
        judges = POLICIES[name].judges
        names = [*(keys if "clusters" in judges else ()), *(pools if "pools" in judges else ())]
        for index, exemption in enumerate(entry.get(EXEMPTIONS, ())):
            pattern = exemption["resource"]
            if is_urn_pattern(pattern) or any(matches(each, [pattern]) for each in names):
                continue
            if names and (fix := _meant_resource(pattern, names, keys)):
                message = f"{show(pattern)} matches none of the {' or '.join(judges)} in this project; {fix}"
                yield file.finding("warning", (name, EXEMPTIONS, index, "resource"), message)


def _meant_resource(pattern: str, names: list[str], clusters: list[str]) -> str | None:
    cluster = pattern.partition("/")[0]
    if pattern in clusters:
        return f"did you mean {pattern}/*?"
    by_last_part = (name for name in names if name.partition("/")[2] == pattern or name == cluster)
    if meant := next(by_last_part, None) or misspelt(pattern, names):
        return f"did you mean {meant}?"
    return did_you_mean(pattern, names, "remove it") if cluster in clusters else None
