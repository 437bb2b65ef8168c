"""Chooses the nodes of each wave, by trying them on a board. The plan and the run both ask here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from nodepools.handover.waves.board import Board, Wave
from nodepools.kube import objects

_TRIES_IN_A_ZONE = 3


def next_wave(
    board: Board, old: Collection[str], new: Collection[str], count: int, *, may_open: bool = True
) -> Wave:
    """Empties up to `count` of a replacement's `old` nodes, or fewer, to keep their pods running."""
    wave = Wave([])
    while len(wave.nodes) < min(count, len(old)):
        left = [name for name in old if name not in wave.nodes]
        modes = [True] if wave.opens else [False, True] if may_open else [False]
        best = _best(board, left, new, modes)
        if wave.nodes and any(best.harm):
            break
        wave = replace(board.empty(best.nodes[0], left if best.opens else ()), nodes=wave.nodes + best.nodes)
        if any(wave.harm):
            break
    return wave


def _best(board: Board, old: list[str], new: Collection[str], modes: list[bool]) -> Wave:
    """The first choice that costs nothing, or else the one that costs least."""
    tried = []
    for names in _by_zone(board, old, new):
        for opens in modes:
            for name in names:
                tried.append(wave := board.empty(name, old if opens else (), undo=True))
                if not (any(wave.harm) or wave.evicts_first):
                    return wave
    return min(tried, key=_cost)


def _cost(wave: Wave) -> tuple[object, ...]:
    """Pods of high priority wait first, while no new node has others that they could preempt."""
    priority = max(map(objects.priority, wave.pending), default=0)
    return wave.harm, -priority, bool(wave.pending) and not wave.opens


def _by_zone(board: Board, old: list[str], new: Collection[str]) -> Iterator[list[str]]:
    """The nodes to try: any that is dead or on its way out, then those of the fullest zone, and so on.

    Of equal zones, the one that the cloud fills next comes first. Of a zone's nodes, an empty one costs
    nothing, and then the one with most workloads tries the new pool best.
    """

    def rank(name: str) -> tuple[object, ...]:
        workloads = board.workloads_on(name)
        return board.is_slow(name), bool(workloads), -workloads, name

    yield list(filter(board.is_going, old))[:_TRIES_IN_A_ZONE]
    in_new = Counter(map(board.zone, new))
    by_zone: dict[str, list[str]] = defaultdict(list)
    for name in old:
        by_zone[board.zone(name)].append(name)
    for zone in sorted(by_zone, key=lambda zone: (-len(by_zone[zone]) - in_new[zone], in_new[zone], zone)):
        yield sorted(by_zone[zone], key=rank)[:_TRIES_IN_A_ZONE]
