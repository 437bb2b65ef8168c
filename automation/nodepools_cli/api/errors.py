"""The Automation API's errors in plain words. Their own text is the whole output, secrets included."""

from pulumi import automation

from nodepools.run.stack_lock import Holder
from nodepools.spec import UserError
from nodepools_cli.api.cancellation import EngineKilledError
from nodepools_cli.api.events import Events, plain_text

_NO_LOGIN = ("PULUMI_ACCESS_TOKEN must be set", "pulumi login", "invalid access token")


class LockedError(UserError):
    """A run that may be alive holds the stack."""

    def __init__(self, stack: str, holders: list[Holder], how_to_recover: str) -> None:
        named = (f"({holder})" for holder in holders)
        super().__init__(" ".join([f"stack {stack} is locked.", *named, how_to_recover]))


def explain(error: automation.CommandError, events: Events, stack: str, how_to_recover: str) -> str:
    if isinstance(error, automation.ConcurrentUpdateError):
        return str(LockedError(stack, Holder.named_in(str(error)), how_to_recover))
    if isinstance(error, EngineKilledError):
        return "Pulumi was killed before it had finished. Run the command again to go on."
    if isinstance(error, automation.StackNotFoundError):
        return f"your backend has no stack {stack}; make it with `pulumi stack init {stack}`"
    stderr = plain_text(str(error).rpartition("\n stderr: ")[2]).removeprefix("error: ")
    if any(text in stderr for text in _NO_LOGIN):
        return "you are not logged in to a Pulumi backend; run `pulumi login`, or `pulumi login --local`"
    if stderr.startswith("policy pack") and "failed to start" in stderr and events.last_printed:
        return f"the policy pack in policies/ cannot be loaded, so no policy ran: {events.last_printed}"
    found = [*events.errors, *(str(item) for item in events.violations if item.blocks)]
    return "\n".join(dict.fromkeys(found)) or stderr or "pulumi failed and gave no reason"
