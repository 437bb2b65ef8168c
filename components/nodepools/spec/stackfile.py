"""A stack file, read offline as Pulumi would read it, with each finding traced to its file and line."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from os.path import relpath
from pathlib import Path
from typing import Any

from nodepools.spec import catalog, config_file, policy_config
from nodepools.spec.config_file import (
    CLUSTERS,
    EXTENDS,
    NAMESPACE,
    POLICY_CONFIG,
    ConfigFile,
    Entry,
    meant_key,
)
from nodepools.spec.extends import Layers, SharedFiles, strictly
from nodepools.spec.findings import Finding
from nodepools.spec.located import FileError, Located, Source
from nodepools.spec.parse import parse_clusters
from nodepools.spec.partial_validation import secure_paths
from nodepools.spec.policy_config import PolicyConfig
from nodepools.spec.policy_options import SYSTEM_TAINT_POLICY
from nodepools.spec.resolved import Cluster
from nodepools.spec.rules import SYSTEM_TAINT_CODE
from nodepools.spec.rules.system import ALL_TAINTED_CODE, ROOM_POLICY
from nodepools.spec.yaml_tree import YamlDocument, YamlNode

STACK_FILE = re.compile(r"Pulumi\.(.+)(?<!\.deploy)\.(ya?ml|json)")


@dataclass
class StackFile:
    """`clusters` lacks those that are malformed, and the values that are `secure:`."""

    path: Path
    project: str = NAMESPACE
    stack: str = "dev"
    clusters: dict[str, Cluster] = field(default_factory=dict)
    findings: list[Located] = field(default_factory=list)
    shared: list[Path] = field(default_factory=list)
    """The files that it extends."""
    policy_config: PolicyConfig | None = None

    @property
    def errors(self) -> list[Located]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def raise_errors(self, *ignored_codes: str) -> None:
        """Raise one UserError that lists every error."""
        raise_errors(finding for finding in self.findings if finding.code not in ignored_codes)


def raise_errors(findings: Iterable[Located]) -> None:
    if (error := FileError(findings)).findings:
        raise error


class ConfigFiles:
    """The files that Pulumi reads for a stack: its own, and the project's."""

    def __init__(self, source: Source, folder: Path | None = None) -> None:
        """Raises FileError."""
        self.source, self.folder, self.project = source, folder or project_dir(source.path), NAMESPACE
        self.fallback = ConfigFile(source)
        project = config_file.read_project(self.folder)
        self.in_project = project is not None
        if project:
            name = project.document.root.get("name")
            self.project = name.value if name and isinstance(name.value, str) else NAMESPACE
            self.fallback = config_file.parse(project, self.project, is_project=True)
        is_project = project and project.path.resolve() == source.path.resolve()
        self.own = ConfigFile(source) if is_project else config_file.parse(source, self.project)

    @classmethod
    def for_program(cls, path: Path, project: Path) -> "ConfigFiles":
        """The engine has read its config already, perhaps from elsewhere, so there may be no such file."""
        try:
            source = config_file.read(path)
        except FileError:
            source = Source(path, YamlDocument(YamlNode(None, 1), [], [], None))
        return cls(source, project)

    def entry(self, name: str) -> Entry | None:
        """What the program gets: the stack's value, or else the project's."""
        own, fallback = self.own.entries.get(name), self.fallback.entries.get(name)
        if own and fallback and fallback.prefixed and not own.prefixed:
            return fallback
        return own or fallback

    def shared(self, extends: Entry | None) -> SharedFiles:
        shared = SharedFiles(self.folder, self.project)
        if extends:
            shared.follow(extends, [self.source.path])
        return shared

    def layers(self, shared: SharedFiles, clusters: Entry | None) -> Layers:
        """The clusters of the shared files, under those that Pulumi hands over."""
        entries = [file.entries[CLUSTERS] for file in shared.files if CLUSTERS in file.entries]
        layers = Layers([*entries, clusters] if clusters else entries)
        layers.findings += strictly(self.own.findings) if shared.named else self.own.findings
        layers.findings += [*self.fallback.findings, *shared.findings([self.own, self.fallback])]
        from_project = clusters and clusters.source is not self.source
        if entries and from_project and (extends := self.own.entries.get(EXTENDS)):
            message = (
                f"the clusters in {self.fallback.source.path} would override these files; move them to a "
                "shared file, and name that first"
            )
            layers.findings.append(extends.error("project-clusters", message))
        return layers

    def policy_entry(self, shared: SharedFiles) -> Entry | None:
        """The project's choice is only a default, so a shared file's comes before it."""
        files = (self.own, *reversed(shared.files), self.fallback)
        entry = next((file.entries[POLICY_CONFIG] for file in files if POLICY_CONFIG in file.entries), None)
        return entry if entry and entry.value is not None else None

    def policy_key_slips(self, shared: SharedFiles) -> Iterator[Located]:
        """Keys that were meant to choose the policy file."""
        for file in (self.own, *shared.files, self.fallback):
            for finding in file.findings:
                if finding.code == "unknown-key" and meant_key(str(finding.path[0])) == POLICY_CONFIG:
                    yield finding

    def as_given(self, name: str, value: Any) -> Entry:
        """A value from the engine, at the place where it is written, if it is."""
        return replace(self.entry(name) or Entry(name, self.source, 1, YamlNode(None, 1), None), value=value)


def project_dir(path: Path) -> Path:
    """The folder of the project that a file is in. It is relative if `path` is."""
    folder = catalog.project_dir(path.parent)
    return folder if path.is_absolute() else Path(relpath(folder))


def _no_clusters(source: Source) -> Located:
    if source.document.root.get("environment"):
        message = "the clusters are not in this file, so only a preview can check those from its environment"
        return source.locate(Finding("warning", "no-clusters", (), message), 1, (CLUSTERS,))
    message = f"this file has no {NAMESPACE}:clusters under config; add it, or see `nodepools init`"
    return source.locate(Finding("error", "no-clusters", (), message), 1, (CLUSTERS,))


def altered_values(layers: Layers) -> list[tuple[Entry, Finding]]:
    return [(entry, finding) for entry in layers.entries for finding in config_file.altered(entry.node)]


def _evaluate(layers: Layers, stack_file: StackFile, sizes: catalog.SizeCatalog) -> list[Located]:
    raw = layers.value
    stack_file.clusters, findings = parse_clusters(
        raw, stack_file.project, stack_file.stack, secure_paths(raw), sizes
    )
    altered = altered_values(layers)
    misread = {id(entry.place(finding.path)) for entry, finding in altered}
    held = [(layers.holder(finding.path), finding) for finding in _as_enforced(findings, stack_file)]
    held = [*altered, *((entry, f) for entry, f in held if id(entry.place(f.path)) not in misread)]
    # What aliases repeat is written once.
    once = {
        (id(entry.place(f.path)), f.code, f.path[-1:], f.message): (entry, f) for entry, f in reversed(held)
    }
    return [entry.locate(finding) for entry, finding in reversed(once.values())]


def _as_enforced(findings: list[Finding], stack_file: StackFile) -> Iterator[Finding]:
    """A missing system taint is the one error that the policy config can exempt, disable or make advisory."""
    for finding in findings:
        level = "mandatory"
        if finding.code == SYSTEM_TAINT_CODE and stack_file.policy_config and finding.path[1] == "pools":
            key, _, pool, *_ = finding.path
            cluster = stack_file.clusters.get(str(key))
            level = stack_file.policy_config.level_for(SYSTEM_TAINT_POLICY, f"{key}/{pool}", cluster)
        elif finding.code == ALL_TAINTED_CODE and stack_file.policy_config:
            key = str(finding.path[0])
            level = stack_file.policy_config.level_for(ROOM_POLICY, key, stack_file.clusters.get(key))
        if level != "disabled":
            yield replace(finding, severity="warning") if level == "advisory" else finding


def load(path: Path | str) -> StackFile:
    """Read and check a stack file. It never raises: all that is wrong is among the findings."""
    stack_file = StackFile(path := Path(path))
    if named := STACK_FILE.fullmatch(path.name):
        stack_file.stack = named[1]
    try:
        config = ConfigFiles(config_file.read(path))
        shared = config.shared(config.entry(EXTENDS))
        layers = config.layers(shared, config.entry(CLUSTERS))
        stack_file.project, stack_file.shared = config.project, shared.named
        stack_file.findings, slips = layers.findings, list(config.policy_key_slips(shared))
        try:
            chosen, pack = config.policy_entry(shared), config.folder / policy_config.FOLDER
            stack_file.policy_config = policy_config.choose(pack, stack_file.stack, chosen)
            if config.in_project and not (slips or shared.failures):
                stack_file.findings += policy_config.check_production(
                    pack, stack_file.stack, config.source, chosen
                )
        except FileError as error:
            stack_file.findings += error.findings
        sizes = catalog.SizeCatalog(config.folder)
        sizes.own_sizes()  # Their mistakes have lines of their own.
        if not shared.failures:
            found = _evaluate(layers, stack_file, sizes) if layers.entries else [_no_clusters(config.source)]
            stack_file.findings += found
    except FileError as error:
        stack_file.findings += error.findings
    stack_file.findings.sort(key=lambda finding: (str(finding.file), finding.line))
    return stack_file


def shared_files(path: Path) -> list[Path]:
    """The files that a stack extends, whether or not they exist. It checks no cluster, so it is quick."""
    try:
        config = ConfigFiles(config_file.read(path))
    except FileError:
        return []
    return config.shared(config.entry(EXTENDS)).named


def from_engine(config: Callable[[str], str | None], project: str, name: str) -> tuple[str, Any]:
    """One of our keys in the config that the engine hands over, and its value.

    A key without a prefix belongs to the project, whatever that is called.
    """
    for key in (f"{NAMESPACE}:{name}", f"{project}:{name}"):
        if (text := config(key)) is not None:
            try:
                return key, json.loads(text)
            except ValueError:
                return key, text or None
    return "", None


def project_stack_files(directory: Path) -> list[Path]:
    """The stack files of the project that `directory` is in."""
    folder = stack_dir(directory)
    return sorted(path for path in folder.glob("Pulumi.*.*") if STACK_FILE.fullmatch(path.name))


def path_of(directory: Path, stack: str) -> Path:
    """Where a stack of the project that `directory` is in has its file, or would have it."""
    paths = [stack_dir(directory) / f"Pulumi.{stack}.{ending}" for ending in ("yaml", "yml", "json")]
    return next((path for path in paths if path.is_file()), paths[0])


def stack_dir(directory: Path) -> Path:
    """The folder in which the project that `directory` is in keeps its stack files."""
    folder = project_dir(directory / "any")
    project = config_file.read_project(folder)
    moved = project.document.root.get("stackConfigDir") if project else None
    return folder / (moved.value if moved and isinstance(moved.value, str) else "")
