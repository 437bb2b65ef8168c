"""The rules as CrossGuard policies: exemptions, unknown values, and one report for one fault."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pulumi_policy import (
    EnforcementLevel,
    Policy,
    PolicyConfigSchema,
    PolicyResource,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
    StackValidationArgs,
    StackValidationPolicy,
)
from pulumi_policy.proxy import UnknownValueError
from pydantic import ValidationError

from nodepools.spec import Cluster
from nodepools.spec.grants import at
from nodepools.spec.policy_config import PolicyConfig
from nodepools.spec.policy_options import EXEMPTIONS, POLICIES, SYSTEM_TAINT_POLICY, is_exempt
from nodepools_policy import server
from nodepools_policy.readers import component, configured, read
from nodepools_policy.readers.eks import provider as aws
from nodepools_policy.readers.eks import pulumi_eks
from nodepools_policy.rules import NO_ROOM, RULES, PackRule, RuleContext
from nodepools_policy.subjects import ClusterSubject, Machines, NodePool, Subject, any_of, read_taints

_IN_STACK = "untainted-pool-in-stack"
_FILLED = {"type": "string", "pattern": r"\S"}
_EXEMPTIONS = {
    EXEMPTIONS: {
        "type": "array",
        "items": {
            "type": "object",
            "properties": {"resource": _FILLED, "reason": _FILLED},
            "required": ["resource", "reason"],
            "additionalProperties": False,
        },
    }
}


def _ancestors(urn: str) -> list[str]:
    """The types of a resource's parents. Older engines give a resource validation no parent."""
    return urn.split("::")[2].split("$")[:-1]


def _is_ours(urn: str) -> bool:
    """Whether a resource lies beneath one of our components, which is judged by its spec."""
    return any(parent in component.TYPES for parent in _ancestors(urn))


def _unknown(error: UnknownValueError) -> str:
    return (
        f"cannot be checked, because `{'.'.join(error.props)}` is not known in a preview. "
        "Give it a plain value, or exempt the resource."
    )


class _PackRun:
    """What the pack has seen of one preview or update. A parent always comes before its children."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.recognise_system_pools({})
        self._subjects: dict[str, list[Subject]] = {}
        self._nodes: dict[NodePool, float] = {}
        self._eks_groups: set[str] = set()
        self._faults: set[tuple[str, str]] = set()

    def recognise_system_pools(self, given: Mapping[str, Any]) -> None:
        """Config is per policy, but these options of system-pool-taint hold for all."""
        self._system_options = {**POLICIES[SYSTEM_TAINT_POLICY].defaults, **given}

    def validate(self, rule: PackRule, args: ResourceValidationArgs, report: ReportViolation) -> None:
        config = {**POLICIES[rule.name].defaults, **args.get_config()}
        with self._lock:
            if rule.name == SYSTEM_TAINT_POLICY:  # For a caller that runs the policies with no `PolicyPack`.
                self.recognise_system_pools(config)
            if _is_ours(args.urn) and not rule.core:
                return
            try:
                subjects = self._read(args)
            except (UnknownValueError, ValidationError) as error:
                if not is_exempt(config, args.name, args.urn):
                    why = _unknown(error) if isinstance(error, UnknownValueError) else _UNREADABLE
                    report(f'Resource "{args.name}" {why}', None)
                return
            for message in self.faults(rule, subjects, config, args.urn):
                report(message, None)

    def faults(
        self, rule: PackRule, subjects: Iterable[Subject], config: Mapping[str, Any], urn: str
    ) -> Iterator[str]:
        """What a rule finds in the subjects of one resource, less what is exempt."""
        for subject in subjects:
            if not isinstance(subject, rule.about) or (_is_ours(urn) and self._known_fault(rule, subject)):
                continue
            fault = self._check(rule, subject, RuleContext(config, self._system_options, self._nodes))
            if fault and not is_exempt(config, subject.name, urn):
                title = str(subject)
                yield f"{title[0].upper()}{title[1:]} {fault}"

    def _read(self, args: ResourceValidationArgs) -> list[Subject]:
        if args.urn not in self._subjects:
            subjects = read(args)
            if args.resource_type.startswith(pulumi_eks.PREFIX):
                self._eks_groups |= {subject.name for subject in subjects}
            elif self._judged_as_eks_group(args):
                subjects = [subject for subject in subjects if not isinstance(subject, Machines)]
            self._subjects[args.urn] = subjects
        return self._subjects[args.urn]

    def _judged_as_eks_group(self, args: ResourceValidationArgs) -> bool:
        """pulumi-eks names a group's children after it: the same name, or with one more word."""
        nested = any(parent.startswith(pulumi_eks.PREFIX) for parent in _ancestors(args.urn))
        return nested and not self._eks_groups.isdisjoint({args.name, args.name.rpartition("-")[0]})

    def _check(self, rule: PackRule, subject: Subject, context: RuleContext) -> str | None:
        try:
            fault = rule.check(subject, context)
        except UnknownValueError as error:
            # Left to CrossGuard, this would be an advisory, and the preview would pass.
            return _unknown(error)
        if fault and isinstance(subject, component.ConfiguredPool):
            self._faults.add((rule.name, subject.cloud_name()))
        return fault

    def _known_fault(self, rule: PackRule, subject: Subject) -> bool:
        with suppress(UnknownValueError):
            return isinstance(subject, NodePool) and (rule.name, subject.cloud_name()) in self._faults
        return False

    def validate_stack(self, args: StackValidationArgs, report: ReportViolation) -> None:
        """Other programs declare pools one by one, so a cluster can be judged whole only at the end."""
        theirs = [
            resource
            for resource in args.resources
            if not (_is_ours(resource.urn) or resource.resource_type in component.TYPES)
        ]
        members: dict[str, list[PolicyResource]] = defaultdict(list)
        for resource in theirs:
            for urn in {_whole(other).urn for other in (resource, *resource.dependencies)}:
                members[urn].append(resource)
        for resource in theirs:
            for cluster in self._subjects.get(resource.urn, ()):
                if not isinstance(cluster, ClusterSubject):
                    continue
                # A pool that names its cluster in plain text does not depend on it.
                named = [other for other in theirs if cluster.is_named_in(other.props)]
                # Nothing in a NodePool of Karpenter's says which cluster it is for.
                peers = [*members[_whole(resource).urn], *named, *filter(_is_karpenter_pool, theirs)]
                try:
                    fault = None if self._has_room(cluster, peers) else NO_ROOM
                except UnknownValueError as error:
                    fault = _unknown(error)
                if fault and not is_exempt(args.get_config(), cluster.name, resource.urn):
                    report(f'Cluster "{cluster.name}" {fault}', resource.urn)

    def _has_room(self, cluster: ClusterSubject, peers: list[PolicyResource]) -> bool:
        subjects = [subject for peer in peers for subject in self._subjects.get(peer.urn, ())]
        return any_of(
            cluster.has_other_compute,
            lambda: any(peer.resource_type == aws.FARGATE_PROFILE for peer in peers),
            *(partial(_is_untainted, peer) for peer in peers if _is_karpenter_pool(peer)),
            *(pool.takes_any_pod for pool in subjects if isinstance(pool, NodePool)),
        )


_UNREADABLE = (
    "has a spec that this pack cannot read. Run the pack and the program on the same nodepools release."
)


def _is_karpenter_pool(resource: PolicyResource) -> bool:
    return resource.resource_type == "kubernetes:karpenter.sh/v1:NodePool"


def _is_untainted(pool: PolicyResource) -> bool:
    taints = read_taints(at(pool.props, "spec.template.spec.taints") or ())
    return not any(taint.reserves_node for taint in taints)


def _whole(resource: PolicyResource) -> PolicyResource:
    """The parts of a pulumi-eks cluster count as that cluster."""
    parent = resource.parent
    return parent if parent and parent.resource_type == pulumi_eks.CLUSTER else resource


class Judge:
    """The same rules without the engine, for the program's own clusters. Make one for each run."""

    def __init__(self, config: PolicyConfig) -> None:
        self._config, self._run = config, _PackRun()

    def violations(self, cluster: Cluster, urn: str) -> Iterator[tuple[str, str, str]]:
        """The policy, level and message of each."""
        subjects = configured(cluster, cloud_names={})
        for rule in RULES:
            if (level := self._config.level(rule.name)) != "disabled":
                for message in self._run.faults(rule, subjects, self._config.options(rule.name), urn):
                    yield rule.name, level, message


def _declared(name: str) -> tuple[EnforcementLevel, PolicyConfigSchema]:
    options = {key: dict(option.kind.schema) for key, option in POLICIES[name].options.items()}
    return EnforcementLevel(POLICIES[name].level), PolicyConfigSchema(options | _EXEMPTIONS)


def policies() -> list[Policy]:
    """The policies of one pack. They share what they have seen, so make a new list for each run.

    The `PolicyPack` that is made next starts from the stack's policy file, for these and for any others.
    """
    run = _PackRun()
    server.install(run.recognise_system_pools)
    return [
        *(
            ResourceValidationPolicy(
                rule.name, rule.description, partial(run.validate, rule), *_declared(rule.name)
            )
            for rule in RULES
        ),
        StackValidationPolicy(
            _IN_STACK,
            "Pods without tolerations have nowhere to run, in a cluster that another component makes.",
            run.validate_stack,
            *_declared(_IN_STACK),
        ),
    ]
