"""Reads the command line of `pulumi` as its own parsers, cobra and pflag, do."""

from collections.abc import Iterator, Sequence

# The flags of `up`, `preview`, `refresh` and `destroy` that need a value, each with its short form. Any
# other is read as a switch, so that a flag from a newer engine cannot hide the --target behind it.
_WITH_VALUE = {
    "client": "",
    "coherence-window": "",
    "color": "",
    "config": "c",
    "config-file": "",
    "cwd": "C",
    "event-log": "",
    "exclude": "x",
    "exec-agent": "",
    "exec-kind": "",
    "import-file": "",
    "import-pending-creates": "",
    "memprofilerate": "",
    "message": "m",
    "otel-traces": "",
    "output": "",
    "override-env": "",
    "parallel": "p",
    "plan": "",
    "policy-pack": "",
    "policy-pack-config": "",
    "profiling": "",
    "replace": "",
    "save-plan": "",
    "secrets-provider": "",
    "stack": "s",
    "target": "t",
    "target-replace": "",
    "tracing": "",
    "tracing-header": "",
    "verbose": "v",
}
_LONG_NAMES = {short: name for name, short in _WITH_VALUE.items() if short} | {"r": "refresh"}
# Before the subcommand, any other flag takes the next word as its value, unless it has its value attached.
_GLOBAL_SWITCHES = {
    "--disable-integrity-checking",
    "--emoji",
    "--fully-qualify-stack-names",
    "--logflow",
    "--logtostderr",
    "--non-interactive",
    "-e",
    "-Q",
}


def subcommand(arguments: Sequence[str]) -> str | None:
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return word
        if word not in _GLOBAL_SWITCHES and "=" not in word and (word[:2] == "--" or len(word) == 2):
            next(words, None)
    return None


def values(arguments: Sequence[str], name: str) -> list[str]:
    """What each use of a flag gives it, by its long name. A switch that is given nothing has `true`."""
    return [value for flag, value in _flags(arguments) if flag == name]


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    words = iter(arguments)
    for word in words:
        if word == "--":
            break
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if not equals:
                value = next(words, "") if name in _WITH_VALUE else "true"
            yield name, value
        elif word.startswith("-"):
            yield from _short_flags(word[1:], words)


def _short_flags(letters: str, words: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Switches can be joined, as in `-ryt URN`. A flag that has a value takes the rest of the word."""
    for index, letter in enumerate(letters):
        name, rest = _LONG_NAMES.get(letter, letter), letters[index + 1 :]
        if len(rest) > 1 and rest[0] == "=":
            yield name, rest[1:]
            return
        if name in _WITH_VALUE:
            yield name, rest or next(words, "")
            return
        yield name, "true"
