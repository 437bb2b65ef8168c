"""Stack config from what Terraform, OpenTofu or eksctl knows of a cluster. Each has a reader here."""

import json
import sys
from pathlib import Path

from nodepools.spec import UserError, files
from nodepools.spec.hints import printable
from nodepools_cli.importer import eksctl, terraform
from nodepools_cli.importer.draft import Draft

MAX_BYTES = 100_000_000
MAX_VALUES = 5_000_000
WANTED = "a Terraform or OpenTofu state, the output of `terraform show -json`, or an eksctl ClusterConfig"
_SHOW = "terraform show -json | nodepools import -"


def _text(path: str) -> str:
    source = Path(path)
    if source.is_dir() or source.name.endswith((".tf", ".tofu", ".tfvars", ".hcl", ".tf.json")):
        raise UserError(
            "Terraform code is not read, because only Terraform can resolve its modules and variables. "
            f"In its folder, run (or the same with `tofu`):\n  {_SHOW}\n"
            "For what is not applied yet:\n"
            "  terraform plan -out=plan && terraform show -json plan | nodepools import --new -"
        )
    try:
        data = files.read_bytes(sys.stdin.buffer if path == "-" else source, MAX_BYTES)
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}") from None
    except files.TooLarge as error:
        raise UserError(f"is {error}; {terraform.SPLIT}") from None
    # Each value follows one of these. Parsed, it takes many times the memory of its text.
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise UserError(f"has more than {MAX_VALUES:,} values; {terraform.SPLIT}")
    if data.startswith(b"PK\x03\x04"):
        raise UserError("looks like a binary plan. Run: terraform show -json PLAN | nodepools import -")
    try:
        return files.decode(data).strip()
    except UnicodeError:
        raise UserError(f"is not UTF-8 text. Give {WANTED}") from None


def _read(path: str, adopt: bool | None) -> Draft:
    if not (text := _text(path)):
        raise UserError(f"is empty. Give {WANTED}. With a remote backend, run: {_SHOW}")
    if text.startswith("{"):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"is not complete, valid JSON ({error}). If it was cut short, export it again"
            ) from None
        if "kind" not in document:
            return terraform.read(document, adopt)
    if "ClusterConfig" not in text:
        if '"format_version"' in text or '"resources"' in text:
            raise UserError("has other text before its JSON; remove that")
        raise UserError(f"is not {WANTED}")
    if not Path(path).is_file():
        raise UserError("an eksctl ClusterConfig must be given as a file")
    return eksctl.read(Path(path), bool(adopt))


def import_file(path: str, adopt: bool | None = None) -> Draft:
    """`-` is standard input. Left to itself, `adopt` is true for what a Terraform state holds."""
    try:
        draft = _read(path, adopt)
    except UserError as error:
        source = "standard input" if path == "-" else printable(path)
        raise UserError(f"{source}: " + printable(str(error), keep="\n")) from None
    draft.finish()
    return draft
