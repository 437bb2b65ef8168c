"""Splits a cluster into sets of pools that share no pods, each of which can be sized alone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nodepools.scheduling.pods import IndexKey, PodTerm
from nodepools_cli.fit.nodes import NodeGroup
from nodepools_cli.rightsize.estimate import AdmittedPods


@dataclass(eq=False)
class Partition:
    pools: set[str]
    pods: list[AdmittedPods] = field(default_factory=list)
    counted: set[str] = field(default_factory=set)
    """Pools whose nodes a topology spread counts, though they may be tainted against its pods."""


def partition(pods: Sequence[AdmittedPods], groups: Mapping[str, Sequence[NodeGroup]]) -> list[Partition]:
    """Splits the pools, given the pods that some pool allows. It marks those that another's terms select."""
    parts = {key: Partition({key}) for key in groups}
    reach = {each: {key for key, own in groups.items() if each.allows_any(own)} for each in pods}
    ordinary = [each for each in pods if not each.workload.per_node]
    links: dict[object, set[str]] = defaultdict(set)
    indexed: dict[IndexKey, list[AdmittedPods]] = defaultdict(list)
    for each in pods:
        for key in each.pod.index_keys:
            indexed[key].append(each)
    for each in ordinary:
        for link in (each.workload, *each.terms):
            links[link] |= reach[each]
    for term in (link for link in links if isinstance(link, PodTerm)):
        for other in filter(lambda other: term.selects(other.pod), indexed[term.index_key]):
            other.selected = True
            if not other.workload.per_node:
                links[term] |= reach[other]
    for linked in links.values():
        joined = Partition({key for pool in linked for key in parts[pool].pools})
        parts |= dict.fromkeys(joined.pools, joined)
    for each in ordinary:
        part = parts[min(reach[each])]
        part.pods.append(each)
        for spread in each.pod.spreads:
            part.counted |= {
                key
                for key, own in groups.items()
                if not spread.honors_affinity or any(each.pod.selects(group.sample) for group in own)
            }
    return list(dict.fromkeys(parts.values()))
