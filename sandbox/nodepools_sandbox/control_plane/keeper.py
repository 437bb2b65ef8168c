"""The process that runs one control plane for as long as any command uses it.

Commands hold a shared lock on `users.lock`, which the system drops however they end. So the control plane
survives the command that started it while another still needs it, and never survives the last.
This file runs as a script, on the standard library alone, in the control plane's folder.
"""

import ctypes
import fcntl
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

USERS, ALIVE, PORT, LOG, ETCD_SOCKET = "users.lock", "alive.lock", "port", "control-plane.log", "etcd:0"
_PR_SET_PDEATHSIG = 1


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Take a file's lock if it is free."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def on_our_death(number: signal.Signals) -> Callable[[], object] | None:
    """A `preexec_fn` with which, on Linux, a child gets this signal when we die."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, number)


def _etcd_listens() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(ETCD_SOCKET) == 0


def _serves(path: str, port: int, context: ssl.SSLContext) -> bool:
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=1)
    with suppress(OSError, http.client.HTTPException), closing(connection):
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def _keep(plan: dict[str, Any]) -> None:
    users = os.open(USERS, os.O_RDWR)
    context = ssl.create_default_context(cafile=plan["ca"])
    context.load_cert_chain(plan["cert"], plan["key"])
    children: list[subprocess.Popen[bytes]] = []

    def start(command: list[str]) -> None:
        tied = on_our_death(signal.SIGKILL)
        children.append(subprocess.Popen(command, pass_fds=[plan["alive"]], preexec_fn=tied))

    def wait_until(done: Callable[[], bool]) -> None:
        while not done():
            if try_lock(users):
                sys.exit()
            time.sleep(0.05)

    endings = (signal.SIGCHLD, signal.SIGTERM)  # one part's death ends all; the next request starts afresh
    for number in endings:
        signal.signal(number, lambda *_: sys.exit())
    try:
        Path(ETCD_SOCKET).unlink(missing_ok=True)
        start(plan["etcd"])
        wait_until(_etcd_listens)
        start(plan["server"])
        for path in ("/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"):
            wait_until(partial(_serves, path, plan["port"], context))
        for command in plan["clients"]:
            start(command)
        Path("port.new").write_text(str(plan["port"]))
        Path("port.new").rename(PORT)
        fcntl.flock(users, fcntl.LOCK_EX)
    finally:
        for number in endings:
            signal.signal(number, lambda *_: None)
        Path(PORT).unlink(missing_ok=True)
        for child in reversed(children):
            child.kill()  # etcd has logged every write that it confirmed
        for child in children:
            child.wait()
        for leftover in (*Path().glob("etcd:*"), *Path().glob("etcd/member/wal/*.tmp")):
            leftover.unlink()
        os.close(plan["alive"])  # before `users` goes, so that the next command finds no half-dead keeper


if __name__ == "__main__":
    _keep(json.loads(sys.argv[1]))
