"""The rules for pools whose nodes Karpenter makes. Each yields a rule's name, a subject, and what it saw."""

from fnmatch import fnmatchcase

from tests.judge import picture as kube
from tests.judge.picture import POOL, SIZE, ZONE

NODE_POOL, CAPACITY = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
HOLD, DISRUPTED = "karpenter.sh/do-not-disrupt", "karpenter.sh/disrupted"


def _name(item):
    return item["metadata"]["name"]


def _reason(claim):
    """Why Karpenter takes it away, if that is its own choice."""
    return (kube.condition(claim, "DisruptionReason") or {}).get("reason")


def _key(node_pool):
    return kube.labels(node_pool["spec"]["template"]).get(POOL)


def is_disrupted(node):
    return any(taint["key"] == DISRUPTED for taint in node["spec"].get("taints", ()))


def next_nodes(picture):
    """For each NodePool that may make a node, the labels and taints of that."""
    pools = (each for each in picture.all("NodePool") if not kube.going(each))
    return [each["spec"]["template"] for each in pools if each["spec"].get("limits", {}).get("nodes") != "0"]


def of_claim(picture, run, old, claim):
    """Judge an event of a claim, which was `old` before. The picture has taken it in."""
    key, node_pool = kube.labels(claim).get(POOL), kube.labels(claim).get(NODE_POOL)
    if key not in run.plan_rolls:
        if _reason(claim) == "Drifted":
            yield "drift", f"pool {key}", f"has {_name(claim)} replaced by Karpenter, which no plan said"
        # No sequence lasts as long as a node, so the claim's own term must tell.
        if (term := claim["spec"].get("expireAfter")) != "Never":
            yield "expiry", f"pool {key}", f"has {_name(claim)} expire after {term}, which no plan said"
    if run.in_place and old and kube.going(claim) and not kube.going(old) and _reason(claim) != "Empty":
        yield "unplanned", f"pool {key}", f"lost {_name(claim)} in an edit that was to keep its nodes"
    claims = [each for each in picture.all("NodeClaim") if kube.labels(each).get(NODE_POOL) == node_pool]
    if (count := sum(not kube.going(each) for each in claims)) > run.most.get(key, count):
        yield "over-max", f"pool {key}", f"had {count} claims in {node_pool}, for at most {run.most[key]}"


def holds(picture, *, cordoned_too):
    for item in (*picture.all("Node"), *picture.all("NodeClaim")):
        if HOLD in kube.annotations(item) and (cordoned_too or not item["spec"].get("unschedulable")):
            yield "left-behind", "a hold", f"{_name(item)} is annotated {HOLD}"


def at_exit_0(picture, run):
    """There is one NodePool for each pool in config, as config has it, and nothing of any other."""
    node_pools = picture.all("NodePool")
    if (keys := sorted(map(_key, node_pools))) != sorted(run.karpenter):
        yield "not-deployed", "the NodePools", f"are those of {keys}, for {sorted(run.karpenter)}"
    for node_pool in node_pools:
        limit, wanted = node_pool["spec"].get("limits", {}).get("nodes"), run.karpenter.get(_key(node_pool))
        if wanted and str(limit) != str(wanted["max"]):
            yield "left-behind", "a cap", f"{_name(node_pool)} may have {limit} nodes, not {wanted['max']}"
        if "nodepools/handover" in kube.annotations(node_pool):
            yield "left-behind", "a mark", f"{_name(node_pool)} is still being handed over"
    names = set(map(_name, node_pools))
    for item in (*picture.all("NodeClaim"), *picture.all("Node")):
        if kube.labels(item).get(NODE_POOL) not in (None, *names):
            yield "left-behind", f"a {item['kind']}", f"{_name(item)} has outlived its NodePool"
        if kube.condition(item, "Drifted") and not (run.drifted_by_hand or kube.going(item)):
            yield "drift", _name(item), "is not as its NodePool would make it"
    for name in set(run.machines) - names:
        yield "left-behind", "a machine", f"of {name} has outlived its NodePool"
    for key, wanted in run.karpenter.items():
        nodes = [node for node in picture.all("Node") if kube.labels(node).get(POOL) == key]
        if len(nodes) > wanted["max"]:
            yield "over-max", f"pool {key}", f"has {len(nodes)} nodes, for at most {wanted['max']}"
        for node in nodes:
            if wrong := [what for what, is_right in _compared(node, wanted).items() if not is_right]:
                yield "not-deployed", f"pool {key}", f"has {_name(node)}, with other {', '.join(wrong)}"


def _compared(node, wanted):
    labels, taints = kube.labels(node), node["spec"].get("taints", ())
    spelt = {f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in taints}
    return {
        "provisioner": NODE_POOL in labels,
        "size": any(fnmatchcase(labels[SIZE], pattern) for pattern in wanted["sizes"]),
        "labels": wanted["labels"].items() <= labels.items(),
        "taints": set(wanted["taints"]) <= spelt,
        "spot": (labels.get(CAPACITY) == "spot") == wanted["spot"],
        "zones": not wanted["zones"] or labels[ZONE].endswith(tuple(wanted["zones"])),
        "version": node["status"]["nodeInfo"]["kubeletVersion"].startswith(f"v{wanted['version']}."),
    }
