"""The base of the Kubernetes resources that go to the API server at once, and that Pulumi waits for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nodepools_sandbox.control_plane.api import NO_ANSWER, Api, ApiError
from nodepools_sandbox.errors import CloudError, SandboxError
from nodepools_sandbox.manifests import Manifest
from nodepools_sandbox.world import Call

_POLL_SECONDS = 0.2


class Live(Manifest):
    def api(self, call: Call) -> Api:
        """First call it outside a transaction, as starting a cluster reads the store from other threads."""
        if "api" not in call.memo:
            uid = self.scope(call)
            with refusals():
                call.memo["api"] = call.world.kube.api(uid)
        api: Api = call.memo["api"]
        return api

    def wait(self, call: Call, seconds: float, awaited: Callable[[Api], str]) -> None:
        """Wait, in real seconds, until `awaited` names nothing that is missing."""
        deadline = time.monotonic() + seconds
        while True:
            with refusals():
                try:
                    missing = awaited(call.world.kube.api(self.scope(call)))
                except ApiError as error:
                    if error.status != NO_ANSWER:
                        raise
                    missing = "the API server"
            if not missing:
                return
            if time.monotonic() > deadline:
                raise CloudError(0, "Timeout", f"timed out waiting for {missing}")
            if call.world.closing.wait(_POLL_SECONDS) or not call.waiting():
                raise CloudError(0, "Canceled", f"the operation was cancelled while waiting for {missing}")


@contextmanager
def refusals() -> Iterator[None]:
    """Report the errors of the API server, and of the sandbox, as the provider's."""
    try:
        yield
    except SandboxError as error:
        raise CloudError(0, "Kubernetes", str(error)) from error
