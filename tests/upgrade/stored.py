"""Stacks as users stored them. None is ever rewritten; to add one:

python -m tests.upgrade.stored NAME STACK_FILE...
"""

import json
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.support.mocks import clusters_of
from tests.support.rig import Rig

STORED = Path(__file__).parent / "stacks"


def store(name, *stack_files):
    clusters = {key: entry for path in stack_files for key, entry in clusters_of(path).items()}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        rig = Rig(Path(folder), patch)
        rig.clusters = clusters
        with rig.sandbox:
            rig.up()
            state = json.loads(rig.pulumi("stack", "export").out)
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
    with (STORED / f"{name}.json").open("x") as file:
        print(json.dumps(state, separators=(",", ":")).replace('{"urn":', '\n{"urn":'), file=file)
    (STORED / f"{name}.yaml").write_text(
        yaml.safe_dump({"config": {"nodepools:clusters": clusters}}, sort_keys=False, default_flow_style=None)
    )


if __name__ == "__main__":
    store(*sys.argv[1:])
