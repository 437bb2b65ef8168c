"""The controller's process. Its requests come over a pipe, so it ends with the command that answers them."""

import json
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from nodepools_sandbox.errors import CloudError, SandboxError
from nodepools_sandbox.props import Props

LOG = "karpenter.log"
_SETTINGS = {
    "DISABLE_LEADER_ELECTION": "true",
    "DISABLE_CLUSTER_STATE_OBSERVABILITY": "true",
    "SYSTEM_NAMESPACE": "kube-system",
    "LOG_OUTPUT_PATHS": "stderr",
    "KUBE_FEATURE_WatchListClient": "false",  # older etcd cannot serve it
    "MALLOC_ARENA_MAX": "1",
    "PATH": os.defpath,
}


class Process:
    """Runs in a control plane's `folder`. It inherits `lock`, which is thus held for as long as it lives."""

    def __init__(
        self, program: Path, folder: Path, lock: IO[str], answer: Callable[[str, Props], object]
    ) -> None:
        with (folder / LOG).open("a") as log:
            self._process = subprocess.Popen(
                [program],
                env=_SETTINGS | {"KUBECONFIG": str(folder / "kubeconfig.json")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._thread = threading.Thread(target=self._serve, args=(answer,), name="karpenter", daemon=True)
        self._thread.start()

    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._process.kill()
        self._thread.join()

    def _serve(self, answer: Callable[[str, Props], object]) -> None:
        with suppress(BrokenPipeError), self._process as process:
            assert process.stdin and process.stdout
            for line in process.stdout:
                if not line.endswith(b"\n"):  # it was killed
                    return
                try:
                    request = json.loads(line)
                    reply = {"result": answer(request["method"], request["arguments"])}
                except (CloudError, SandboxError) as error:
                    reply = {"code": getattr(error, "code", "Failed"), "message": str(error)}
                process.stdin.write(json.dumps(reply).encode() + b"\n")
                process.stdin.flush()
