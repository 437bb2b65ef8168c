"""Tries nodepools on a real cloud, and destroys what it made: `make test-live`. See docs/first-run.md."""

import platform
import secrets
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from tests.judge.product import CATALOG, ROOT
from tests.live import checklist, offer, ready, report, stack
from tests.live.console import Signals, Stopped, agrees, say
from tests.live.project import Failure
from tests.live.ready import Refusal
from tests.live.record import Record
from tests.live.run import Run, home
from tests.live.teardown import tear_down

_PACKAGES = {
    "aws": ("pulumi-aws", "pulumi-eks", "pulumi-kubernetes", "boto3"),
    "azure": ("pulumi-azure-native", "pulumi-kubernetes", "azure-mgmt-containerservice"),
    "digitalocean": ("pulumi-digitalocean", "pulumi-kubernetes", "pydo"),
}


def in_the_sandbox(words):
    """Run this same program with the sandbox's environment, in which no real cloud can be reached."""
    from nodepools_sandbox import Sandbox, SandboxError, child

    root = home(sandbox=True) / "clouds"
    is_new = not root.exists()
    try:
        with Sandbox(root, CATALOG) as sandbox:
            say(f"Using the sandbox, with the Pulumi in {sandbox.pulumi_root}")
            if is_new:
                sandbox.cloud.publish("minor")  # so that a stack on the newest version can be upgraded too
            command = [sys.executable, "-m", "tests.live", *(word for word in words if word != "--sandbox")]
            return child.run([*command, "--in-sandbox"], Path.cwd(), sandbox.env)
    except SandboxError as error:
        raise Refusal(str(error)) from None


def sign_in(run):
    try:
        return run.account.sign_in()
    except Exception as error:
        output = getattr(error, "output", "")
        reason = f"Signing in to {run.record.cloud} failed: {error}\n{output}".strip()
        raise Refusal(f"{reason}\nSee docs/first-run.md, and for the rights docs/permissions.md.") from None


def sum_up(run):
    say(f"\n{report.verdict(run.record)}\nThe report is {run.folder / 'report.md'}")
    if not run.record.is_clean:
        say(f"Keep {run.project.private}, which has the state.")


def finish(run):
    """Destroy what an earlier run left, if this is its account."""
    say(f"The run {run.record.name} did not finish its destroy. Finishing it now.")
    run.project.link_environment()
    try:
        account, _ = sign_in(run)
    except Refusal as refusal:
        say(str(refusal))
        return
    # In another account every resource would seem to be gone, and be dropped from the state.
    if account == run.record.account:
        tear_down(run)
    else:
        say(f"It used the account {run.record.account}, and this is {account}. Sign in to that one.")


def finish_earlier_runs(args, signals):
    """Whether all of them are clean now."""
    clean = True
    for run in Run.unfinished(args.cloud, args.in_sandbox, signals):
        finish(run)
        sum_up(run)
        clean = clean and run.record.is_clean
    return clean


def versions(run):
    found = {name: metadata.version(name) for name in ("nodepools", "pulumi", *_PACKAGES[run.record.cloud])}
    if shutil.which("git"):
        commit = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True)
        found["Commit"] = commit.stdout.decode().strip() or "unknown"
    engine = run.project.run("pulumi", "version").check().output.strip()
    return found | {"Pulumi engine": engine, "Python": f"{platform.python_version()} on {platform.system()}"}


def prepare(run):
    """Everything that can fail before any money is spent. Returns the offer."""
    record, project = run.record, run.project
    say("Signing in and planning. The first time, Pulumi downloads its providers.")
    record.account, who = sign_in(run)
    run.privacy.hide(record.account, instead="<account>")
    project.create(record.cloud)
    project.configure(record.config)
    record.versions = versions(run)
    try:
        found = run.account.resources()
    except Exception as error:
        raise Refusal(f"The look for leftovers failed: {error}\nSee docs/permissions.md.") from None
    if found:
        raise Refusal(f"The cloud has {found[0]} already. Run the command again, for another name.")
    return offer.text(record, who, project.ask("plan")["warnings"])


def new_run(args, config, signals):
    name = f"live-{secrets.token_hex(4)}"
    stack.make_own(config, name, args.region)
    cluster = stack.cluster_of(config)
    if args.in_sandbox:
        cluster["drain"] = (cluster.get("drain") or {}) | {"settleSeconds": 1}
    started = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    record = Record(name, args.cloud, args.in_sandbox, config, started, ready.tries_karpenter(args))
    record.not_run = checklist.steps(record)
    run = Run.new(record, signals)
    try:
        say(prepare(run))
        if not (args.yes or agrees("Make all this, at your cost?")):
            raise Refusal("You did not agree.")
        signals.defer()
        run.save()  # From here on, a later process finishes the run if this one is killed.
    except Failure as failure:
        shutil.rmtree(run.folder)
        raise Refusal(f"{failure}\n{failure.output}") from None
    except BaseException:
        shutil.rmtree(run.folder)
        raise
    return run


def live(args, signals):
    if args.clean:
        clean = finish_earlier_runs(args, signals)
        say(
            f"No run that has ended has left anything on {args.cloud}." if clean else "Something may be left."
        )
        return int(not clean)
    config = stack.read(args.cloud, args.stack_file)
    if stack.setting(stack.cluster_of(config), "azure.entraId") is not None:
        for problem in ready.missing_tools(["kubelogin"]):
            raise Refusal(problem)
    if not finish_earlier_runs(args, signals):
        raise Refusal("An earlier run may have left something. See to that first.")
    signals.resume()
    run = new_run(args, config, signals)
    try:
        checklist.follow(run)
    finally:
        tear_down(run)
        sum_up(run)
    return int(not run.record.passed)


def main(words):
    args = ready.options(words)
    try:
        ready.check(args)
        if args.sandbox:
            return in_the_sandbox(words)
        signals = Signals()
        try:
            return live(args, signals)
        except Stopped:
            return 128 + signals.received
    except Refusal as refusal:
        return ready.refuse(refusal, args)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
