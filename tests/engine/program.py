"""A Pulumi program that writes what nodepools.run.engine tells it to the file $SEEN."""

import json
import os
from pathlib import Path

import pulumi
from pulumi.runtime import settings

from nodepools.run import engine

GROUP = "azure-native:resources:ResourceGroup"


def group(name, **options):
    inputs = {"resourceGroupName": name, "location": "westeurope"}
    return pulumi.CustomResource(GROUP, name, inputs, pulumi.ResourceOptions(**options))


def rename_builtin():
    """The engine then answers as one that has dropped the function would."""
    monitor = settings.get_monitor()
    invoke = monitor.Invoke

    def renamed(request):
        request.tok = request.tok.replace("readStackResourceOutputs", "noSuchFunction")
        return invoke(request)

    monitor.Invoke = renamed


def program():
    engine.end_quietly_on_interrupt()  # Run inline, this must do nothing: Python would refuse it.
    edition = int(os.environ.get("EDITION", 1))
    if os.environ.get("WITHOUT_BUILTIN"):
        rename_builtin()
    seen = {
        "state": engine.run_sync(engine.read_stack_resources()),
        "retained": sorted(engine.run_sync(engine.retained_on_delete())),
        "update": engine.current_run().is_update,
        "targeted": engine.current_run().is_targeted,
        "refreshing": engine.current_run().refreshes,
    }
    kept = group("kept", retain_on_delete=True)
    other = group("other", retain_on_delete=edition > 1)
    newest = group(f"edition-{edition}")
    box = pulumi.ComponentResource("test:index:Box", "box", {"edition": edition})
    for referred_to in (kept, other):  # The SDK asks the engine for each that the box's old outputs name.
        engine.run_sync(engine.value_of(referred_to.urn))
    seen["registered"] = engine.run_sync(engine.registered_outputs(box)).get("edition")
    seen["known"] = engine.run_sync(engine.is_known(newest.id))
    seen["id"] = engine.run_sync(engine.value_of(newest.id))
    box.register_outputs(
        {
            "edition": edition,
            "nested": {"list": [pulumi.Output.secret({"password": "hunter2"}), None, True], "none": None},
            "references": [kept, other, pulumi.ComponentResource("test:index:Empty", "empty")],
        }
    )
    Path(os.environ["SEEN"]).write_text(json.dumps(seen))


if __name__ == "__main__":
    program()
