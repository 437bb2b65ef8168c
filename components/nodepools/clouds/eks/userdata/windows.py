"""Windows reads one block of PowerShell."""

import base64
import shlex

from nodepools.clouds.eks.userdata.join import JoinInfo, kubelet_flags
from nodepools.spec.resolved import Pool

_BOOTSTRAP = r'"$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1"'
_GO_ON = "try { & $NodepoolsScript } catch { Write-Warning $_ }"
# In a managed group EKS calls the bootstrap script after ours, and our `exit` may not keep it from that.
_HOLD_ON_FAILURE = (
    "try { & $NodepoolsScript; if (-not $?) { throw 'preScript failed' } } "
    f"catch {{ Write-Warning $_; Rename-Item {_BOOTSTRAP} Start-EKSBootstrap.held; exit 1 }}"
)


def render(pool: Pool, join: JoinInfo | None, *, hold: bool) -> str | None:
    body = _run("pre-script", pool.spec.aws.pre_script, _HOLD_ON_FAILURE if hold else _GO_ON)
    if join:
        body += _bootstrap(pool, join) + _run("post-script", pool.spec.aws.post_script, _GO_ON)
    return f"<powershell>\n{body}</powershell>\n" if body else None


def _run(name: str, script: str, call: str) -> str:
    """The user's script runs from its own file, so that an `exit` or a closing tag cannot end ours."""
    if not script:
        return ""
    # Without a byte order mark, Windows PowerShell reads a file in the machine's code page.
    encoded = base64.b64encode(script.encode("utf-8-sig")).decode()
    return (
        f"$NodepoolsScript = Join-Path $env:ProgramData 'nodepools-{name}.ps1'\n"
        f"[IO.File]::WriteAllBytes($NodepoolsScript, [Convert]::FromBase64String('{encoded}'))\n"
        f"{call}\n"
    )


def _bootstrap(pool: Pool, join: JoinInfo) -> str:
    words = shlex.split(pool.spec.aws.bootstrap_args)
    given = list(zip(words[::2], words[1::2], strict=False))
    own = {
        "-EKSClusterName": join.name,
        "-APIServerEndpoint": join.endpoint,
        "-Base64ClusterCA": join.certificate_authority,
        "-ServiceCIDR": join.service_cidr,
        "-DNSClusterIP": join.dns_address,
        "-KubeletExtraArgs": " ".join(kubelet_flags(pool, with_settings=True)),
    }
    # PowerShell refuses a parameter that is given twice.
    kept = [(name, value) for name, value in own.items() if name.lower() not in map(str.lower, words[::2])]
    arguments = [f"{name} {_value(name, value)}" for name, value in (*kept, *given)]
    return " ".join(["&", _BOOTSTRAP, *arguments, "3>&1 4>&1 5>&1 6>&1\n"])


def _value(name: str, value: str) -> str:
    items = value.split(",") if name.lower() == "-excludedsnatcidrs" else [value]  # Its one list parameter.
    return ",".join("'" + item.replace("'", "''") + "'" for item in items)
