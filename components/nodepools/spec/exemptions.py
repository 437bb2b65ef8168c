"""Finds the exemptions that just miss a pool or a cluster, and so exempt nothing."""

from collections.abc import Collection, Iterator

from nodepools.spec.hints import did_you_mean, misspelt, show
from nodepools.spec.located import Located
from nodepools.spec.policy_file import PolicyFile
from nodepools.spec.policy_options import EXEMPTIONS, POLICIES, is_urn_pattern, matches
from nodepools.spec.resolved import Cluster


def near_misses(file: PolicyFile, clusters: Collection[Cluster]) -> Iterator[Located]:
    """One that is like nothing in `clusters` is left alone, as it may be for a resource of the user's own."""
    keys = list(dict.fromkeys(cluster.key for cluster in clusters))
    pools = list(dict.fromkeys(f"{cluster.key}/{key}" for cluster in clusters for key in cluster.pools))
    for name, entry in file.policies.items():
        if name not in POLICIES or not isinstance(entry, dict):
            continue
        judges = POLICIES[name].judges
        names = [*(keys if "clusters" in judges else ()), *(pools if "pools" in judges else ())]
        for index, exemption in enumerate(entry.get(EXEMPTIONS, ())):
            pattern = exemption["resource"]
            if is_urn_pattern(pattern) or any(matches(each, [pattern]) for each in names):
                continue
            if names and (fix := _meant(pattern, names, keys)):
                message = f"{show(pattern)} matches none of the {' or '.join(judges)} in this project; {fix}"
                yield file.finding("warning", (name, EXEMPTIONS, index, "resource"), message)


def _meant(pattern: str, names: list[str], clusters: list[str]) -> str | None:
    cluster = pattern.partition("/")[0]
    if pattern in clusters:
        return f"did you mean {pattern}/*?"
    by_last_part = (name for name in names if name.partition("/")[2] == pattern or name == cluster)
    if meant := next(by_last_part, None) or misspelt(pattern, names):
        return f"did you mean {meant}?"
    return did_you_mean(pattern, names, "remove it") if cluster in clusters else None
