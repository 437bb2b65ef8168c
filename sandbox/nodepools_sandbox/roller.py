"""Carries on the rolls for which no client waits: DigitalOcean's, and those whose client was killed."""

import logging
import threading

from nodepools_sandbox import rolls
from nodepools_sandbox.aws import rolling as eks
from nodepools_sandbox.aws.clusters import NODE_GROUP
from nodepools_sandbox.azure import native
from nodepools_sandbox.azure import rolling as aks
from nodepools_sandbox.digitalocean import resources
from nodepools_sandbox.digitalocean import rolling as doks
from nodepools_sandbox.errors import SandboxError
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, World

_log = logging.getLogger(__name__)
_POLL_SECONDS = 0.25
_PROCEDURES = {
    native.POOL: ("azure", aks.upgrade),
    NODE_GROUP: ("aws", eks.update),
    resources.POOL: ("digitalocean", doks.upgrade),
}


def watch(world: World) -> None:
    """Work until the world is closing."""
    workers: dict[str, threading.Thread] = {}
    while not world.closing.wait(_POLL_SECONDS):
        for pool in world.store.find_marked("rolling"):
            if (id_ := pool.meta["rolling"]["id"]) not in workers:
                workers[id_] = threading.Thread(target=_finish, args=(world, pool), daemon=True)
                workers[id_].start()
    for worker in workers.values():
        worker.join()


def _finish(world: World, pool: Record) -> None:
    cloud, procedure = _PROCEDURES[pool.type]
    try:
        rolls.finish(Call(world, cloud, via=pool.meta["rolling"]["via"]), pool, procedure)
    except SandboxError as error:
        if world.store.get(pool.type, pool.id, pool.scope):
            _log.warning("The roll of %s waits for the next command: %s", pool.name, error)
