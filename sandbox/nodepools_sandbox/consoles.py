"""Each cloud's console, by the cloud's name."""

from collections.abc import Iterator

from nodepools_sandbox.aws.console import AwsConsole
from nodepools_sandbox.azure.table import AzureConsole
from nodepools_sandbox.digitalocean.table import DigitalOceanConsole
from nodepools_sandbox.kind import Console
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call, World

CONSOLES: dict[str, Console] = {
    "azure": AzureConsole(),
    "aws": AwsConsole(),
    "digitalocean": DigitalOceanConsole(),
}


def clusters(world: World, via: str, uid: str | None = None) -> Iterator[tuple[Call, Record]]:
    """Every cluster, or the one with this uid, each with a call to its own account and region."""
    for cloud, console in CONSOLES.items():
        for record in world.store.find(console.cluster.type, cluster=uid):
            call = Call(world, cloud, via=via)
            console.enter(call, record)
            yield call, record
