"""Really runs the scripts, in a temporary folder that stands for the node, with stubs for its commands."""

import os
import subprocess

import pytest

from nodepools.clouds.eks.userdata import render
from nodepools.clouds.eks.userdata.checks import problems
from nodepools_sandbox import tools
from tests.userdata.pools import JOIN, KINDS, pool, scripts

TEXTS = {
    "quotes": 'it\'s "so" $HOME $(touch expanded) `touch expanded` \\n \\\\ %s !! ${x',
    "non-ascii": "déjà 日本語 🙂 \u2019",
    "our-markers": "NODEPOOLS_END\ntouch expanded\n--NODEPOOLS-PART--\n</powershell>",
    "controls": "a\r\nb\x0c\x1b[0m",
}
DROP_IN = "etc/systemd/system/kubelet.service.d/nodepools.conf"
RECORD = 'printf "%s\\0" "$@" >> "$NODE/calls/$(basename "$0")"'
STUBS = {
    "blkid": 'device=${@: -1}; [ -s "$device" ] && basename "$device"',
    "mkfs.xfs": f'{RECORD}; echo formatted > "$1"',
    "mount": RECORD,
    "setup-local-disks": RECORD,
    "sleep": ":",
    "systemctl": (
        f'[ "$1" = is-active ] || {{ {RECORD}; exit; }}; '
        '[ -e "$NODE/kubelet" ] || { touch "$NODE/kubelet"; exit 3; }'
    ),
    "systemd-run": 'while [[ $1 == --* ]]; do shift; done; "$@"',
}


class Node:
    def __init__(self, root):
        self.root = root
        for folder in ("bin", "calls", "etc/eks", "etc/systemd/system", "dev/disk/by-id"):
            (root / folder).mkdir(parents=True)
        for name, body in STUBS.items():
            self.program(f"bin/{name}", body)
        self.program("etc/eks/bootstrap.sh", RECORD)

    def program(self, path, body):
        (self.root / path).write_text(f"#!/bin/bash\n{body}\n")
        (self.root / path).chmod(0o755)

    def disk(self, name, *links, holds=""):
        (self.root / "dev" / name).write_text(holds)
        for link in links:
            (self.root / "dev" / link).symlink_to(self.root / "dev" / name)

    def run(self, *command):
        env = {"PATH": f"{self.root}/bin:{os.defpath}", "NODE": str(self.root)}
        return subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True, timeout=120)

    def boot(self, made, hold=True):
        """Run each part as cloud-init does, with absolute paths moved into the folder."""
        assert problems(made) == []
        results = []
        for script in scripts(render(made, JOIN, hold=hold)):
            for path in ("/etc/", "/dev/", "/local"):
                script = script.replace(path, f"{self.root}{path}")
            self.program("part", script)
            results.append(self.run("./part"))
        return results

    def calls(self, command):
        return (self.root / "calls" / command).read_text().replace(str(self.root), "").split("\0")[:-1]

    def read(self, path):
        return (self.root / path).read_bytes().decode()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("system", ["linux", "al2"])
def test_scripts_run_exactly_as_written(node, system, kind, text):
    pre, post = (f"cat > {name} <<'MINE'\n{text}\nMINE" for name in ("pre", "post"))
    results = node.boot(pool(system, kind, aws={"preScript": pre, "postScript": post}))
    assert {result.returncode for result in results} == {0}
    assert node.read("pre") == node.read("post") == f"{text}\n"
    assert not (node.root / "expanded").exists()


def test_a_script_chooses_its_interpreter_and_without_the_hold_cannot_stop_the_join(node):
    aws = {"preScript": "#!/bin/sh\necho $UNSET pre > log\nexit 7", "postScript": "ls kubelet calls >> log"}
    results = node.boot(pool("al2", "self-managed", aws=aws), hold=False)
    assert [result.returncode for result in results] == [7, 0, 0]
    assert node.read("etc/nodepools/pre-script").startswith("#!/bin/sh\n")
    assert node.read("log").split() == ["pre", "kubelet", "calls:", "bootstrap.sh"]


@pytest.mark.parametrize("status", [0, 7])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("system", ["linux", "al2"])
def test_a_failed_script_holds_the_kubelet(node, system, kind, status):
    (result,) = node.boot(pool(system, kind, aws={"preScript": f"exit {status}"}))
    assert result.returncode == status
    assert (node.root / DROP_IN).exists() == bool(status)
    if status:
        assert node.read(DROP_IN) == f"[Unit]\nAssertPathExists={node.root}/etc/nodepools/join\n"
        assert node.calls("systemctl") == ["daemon-reload", "stop", "kubelet"]
        assert not (node.root / "calls/bootstrap.sh").exists()


@pytest.mark.parametrize("system", ["linux", "al2", "windows"])
def test_the_hold_fits_in_what_validation_leaves_free(system):
    made = pool(system, "self-managed", aws={"preScript": "true"})
    assert 0 < len(render(made, JOIN, hold=True)) - len(render(made, JOIN)) < 300


def test_arguments_reach_the_bootstrap_script_unexpanded(node):
    aws = {
        "kubeletArgs": "'--x=$(touch${IFS}expanded);`id`<5%'",
        "bootstrapArgs": """--docker-config-json '{"a": "$(touch expanded)"}' "it's" """,
        "localDisks": "raid0",
    }
    made = pool("al2", "self-managed", maxPods=9, taints=["a=b:NoSchedule"], aws=aws)
    node.boot(made)
    labels = ",".join(f"{key}={value}" for key, value in made.labels.items())
    assert node.calls("bootstrap.sh") == [
        *("shop-dev", "--apiserver-endpoint", JOIN.endpoint, "--b64-cluster-ca", JOIN.certificate_authority),
        *("--service-ipv4-cidr", "172.20.0.0/16", "--use-max-pods", "false", "--kubelet-extra-args"),
        f"--node-labels={labels} --register-with-taints=a=b:NoSchedule --max-pods=9 "
        "--x=$(touch${IFS}expanded);`id`<5%",
        *("--docker-config-json", '{"a": "$(touch expanded)"}', "it's"),
    ]
    assert node.calls("setup-local-disks") == ["raid0"]
    assert not (node.root / "expanded").exists()


def test_flags_follow_those_of_eks_on_managed_al2(node):
    node.program("etc/eks/bootstrap.sh", '      KUBELET_EXTRA_ARGS=$2\necho "$KUBELET_EXTRA_ARGS"')
    node.boot(pool("al2", maxPods=9, aws={"kubeletArgs": "'--x=$(id)|&`id`'"}))
    seen = node.run("etc/eks/bootstrap.sh", "--kubelet-extra-args", "--max-pods=29").stdout
    assert seen == "--max-pods=29 --max-pods=9 --x=$(id)|&`id`\n"


def test_volumes_and_then_local_disks_are_mounted_in_order(node):
    store = "disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_"
    node.disk("nvme0n1", "xvda", holds="the system")
    node.disk("nvme4n1", "sdf")
    node.disk("xvdg", holds="a file system")
    node.disk("nvme10n1", f"{store}A", f"{store}A_1")
    node.disk("nvme2n1", f"{store}B", f"{store}B-ns-1")
    volumes = [{"device": device, "sizeGb": 9} for device in ("/dev/sdg", "/dev/xvdf")]
    (result,) = node.boot(pool(aws={"volumes": volumes, "localDisks": "mount"}))
    assert result.returncode == 0
    assert node.calls("mkfs.xfs") == ["/dev/nvme4n1", "/dev/nvme2n1", "/dev/nvme10n1"]
    assert node.calls("mount") == ["/local1", "/local2", "/local3", "/local4"]
    devices = [line.split()[0] for line in node.read("etc/fstab").splitlines()]
    assert devices == ["UUID=xvdg", "UUID=nvme4n1", "UUID=nvme2n1", "UUID=nvme10n1"]


def test_a_missing_volume_is_reported_and_no_other_takes_its_place(node):
    node.disk("xvdg")
    volumes = [{"device": device, "sizeGb": 9} for device in ("/dev/xvdf", "/dev/xvdg")]
    (result,) = node.boot(pool(aws={"volumes": volumes}))
    assert result.returncode == 1
    assert "xvdf did not appear" in result.stderr
    assert [path.name for path in (node.root / "calls").iterdir()] == ["systemctl"]
    assert (node.root / DROP_IN).exists()


def test_a_size_without_local_disks_mounts_nothing(node):
    (result,) = node.boot(pool(aws={"localDisks": "mount"}))
    assert result.returncode == 0
    assert not list((node.root / "calls").iterdir())


def powershell(node, lines):
    """The exit status."""
    (node.root / "user-data.ps1").write_text("\n".join(lines))
    prefix = tools.ensure("powershell")
    env = dict.fromkeys(("HOME", "ProgramFiles", "ProgramData"), str(node.root)) | {
        "PATH": f"{prefix}/bin:{os.defpath}",
        "DOTNET_ROOT": f"{prefix}/lib/dotnet",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
    }
    command = [prefix / "bin/pwsh", "-NoProfile", "user-data.ps1"]
    return subprocess.run(command, cwd=node.root, env=env, timeout=120).returncode


@pytest.mark.engine
@pytest.mark.parametrize(
    ("script", "joins"), [("throw 'no'", False), ("exit 3", False), ("sh -c 'exit 1'; 'handled'", True)]
)
def test_a_failed_script_keeps_a_windows_node_from_its_bootstrap(node, script, joins):
    bootstrap = node.root / "Amazon/EKS/Start-EKSBootstrap.ps1"
    bootstrap.parent.mkdir(parents=True)
    bootstrap.write_text("'yes' > joined")
    made = pool("windows", "self-managed", aws={"preScript": script})
    assert powershell(node, render(made, JOIN, hold=True).splitlines()[1:-1]) == int(not joins)
    assert (node.root / "joined").exists() == bootstrap.exists() == joins


@pytest.mark.engine
def test_powershell_runs_scripts_and_arguments_as_written(node):
    text = "\n".join(TEXTS[name] for name in ("quotes", "non-ascii", "our-markers"))
    aws = {
        "preScript": f"[IO.File]::WriteAllText(\"$PWD/pre\", @'\n{text}\n'@)\nthrow 'failed'",
        "postScript": "Test-Path arguments > post\nexit 3",
        "kubeletArgs": r"""'--log=C:\k\$env:PATH`n' "--x=it's" """,
        "bootstrapArgs": "-dnsclusterip 10.0.0.53 -ExcludedSnatCIDRs 10.1.0.0/16,10.2.0.0/16",
    }
    made = pool("windows", "self-managed", taints=["os=windows:NoSchedule"], aws=aws)
    assert problems(made) == []
    first, *body, last = render(made, JOIN).splitlines()
    assert (first, last) == ("<powershell>", "</powershell>")
    assert "powershell>" not in "".join(body)
    bootstrap = node.root / "Amazon/EKS/Start-EKSBootstrap.ps1"
    bootstrap.parent.mkdir(parents=True)
    bootstrap.write_text(
        "[CmdletBinding()] param($EKSClusterName, $APIServerEndpoint, $Base64ClusterCA, $ServiceCIDR,"
        " $DNSClusterIP, $KubeletExtraArgs, [string[]]$ExcludedSnatCIDRs)\n"
        "$EKSClusterName, $DNSClusterIP, $ExcludedSnatCIDRs[1], $KubeletExtraArgs > arguments"
    )
    assert powershell(node, body) == 0
    assert node.read("pre") == text
    assert node.read("post") == "True\n"
    *values, flags = node.read("arguments").splitlines()
    assert values == ["shop-dev", "10.0.0.53", "10.2.0.0/16"]
    assert flags.split()[1:] == [
        "--register-with-taints=os=windows:NoSchedule",
        r"--log=C:\k\$env:PATH`n",
        "--x=it's",
    ]
