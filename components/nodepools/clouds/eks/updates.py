"""What pulumi-aws sends to a live group, and which edits make EKS roll it."""

import asyncio
from collections.abc import Mapping
from typing import Any

from pydantic.alias_generators import to_camel

from nodepools.clouds.eks import disk_figures, failed_roll, fargate, launch_template, live, userdata
from nodepools.clouds.eks.client import ABSENT
from nodepools.clouds.eks.control_plane import join_info, recorded_join_info
from nodepools.clouds.eks.groups import pool_stem
from nodepools.clouds.eks.security_groups import deployed_id, named_group_stem
from nodepools.discovery.changes import Changes, PoolChange
from nodepools.discovery.live import LivePool, taint_list
from nodepools.discovery.lookups import Lookups
from nodepools.discovery.state import Outputs
from nodepools.discovery.updates import Selectors, Updates
from nodepools.spec import Pool

_NEWEST = "newestTemplateVersion"
_OPTIONAL_BLOCKS = {"placement": None, "capacity_reservation_specification": None}
_FILLED_IN = ("httpProtocolIpv6", "instanceMetadataTags")
"""What EC2 adds to a template by itself."""


class EksUpdates(Updates):
    def is_sent(self, change: PoolChange, live: LivePool, recorded: Outputs) -> bool:
        """The provider sends only the parts that differ. A self-managed group's labels never change."""
        if live.kind != "eks":
            return False
        if change.pool.spec.adopt and change.steady:
            return False
        if failed_roll.unsent_settings(change, live, recorded) & {"labels", "taints"}:
            return True
        return self.state_differs(change, live.raw if self.state.run.refreshes else recorded)

    def state_differs(self, change: PoolChange, recorded: Outputs) -> bool:
        have = (recorded.get("labels") or {}, taint_list(recorded.get("taints")))
        return have != (change.pool.labels, taint_list(change.pool.taints))

    def rolls(self, change: PoolChange, live: LivePool, recorded: Outputs) -> bool:
        if live.kind != "eks":
            return False
        if not self.state.run.refreshes and failed_roll.is_behind(change, live, recorded):
            return True
        known, own = live.raw if self.state.run.refreshes else recorded, change.pool.spec.aws
        own_image = own.ami_id or live.raw.get("amiType") == "CUSTOM"
        version = None if own_image else change.settings.get("version")
        for key, wanted in (("version", version), ("releaseVersion", own.release_version)):
            if wanted and wanted != (known.get(key) or live.settings.get(key, wanted)):
                return True
        return not change.pool.spec.adopt and self._takes_another_template(change, live, recorded)

    def _takes_another_template(self, change: PoolChange, pool: LivePool, recorded: Outputs) -> bool:
        if (template := self.state.get(launch_template.TEMPLATE_TYPE, change.name)) is None:
            return bool(launch_template.edited_settings(change))
        # A run may stop between the template's new version and the group's move to it.
        newest, in_use = int(template["latestVersion"]), recorded["launchTemplate"]["version"]
        if self.state.run.refreshes and (used := live.launch_template(pool.raw)):
            in_use = used[1]
        if in_use != str(newest) or pool.raw.get(_NEWEST, newest) != newest:
            return True
        if launch_template.leftovers(change, self.state) and launch_template.is_edited(change, self.state):
            return True
        wanted: dict[str, Any] = _OPTIONAL_BLOCKS | self._machine_inputs(change.pool, template)
        disks = disk_figures.as_asked(
            wanted["block_device_mappings"], template.get("blockDeviceMappings") or ()
        )
        template = template | {"blockDeviceMappings": disks}
        return any(_plain(value) != _plain(template.get(to_camel(key))) for key, value in wanted.items())

    def _machine_inputs(self, pool: Pool, template: Outputs) -> dict[str, Any]:
        """As the pool's template will be given them. A security group that is yet to be made has its name."""

        def group(stem: str) -> str:
            return deployed_id(self.state, self.cluster.owner, stem) or stem

        own, named = pool.spec.aws, self.cluster.spec.aws.security_groups
        groups: list[Any] = [
            group(named_group_stem(name)) if name in named else name for name in own.security_groups
        ]
        if own.ssh and (own.ssh.cidrs or own.ssh.source_security_groups):
            groups.append(group(f"{pool_stem(pool)}-ssh"))
        if own.efa:
            groups.append(group(f"{pool_stem(pool)}-efa"))
        # The template takes these from the cluster's resource, where there is one.
        recorded = self.state.cluster(self.cluster.spec.cloud, self.cluster.owner)
        join = None
        if userdata.joins_itself(pool):
            join = recorded_join_info(recorded) if recorded else join_info(self.live)
        return launch_template.machine_inputs(
            pool,
            image_id=own.ami_id,
            user_data=launch_template.encoded_user_data(pool, template, join),
            cluster_group=(recorded or self.live.raw)["vpcConfig"]["clusterSecurityGroupId"],
            security_groups=groups,
        )

    def serverless_removed(self) -> dict[str, Selectors]:
        return fargate.removed(self.cluster, self.state)


async def read_newest_templates(changes: Changes, lookups: Lookups) -> None:
    """A refresh finds a version that was made by hand, even an unused one. A preview's state lacks it."""

    absent = (*ABSENT, "no matching")

    async def read(pool: LivePool) -> None:
        if pool.kind == "eks" and (used := live.launch_template(pool.raw)):
            found = await lookups.find("ec2/getLaunchTemplate:getLaunchTemplate", {"id": used[0]}, absent)
            if found:
                pool.raw[_NEWEST] = int(found["latestVersion"])

    ours = (change.live for change in changes.pools.values() if change.live and not change.pool.spec.adopt)
    await asyncio.gather(*map(read, ours))
    changes.predict_updates()


def _plain(value: Any) -> Any:
    """An input or an output, without empty values or the order of ids, which the provider ignores."""
    if isinstance(value, Mapping):
        parts = {to_camel(key) if "_" in key else key: _plain(item) for key, item in value.items()}
        return {key: item for key, item in parts.items() if item and key not in _FILLED_IN} or None
    if isinstance(value, list):
        if all(isinstance(item, str) for item in value):
            return set(value) or None
        return [_plain(item) for item in value]
    return value or None
