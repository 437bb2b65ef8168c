"""What programs are written against. A line of interface.txt is never removed; add each new one to it."""

import argparse
import inspect
from pathlib import Path

import nodepools
from nodepools.run.report import ReplacedPool, WorkloadFate, WorkloadMove, WorkloadProblem
from nodepools.run.upgrade_report import AddonVersion, Change, PoolVersion, Support, Upgrade
from nodepools.spec.grants import Grant
from nodepools.spec.prices import PriceSource
from nodepools_cli import api, rightsize
from nodepools_cli.api.cost import Cost
from nodepools_cli.api.plan import Cause, Step
from nodepools_cli.api.quota import Quota
from nodepools_cli.fit import FitReport, fit, read_workloads
from nodepools_cli.fit.report import Placement, PoolUsage
from nodepools_cli.main import COMMANDS, build_parser
from nodepools_policy import policies
from tests.program.test_every_setting import config_keys

PINNED = Path(__file__).with_name("interface.txt")


def _python(name, thing):
    if inspect.isclass(thing):
        members = {
            member: value for member, value in vars(thing).items() if not member.startswith(("_", "model_"))
        }
        yield from (
            f"python {name}.{member}" for member in inspect.get_annotations(thing) if member[0] != "_"
        )
        for member, value in members.items():
            yield from _python(f"{name}.{member}", value)
    yield f"python {name}"
    if callable(thing) and not hasattr(thing, "model_fields"):
        for index, parameter in enumerate(inspect.signature(thing).parameters.values()):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{index}:"
            if parameter.name != "self" and parameter.name[0] != "_":
                yield f"python {name}({place}{parameter.name})"


def _flags(parser, name):
    yield f"command {name}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child, subparser in action.choices.items():
                yield from _flags(subparser, f"{name} {child}")
        elif action.dest != "help":
            for flag in action.option_strings or [action.dest.upper()]:
                yield from (f"command {name} {flag} {choice}".strip() for choice in action.choices or [""])


def _fields(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"json {path}.{key}"
            yield from _fields(item, f"{path}.{key}")
    for item in value if isinstance(value, list) else ():
        yield from _fields(item, path)


def interface():
    for module in (nodepools, api, rightsize):
        for name in module.__all__:
            yield from _python(f"{module.__name__}.{name}", getattr(module, name))
    for thing in (fit, read_workloads, FitReport):
        yield from _python(f"nodepools_cli.fit.{thing.__name__}", thing)
    yield from (f"config {key}".replace(" p.", " pools.") for key in config_keys())
    yield from (f"policy {policy.name}" for policy in policies())
    yield from _flags(build_parser(list(COMMANDS)), "nodepools")
    details = {"causes": [Cause("", "", "")], "steps": [Step("", "")]}
    pool = api.PoolPlan("", "none", "", Cost(), Cost(), **details)
    cluster = api.ClusterPlan("", "", "none", Cost(), Cost(), [pool], workloads=[], **details)
    cluster.fates = [WorkloadFate(workload="", pool="", pods=0, fate="moves")]
    cluster.blockers = cluster.warnings = cluster.allowed = [WorkloadProblem(workload="", pool="", reason="")]
    cluster.moves = [WorkloadMove(workload="", pool="", pods=0)]
    cluster.access = [Grant("", "")]
    pool.prices = [PriceSource("own")]
    pool.image = Change(before="", after="")
    cluster.upgrade, cluster.quota = Upgrade(control_plane=pool.image), Quota(0, 0, 0, 0, {})
    plan = api.Plan("", [cluster], [], [api.Violation("", "", "", "")], [api.Drift("", "", "", "", [])])
    yield from _fields(plan.to_json(), "plan")
    edits = [api.Edit(path=[], value="")]
    outdated = api.Outdated(
        name="",
        cloud="",
        version="",
        next_minor="",
        support=Support(source="", ends=""),
        pools=[PoolVersion(name="", version="", held=False, image="", newest_image="")],
        addons=[AddonVersion(name="", version="", default_version="", pinned=False)],
        updates=[api.Update(kind="image", current="", available="", edits=edits)],
        blockers=[api.UpgradeBlocker(kind="insight", name="", reason="", edits=edits)],
    )
    yield from _fields(outdated.to_json(), "outdated.clusters")
    status = api.ClusterStatus("", "", "", "", [api.PoolStatus("", "", "", [], 0, [], {}, True, "")])
    yield from _fields(status.to_json(), "status.clusters")
    sizing = rightsize.Sizing([], 0, 0, PriceSource("own"))
    advice = rightsize.PoolAdvice("", sizing, sizing, "", "", PoolUsage("", 0, {}, {}), [sizing], {})
    yield from _fields(rightsize.RightsizeReport("", 0, 0, [advice]).to_json(), "rightsize")
    placed = Placement("", "", "", True, [], [], 0, 0)
    yield from _fields(placed.to_json(), "fit.workloads")
    yield from _fields(FitReport("", [], {}, []).to_json(), "fit")
    amounts = api.Resources(0, 0, 0, {})
    node = api.NodeStatus("", "", True, True, False, [], "", "", "", "", "", 0, amounts, amounts)
    yield from _fields(api.ClusterNodes("", "", [node]).to_json(), "nodes.clusters")
    pools = [ReplacedPool(name="", nodes=[], resumed=False, volume_zones=[])]
    replacement = api.Replacement("", "", [], pools, cluster.blockers, cluster.warnings, cluster.moves)
    replacement.allowed, replacement.fates = cluster.allowed, cluster.fates
    yield from _fields(replacement.to_json(), "replace")


def test_the_public_interface_is_the_pinned_one():
    pinned, today = set(PINNED.read_text().splitlines()), set(interface())
    assert pinned - today == set(), "programs written against a release would break"
    assert today - pinned == set(), f"add these to {PINNED.name}"
