"""What `outdated` finds on EKS, from the real program without the engine."""

import pytest

from nodepools.run import report

pytestmark = pytest.mark.slow


def test_no_edit_pins_the_old_minor_while_an_upgrade_waits(aws, tmp_path, monkeypatch):
    def outdated():
        aws.drift()
        (found,) = report.load_reports(tmp_path)
        return found.outdated

    def edits(found):
        return {(item.kind, item.name): list(map(str, item.edits)) for item in found.updates}

    aws.pools["app"] = {"aws": {"releaseVersion": "1.34.1-20260101"}}
    aws.pools["own"] = {"aws": {"selfManaged": True, "amiId": "ami-0123456789abcdef0"}}
    aws.entry["aws"]["addons"] = {"adot": {}}
    aws.up()
    aws.cloud.publish("addon")
    aws.cloud.add_fault("api-unreachable")
    monkeypatch.setenv("NODEPOOLS_CHECK_OUTDATED", "1")
    before = outdated()
    assert edits(before)["image", "app"][0].startswith('pools.app.aws.releaseVersion: "1.34.')
    assert edits(before)["addon", "coredns"] and "minor" in before.kinds
    assert edits(before)["addon", "adot"] == ['aws.addons.adot.version: "v1.12.1-eksbuild.1"']
    assert [item.partition(":")[0] for item in before.unchecked] == [
        "the image of own",
        "the version of own",
        "requests to APIs that 1.35 removes",
    ]

    aws.entry["version"] = "1.35"
    aws.pools["app"]["aws"]["releaseVersion"] = "1.35.0-20260101"
    after = edits(outdated())
    assert after["image", "app"] == after["addon", "coredns"] == []


@pytest.mark.parametrize(
    ("resource", "what", "still_found"),
    [
        ("*Addon*", "the add-ons", {"image", "minor"}),
        ("*Parameter*", "the newest image of system", {"addon", "minor"}),
    ],
)
def test_a_denied_look_up_is_named_and_the_rest_is_found(
    aws, tmp_path, monkeypatch, resource, what, still_found
):
    aws.up()
    aws.cloud.publish("addon")
    aws.cloud.publish("image")
    aws.cloud.add_fault("api-unreachable")
    aws.cloud.add_fault("credential-refused", operation="read", resource=resource)
    monkeypatch.setenv("NODEPOOLS_CHECK_OUTDATED", "1")
    aws.drift()
    (found,) = report.load_reports(tmp_path)
    assert found.outdated.kinds - {"support", "unchecked"} == still_found
    unread = {item.partition(":")[0] for item in found.outdated.unread}
    assert unread >= {what, "requests to APIs that 1.35 removes"}
