"""Keeps the secret values of a config out of plain state and out of reports."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
from pydantic.alias_generators import to_camel

from nodepools.discovery.lookups import stack_settings
from nodepools.run import engine
from nodepools.run.report import ClusterReport

_CREDENTIALS = (
    "token",
    "secretKey",
    "spacesSecretKey",
    "clientSecret",
    "clientCertificatePassword",
    "oidcToken",
    "oidcRequestToken",
)


def credentials_in_config(package: str) -> list[str]:
    """The keys in the stack's config that give this provider an account's credentials."""
    found = list(stack_settings(package, _CREDENTIALS))
    for key, value in stack_settings(package, ["assumeRoleWithWebIdentity"]).items():
        if "webIdentityToken" in list(value):
            found.append(key)
    return [f"{package}:{key}" for key in found]


class Secrets:
    """Texts that must stay secret wherever they end up."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = sorted(filter(None, set(texts)), key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._texts)

    def within(self, value: Any) -> bool:
        if isinstance(value, Mapping):
            return any(map(self.within, value.values()))
        if isinstance(value, list | tuple):
            return any(map(self.within, value))
        # Azure ids are compared in lower case.
        return isinstance(value, str) and any(text in value or text.lower() in value for text in self._texts)

    def _walk(self, value: Any, hide: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._walk(item, hide) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._walk(item, hide) for item in value]
        return hide(value) if self.within(value) else value

    def seal(self, value: Any) -> Any:
        """`value`, with each text that holds a secret made a secret Output."""
        return self._walk(value, pulumi.Output.secret) if self else value

    def redact(self, value: Any) -> Any:
        def blank(text: str) -> str:
            for secret in self._texts:
                text = text.replace(secret, "[secret]").replace(secret.lower(), "[secret]")
            return text

        return self._walk(value, blank)

    def redact_report(self, report: ClusterReport) -> ClusterReport:
        """A copy with no secret in its free text. Names and ids stay, since the command goes by them."""
        copy = report.model_copy(deep=True)
        problems = (
            [*copy.preflight.blockers, *copy.preflight.warnings, *copy.preflight.allowed]
            if copy.preflight
            else []
        )
        for disruption in copy.disruptions:
            disruption.reason = self.redact(disruption.reason)
        for problem in problems:
            problem.reason = self.redact(problem.reason)
        for pool in copy.pools:
            pool.settings = self.redact(pool.settings)
            pool.image = self.redact(pool.image)
        for image in copy.images.values():
            image.before, image.after = self.redact([image.before, image.after])
        if copy.outdated:
            copy.outdated.unchecked = self.redact(copy.outdated.unchecked)
            copy.outdated.unread = self.redact(copy.outdated.unread)
            for blocker in copy.outdated.blockers:
                blocker.reason = self.redact(blocker.reason)
            for version in copy.outdated.pools:
                version.image = self.redact(version.image)
        copy.unread = self.redact(copy.unread)
        for drift in copy.drift:
            drift.differences = self.redact(drift.differences)
        if copy.preflight:
            copy.preflight.unchecked = self.redact(copy.preflight.unchecked)
        return copy

    def transformation(
        self, args: pulumi.ResourceTransformationArgs
    ) -> pulumi.ResourceTransformationResult | None:
        """Seals a resource's inputs, and the outputs in which its provider echoes them."""
        props: Any = args.props
        values = engine.input_values(props)
        keys = [key for key, value in values.items() if self.within(value)]
        if not keys:
            return None
        values.update({key: self.seal(values[key]) for key in keys})
        if isinstance(args.resource, pulumi.CustomResource):
            echoed = [*map(to_camel, keys), *(["tagsAll"] if "tags" in keys else [])]
            args.opts.additional_secret_outputs = [*(args.opts.additional_secret_outputs or ()), *echoed]
        return pulumi.ResourceTransformationResult(props, args.opts)
