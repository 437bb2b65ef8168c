"""What the engine starts as a plugin: it asks the sandbox for a provider's port, prints it and waits.

It runs as a bare script, to start quickly, and ends with the engine or the sandbox, whichever goes first.
"""

import json
import os
import signal
import socket
import sys


def main() -> None:
    engine = os.getppid()
    with socket.create_connection(("127.0.0.1", int(os.environ["NODEPOOLS_SANDBOX_PORT"]))) as sandbox:
        # The package comes first. The engine adds its flags, and its own address last.
        sandbox.sendall(f"{sys.argv[1]} {''.join(sys.argv[2:][-1:])}\n".encode())
        sandbox.sendall(f"{json.dumps([os.path.realpath(os.curdir), dict(os.environ)])}\n".encode())
        print(sandbox.makefile().readline(), end="", flush=True)
        sandbox.settimeout(0.2)
        while os.getppid() == engine:
            try:
                sandbox.recv(1)
            except TimeoutError:
                continue
            except OSError:
                pass
            return


if __name__ == "__main__":
    # A current engine ends a plugin with SIGINT, and waits 5 s for one that stays. Ctrl-C does not come here,
    # since each plugin has a process group of its own.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    main()
