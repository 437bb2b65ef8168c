"""Prints the path of a current Pulumi engine: the one that the user names, or else the one in go.mod."""

import re
import sys
from pathlib import Path

from nodepools_sandbox import SandboxError, engines, go

MODULE = Path(__file__).parent


def build():
    version = re.search(r"github.com/pulumi/pulumi/pkg/v3 (v\S+)", (MODULE / "go.mod").read_text())[1]
    # The Automation API refuses an engine that reports no version.
    stamp = f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version={version}"
    try:
        return go.build("pulumi", MODULE, "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi", "-ldflags", stamp)
    except (SandboxError, OSError) as error:
        sys.exit(f"{error}\nOr set {engines.VARIABLE} to a `pulumi` of your own.")


try:
    print(engines.named() or build())
except SandboxError as error:
    sys.exit(str(error))
