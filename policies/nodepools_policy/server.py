"""Gives the running pack the stack's policy file.

A project's `__main__.py` only hands a list to `PolicyPack`, which tells a policy nothing of the others, and
takes its initial config before a current engine has said which stack runs. So this module extends the SDK's
private server, by three calls of Pulumi's analyzer protocol. tests/policy/test_ways_in.py holds that.
"""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
import pulumi
from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]
from pulumi.runtime import proto
from pulumi_policy import policy as sdk

from nodepools.run import engine_process
from nodepools.run.engine_process import EngineProcess
from nodepools.run.policy_run import PolicyRun
from nodepools.spec import UserError
from nodepools.spec.policy_config import PolicyConfig
from nodepools.spec.policy_options import ALL, POLICIES, SYSTEM_TAINT_POLICY
from nodepools.spec.policy_pack import OwnRules


class _Server(sdk._PolicyAnalyzerServicer):
    pack: Path
    on_system_options: Callable[[Mapping[str, Any]], None]
    _stack: Any = None

    def ConfigureStack(self, request: Any, context: Any) -> Any:
        self._stack = request
        return super().ConfigureStack(request, context)

    def GetAnalyzerInfo(self, request: Any, context: Any) -> Any:
        info = super().GetAnalyzerInfo(request, context)  # type: ignore[no-untyped-call]
        if run := self._run():
            own = {
                policy.name: list(policy.configSchema.properties) or None
                for policy in info.policies
                if policy.name not in POLICIES
            }
            try:
                _start_from(run.policies(self.pack, OwnRules(own)), info)
            except UserError as error:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        return info

    def Configure(self, request: Any, context: Any) -> Any:
        if SYSTEM_TAINT_POLICY in request.policyConfig:
            self.on_system_options(MessageToDict(request.policyConfig[SYSTEM_TAINT_POLICY].properties))
        return super().Configure(request, context)  # type: ignore[no-untyped-call]

    def _run(self) -> PolicyRun | None:
        """None for a pack that is being published, or that Pulumi Cloud runs with a config of its own."""
        if self._stack:
            project, stack, config = self._stack.project, self._stack.stack, dict(self._stack.config)
        else:  # An older engine sets variables instead.
            project, stack = os.environ.get("PULUMI_PROJECT", ""), os.environ.get("PULUMI_STACK", "")
            config = pulumi.runtime.get_config_env()
        engine = engine_process.find_above()
        if not stack or (engine and self.pack not in engine.policy_packs):
            return None
        return PolicyRun(project, stack, config.get, engine or EngineProcess(directory=str(self.pack)))


def _start_from(config: PolicyConfig, info: Any) -> None:
    """Make the file the pack's initial config, over which the engine lays any --policy-pack-config."""
    initial = info.initialConfig
    for policy in info.policies:
        # The protocol has no way to leave the level out.
        fallback = next((initial[key] for key in (policy.name, ALL) if key in initial), policy)
        level = config.chosen_level(policy.name)
        number = proto.EnforcementLevel.Value(level.upper()) if level else fallback.enforcementLevel
        initial[policy.name].enforcementLevel = number
        initial[policy.name].properties.update(config.chosen_options(policy.name))


def install(on_system_options: Callable[[Mapping[str, Any]], None]) -> None:
    """Have the next `PolicyPack` in this process use this server.

    `on_system_options` gets the options that say what a system pool is, even if their policy is disabled.
    """
    _Server.on_system_options = staticmethod(on_system_options)
    # Pulumi runs the pack's folder as the main module. The working directory differs between engines.
    _Server.pack = Path(getattr(sys.modules["__main__"], "__file__", "__main__.py")).parent.resolve()
    sdk._PolicyAnalyzerServicer = _Server  # type: ignore[misc]
