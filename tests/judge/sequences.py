"""Turns a seed into a sequence: a cluster, its shapes, and one or two edits with what befalls them."""

import random
from dataclasses import dataclass, replace

from tests.judge.edits import EDITS, ENTRIES, IN_WAVES, KINDS
from tests.judge.shapes import DRAIN, FRAGILE, OPERATED, ROLL, SHAPES, SURGED

SHAPES_EACH = 6
FIRST_OPERATED_SEED, FIRST_SURGED_SEED = 100, 300
STOPS = ("SIGINT", "SIGTERM", "SIGKILL")
_FIRST_EDITS = [*EDITS, "resize", "resize", "remove", "shrink", "shrink", "upgrade", "replace-node"]
_MAKES_POOL = ("resize", "revision", "rename", "fewer-bigger")
# What befalls a sequence's first edit. They come by turn, so 100 seeds try each on each kind of cluster.
_TROUBLES = [
    *[{}] * 8,
    *({"stop": stop, "way_in": way_in} for stop in STOPS for way_in in ("pulumi", "command")),
    *({"fault": fault} for fault in ("pods-crash", "pods-never-ready", "late-crash", "late-crash")),
    *({"fault": fault} for fault in ("new-pods-fail", "new-pods-fail", "api-unreachable", "quota")),
    {"fault": "nodes-never-join"},
    *({"fault": "nodes-never-join", "stop": stop, "stop_at": "new-pool"} for stop in ("SIGINT", "SIGKILL")),
]
# From FIRST_SURGED_SEED on: these befall a replacement at once, and the next ones one in waves.
_MEDDLING = [
    {"meddle": meddle, **more}
    for more in ({}, {"stop": "SIGKILL"}, {"stop": "SIGINT"}, {"fault": "pods-never-ready"})
    for meddle in ("scale-up", "scale-down", "release")
]
_IN_WAVES = [
    {},
    *({"stop": stop, "stop_at": at} for stop in ("SIGKILL", "SIGTERM") for at in ("removal", "eviction")),
    *({"fault": fault} for fault in ("pods-crash", "late-crash", "nodes-never-join")),
]
# What may follow an edit that leaves `app` its three nodes, its labels and no taint.
_KEEPS_APP = ("resize", "revision", "rename", "replace-node", "tag", "add-label", "disk")
_SECOND_EDITS = ("shrink", "remove", "upgrade", "relabel", "taint", "evicting-taint")
# With Karpenter, by turn: the edits between the move to it and the move back, and what befalls each.
# An entry or a move back that is listed takes the place of the plain one.
_ON_KARPENTER = [
    [("max-up", {}), ("pattern", {}), ("replace-node", {}), ("max-down", {})],
    [("to-karpenter", {"stop": "SIGKILL"}), ("revision", {"stop": "SIGINT", "then": ("revert",)})],
    [("canary", {}), ("spot", {}), ("zones", {})],
    [("drift-by-hand", {}), ("upgrade", {}), ("taint", {})],
    [("resize", {"fault": "quota"}), ("to-group", {"stop": "SIGKILL"})],
    [("add-label", {"stop": "SIGKILL", "then": ("revert",)}), ("hasten", {}), ("relabel", {})],
    [("revision", {"fault": "nodes-never-join"}), ("max-down", {"stop": "SIGTERM"})],
    [("resize", {"fault": "late-crash"}), ("replace-node", {"stop": "SIGKILL"}), ("remove", {})],
    [("to-karpenter", {"stop": "SIGTERM", "stop_at": "eviction", "then": ("revert",)})],
    [("canary", {"fault": "pods-never-ready"}), ("add-label", {"stop": "SIGKILL", "stop_at": "deletion"})],
    [("add-label", {"fault": "api-unreachable"}), ("revision", {"fault": "new-pods-fail"})],
    [("canary", {"stop": "SIGKILL"}), ("spot", {"stop": "SIGTERM", "stop_at": "claim"})],
    [("to-karpenter", {"fault": "quota"}), ("to-group", {"stop": "SIGINT", "then": ("revert",)})],
]


@dataclass(frozen=True)
class Episode:
    """An edit, and the runs that see it through or take it back."""

    edit: str
    way_in: str = "pulumi"  # or "command"
    plans: bool = False
    fault: str = ""
    stop: str = ""
    stop_at: str = "eviction"  # or "cordon", "surge", "new-pool", "claim", "removal" or "deletion"
    meddle: str = (
        ""  # what is done to `storefront` once it has an extra pod: "scale-up", "scale-down", "release"
    )
    then: tuple = ("retry",)  # the runs after a fault or a stop; any fault lasts until the last of them
    if_refused: str = "give-up"  # or consent by "name" or by "flag"

    def __str__(self):
        trouble = list(filter(None, [self.meddle, self.fault]))
        trouble += [f"{self.stop}@{self.stop_at}"] if self.stop else []
        return "+".join([self.edit, *trouble])


@dataclass(frozen=True)
class Sequence:
    name: str
    kind: str
    shapes: tuple
    episodes: tuple
    karpenter: bool = False  # its edits are those of ON_KARPENTER, and a destroy follows them


def _suits(edit, kind, trouble):
    """Whether this trouble can befall the edit."""
    fault, way = trouble.get("fault"), EDITS[edit].way(kind)
    if kind not in EDITS[edit].kinds or (edit == "replace-node" and trouble.get("way_in") == "pulumi"):
        return False
    if fault in ("pods-crash", "pods-never-ready", "late-crash"):  # they befall the bigger size
        return edit in ("resize", "fewer-bigger")
    if fault in ("nodes-never-join", "quota"):
        return edit in _MAKES_POOL
    if fault == "api-unreachable":
        return bool(way) or edit in ("relabel", "taint", "evicting-taint")
    return bool(way) or not trouble


def _episode(dice, edit, kind, trouble):
    way = EDITS[edit].way(kind)
    moments = ["cordon", "eviction", "eviction", *(["new-pool", "deletion"] if edit in _MAKES_POOL else [])]
    then = [("retry",), ("revert",), ("revert",)]
    if trouble.get("fault") == "new-pods-fail" and way != ROLL:
        then = [("retry",), ("retry", "revert"), ("revert", "retry", "revert")]
    consents = ["name", "flag"] if way != DRAIN or edit == "shrink" else ["name"]
    choices = {
        "way_in": "command" if dice.random() < 0.35 else "pulumi",
        "plans": dice.random() < 0.5,
        "stop_at": dice.choice(moments),
        "then": ("retry",) if edit == "upgrade" else dice.choice(then),
        "if_refused": dice.choice(consents),
    }
    if edit == "replace-node":
        choices |= {"way_in": "command", "plans": False, "then": ("retry",), "if_refused": "give-up"}
    return Episode(edit, **choices | trouble)


def _shapes(dice, seed, troubled):
    """One shape comes by turn, so that any run of as many seeds as there are shapes tries them all."""
    chosen = [SHAPES[seed % len(SHAPES)]]
    for shape in dice.sample(SHAPES, len(SHAPES)):
        clashes = shape in chosen or (shape.heavy and any(each.heavy for each in chosen))
        # Few shapes block a drain, so that most sequences get past the check.
        blocks = DRAIN in shape.held and (troubled or any(DRAIN in each.held for each in chosen))
        if len(chosen) < SHAPES_EACH and not clashes and not blocks:
            chosen.append(shape)
    return chosen


def _surged(dice, seed, kind):
    """Even turns meddle with a Deployment in mid-drain, and odd ones go in waves."""
    turn = seed - FIRST_SURGED_SEED
    if turn % 2:
        edit, trouble = list(IN_WAVES)[turn // 2 % len(IN_WAVES)], _IN_WAVES[turn // 2 % len(_IN_WAVES)]
    else:
        edit, trouble = "resize", _MEDDLING[turn // 2 % len(_MEDDLING)] | {"stop_at": "surge"}
    episode = replace(_episode(dice, "resize", kind, trouble), edit=edit)
    suited = [shape for shape in SURGED if kind != "doks" or not shape.zonal]
    shapes = [*suited, *_shapes(dice, seed, troubled=True)[1:4]]
    return Sequence(str(seed), kind, tuple(shape.name for shape in shapes), (episode,))


def _karpenter_episode(dice, edit, trouble):
    moments = ["cordon", "eviction", "eviction"]
    if edit not in ("max-down", "replace-node"):
        moments += ["new-pool", "deletion", *([] if edit == "to-group" else ["claim"])]
    choices = {
        "way_in": dice.choice(["pulumi", "pulumi", "command"]),
        "plans": dice.random() < 0.5,
        "stop_at": dice.choice(moments),
        "then": ("retry",) if edit in ENTRIES else dice.choice([("retry",), ("revert",)]),
        "if_refused": "name",
    }
    if edit == "replace-node":
        choices |= {"way_in": "command", "plans": False, "then": ("retry",), "if_refused": "give-up"}
    return Episode(edit, **choices | trouble)


def with_karpenter(seed):
    """Even seeds are on EKS, and odd ones on AKS. Half end on Karpenter, so that its pools are destroyed."""
    dice, turn = random.Random(f"karpenter {seed}"), seed // 2
    steps = list(_ON_KARPENTER[turn % len(_ON_KARPENTER)])
    troubles = [trouble for _, trouble in steps if trouble]
    if steps[0][0] not in ENTRIES:
        steps.insert(0, ("to-karpenter", {}))
    if turn % 2 == 0 and all(edit != "hasten" for edit, _ in steps):
        steps[0] = ("to-hasty-karpenter", steps[0][1])
    if (turn + seed) % 2 and steps[-1][0] not in (*ENTRIES, "to-group", "remove"):
        steps.append(("to-group", {}))
    shapes = _shapes(dice, seed, troubled=bool(troubles))
    shapes += [FRAGILE] if {"fault": "new-pods-fail"} in troubles else []
    episodes = tuple(_karpenter_episode(dice, *step) for step in steps)
    names = tuple(shape.name for shape in shapes)
    return Sequence(f"k{seed}", ("eks", "aks")[seed % 2], names, episodes, karpenter=True)


def from_seed(seed):
    dice = random.Random(seed)
    if seed >= FIRST_SURGED_SEED:
        return _surged(dice, seed, dice.choice(list(KINDS)))
    kind = list(KINDS)[seed % len(KINDS)]
    trouble = _TROUBLES[seed * 7 % len(_TROUBLES)]
    edits = [name for name in (_FIRST_EDITS if trouble else EDITS) if _suits(name, kind, trouble)]
    edit = dice.choice(edits) if trouble else edits[seed % len(edits)]
    episodes = [_episode(dice, edit, kind, trouble)]
    if edit in _KEEPS_APP and (dice.random() < 0.3 or not trouble):
        episodes.append(_episode(dice, dice.choice(_SECOND_EDITS), kind, {}))
    shapes = _shapes(dice, seed, troubled=bool(trouble))
    if trouble.get("fault") == "new-pods-fail":
        shapes.append(FRAGILE)
    if seed >= FIRST_OPERATED_SEED:
        rolls = any(EDITS[each.edit].way(kind) == ROLL for each in episodes)
        suited = [shape for shape in OPERATED if shape.rolls or not rolls]
        shapes.append(suited[seed % len(suited)])
    return Sequence(str(seed), kind, tuple(shape.name for shape in shapes), tuple(episodes))
