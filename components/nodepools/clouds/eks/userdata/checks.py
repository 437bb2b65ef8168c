"""The settings that a pool's user data cannot carry."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from nodepools.clouds.eks.images import family
from nodepools.clouds.eks.userdata import kubelet, render
from nodepools.clouds.eks.userdata.join import JoinInfo, joins_itself
from nodepools.spec.findings import Finding, Severity
from nodepools.spec.resolved import Pool

LIMIT = 16384
"""EC2's limit on user data, in bytes before base64."""
EKS_SHARE = 4096
"""What is left free for the part that EKS adds in a managed group."""

_NAMES = {"al2023": "AL2023", "al2": "AL2", "bottlerocket": "Bottlerocket", "windows": "Windows"}
_OWN_ARGUMENTS = {
    "al2": ("--kubelet-extra-args", "--apiserver-endpoint", "--b64-cluster-ca"),
    "windows": ("-kubeletextraargs", "-eksclustername", "-apiserverendpoint", "-base64clusterca"),
}
_OWN_SETTINGS = {
    "node-labels": "use the pool's labels",
    "node-taints": "use the pool's taints",
    **dict.fromkeys(("cluster-name", "api-server", "cluster-certificate"), "remove it"),
}
# The images paste the kubelet's flags into one line, which systemd or Windows then splits again.
_UNSAFE_FLAG = {
    "al2023": r"^$|[^!-~]|['\"\\]",
    "al2": r"^$|[^!-~]|['\"\\]|%[\w%]",
    "windows": r"^$|[^!-~]|\"|<[A-Za-z/]",
}


def problems(pool: Pool) -> list[Finding]:
    """Why the pool's user data would not do what its config says. `render` is sound when none is an error."""
    found = list(_unsupported(pool))
    refused = {finding.path for finding in found}
    for check in (_scripts, _kubelet_arguments, _bootstrap_arguments, _bottlerocket_settings, _document):
        found += [finding for finding in check(pool) if finding.path not in refused]
    return found


def _finding(code: str, key: str, message: str, severity: Severity = "error") -> Finding:
    """Its path starts at the pool."""
    return Finding(severity, f"user-data-{code}", tuple(key.split(".")), message)


def _unsupported(pool: Pool) -> Iterator[Finding]:
    aws, system = pool.spec.aws, family(pool)
    name = _NAMES[system]
    values = {
        "aws.preScript": aws.pre_script,
        "aws.postScript": aws.post_script,
        "aws.kubeletArgs": aws.parsed_kubelet_args.rest,
        "aws.bootstrapArgs": aws.bootstrap_args.strip(),
        "aws.bottlerocket": aws.bottlerocket,
        "aws.localDisks": aws.local_disks,
        "aws.kubelet": kubelet.values(pool),
        "maxPods": pool.spec.max_pods,
    }
    reasons = {}
    if system in ("al2", "windows") and not joins_itself(pool):
        keys = ["aws.postScript", "aws.kubeletArgs", "maxPods"] if system == "windows" else []
        reasons = dict.fromkeys(
            ["aws.bootstrapArgs", *keys],
            f"EKS bootstraps managed {name} nodes itself, and would ignore this; "
            "remove it, or set aws.selfManaged or aws.amiId",
        )
    if system == "bottlerocket":
        for key in ("aws.preScript", "aws.postScript", "aws.bootstrapArgs"):
            reasons[key] = "Bottlerocket runs no scripts; use settings under aws.bottlerocket, or os: linux"
        reasons["aws.kubeletArgs"] = (
            "Bottlerocket takes no kubelet flags but labels and taints; use aws.bottlerocket.kubernetes"
        )
        if aws.local_disks == "mount":
            reasons["aws.localDisks"] = "Bottlerocket cannot mount disks at /local1; use raid0, or os: linux"
    else:
        reasons["aws.bottlerocket"] = f"this pool runs {name}; remove these settings, or set os: bottlerocket"
    if system == "al2023":
        reasons["aws.bootstrapArgs"] = "AL2023 has no bootstrap script; use maxPods or aws.kubeletArgs"
    if system == "windows":
        reasons["aws.localDisks"] = "local disks are not set up on Windows; do that in aws.preScript"
        reasons["aws.kubelet"] = "these settings are for Linux nodes; remove them"
    yield from (_finding("unsupported", key, why) for key, why in reasons.items() if values[key])
    if aws.volumes and system in ("bottlerocket", "windows"):
        where = "aws.preScript" if system == "windows" else "a bootstrap container"
        message = f"on {name} volumes are attached, but not formatted or mounted; do that in {where}"
        yield _finding("unmounted", "aws.volumes", message, "warning")


def _scripts(pool: Pool) -> Iterator[Finding]:
    aws = pool.spec.aws
    for key, script in (("aws.preScript", aws.pre_script), ("aws.postScript", aws.post_script)):
        if match := re.match(r"\s*(#cloud-config|MIME-Version:|Content-Type:|<powershell>)", script, re.I):
            message = f"{match[1]} starts a whole user data document; give only the script's commands"
            yield _finding("not-a-script", key, message)


def _kubelet_arguments(pool: Pool) -> Iterator[Finding]:
    aws, key = pool.spec.aws, "aws.kubeletArgs"
    unsafe = _UNSAFE_FLAG.get(family(pool))
    for flag in aws.parsed_kubelet_args.rest:
        if unsafe and re.search(unsafe, flag):
            message = (
                f"{flag!r} would not reach the kubelet intact, as the image reads its flags a second time; "
                "write it as --flag=value in plain ASCII, without spaces, inner quotes or escapes"
            )
            yield _finding("unsafe-text", key, message)
        if pool.spec.max_pods is not None and re.match(r"--max[-_]pods(=|$)", flag):
            yield _finding("conflict", key, "--max-pods would override maxPods; keep only maxPods")
    yield from _lost_backslashes(pool, key, aws.kubelet_args)


def _bootstrap_arguments(pool: Pool) -> Iterator[Finding]:
    text, key, system = pool.spec.aws.bootstrap_args, "aws.bootstrapArgs", family(pool)
    words = shlex.split(text)
    for word in words:
        if word.lower().partition("=")[0] in _OWN_ARGUMENTS.get(system, ()):
            message = f"{word} is already passed; remove it, and put kubelet flags in aws.kubeletArgs"
            yield _finding("conflict", key, message)
        elif re.search(r"[^ -~]", word) or (system == "windows" and re.search(r"<[A-Za-z/]", word)):
            message = f"{word!r} cannot be passed safely; use plain ASCII on one line, without tags"
            yield _finding("unsafe-text", key, message)
    if system == "windows" and (
        len(words) % 2 or not all(re.fullmatch(r"-[A-Za-z]\w*", w) for w in words[::2])
    ):
        message = f"{text!r} is not pairs of a name and a value; write such as -DNSClusterIP 10.100.0.10"
        yield _finding("unsafe-text", key, message)
    yield from _lost_backslashes(pool, key, text)


def _lost_backslashes(pool: Pool, key: str, text: str) -> Iterator[Finding]:
    if pool.is_windows and text.count("\\") != "".join(shlex.split(text)).count("\\"):
        message = "a backslash here is read as an escape; put each path in single quotes"
        yield _finding("unsafe-text", key, message)


def _bottlerocket_settings(pool: Pool) -> Iterator[Finding]:
    settings, key = pool.spec.aws.bottlerocket, "aws.bottlerocket"
    if family(pool) != "bottlerocket":
        return
    if "settings" in settings:
        yield _finding("conflict", f"{key}.settings", "this level is implied; move its keys up by one")
    kubernetes = settings.get("kubernetes")
    if not isinstance(kubernetes, Mapping | None):
        yield _finding("conflict", f"{key}.kubernetes", f"{kubernetes!r} must be a map of settings")
        return
    own = _OWN_SETTINGS | ({} if pool.spec.max_pods is None else {"max-pods": "keep only maxPods"})
    for name, fix in own.items():
        if kubernetes and kubernetes.get(name) is not None:
            yield _finding("conflict", f"{key}.kubernetes.{name}", f"this is set for you; {fix}")


def _document(pool: Pool) -> Iterator[Finding]:
    aws, bottlerocket = pool.spec.aws, family(pool) == "bottlerocket"
    sources = {
        "aws.preScript": aws.pre_script,
        "aws.postScript": aws.post_script,
        "aws.kubeletArgs": aws.kubelet_args,
        "aws.bootstrapArgs": aws.bootstrap_args,
        "aws.bottlerocket": aws.bottlerocket,
        "labels": pool.spec.labels,
        "taints": list(map(str, pool.spec.taints)),
    }
    key = max(sources, key=lambda name: len(str(sources[name])))
    # An EKS certificate is about 1,500 characters of base64. The rest leaves room for the kubelet's hold.
    join = JoinInfo(pool.cluster.name, "h" * 100, "C" * 1800, "172.20.0.0/16")
    try:
        text = render(pool, join) or ""
        size = len(text.encode())
    except (TypeError, UnicodeError) as error:
        yield _finding("unsafe-text", key, f"the user data cannot be written ({error}); use plain text")
        return
    if size > (room := LIMIT if joins_itself(pool) else LIMIT - EKS_SHARE):
        message = (
            f"the user data would be about {size:,} bytes, and there is room for {room:,}; "
            "shorten this, or have the node download it"
        )
        yield _finding("too-large", key, message)
    if bottlerocket and not joins_itself(pool) and _defeats_eks_merge(text, aws.bottlerocket):
        message = (
            "EKS cannot merge settings with a double quote in a value, a dot in a table's name or a list "
            "of mixed types; rewrite them, or set aws.selfManaged"
        )
        yield _finding("unsafe-text", "aws.bottlerocket", message)


def _defeats_eks_merge(toml: str, settings: Any) -> bool:
    return bool(re.search(r'\\"|^\[.*"', toml, re.M)) or _has_mixed_list(settings)


def _has_mixed_list(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_mixed_list, value.values()))
    return isinstance(value, list) and (len(set(map(type, value))) > 1 or any(map(_has_mixed_list, value)))
