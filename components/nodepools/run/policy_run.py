"""Which policy config holds in one run of the engine. The program and the pack both ask here."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nodepools.run.engine_process import EngineProcess
from nodepools.spec import catalog, policy_config, policy_file, policy_pack, stackfile
from nodepools.spec.config_file import EXTENDS, NAMESPACE, POLICY_CONFIG, Entry
from nodepools.spec.located import FileError
from nodepools.spec.policy_config import PolicyConfig
from nodepools.spec.policy_pack import OwnRules
from nodepools.spec.yaml_tree import YamlNode


@dataclass(frozen=True)
class PolicyRun:
    project: str
    stack: str
    config: Callable[[str], str | None]
    """Gives a key's value in the config that the engine hands over."""
    engine: EngineProcess

    @property
    def folder(self) -> Path:
        """The project's. The engine may run an inline program in a temporary one, which has no policies."""
        found = catalog.project_dir(Path(self.engine.directory or ""))
        if self.engine.is_inline and not policy_config.has_pack(found):
            return catalog.project_dir(Path.cwd())
        return found

    def our_pack(self) -> Path | None:
        """The first pack on the engine's command line that has our rules."""
        for folder in self.engine.policy_packs:
            with suppress(FileError):
                if policy_pack.read(folder).has_our_rules:
                    return folder
        return None

    def policies(self, pack: Path | None, own: OwnRules | None = None) -> PolicyConfig:
        """The stack's file, under the one that the engine was given for `pack`. Raises FileError.

        `own` are the further rules of that pack, where it is running and so knows them.
        """
        project = self.folder
        try:
            return self._policies(project, pack, own)
        except FileError as error:
            found = (replace(item, file=Path(os.path.relpath(item.file, project))) for item in error.findings)
            raise FileError(found) from None

    def _policies(self, project: Path, pack: Path | None, own: OwnRules | None) -> PolicyConfig:
        folder = pack if pack and not policy_config.has_pack(project) else project / policy_config.FOLDER
        given = self.engine.policy_packs.get(pack) if pack else None
        path = self.engine.config_file or stackfile.path_of(project, self.stack)
        files = stackfile.ConfigFiles.for_program(path, project)
        chosen = self._chosen(files)
        own_of_folder = own if folder.resolve() == pack else None
        found = policy_config.choose(folder, self.stack, chosen, own_of_folder) or PolicyConfig()
        if given is None:
            stackfile.raise_errors(policy_config.check_production(folder, self.stack, files.source, chosen))
        # Only the engine can read a pipe, and it says itself if a file is missing.
        if pack and given and given.is_file() and not given.is_relative_to("/dev"):
            file = policy_file.read(given, own or policy_pack.read(pack), for_engine=True)
            return replace(
                found, name=" and ".join(filter(None, [found.name, given.name])), given=file.policies
            )
        return found

    def _chosen(self, files: stackfile.ConfigFiles) -> Entry | None:
        """This run's `policyConfig`, which may differ from the stack file's, as with --config."""
        key, extends = stackfile.from_engine(self.config, self.project, EXTENDS)
        shared = files.shared(files.as_given(EXTENDS, extends))
        errors = list(files.policy_key_slips(shared))
        if key.startswith(f"{NAMESPACE}:"):  # Another program may have a key of this name for its own ends.
            errors += shared.failures
        stackfile.raise_errors(errors)
        written = files.entry(POLICY_CONFIG)
        _, name = stackfile.from_engine(self.config, self.project, POLICY_CONFIG)
        if name is not None and not (written and str(written.value) == str(name)):
            return Entry(POLICY_CONFIG, files.source, 1, YamlNode(None, 1), name)
        return files.policy_entry(shared)
