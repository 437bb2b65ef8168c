"""The clusters that the engine hands the program, read beside the files that they were written in."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodepools.spec import config_file
from nodepools.spec.config_file import CLUSTERS, EXTENDS
from nodepools.spec.extends import Layers
from nodepools.spec.findings import Finding, KeyPath
from nodepools.spec.located import FileError
from nodepools.spec.outputs import leaves
from nodepools.spec.parse import parse_clusters
from nodepools.spec.partial_validation import secure_paths
from nodepools.spec.resolved import Cluster
from nodepools.spec.stackfile import ConfigFiles, altered_values, raise_errors

_SCRIPTS = ("preScript", "postScript", "bootstrapArgs")


class GivenClusters:
    """The engine's `value`, over the files that it `extends`. Making one raises FileError.

    The stack's own file still shows what the engine does not hand over: which values are secret, and what an
    unquoted number was. With `strict`, a setting that it dropped, such as a misspelt key, is an error.
    """

    def __init__(
        self, path: Path, project: Path, value: Any, extends: Any, *, is_secret: bool, strict: bool
    ) -> None:
        self._layers: Layers | None = None
        self.merged, self._written = value, None
        try:
            files = ConfigFiles.for_program(path, project)
        except FileError:
            if strict or extends:
                raise
        else:
            self._written = files.entry(CLUSTERS)
            if strict:
                raise_errors([*files.own.findings, *files.fallback.findings])
            if extends:
                self._extend(files, extends)
        self._secure = secure_paths(self._written.value) if is_secret and self._written else []
        self.secrets = list(_secret_texts(value, self._secure)) if is_secret else []

    def _extend(self, files: ConfigFiles, extends: Any) -> None:
        shared = files.shared(files.as_given(EXTENDS, extends))
        self._layers = layers = files.layers(shared, files.as_given(CLUSTERS, self.merged))
        raise_errors(
            [*layers.findings, *(entry.locate(finding) for entry, finding in altered_values(layers))]
        )
        self.merged = layers.value

    def parse(self, project: str, stack: str) -> tuple[dict[str, Cluster], list[Finding]]:
        """The clusters, and all that is wrong with them. An altered value gets that finding alone."""
        clusters, findings = parse_clusters(self.merged, project, stack, self._secure)
        if self._layers:
            findings = [self._layers.locate(finding) if finding.path else finding for finding in findings]
        altered = (
            {item.path: item for item in config_file.altered(self._written.node)} if self._written else {}
        )
        return clusters, [
            *altered.values(),
            *(finding for finding in findings if finding.path not in altered),
        ]


def _secret_texts(value: Any, secure: list[KeyPath]) -> Iterator[str]:
    """The texts at the `secure` paths. If the stack file does not say which they are, the scripts."""
    for path, leaf in leaves(value):
        if secure:
            is_secret = any(path[: len(start)] == start for start in secure)
        else:
            is_secret = bool(path) and path[-1] in _SCRIPTS
        if is_secret and leaf is not None:
            yield str(leaf)
