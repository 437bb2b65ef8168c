"""SQS queues, and the EventBridge rules that send to them. No event is ever sent."""

import json
import re
from typing import ClassVar

from nodepools_sandbox.aws.base import AwsKind, refuse, token
from nodepools_sandbox.aws.identity import arn
from nodepools_sandbox.errors import CloudError
from nodepools_sandbox.kind import Problems
from nodepools_sandbox.props import Props
from nodepools_sandbox.store import Record
from nodepools_sandbox.world import Call


def _check(inputs: Props, name_field: str, pattern: str, document: str) -> Problems:
    if name_field in inputs and not re.fullmatch(pattern, inputs[name_field], re.ASCII):
        yield name_field, f"invalid {name_field} {inputs[name_field]!r}: it must match {pattern}"
    try:
        json.loads(inputs.get(document, "{}"))
    except (TypeError, ValueError):
        yield document, f'"{document}" contains an invalid JSON'


class Queue(AwsKind):
    type = token("sqs", "Queue")
    name_field, replace, outputs = "name", "name namePrefix fifoQueue", "arn url"
    computed = "name policy sqsManagedSseEnabled"
    defaults: ClassVar[Props] = {"messageRetentionSeconds": 345600}

    def check(self, inputs: Props) -> Problems:
        yield from _check(
            inputs, "name", r"[\w-]{1,75}\.fifo" if inputs.get("fifoQueue") else r"[\w-]{1,80}", "policy"
        )
        if not 60 <= inputs.get("messageRetentionSeconds", 60) <= 1209600:
            yield (
                "messageRetentionSeconds",
                "expected message_retention_seconds to be in the range (60 - 1209600)",
            )
        if {"sqsManagedSseEnabled", "kmsMasterKeyId"} <= inputs.keys():
            yield "sqsManagedSseEnabled", '"sqs_managed_sse_enabled": conflicts with kms_master_key_id'

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        url = f"https://sqs.{call.region}.invalid/{call.account}/{state['name']}"
        encrypted = "kmsMasterKeyId" not in state
        return url, {"url": url, "arn": arn(call, "sqs", state["name"]), "sqsManagedSseEnabled": encrypted}

    def exists(self, name: str) -> CloudError:
        return CloudError(400, "QueueAlreadyExists", f"A queue already exists with the name {name}.")

    def not_found(self, id_: str) -> CloudError:
        return CloudError(
            400, "AWS.SimpleQueueService.NonExistentQueue", "The specified queue does not exist."
        )


class QueuePolicy(AwsKind):
    type = token("sqs", "QueuePolicy")
    required, replace, taggable, overwrites = "queueUrl policy", "queueUrl", False, True

    def check(self, inputs: Props) -> Problems:
        return _check(inputs, "", "", "policy")

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        return QUEUES.need(call, state["queueUrl"]).id, {}


class EventRule(AwsKind):
    type = token("cloudwatch", "EventRule")
    name_field = computed = "name"
    replace, outputs = "name namePrefix eventBusName", "arn"
    defaults: ClassVar[Props] = {"eventBusName": "default"}
    overwrites = True  # PutRule

    def check(self, inputs: Props) -> Problems:
        return _check(inputs, "name", r"[\w.-]{1,64}", "eventPattern")

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        return state["name"], {"arn": arn(call, "events", f"rule/{state['name']}")}

    def settle(self, call: Call, record: Record, before: Props) -> None:
        refuse(
            not record.state.keys() & {"eventPattern", "scheduleExpression"},
            "Parameter(s) EventPattern or ScheduleExpression must be specified.",
            "ValidationException",
        )

    def remove(self, call: Call, record: Record) -> None:
        targeted = any(target.state["rule"] == record.id for target in TARGETS.all(call))
        refuse(targeted, "Rule can't be deleted since it has targets.", "ValidationException")


class EventTarget(AwsKind):
    type = token("cloudwatch", "EventTarget")
    name_field = computed = "targetId"
    required, replace, taggable = "rule arn", "rule targetId eventBusName", False
    defaults: ClassVar[Props] = {"eventBusName": "default"}
    overwrites = True  # PutTargets

    def check(self, inputs: Props) -> Problems:
        yield from _check(inputs, "targetId", r"[\w.-]{1,64}", "input")
        if not inputs.get("arn", "arn:").startswith("arn:"):
            yield "arn", f'"arn" ({inputs["arn"]}) is an invalid ARN'

    def build(self, call: Call, state: Props) -> tuple[str, Props]:
        return f"{RULES.need(call, state['rule']).id}-{state['targetId']}", {}


QUEUES, RULES, TARGETS = Queue(), EventRule(), EventTarget()
KINDS = (QUEUES, QueuePolicy(), RULES, TARGETS)
