"""Holds the program's clusters to the stack's policies, where the engine runs no pack that does."""

from collections.abc import Iterable

import pulumi

from nodepools.run import engine
from nodepools.run.policy_run import PolicyRun
from nodepools.spec import Cluster, UserError, policy_config, policy_pack
from nodepools.spec.policy_config import FOLDER, component_urn
from nodepools_policy.pack import Judge


class _Enforcer:
    """One for each run, as some policies count all clusters together."""

    def __init__(self) -> None:
        process = engine.current_run().engine
        run = PolicyRun(pulumi.get_project(), pulumi.get_stack(), pulumi.runtime.get_config, process)
        pack = run.our_pack()
        self._seen: set[tuple[str, str]] = set()
        self._judge: Judge | None = None
        # The engine shows a pack only the resources that it targets, which may leave out our components.
        if pack and not process.is_targeted:
            return
        config = run.policies(pack)
        self._judge, self._file = Judge(config), config.name
        self._advises = pack is None and policy_config.has_pack(run.folder)
        if self._advises and not process.policy_packs:
            own = policy_pack.read(run.folder / FOLDER)
            if own.options or not own.complete:
                pulumi.log.warn(f"your own rules in {FOLDER}/ did not run; add --policy-pack {FOLDER}")

    def check(self, clusters: Iterable[Cluster], parent: str) -> None:
        refused = []
        for cluster in clusters:
            if self._judge is None or (cluster.spec.cloud, cluster.key) in self._seen:
                continue
            self._seen.add((cluster.spec.cloud, cluster.key))
            for policy, level, message in self._judge.violations(cluster, component_urn(cluster, parent)):
                if level != "advisory":
                    refused.append(f"{policy}: {message}")
                elif self._advises:
                    pulumi.log.warn(f"{policy}: {message}")
        if refused:
            where = f" in {self._file}" if self._file else ""
            raise UserError("\n  - ".join([f"the policies{where} refuse this config:", *refused]))


_enforcer = engine.once_per_run(_Enforcer)


def check(clusters: Iterable[Cluster], opts: pulumi.ResourceOptions | None) -> None:
    """Stop the run at a mandatory violation, and warn of an advisory one. Each cluster is judged once.

    A run that deploys no config is let through, so that people can still look, mend and destroy.
    """
    run = engine.current_run()
    if (run.request.look_only and run.is_preview) or run.request.replace_nodes or not run.is_update:
        return
    root = pulumi.runtime.get_root_resource()
    parent = opts.parent if opts else None
    parent_urn = engine.run_sync(engine.value_of(parent.urn)) if parent and parent is not root else None
    try:
        _enforcer().check(clusters, parent_urn or "")
    except UserError as error:
        raise pulumi.RunError(str(error)) from None
