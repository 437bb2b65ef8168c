"""Amazon Linux reads a MIME document: cloud-init runs its scripts in order, and nodeadm its NodeConfig.

The document is all ASCII, because cloud-init garbles other text in a part.
"""

import base64
import json
import re
import shlex
from typing import Any

from nodepools.clouds.eks.userdata import kubelet
from nodepools.clouds.eks.userdata.join import JoinInfo, kubelet_flags, max_pods
from nodepools.spec.resolved import Pool

_BOUNDARY = "NODEPOOLS-PART"
_END = "NODEPOOLS_END"
_FOLDER = "/etc/nodepools"
_BOOTSTRAP = "/etc/eks/bootstrap.sh"
# cloud-init goes on after a part that fails, and nodeadm or EKS's own part then starts the kubelet. Both
# images keep this drop-in, also over a reboot. They have the unit in /etc, so it cannot be masked.
_HOLD_ON_FAILURE = f"""\
hold() {{
  cd /etc/systemd/system
  mkdir -p kubelet.service.d
  printf '[Unit]\\nAssertPathExists={_FOLDER}/join\\n' > kubelet.service.d/nodepools.conf
  systemctl daemon-reload
  systemctl stop kubelet
}}
trap hold EXIT
"""

# By UUID, because NVMe devices may be numbered differently after a reboot.
_MOUNT = """\
count=0
mount_next() {
  count=$((count + 1))
  blkid "$1" || mkfs.xfs "$1"
  uuid=$(blkid -s UUID -o value "$1")
  mkdir -p "/local$count"
  echo "UUID=$uuid /local$count auto defaults,noatime,nofail 0 2" >> /etc/fstab
  mount "/local$count"
}
"""

# Nitro shows a volume as /dev/nvmeXn1, to which udev links its sd or its xvd name; Xen has the xvd name.
_VOLUME = """\
mount_volume() {
  for _ in $(seq 60); do
    for name in "/dev/xvd$1" "/dev/sd$1"; do
      if [ -e "$name" ]; then
        mount_next "$(realpath "$name")"
        return
      fi
    done
    sleep 2
  done
  echo "nodepools: the volume /dev/xvd$1 did not appear" >&2
  return 1
}
"""

# Each disk has several links.
_LOCAL = """\
shopt -s nullglob
for disk in $(for link in /dev/disk/by-id/*NVMe_Instance_Storage_*; do realpath "$link"; done | sort -uV); do
  mount_next "$disk"
done
"""


def al2023(pool: Pool, join: JoinInfo | None, *, hold: bool) -> str | None:
    scripts = _before_joining(_mount_commands(pool), _pre_script(pool), "", hold=hold)
    return _multipart(_node_config(pool, join), [*scripts, _post_script(pool)])


def al2(pool: Pool, join: JoinInfo | None, *, hold: bool) -> str | None:
    disks = _mount_commands(pool) + (
        "setup-local-disks raid0\n" if pool.spec.aws.local_disks == "raid0" else ""
    )
    bootstrap = _bootstrap(pool, join) if join else _extend_bootstrap(pool)
    scripts = _before_joining(disks, _pre_script(pool), bootstrap, hold=hold)
    return _multipart("", [*scripts, _post_script(pool)])


def _before_joining(disks: str, pre_script: str, bootstrap: str, *, hold: bool) -> list[str]:
    """With `hold` they are one script, which ends at the first failure."""
    if hold and (disks or pre_script):
        return [f"{_HOLD_ON_FAILURE}{disks}{pre_script}trap - EXIT\n{bootstrap}"]
    return [disks, pre_script, bootstrap]


def slot(device: str) -> str:
    """`f` for `/dev/sdf` and for `/dev/xvdf`, which are one attachment point."""
    return re.sub(r"^(/dev/)?(sd|xvd)", "", device)


def _mount_commands(pool: Pool) -> str:
    """Shell that formats the extra disks, if there are any, and mounts them at /local1, /local2 and so on.

    Volumes come first, in config's order, then the size's own disks.
    """
    volumes = "".join(f"mount_volume {shlex.quote(slot(each.device))}\n" for each in pool.spec.aws.volumes)
    commands = (volumes and _VOLUME + volumes) + (_LOCAL if pool.spec.aws.local_disks == "mount" else "")
    return commands and _MOUNT + commands


def _multipart(node_config: str, scripts: list[str]) -> str | None:
    parts = [("application/node.eks.aws", node_config)] if node_config else []
    parts += [
        ('text/x-shellscript; charset="us-ascii"', f"#!/bin/bash\nset -euo pipefail\n{script}")
        for script in scripts
        if script
    ]
    if not parts:
        return None
    body = "".join(f"--{_BOUNDARY}\nContent-Type: {kind}\n\n{text}\n" for kind, text in parts)
    return (
        f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{_BOUNDARY}"\n\n{body}--{_BOUNDARY}--\n'
    )


def _node_config(pool: Pool, join: JoinInfo | None) -> str:
    spec: dict[str, Any] = {}
    if join:
        spec["cluster"] = {
            "name": join.name,
            "apiServerEndpoint": join.endpoint,
            "certificateAuthority": join.certificate_authority,
            "cidr": join.service_cidr,
        }
    if pool.spec.aws.local_disks == "raid0":
        spec["instance"] = {"localStorage": {"strategy": "RAID0"}}
    limit = max_pods(pool)
    if config := ({} if limit is None else {"maxPods": limit}) | kubelet.config(pool):
        spec["kubelet"] = {"config": config}
    if flags := kubelet_flags(pool, with_settings=False):
        spec.setdefault("kubelet", {})["flags"] = flags
    return (
        "---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n" + _yaml({"spec": spec}) if spec else ""
    )


def _yaml(data: dict[str, Any], indent: str = "") -> str:
    """Values are JSON, because PyYAML leaves a name such as 1e3 bare, which nodeadm reads as a number."""
    return "".join(
        f"{indent}{key}:\n{_yaml(value, indent + '  ')}"
        if isinstance(value, dict)
        else f"{indent}{key}: {json.dumps(value)}\n"
        for key, value in data.items()
    )


def _write(name: str, text: str) -> str:
    """Commands that write `text` to a file exactly: as plain text if that is safe, or else as base64."""
    text, reader = text.removesuffix("\n") + "\n", "cat"
    if re.search(f"[^\t\n -~]|{_BOUNDARY}|{_END}", text):
        text, reader = base64.encodebytes(text.encode()).decode(), "base64 -d"
    return f"mkdir -p {_FOLDER}\n{reader} > {_FOLDER}/{name} <<'{_END}'\n{text}{_END}\n"


def _install(name: str, script: str) -> str:
    """The user's script runs from its own file, so that its `exit` or `set` cannot affect ours."""
    program = script if script.startswith("#!") else f"#!/bin/bash\n{script}"
    return f"{_write(name, program)}chmod 700 {_FOLDER}/{name}\n"


def _pre_script(pool: Pool) -> str:
    script = pool.spec.aws.pre_script
    return script and f"{_install('pre-script', script)}{_FOLDER}/pre-script\n"


def _post_script(pool: Pool) -> str:
    """Runs the script from a systemd service, since the kubelet starts only after user data has ended."""
    script = pool.spec.aws.post_script
    wait = f"until systemctl is-active --quiet kubelet; do sleep 2; done; exec {_FOLDER}/post-script"
    start = f"systemd-run --unit=nodepools-post-script --remain-after-exit /bin/bash -c '{wait}'\n"
    return script and _install("post-script", script) + start


def _bootstrap(pool: Pool, join: JoinInfo) -> str:
    lines = [
        [_BOOTSTRAP, join.name],
        ["--apiserver-endpoint", join.endpoint],
        ["--b64-cluster-ca", join.certificate_authority],
        ["--service-ipv4-cidr", join.service_cidr],
        ["--use-max-pods", "false"] if max_pods(pool) is not None else [],
        ["--kubelet-extra-args", " ".join(kubelet_flags(pool, with_settings=True))],
        shlex.split(pool.spec.aws.bootstrap_args),
    ]
    return " \\\n  ".join(shlex.join(words) for words in lines if words) + "\n"


def _extend_bootstrap(pool: Pool) -> str:
    """EKS calls the bootstrap script itself, so we edit that script to add our flags to EKS's."""
    if not (flags := kubelet_flags(pool, with_settings=True)):
        return ""
    edit = f's|KUBELET_EXTRA_ARGS=$2$|KUBELET_EXTRA_ARGS="$2 $(cat {_FOLDER}/kubelet-flags)"|'
    return _write("kubelet-flags", " ".join(flags)) + f"sed -i '{edit}' {_BOOTSTRAP}\n"
