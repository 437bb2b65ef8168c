"""Which file in `policies/` a stack gets, and what that file makes of each policy."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nodepools.spec import policy_file, policy_pack
from nodepools.spec.config_file import NAMESPACE, POLICY_CONFIG, Entry
from nodepools.spec.findings import Finding
from nodepools.spec.hints import did_you_mean, show
from nodepools.spec.located import FileError, Located, Source
from nodepools.spec.policy_file import PolicyFile
from nodepools.spec.policy_options import ALL, LEVEL, POLICIES, is_exempt
from nodepools.spec.policy_pack import ERROR_CODE as ERROR_CODE
from nodepools.spec.policy_pack import MANIFEST, OwnRules
from nodepools.spec.resolved import Cluster

FOLDER = "policies"
_KEY = f"{NAMESPACE}:{POLICY_CONFIG}"
_COPY_PACK = f"copy {FOLDER}/ from a project that `nodepools init` made"
_PLACE = "(eu|us|uk|ca|ap|au|east|west|north|south|central)"
_PRODUCTION = re.compile(rf"(?<!\bnon )(?<!\bnot )(?<!\bpre )\b({_PLACE}*prod(uction)?{_PLACE}*|prd|live)\b")
_DEVELOPMENT = re.compile(r"\b(dev|development|test|testing|qa|sandbox)\b")
_OTHER_ENDINGS = (".yaml", ".yml", ".jsonc", ".json5", ".json.txt", ".json.json")


@dataclass(frozen=True)
class PolicyConfig:
    """With no arguments, each policy has its defaults."""

    name: str = ""
    """The file's path from the project's folder."""
    policies: Mapping[str, Any] = field(default_factory=dict)
    file: PolicyFile | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    """From --policy-pack-config. Each of its entries takes the place of the file's."""

    @property
    def is_for_production(self) -> bool:
        return looks_like_production(Path(self.name).stem)

    def chosen_level(self, policy: str) -> str | None:
        """None where the policy keeps its default."""
        for layer in (self.given, self.policies):
            level = _entry(layer, policy).get(LEVEL) or _entry(layer, ALL).get(LEVEL)
            if level or policy in layer:
                return level
        return None

    def chosen_options(self, policy: str) -> dict[str, Any]:
        entry = _entry(self.given if policy in self.given else self.policies, policy)
        return {key: value for key, value in entry.items() if key != LEVEL}

    def level(self, policy: str) -> str:
        """Of one of our policies."""
        return self.chosen_level(policy) or POLICIES[policy].level

    def options(self, policy: str) -> dict[str, Any]:
        """Of one of our policies, with its defaults."""
        return POLICIES[policy].defaults | self.chosen_options(policy)

    def level_for(self, policy: str, name: str, cluster: Cluster | None) -> str:
        """The level for a cluster or one of its pools, by the name that an exemption gives it."""
        urn = component_urn(cluster) if cluster else ""
        return "disabled" if is_exempt(self.options(policy), name, urn) else self.level(policy)


def _entry(policies: Mapping[str, Any], policy: str) -> Mapping[str, Any]:
    entry = policies.get(policy, {})
    return {LEVEL: entry} if isinstance(entry, str) else entry


def component_urn(cluster: Cluster, parent: str = "") -> str:
    """`parent` is the URN of the component's parent, if that is not the stack."""
    types = [*parent.split("::")[2:3], cluster.cloud.component_type]
    return f"urn:pulumi:{cluster.stack}::{cluster.project}::{'$'.join(types)}::{cluster.key}"


def has_pack(project: Path) -> bool:
    return (project / FOLDER / MANIFEST).is_file()


def _words(name: str) -> str:
    return " ".join(re.findall(r"PROD(?:UCTION)?(?![A-Z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def looks_like_production(stack: str) -> bool:
    """True of `prod-eu`, `euProd` and `prd2`; not of `nonprod`, `pre-prod` or `products`.

    An organisation or a project in front of the name does not count.
    """
    return bool(_PRODUCTION.search(_words(stack.rpartition("/")[2])))


def production_file(folder: Path) -> str | None:
    return min(filter(looks_like_production, json_files(folder)), key=len, default=None)


def _listing(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK) and folder.is_dir() else []


def json_files(folder: Path) -> dict[str, Path]:
    """By the names that `nodepools:policyConfig` can have."""
    return {path.stem: path for path in _listing(folder) if path.suffix.lower() == ".json"}


def _own_file(folder: Path, stack: str) -> Path | None:
    """In any letter case, so that a stack gets the same file on every file system."""
    found = json_files(folder)
    alike = (path for name, path in found.items() if name.lower() == stack.lower())
    return found.get(stack) or next(alike, None)


def choose(
    folder: Path, stack: str, chosen: Entry | None, own: OwnRules | None = None
) -> PolicyConfig | None:
    """The file in a pack's folder that `nodepools:policyConfig` names, or else the stack's own, if any.

    Without `own`, the pack's further rules are read from its source. Raises FileError.
    """
    if not (folder / MANIFEST).is_file():
        _check_no_pack_is_meant(folder, stack, chosen)
        return None
    own = own or policy_pack.read(folder)
    path = _named_file(folder, chosen) if chosen else _own_file(folder, stack)
    if path is None:
        for other in _listing(folder):
            if other.name.lower() in (stack.lower() + ending for ending in _OTHER_ENDINGS):
                raise policy_pack.error(
                    other, f"nothing reads this file; save it as JSON, in {folder.name}/{stack}.json"
                )
        return None
    file = policy_file.read(path, own)
    return PolicyConfig(f"{folder.name}/{path.name}", file.policies, file)


def _named_file(folder: Path, chosen: Entry) -> Path:
    found = json_files(folder)
    name = str(chosen.value).removesuffix(".json") if isinstance(chosen.value, str | int) else chosen.value
    if isinstance(name, str) and name in found:
        return found[name]
    fix = did_you_mean(Path(str(name)).name, found) if found else "add one"
    raise FileError([chosen.error(ERROR_CODE, f"{show(name)} names no .json file in {folder.name}/; {fix}")])


def _check_no_pack_is_meant(folder: Path, stack: str, chosen: Entry | None) -> None:
    """A folder of this name may hold something else, such as IAM policies."""
    message = f"there is no {FOLDER}/{MANIFEST}, so no policy would run; {_COPY_PACK}"
    if chosen:
        raise FileError([chosen.error(ERROR_CODE, f"{message}, or remove {_KEY}")])
    if policy_pack.read(folder).has_our_rules:
        raise policy_pack.error(folder / "__main__.py", message)
    if (path := _own_file(folder, stack)) and policy_file.is_policy_file(path):
        raise policy_pack.error(path, message)


def check_files(project: Path, named: Path | None = None) -> Iterator[Located]:
    """The slips in one of a project's policy files, or in all, whether or not a stack reads them."""
    if not has_pack(project):
        return
    folder = project / FOLDER
    for path in json_files(folder).values():
        is_wanted = path.name == named.name if named else policy_file.is_policy_file(path)
        if is_wanted:
            try:
                policy_file.read(path, policy_pack.read(folder), for_engine=True)
            except FileError as error:
                yield from error.findings


def check_production(folder: Path, stack: str, source: Source, chosen: Entry | None) -> Iterator[Located]:
    """A production stack needs a policy file, and one that was chosen with production in mind.

    `source` is the stack's own file.
    """
    if not looks_like_production(stack):
        return
    start, own = f"the stack {stack} looks like production, but", _own_file(folder, stack)
    better = own.stem if own else production_file(folder)
    if chosen is None and not (own and (folder / MANIFEST).is_file()):
        if not (folder / MANIFEST).is_file():
            fix = f"{_COPY_PACK}, and add `{_KEY}: prod` to its config"
        elif better:
            fix = f"add `{_KEY}: {better}` to its config"
        else:
            fix = f"add {folder.name}/{stack}.json, which may be {{}} for each policy's default level"
        yield source.locate(Finding("error", ERROR_CODE, (), f"{start} it has no policy file; {fix}"), 1)
    elif chosen and chosen.source is not source and not looks_like_production(name := str(chosen.value)):
        for_development = bool(_DEVELOPMENT.search(_words(name)))
        if better or for_development:
            instead = f" in place of {folder.name}/{better}.json" if better else ""
            message = (
                f"{start} inherits {show(name)}{instead}; set {_KEY} in its own file, to the one it needs"
            )
            yield chosen.locate(Finding("error" if for_development else "warning", ERROR_CODE, (), message))
