"""The ways in which a DOKS cluster grants access. All but the firewall come from transformations."""

from collections.abc import Iterator

from nodepools.spec.grants import ANY_ADDRESS, API_SERVER, Declared, Grant, at, each, ranges


def grants(cluster: Declared) -> Iterator[Grant]:
    if not (inputs := cluster.inputs):
        return
    restricted = at(inputs, "controlPlaneFirewall.enabled")
    allowed = each(inputs, "controlPlaneFirewall.allowedAddresses") if restricted else [ANY_ADDRESS]
    yield from ranges(allowed, API_SERVER)
    for sso in each(inputs, "ssos"):
        if at(sso, "enabled"):
            yield Grant(f"every user of {at(sso, 'issuerUrl') or 'the OIDC issuer'}", "single sign-on")
    if inputs.get("registryIntegration"):
        yield Grant("every namespace", "credentials for the account's container registry")
